"""Differentiable simulators that closures are fitted through, and proofs of their invariants."""
