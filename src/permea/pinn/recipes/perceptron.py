"""Tanh perceptrons, one for each permeability law, evaluated in NumPy."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from permea.expressions import array_algebra, parse
from permea.problem.domain import Box, Circle, Polygon

_BLOCK = 2048  # points evaluated together, so that a layer stays in the cache


def layers(weights: Any, sizes: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """Each layer's matrix and column of biases, from one network's flat `weights`."""
    start = 0
    for inputs, outputs in pairwise(sizes):
        middle = start + inputs * outputs
        yield weights[start:middle].reshape(outputs, inputs), weights[middle : middle + outputs, None]
        start = middle + outputs


def initial_weights(sizes: Sequence[int], generator: np.random.Generator) -> np.ndarray:
    """PyTorch's default for a linear layer: uniform within 1 / sqrt(inputs), biases too."""
    return np.concatenate([generator.uniform(-1, 1, (a + 1) * b) / a**0.5 for a, b in pairwise(sizes)])


def last_layer(weights: np.ndarray, sizes: Sequence[int], points: np.ndarray) -> np.ndarray:
    """One network's output before its head, at scaled `points` (n, dimension)."""
    *hidden, (last, shift) = layers(weights, sizes)
    outputs = np.empty(len(points))
    for start in range(0, len(points), _BLOCK):
        values = points[start : start + _BLOCK].T
        for matrix, bias in hidden:
            values = np.tanh(matrix @ values + bias)
        outputs[start : start + _BLOCK] = (last @ values + shift)[0]
    return outputs


def apply(formula: str, values: Any, xp: Any = np) -> Any:
    """A formula in `u`, such as a head or a penalty, at each of `values`."""
    with np.errstate(all="ignore"):
        return parse(formula, "recipe", ["u"]).evaluate({"u": values}, array_algebra(xp)) + 0 * values


@dataclass(frozen=True, eq=False)
class Perceptron:
    """The pressure is `offset + scale * head(network((x - origin) / length))`."""

    kind: ClassVar[str] = "perceptron"

    weights: np.ndarray  # a row for each network; the first serves outside all regions
    sizes: tuple[int, ...]  # of every layer, from the input to the output
    head: str
    regions: tuple[tuple[Box | Polygon | Circle, int], ...]  # each with its network; the later wins
    origin: np.ndarray
    length: float
    offset: float
    scale: float

    def pressure(self, points: np.ndarray) -> np.ndarray:
        owners = np.zeros(len(points), dtype=int)
        for shape, network in self.regions:
            owners[shape.contains(points)] = network
        scaled, outputs = (points - self.origin) / self.length, np.empty(len(points))
        for network, weights in enumerate(self.weights):
            outputs[owners == network] = last_layer(weights, self.sizes, scaled[owners == network])
        return np.asarray(self.offset + self.scale * apply(self.head, outputs))

    def describe(self) -> str:
        count = "a tanh perceptron" if len(self.weights) == 1 else f"{len(self.weights)} tanh perceptrons"
        return f"{count} with layers {'-'.join(map(str, self.sizes))}, {self.weights.size} weights"

    def arrays(self) -> dict[str, np.ndarray]:
        regions = [[type(shape).__name__, _outline(shape), network] for shape, network in self.regions]
        return {
            name: np.array(value) for name, value in {**vars(self), "regions": json.dumps(regions)}.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        regions = json.loads(str(arrays["regions"]))
        return cls(
            arrays["weights"],
            tuple(arrays["sizes"].tolist()),
            str(arrays["head"]),
            tuple((_shape(kind, outline), network) for kind, outline, network in regions),
            arrays["origin"],
            *(float(arrays[name]) for name in ("length", "offset", "scale")),
        )


def _outline(shape: Box | Polygon | Circle) -> list[Any]:
    if isinstance(shape, Circle):
        return [shape.centre.tolist(), shape.radius]
    return [
        ring.tolist() for ring in ([shape.bounds] if isinstance(shape, Box) else [shape.outer, *shape.holes])
    ]


def _shape(kind: str, outline: list[Any]) -> Box | Polygon | Circle:
    first, *rest = outline
    if kind == "Circle":
        return Circle(np.array(first), rest[0])
    return Box(np.array(first)) if kind == "Box" else Polygon(np.array(first), tuple(map(np.array, rest)))
