"""Training data generation."""
