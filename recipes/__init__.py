"""Recipe files and their schema."""
