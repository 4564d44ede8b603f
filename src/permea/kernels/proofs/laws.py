"""A formula on its closure's domain, split into smooth pieces."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from permea.expressions import Formula, array_algebra
from permea.kernels.model import Closure
from permea.kernels.proofs.enclosures import Piece, lattice, pieces, spread

# Allowances for round-off, relative to the law's largest value (over a piece's width, for slopes).
VALUE_TOLERANCE = 1e-9
SLOPE_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Law:
    closure: Closure
    formula: Formula

    @cached_property
    def whole(self) -> Piece:
        return Piece(self.formula.tree, self.closure.arguments, np.array(self.closure.domain, dtype=float))

    @cached_property
    def pieces(self) -> list[Piece]:
        return pieces(self.whole)

    @cached_property
    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        points = lattice([spread(*ends, 65, reach=100) for ends in self.closure.domain])
        return points, self(*points)

    @cached_property
    def size(self) -> float:
        """The scale of round-off: the law's largest value or, on an endless domain, a typical one."""
        sizes = np.abs(self.probes[1][np.isfinite(self.probes[1])])
        typical = (np.max if self.whole.is_finite else np.median)(np.append(sizes, 1e-300))
        centres = [piece.box.mean(axis=1) for piece in self.pieces if piece.is_finite]
        return float(
            np.fmax.reduce(abs(self(*np.transpose(centres))), initial=typical) if centres else typical
        )

    def __call__(self, *arguments: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = dict(zip(self.closure.arguments, arguments, strict=True))
            return self.formula.evaluate(values, array_algebra(np)) + np.zeros(np.broadcast(*arguments).shape)

    def seams(self, axis: int, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Points between pieces, and the step there in the value (order 0) or slope (1), past round-off."""
        points, steps = [np.empty((len(self.whole.box), 0))], [np.empty(0)]
        starting: dict[float, list[Piece]] = {}
        for piece in self.pieces:
            starting.setdefault(piece.box[axis, 0], []).append(piece)
        for below in self.pieces:
            for above in starting.get(below.box[axis, 1], []):
                face = np.array(
                    [np.maximum(below.box, above.box)[:, 0], np.minimum(below.box, above.box)[:, 1]]
                )
                if (face[1] > face[0]).sum() == face.shape[1] - 1:
                    seam = np.array([spread(low, high, 33) for low, high in face.T])
                    before, after = (
                        (side.slopes[axis] if order else side).natural(seam, seam) for side in (below, above)
                    )
                    step = np.where(
                        after[0] > before[1], after[0] - before[1], np.minimum(after[1] - before[0], 0)
                    )
                    tolerance = (
                        SLOPE_TOLERANCE / min(below.widths[axis], above.widths[axis])
                        if order
                        else VALUE_TOLERANCE
                    )
                    points.append(seam)
                    steps.append(np.where(abs(step) > tolerance * self.size, step, 0))
        return np.hstack(points), np.hstack(steps)
