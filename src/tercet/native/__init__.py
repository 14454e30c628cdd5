"""Kernels that Numba compiles once to object code, which later processes load and run without importing Numba."""
