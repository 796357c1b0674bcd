"""I/O, hashing, caches, errors and devices."""
