"""Builds tasks from code that uses the corpus, and verifies them in the sandbox."""
