"""A number that varies in space: a formula in x, y and z, or a JAX-traceable function of them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from permea import intervals
from permea.errors import InputError
from permea.expressions import Call, Formula, Name, Node, Number, array_algebra, parse
from permea.precision import float64, in_batches

AXES = ("x", "y", "z")
_NUMPY = array_algebra(np)


def shown(point: np.ndarray) -> str:
    """A point as it appears in messages."""
    return "(" + ", ".join(f"{coordinate:.6g}" for coordinate in point) + ")"


@dataclass(frozen=True)
class Field:
    key: str  # where it stands in the user's input
    definition: Formula | Callable[..., Any]
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)  # arrays, for its other names

    @classmethod
    def of(cls, source: Any, key: str, dimension: int, names: Collection[str] = ()) -> Self:
        """From a number, a formula's text that may also read `names`, or a function `f(x, y[, z])`."""
        return cls(key, source if callable(source) else parse(source, key, (*AXES[:dimension], *names)))

    def given(self, values: Mapping[str, Any]) -> Self:
        """With values for the formula's parameters: numbers, or arrays that broadcast with its values."""
        if not isinstance(self.definition, Formula):
            return self
        read = {name: values[name] for name in self.definition.names - set(AXES)}
        if any(map(np.ndim, read.values())):
            return replace(self, parameters=read)
        bound = replace(self, definition=Formula(self.definition.text, _filled(self.definition.tree, read)))
        if self.definition.names & set(AXES):
            return bound
        return replace(self, definition=Formula(self.definition.text, Number(float(bound(np.zeros(1))))))

    def reciprocal(self) -> Self:
        definition = self.definition
        if isinstance(definition, Formula):
            return replace(self, definition=Formula("", Call("/", (Number(1.0), definition.tree))))
        return replace(self, definition=lambda *point: 1 / definition(*point))

    @property
    def constant(self) -> float | None:
        """The value, if it is the same everywhere."""
        if isinstance(self.definition, Formula) and isinstance(self.definition.tree, Number):
            return self.definition.tree.value
        return None

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The values at `points` (..., dimension), which must all be finite."""
        values = self.unchecked(points)
        if not np.isfinite(values).all():
            raise InputError(f"{self.key}: not finite at {shown(points[~np.isfinite(values)][0])}")
        return values

    def unchecked(self, points: np.ndarray) -> np.ndarray:
        """The values, with NaN or infinity where the field is not defined."""
        if isinstance(self.definition, Formula):
            zeros = np.zeros(points.shape[:-1])
            with np.errstate(all="ignore"):
                coordinates = dict(zip(AXES, np.moveaxis(points, -1, 0), strict=False))
                return self.definition.evaluate({**coordinates, **self.parameters}, _NUMPY) + zeros
        try:
            with float64():
                values = in_batches(self._compiled, points.reshape(-1, points.shape[-1]))
            return values.astype(float).reshape(points.shape[:-1])
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.key}: a function must take one number per axis, return one number, and be "
                f"written with jax.numpy ({str(error).splitlines()[0]})"
            ) from error

    def bounds(self, low: np.ndarray, high: np.ndarray) -> intervals.Interval:
        """Bounds over the boxes with corners `low` and `high`; infinite for a function."""
        zeros = np.zeros(low.shape[:-1])
        if not isinstance(self.definition, Formula):
            return zeros - np.inf, zeros + np.inf
        boxes = {AXES[axis]: (low[..., axis], high[..., axis]) for axis in range(low.shape[-1])}
        boxes |= {name: (value, value) for name, value in self.parameters.items()}
        least, greatest = intervals.bounds(self.definition, boxes)
        return least + zeros, greatest + zeros

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray], Any]:
        import jax

        function = self.definition
        assert not isinstance(function, Formula)
        return jax.jit(jax.vmap(lambda point: function(*point)))


def _filled(node: Node, values: Mapping[str, float]) -> Node:
    if isinstance(node, Call):
        return Call(node.operator, tuple(_filled(argument, values) for argument in node.arguments))
    return Number(float(values[node.name])) if isinstance(node, Name) and node.name in values else node
