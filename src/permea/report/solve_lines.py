"""A solve's summary in a few plain lines."""

from collections.abc import Mapping, Sequence
from typing import Any

_MAX_OUTFLOWS = 12


def solve_lines(summary: Mapping[str, Any]) -> list[str]:
    by_network = "network" in summary
    scheme = summary.get("scheme", summary["method"])
    method = summary["method"] + f" ({scheme})" * (scheme != summary["method"])
    where = "" if by_network else f" on {_counted(summary['cells'] or [summary['cell_count']])} cells"
    extremes = f"{_figure(summary['min'])} to {_figure(summary['max'])}"
    if (summary["raw_min"], summary["raw_max"]) != (summary["min"], summary["max"]):
        extremes += f" (before bounds: {_figure(summary['raw_min'])} to {_figure(summary['raw_max'])})"
    outflows = [f"{name} {_figure(rate)}" for name, rate in summary["boundary_outflow"].items()]
    rows = {
        "error": _network_error(summary) if by_network else _grid_error(summary),
        "pressure": extremes,
        "outflow": ", ".join(outflows[:_MAX_OUTFLOWS]) + ", ..." * (len(outflows) > _MAX_OUTFLOWS),
        "balance": f"closes to {_figure(summary['mass_imbalance'], '.1e')} of the total flow",
        "network": summary.get("network"),
        "compared": _comparison(summary["comparison"]) if "comparison" in summary else None,
    }
    return [
        f"Solved by {method}{where} in {summary['seconds']:.1f} s."
        if summary["converged"]
        else f"Not converged, by {method}{where}: {summary['shortfall']}.",
        *(f"  {title:<10}{text}" for title, text in rows.items() if text),
        *summary["notes"],
    ]


def _network_error(summary: Mapping[str, Any]) -> str:
    tolerance = f" (tolerance {summary['tol']:g})" if summary["tol"] else ""
    return f"about {_figure(summary['error_estimate'], '.1e')}, relative L2{tolerance}"


def _grid_error(summary: Mapping[str, Any]) -> str:
    check = "add --compare finer" if summary["cells"] else "solve again on a finer mesh"
    return f"the system is solved, but the grid's error is another matter; for a refinement check, {check}"


def _comparison(other: Mapping[str, Any]) -> str:
    where = f" at {_counted(other['cells'])}" if other["cells"] else ""
    failed = "" if other["converged"] else ", which did not converge,"
    curves = "".join(f"; {name} by up to {gap:.2g}" for name, gap in other.get("breakthrough", {}).items())
    size = _figure(other["difference"], ".1e")
    return f"{other['method']}{where}{failed} differs by {size}, relative L2{curves}"


def _counted(cells: Sequence[int]) -> str:
    return "x".join(map(str, cells))


def _figure(value: float | None, style: str = ".6g") -> str:
    return "not finite" if value is None else format(value + 0.0, style)
