"""The report of a family: some of its members, its error across the ranges, and its training."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from permea.pinn.family.network import FamilyNetwork
from permea.report.page import Block, Picture, Rows, literal, new_figure
from permea.report.raster import Raster

_SHOWN_PARAMETERS = 6


def family_blocks(summary: Mapping[str, Any], network: FamilyNetwork, history: np.ndarray) -> list[Block]:
    checks = sorted(summary["checks"], key=lambda check: -(check["error"] or 0))
    rows = [(*check["parameters"].values(), check["error"], check["flux_error"]) for check in checks]
    return [
        _members(network),
        _errors(summary, history),
        Rows(
            "Checked members",
            (*network.family.names, "pressure error", "flux error"),
            rows,
            "Relative L2 errors, each against an adaptive solve of that member alone, which is refined only "
            "until it shows whether the member is the worst: smaller errors may be overstated. "
            "The corners of the ranges and two outliers were also trained on; the other members were not.",
        ),
    ]


def _members(network: FamilyNetwork) -> Picture:
    family = network.family
    raster, count = Raster.across(network.mesh.grid, 120), min(len(family.names), _SHOWN_PARAMETERS)
    middle = family.ranges @ [0.4, 0.6]
    figure = new_figure(11, raster.panel_height(2.6) * count)
    figure.set_layout_engine("constrained")
    for row, panels in enumerate(figure.subplots(count, 3, squeeze=False)):
        for axes, value in zip(panels, family.ranges[row] @ [[1, 0.5, 0], [0, 0.5, 1]], strict=True):
            values = np.where(np.arange(len(middle)) == row, value, middle)
            pressure = network.pressure(network.queries(raster.points, values[None]))
            raster.draw(axes, pressure, f"{family.names[row]} = {value:.4g}")
    others = f" The others stay at {family.shown(middle)}." if len(middle) > 1 else ""
    return Picture("Pressure", figure, f"Each row varies one parameter over its range.{others}{raster.note}")


def _errors(summary: Mapping[str, Any], history: np.ndarray) -> Picture:
    names = list(summary["parameters"])[:_SHOWN_PARAMETERS]
    figure = new_figure(11, 3)
    figure.set_layout_engine("constrained")
    training, *panels = figure.subplots(1, len(names) + 1, sharey=True)
    floor = 1e-4 * summary["tol"]
    training.semilogy(np.arange(len(history)) + 1, np.maximum(history, floor), ".", color="tab:gray")
    training.set(xlabel="training member", ylabel="relative L2 error")
    errors = np.maximum([check["error"] or 0 for check in summary["checks"]], floor)
    for axes, name in zip(panels, names, strict=True):
        axes.plot([check["parameters"][name] for check in summary["checks"]], errors, "o")
        axes.set_xlabel(literal(name))
    for axes in (training, *panels):
        axes.axhline(summary["tol"], color="tab:red", linestyle="--")
    caption = (
        "Left: each training member's error on the trunk's mesh, before the network learned from it. "
        f"Right: the checked members. The dashed line is the tolerance; "
        f"errors below {floor:.0e} are drawn there."
    )
    return Picture("Errors", figure, caption)
