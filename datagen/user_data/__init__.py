"""Reads a user's own data sets, and converts their rows to training records."""
