"""Numba kernels for int8 transformer inference on a CPU."""
