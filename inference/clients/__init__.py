"""Chat clients: messages in, one reply out."""
