"""The ways to state K. Each gives symmetric positive definite tensors at points, or an input error."""

from dataclasses import dataclass

import numpy as np

from permea.errors import InputError
from permea.problem.domain import Box
from permea.problem.fields import Field, shown


@dataclass(frozen=True)
class Principal:
    """Principal values (one, if isotropic), turned counter-clockwise about z by `angle`."""

    key: str
    values: tuple[Field, ...]
    angle: Field

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*self.values, self.angle)

    def at(self, points: np.ndarray) -> np.ndarray:
        dimension = points.shape[1]
        values = np.stack([value(points) for value in self.values], axis=1)
        _require(
            self.key, values.min(axis=1) > 0, points, values, "must be positive, for a positive definite K"
        )
        tensors = values[:, :, None] * np.eye(dimension)
        if self.angle.constant != 0:
            angle = self.angle(points)
            cos, sin, first, second = np.cos(angle), np.sin(angle), values[:, 0], values[:, 1]
            tensors[:, 0, 0] = first * cos**2 + second * sin**2
            tensors[:, 1, 1] = first * sin**2 + second * cos**2
            tensors[:, 0, 1] = tensors[:, 1, 0] = (first - second) * cos * sin
        return tensors


@dataclass(frozen=True)
class Tensor:
    """Every entry of K, row by row."""

    key: str
    fields: tuple[Field, ...]

    def at(self, points: np.ndarray) -> np.ndarray:
        entries = np.stack([entry(points) for entry in self.fields], axis=1)
        return _checked(self.key, entries.reshape(-1, points.shape[1], points.shape[1]), points)


@dataclass(frozen=True, eq=False)
class Cells:
    """One scalar or tensor for each cell of a uniform grid over `box`."""

    key: str
    box: Box
    values: np.ndarray  # indexed [ix, iy(, iz)(, i, j)]
    fields: tuple[Field, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[: len(self.box.bounds)]

    def at(self, points: np.ndarray) -> np.ndarray:
        low, high = self.box.bounds.T
        cells = np.clip(
            ((points - low) / (high - low) * self.shape).astype(int), 0, np.subtract(self.shape, 1)
        )
        values = self.values[tuple(cells.T)]
        _require(
            self.key, np.isfinite(values).all(axis=tuple(range(1, values.ndim))), points, values, "not finite"
        )
        if values.ndim > 1:
            return _checked(self.key, values, points)
        _require(self.key, values > 0, points, values, "must be positive, for a positive definite K")
        return np.asarray(values[:, None, None] * np.eye(len(low)))


Permeability = Principal | Tensor | Cells


def _checked(key: str, tensors: np.ndarray, points: np.ndarray) -> np.ndarray:
    diagonal = np.einsum("nii->ni", tensors)
    _require(key, (diagonal > 0).all(axis=1), points, tensors, "not positive definite")
    scales = np.sqrt(diagonal)
    unit = tensors / scales[:, :, None] / scales[:, None, :]
    skew = np.abs(unit - unit.transpose(0, 2, 1)).max(axis=(1, 2), initial=0)
    _require(key, skew <= 1e-6, points, tensors, "not symmetric")
    definite = np.abs(unit[:, 0, 1]) < 1 - 1e-14
    if points.shape[1] == 3:
        definite &= np.linalg.det(unit) > 1e-14
    _require(key, definite, points, tensors, "not positive definite")
    return (tensors + tensors.transpose(0, 2, 1)) / 2


def _require(key: str, holds: np.ndarray, points: np.ndarray, values: np.ndarray, fault: str) -> None:
    if not holds.all():
        first = np.argmin(holds)
        value = np.array2string(np.squeeze(values[first]), precision=6, separator=", ").replace("\n", "")
        raise InputError(f"{key}: {fault}: it is {value} at {shown(points[first])}")
