"""Messages, their rendering as token ids, and the parsing of replies."""
