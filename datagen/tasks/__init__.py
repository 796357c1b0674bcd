"""Model-written and reference tasks."""
