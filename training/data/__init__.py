"""Tokenization, mixing and packing."""
