"""Protection of personal data in training text."""
