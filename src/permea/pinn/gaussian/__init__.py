"""A growing network of anisotropic Gaussian units, trained on the strong form."""
