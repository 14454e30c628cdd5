"""Concept spaces: sentences to vectors, and vectors to sentences."""
