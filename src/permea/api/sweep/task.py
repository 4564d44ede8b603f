"""What a worker does for one member. It writes nothing: the outcome goes back to the sweep."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from permea.api.sweep.members import Member, is_study
from permea.errors import InputError, NotConverged
from permea.io.documents import Document

if TYPE_CHECKING:
    from permea.kernels.model import Observations

OK, NOT_CONVERGED, BAD_INPUT, FAILED = "ok", "not converged", "bad input", "failed"
PRESSURE = "pressure"

_SOLVE_KEYS = ("method", "min", "max", "error_estimate", "mass_imbalance", "boundary_outflow")
_LEAST_RUNS = 10  # with fewer, a bootstrap draws points and not whole runs
_ONE_AT_A_TIME = threading.Lock()  # a Dask worker may have many threads, and z3 is not thread-safe


@dataclass(frozen=True, eq=False)
class Job:
    """What all members share."""

    document: Document
    seed: int
    options: Mapping[str, Any]  # for `solve`
    points: np.ndarray | None  # where the maps take the pressure


@dataclass(frozen=True, eq=False)
class Outcome:
    status: str
    cause: str = ""
    findings: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # the pressure, or each law's curve


def run_member(job: Job, member: Member) -> Outcome:
    """Never raises: whatever goes wrong is this member's cause."""
    from threadpoolctl import threadpool_limits

    try:
        with _ONE_AT_A_TIME, threadpool_limits(1):
            document = member.document(job.document)
            try:
                result, status, cause = _compute(job, document, member), OK, ""
            except NotConverged as shortfall:
                result, status, cause = shortfall.result, NOT_CONVERGED, str(shortfall)
            findings, arrays = _of_fit(result) if is_study(document) else _of_solve(result, job.points)
        return Outcome(status, cause, {**dict(_flat(findings)), "seconds": result.seconds}, arrays)
    except InputError as error:
        return Outcome(BAD_INPUT, str(error))
    except Exception as error:
        return Outcome(FAILED, f"{type(error).__name__}: {error}")


def resampled(observations: "Observations", random: np.random.Generator) -> "Observations":
    """Draw whole runs with replacement, or points within each series. One drawn n times counts n times."""
    weight = np.ones(len(observations.value)) if observations.weight is None else observations.weight
    fitted = np.flatnonzero(weight > 0)
    runs, run_of = np.unique(observations.run[fitted], return_inverse=True)
    counts = np.zeros(len(weight))

    def draws(count: int) -> np.ndarray:
        return random.multinomial(count, np.full(count, 1 / count))

    if len(runs) >= _LEAST_RUNS:
        counts[fitted] = draws(len(runs))[run_of]
    else:
        for series in np.unique(observations.series[fitted]):
            points = fitted[observations.series[fitted] == series]
            counts[points] = draws(len(points))
    return replace(observations, weight=weight * np.sqrt(counts))


def _compute(job: Job, document: Document, member: Member) -> Any:
    if not is_study(document):
        from permea.api.solve import solve

        return solve(document, seed=job.seed, **job.options)
    from permea.api.fit import fit_model
    from permea.io.study_file import read_study

    model, document = read_study(document, member.data)
    if member.resample is not None:
        model.observations = resampled(model.observations, np.random.default_rng([job.seed, member.resample]))
    return fit_model(model, document, seed=job.seed)


def _of_solve(solution: Any, points: np.ndarray | None) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    findings = {key: solution.summary.get(key) for key in _SOLVE_KEYS}
    findings["notes"] = " ".join(solution.notes) or None
    return findings, {PRESSURE: solution.pressure_at(points)}


def _of_fit(fit: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    findings: dict[str, Any] = {"loss": fit.loss, "rmse": fit.rmse}
    findings["constants"] = {
        name: {"value": entry["value"], "std": entry["std"]} for name, entry in fit.constants.items()
    }
    findings["closures"] = {name: _of_law(law) for name, law in fit.closures.items()}
    findings["notes"] = " ".join(fit.warnings) or None
    curves = {
        f"{name} of {law.closure.arguments[0]}": np.array(
            [law.table[law.closure.arguments[0]], law.table["value"]]
        )
        for name, law in fit.laws.items()
        if len(law.closure.arguments) == 1
    }
    return findings, curves


def _of_law(law: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters are comparable only within a family, and those of searched expressions not at all."""
    from permea.closures.search import EXPRESSION

    family = law["family"]
    parameters = {} if family == EXPRESSION else {family: law["parameters"]}
    return {**parameters, "family": family, "formula": law["formula"]}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, entry in table.items():
        if isinstance(entry, Mapping):
            yield from _flat(entry, f"{prefix}{key}.")
        elif entry is not None:
            yield prefix + key, entry
