"""Piecewise polynomials on an adaptive mesh of triangles or tetrahedra."""
