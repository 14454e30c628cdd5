"""A bot's memory: an index of its exchanges, and their search."""
