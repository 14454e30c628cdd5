"""Baselines that thinking models are compared with."""
