"""Detection and masking of credentials."""
