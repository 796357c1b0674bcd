"""Attention over many sequences in one flat row of tokens."""
