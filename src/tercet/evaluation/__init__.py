"""Comparing models of different kinds on the same cases."""
