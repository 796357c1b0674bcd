"""Search indexes over a corpus."""
