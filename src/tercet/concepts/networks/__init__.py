"""Transformer layers and diffusion, shared by the networks over concepts."""
