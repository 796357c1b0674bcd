"""Scripted clients that demonstrate a search."""
