"""Training of thinking models and of their guides."""
