"""studyhall against well-configured peers. `make bench` runs it."""
