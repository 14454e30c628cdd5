"""Inference code that imports neither torch nor transformers."""
