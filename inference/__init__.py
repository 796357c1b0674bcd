"""Engines and chat clients."""
