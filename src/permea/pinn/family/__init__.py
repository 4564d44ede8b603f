"""One network for a family of problems: a trunk of shared fields, and a branch that weighs them."""
