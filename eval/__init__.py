"""Exams, arms, the frontier, statistics and the report."""
