"""Training of concept spaces and concept models."""
