"""Proofs of a stocks kernel's invariants, and of what is declared about a fitted law."""
