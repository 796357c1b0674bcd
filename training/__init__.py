"""Mixtures, batching, the training stages and adapter export."""
