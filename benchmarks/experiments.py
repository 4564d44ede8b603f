"""Fits the public laboratory experiments: results, held-out points, and time beside SciPy's least_squares.

python benchmarks/experiments.py [DATA_FOLDER] [--only NAME ...] [--held-out]
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits
from timing import timed

import permea
from permea.closures.families import Template
from permea.closures.formula_law import FormulaLaw
from permea.closures.noise import Noise
from permea.closures.objective import Hypothesis, Objective
from permea.closures.settling import settled
from permea.closures.training import train
from permea.io.study_file import read_study

HERE = Path(__file__).resolve().parent
DATA = {
    "tritium": "column/glendale_tritium.csv",
    "fittest4": "hydrus/FITTEST4/observations.csv",
    "sca_case4": "coreflood/sca2016_case4.csv",
    "sca_case3": "coreflood/sca2016_case3.csv",
    "multstep": "hydrus/MULTSTEP/observations.csv",
}
HELD_OUT = [
    ("fittest4", "every third point", {"every": 3}),
    ("fittest4", "from 21 d", {"from": "21 d"}),
    ("multstep", "the third step", {"from": "48.2 h", "to": "106 h"}),
    ("multstep", "the last step", {"from": "106 h"}),
]


def study(name: str) -> Path:
    return HERE / "studies" / f"{name}.toml"


def row(*cells: object) -> None:
    print("|", " | ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in cells), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def results(folder: Path, names: Iterable[str]) -> None:
    heading("Whole fits", "study", "found", "RMSE (R2)", "seconds, compiling included")
    for name in names:
        fit, seconds = timed(lambda name=name: permea.fit(study(name), data=folder / DATA[name]))
        found = [f"{key} {x['value']:.4g} +- {x['std']:.3g}" for key, x in fit.summary["constants"].items()]
        for key, law in fit.laws.items():
            found.append(
                f"{key}: {law.family} " + " ".join(f"{p}={x:.4g}" for p, x in law.parameters.items())
            )
        series = [
            f"{key} {x['rmse']:.3g} ({x['r2']:.4f})" for key, x in fit.summary["series"].items() if x["r2"]
        ]
        row(name, "; ".join(found), "; ".join(series), seconds)


def against_scipy(folder: Path, name: str) -> None:
    """Both fit the same formulas through the same compiled kernel, from the same start and within its bounds.

    Ours finds its weights and its grid as it goes. SciPy is given both.
    """
    model, _ = read_study(study(name), folder / DATA[name])
    guesses = {constant.name: constant.guess for constant in model.constants}
    start = Hypothesis({x.name: FormulaLaw(x, Template(x.start), guesses) for x in model.closures}, guesses)
    settled(train(start, Noise.initial(model)))  # compiles
    ours, seconds = timed(lambda: settled(train(start, Noise.initial(model))))
    chosen, objective = ours.noise.model, Objective(start, ours.noise)

    def residual(vector: np.ndarray, factor: int) -> np.ndarray:
        trial = objective.hypothesis(vector)
        predicted, _ = chosen.solve(trial.tables(chosen), trial.constants(chosen), factor)
        return (predicted - chosen.observations.value) * ours.noise.weights

    def peer(factor: int) -> tuple[float, float]:
        """Its time, and how far it ends from our answer, in standard errors."""
        bounds = objective.scalars.lower, objective.scalars.upper
        found, seconds = timed(
            lambda: least_squares(residual, objective.start, bounds=bounds, diff_step=1e-5, args=(factor,))
        )
        errors = np.linalg.norm(ours.root, axis=1) * np.sqrt(ours.variance * ours.noise.redundancy)
        return seconds, float(np.abs((found.x - ours.point.vector) / errors).max())

    (fine, fine_gap), (coarse, coarse_gap) = peer(chosen.factor), peer(1)
    row(name, seconds, fine, fine / seconds, fine_gap, coarse, coarse_gap)


def held_out(folder: Path, names: Iterable[str]) -> None:
    heading("RMSE on held-out points", "study", "held out", "series", "formula", "free-form")
    for name, label, rule in HELD_OUT:
        if name in names:
            fit = permea.fit(study(name), data=folder / DATA[name], overrides={"data.hold_out": rule})
            for key, x in fit.summary["series"].items():
                if x["count"] > 1:
                    row(name, label, key, x["held_out_rmse"], x["network_held_out_rmse"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=HERE.parents[1] / "shared" / "data")
    parser.add_argument("--only", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--held-out", action="store_true", help="only predict points left out of the fit")
    options = parser.parse_args()
    if options.held_out:
        held_out(options.folder, options.only)
    else:
        results(options.folder, options.only)
        heading(
            "The formulas alone, compiling aside",
            *("study", "ours, s", "SciPy on the fine grid, s", "ratio", "gap, standard errors"),
            *("SciPy on the coarse grid, s", "gap, standard errors"),
        )
        with threadpool_limits(1, "blas"):
            for name in options.only:
                against_scipy(options.folder, name)
