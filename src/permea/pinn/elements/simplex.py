"""Polynomials on the unit simplex. Weights sum to 1, so every integral here is a mean."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations_with_replacement, product
from math import comb

import numpy as np
from numpy.polynomial import legendre


@cache
def quadrature(dimension: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss points collapsed onto the simplex, and weights; exact to degree `2 * order - dimension`."""
    nodes, shares = legendre.leggauss(order)
    cube = np.array(list(product((nodes + 1) / 2, repeat=dimension)))
    room = np.cumprod(np.column_stack([np.ones(len(cube)), 1 - cube[:, :-1]]), axis=1)
    weights = np.prod(list(product(shares, repeat=dimension)), axis=1) * room.prod(axis=1)
    return cube * room, weights / weights.sum()


def barycentric(points: np.ndarray) -> np.ndarray:
    return np.concatenate([1 - points.sum(axis=-1, keepdims=True), points], axis=-1)


@dataclass(frozen=True)
class Basis:
    """Orthonormal polynomials in order of degree. The first is 1."""

    dimension: int
    degree: int

    def __len__(self) -> int:
        return comb(self.degree + self.dimension, self.dimension)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Values (points, functions)."""
        return self.monomials(points).T @ _orthonormaliser(self)

    @cached_property
    def terms(self) -> list[tuple[int, ...]]:
        """Each monomial, as the axes whose coordinates it multiplies."""
        axes = range(self.dimension)
        return [term for n in range(self.degree + 1) for term in combinations_with_replacement(axes, n)]

    def monomials(self, points: np.ndarray) -> np.ndarray:
        """Values (monomials, points), about the centroid."""
        centred = np.ascontiguousarray(points.T) - 1 / (self.dimension + 1)
        values = np.ones((len(self), len(points)))
        for row, term in enumerate(self.terms[1:], start=1):
            np.multiply(values[self.terms.index(term[:-1])], centred[term[-1]], out=values[row])
        return values

    def as_monomials(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ _orthonormaliser(self).T

    def gradients(self, points: np.ndarray) -> np.ndarray:
        """Values (points, axes, functions)."""
        monomials = self.monomials(points)
        slopes = np.zeros((self.dimension, *monomials.shape))
        for row, term in enumerate(self.terms):
            for place, axis in enumerate(term):
                slopes[axis, row] += monomials[self.terms.index(term[:place] + term[place + 1 :])]
        return slopes.transpose(2, 0, 1) @ _orthonormaliser(self)


@cache
def _orthonormaliser(basis: Basis) -> np.ndarray:
    points, weights = quadrature(basis.dimension, basis.degree + 2)
    triangle = np.linalg.qr(basis.monomials(points).T * np.sqrt(weights)[:, None]).R
    return np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])


@dataclass(frozen=True, eq=False)
class Element:
    """The spaces of one degree, tabulated at quadrature points. Face i lies opposite corner i.

    A flux's divergence and outflow are one degree lower, which makes it as accurate as a pressure's gradient.
    """

    dimension: int
    degree: int
    points: np.ndarray
    weights: np.ndarray
    face_points: np.ndarray
    face_weights: np.ndarray
    values: np.ndarray  # (points, functions)
    gradients: np.ndarray  # (points, axes, functions)
    face_values: np.ndarray  # (face points, face functions)
    lattice: np.ndarray  # (nodes, degree): each Lagrange node is the mean of these corners
    from_nodes: np.ndarray  # (functions, nodes): coefficients from nodal values
    fluxes: np.ndarray  # (axes, functions, fluxes): the Raviart-Thomas space
    flux_moments: np.ndarray  # (moments, fluxes): of the divergence, then of each face's outflow

    @property
    def size(self) -> int:
        return len(self.lattice)

    @property
    def lower_sizes(self) -> tuple[int, int]:
        """How many functions have a lower degree, in a cell and on a face."""
        return len(Basis(self.dimension, self.degree - 1)), len(Basis(self.dimension - 1, self.degree - 1))

    def products(self, vectors: np.ndarray, tensors: np.ndarray) -> np.ndarray:
        """Matrices of the means of `a . T b`, for tabulated `vectors` and `tensors` (cells, points, d, d).

        Tensors that are constant in each cell have one point.
        """
        count = vectors.shape[-1]
        weighted = vectors * self.weights[:, None, None]
        if tensors.shape[1] == 1:
            kernel = np.tensordot(weighted, vectors, (0, 0)).transpose(0, 2, 1, 3)
        else:
            kernel = weighted[:, :, None, :, None] * vectors[:, None, :, None, :]
        return (tensors.reshape(len(tensors), -1) @ kernel.reshape(-1, count**2)).reshape(-1, count, count)


@cache
def element(dimension: int, degree: int) -> Element:
    points, weights = quadrature(dimension, degree + dimension - 1)
    face_points, face_weights = quadrature(dimension - 1, degree + 3)
    basis, size = Basis(dimension, degree), len(Basis(dimension, degree - 1))
    values, gradients = basis(points), basis.gradients(points)
    face_values = Basis(dimension - 1, degree)(face_points)
    corners = np.vstack([np.zeros(dimension), np.eye(dimension)])
    lattice = np.array(list(combinations_with_replacement(range(dimension + 1), degree)))

    modes = len(Basis(dimension - 1, degree - 1))
    top = values[:, size - modes : size]
    radial = np.einsum("q,qa,qj,qi->aij", weights, points, top, values)
    radial[:, :size] = 0  # what is left is orthogonal to the full polynomials
    radial = np.linalg.qr(radial.reshape(-1, top.shape[1]))[0].reshape(radial.shape)
    full = np.kron(np.eye(dimension), np.eye(len(basis), size)).reshape(dimension, len(basis), -1)
    fluxes = np.concatenate([full, radial], axis=2)

    moments = [(values[:, :size].T * weights) @ np.tensordot(gradients, fluxes, 2)]
    for face, inward in enumerate(np.vstack([-np.ones(dimension), np.eye(dimension)])):
        on_face = basis(barycentric(face_points) @ np.delete(corners, face, axis=0))
        outflow = -dimension * on_face @ np.tensordot(inward, fluxes, 1)
        moments.append((face_values[:, :modes].T * face_weights) @ outflow)
    from_nodes = np.linalg.inv(basis(corners[lattice].mean(axis=1)))
    tables = (values, gradients, face_values, lattice, from_nodes, fluxes, np.vstack(moments))
    return Element(dimension, degree, points, weights, face_points, face_weights, *tables)
