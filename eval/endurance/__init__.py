"""The endurance exam."""
