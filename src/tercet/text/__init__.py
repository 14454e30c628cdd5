"""Unicode properties, word hashing and Korean morphology."""
