"""Parsers and the symbol index."""
