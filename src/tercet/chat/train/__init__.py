"""Training of chat models."""
