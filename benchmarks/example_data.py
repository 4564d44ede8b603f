"""Writes the data of the laboratory examples: the laws stated in each one's header, plus seeded noise."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

import permea
from permea.io.study_file import read_study

EXAMPLES = Path(permea.__file__).parent / "examples"


def write(
    name: str,
    hours: np.ndarray,
    noise: Mapping[str, float],
    laws: Mapping[str, Callable[[np.ndarray], np.ndarray]],
    **constants: float,
) -> None:
    """`noise` holds each column's header and standard deviation."""
    frame = pd.DataFrame({"time [h]": hours.round(3)} | dict.fromkeys(noise, 0.0))
    for _ in range(2):  # the grid is chosen to suit the data, so the second pass is the accurate one
        model, _ = read_study(EXAMPLES / f"{name}.toml", frame)
        tables = {key: law(*model.knots[key]) for key, law in laws.items()}
        exact = model.refine(tables, constants, laws).predict(tables, constants)
        frame[list(noise)] = exact.reshape(len(noise), -1).T
    random = np.random.default_rng(0)
    for header, deviation in noise.items():
        frame[header] = random.normal(frame[header], deviation).round(1 - int(np.floor(np.log10(deviation))))
    frame.to_csv(EXAMPLES / f"{name}.csv", index=False)


def stages(*times: float) -> np.ndarray:
    """Readings that crowd after the start of each stage."""
    shares = np.linspace(0.08, 0.99, 24) ** 2
    return (np.array(times[:-1])[:, None] + np.diff(times)[:, None] * shares).ravel()


def saturation(suction: np.ndarray) -> np.ndarray:
    return (1 + (0.02 * suction) ** 1.8) ** (1 / 1.8 - 1)


def conductivity(suction: np.ndarray) -> np.ndarray:
    se, m = saturation(suction), 1 - 1 / 1.8
    return 1.5 * np.sqrt(se) * (1 - (1 - se ** (1 / m)) ** m) ** 2


if __name__ == "__main__":
    isotherm = {"sorbed": lambda c: 4 * 0.3 * c / (1 + 0.3 * c)}
    write("column", np.arange(0.5, 36.1, 0.5), {"effluent [mg/L]": 0.05}, isotherm, dispersivity=0.4)
    corey = {
        "krw": lambda s: 0.35 * ((s - 0.25) / 0.55) ** 2.5,
        "kro": lambda s: 0.9 * ((0.8 - s) / 0.55) ** 2,
    }
    write("coreflood", stages(0, 3, 5, 7), {"oil_produced [cm3]": 0.02, "pressure_drop [mbar]": 2.0}, corey)
    soil = {"theta": lambda h: 0.08 + 0.34 * saturation(h), "K": conductivity}
    write("richards", stages(0, 6, 18, 42, 96), {"outflow [cm3]": 0.1, "head [cm]": 0.5}, soil)
