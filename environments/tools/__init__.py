"""The tools of each type of corpus."""
