"""Kernels built on a steady flow solve: unknown permeability, k(u), and a sorbing tracer."""
