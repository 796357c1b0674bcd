"""Model families. No other package names an architecture."""
