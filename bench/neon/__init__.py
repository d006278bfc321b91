"""Modelled cycles of the NEON kernels."""
