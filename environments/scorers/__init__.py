"""Scorers for each type of task."""
