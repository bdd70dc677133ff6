"""Compiling numba kernels, and the vector arithmetic that they share."""
