"""Weights, adapters, attention and chat formats."""
