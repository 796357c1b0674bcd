"""Localization tasks from commits and injected faults, and demonstrations of them."""
