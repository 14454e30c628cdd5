"""Evaluation of concept spaces and concept models."""
