"""The paper's figures, drawn from our runs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from permea.pinn.recipes.perceptron import apply
from permea.pinn.recipes.presets import RECIPES
from permea.pinn.recipes.samplers import hammersley
from permea.report.page import new_figure
from permea.reproduce.paper.cases import CASES
from permea.reproduce.paper.runs import CELLS, CONVERGED, centres
from permea.reproduce.paper.tables import Runs

_ELLIPSES = 8  # along each axis


def setting() -> Figure:
    """Figures 1, 2 (left), 3, 9 and 13."""
    figure = _figure(11, 7)
    heads, source, points, *tensors = figure.subplots(2, 3).flat
    outputs = np.linspace(-2, 2, 201)
    for method in ("pinn-relu", "pinn-softplus", "pinn-square"):
        heads.plot(outputs, apply(RECIPES[method].head, outputs), label=method)
    heads.set_title("Positive last layers")
    heads.legend()
    _map(source, CASES["1a"].problem.source(centres(CELLS)).reshape(CELLS, CELLS), "Source of cases 1 and 2")
    points.plot(*hammersley(1000, 2, np.random.default_rng(0)).T, ".", markersize=2)
    points.set(title="1000 Hammersley points", aspect="equal")
    for axes, name in zip(tensors, ("2a", "3a", "3b"), strict=True):
        values, vectors = np.linalg.eigh(CASES[name].problem.tensor_at(middles := centres(_ELLIPSES)))
        minor, major = np.sqrt(values / values.max()).T * 0.9 / _ELLIPSES
        angles = np.degrees(np.arctan2(vectors[:, 1, 1], vectors[:, 0, 1]))
        placed = {"units": "xy", "offsets": middles, "offset_transform": axes.transData}
        axes.add_collection(EllipseCollection(major, minor, angles, edgecolors="C0", **placed))
        axes.set(title=f"K of case {name}", aspect="equal", xlim=(0, 1), ylim=(0, 1))
    return figure


def comparison(runs: Runs) -> Figure:
    """A case's loss histories; then each method's pressure, its error and, for a recipe, its residual."""
    truth = runs[CONVERGED].pressure
    others = {method: run for method, run in runs.items() if method != CONVERGED}
    figure = _figure(11, 2.8 * len(runs))
    (converged, spare, history), *rows = figure.subplots(len(runs), 3, squeeze=False)
    spare.remove()
    _map(converged, truth, CONVERGED)
    history.set(title="Loss", xlabel="step", yscale="log")
    for (pressure, error, residual), (method, run) in zip(rows, others.items(), strict=True):
        _map(pressure, run.pressure, method)
        _map(error, abs(run.pressure - truth), "absolute error", cmap="magma")
        if run.losses is None or run.residual is None:
            residual.remove()
            continue
        history.plot(run.losses, label=method, linewidth=0.6)
        history.legend(fontsize="small")
        sizes = abs(run.residual).clip(1e-4)
        _map(residual, sizes, "absolute residual", cmap="magma", norm=LogNorm(1e-4, 1e3))
    if not history.lines:
        history.remove()
    return figure


def _figure(width: float, height: float) -> Figure:
    figure = new_figure(width, height)
    figure.set_layout_engine("constrained")
    return figure


def _map(
    axes: Axes, field: np.ndarray, title: str, cmap: str = "viridis", norm: LogNorm | None = None
) -> None:
    image = axes.imshow(field.T, origin="lower", extent=(0, 1, 0, 1), cmap=cmap, norm=norm)
    axes.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)))
    axes.set(title=title, xticks=[0, 1], yticks=[0, 1])
