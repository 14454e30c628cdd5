"""Torch language models and sentence encoders: loading, batching, decoding and scoring."""
