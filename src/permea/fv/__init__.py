"""Finite-volume schemes and their solvers."""
