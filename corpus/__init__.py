"""Documents, symbols and search."""
