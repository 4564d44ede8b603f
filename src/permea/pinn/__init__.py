"""The physics-informed network solver."""
