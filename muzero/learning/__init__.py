"""Optimisers, data parallelism, and the device that they run on."""
