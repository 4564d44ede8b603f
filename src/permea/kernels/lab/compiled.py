"""The two compiled programs of a laboratory kernel: a run, and a run with its derivatives."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

from permea.kernels.lab.physics import Physics, Values
from permea.kernels.lab.stepping import History, Steps
from permea.precision import float64

Solver = Callable[[Physics, int, Values, Steps], History]

# For loops over many small arrays, these halve the time to compile and shorten the time to run.
_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
}


@float64()
def run(solver: Solver, physics: Physics, cells: int, values: Values, steps: Steps) -> History:
    """The history of the planned steps, in NumPy."""
    history = jax.tree.map(np.asarray, _run_program(solver, physics, cells)(values, steps))
    return history._replace(readings=history.readings[: steps.used], moved=history.moved[: steps.used])


@float64()
def run_with_slopes(
    solver: Solver, physics: Physics, cells: int, values: Values, steps: Steps, directions: Values
) -> tuple[np.ndarray, np.ndarray]:
    """The readings, and their derivatives as [step, probe, direction]. Directions run along the last axis."""
    readings, slopes = _slopes_program(solver, physics, cells)(values, steps, directions)
    return np.asarray(readings)[: steps.used], np.asarray(slopes)[: steps.used]


@cache
def _run_program(solver: Solver, physics: Physics, cells: int) -> Callable[..., Any]:
    return jax.jit(lambda values, steps: solver(physics, cells, values, steps), compiler_options=_options())


@cache
def _slopes_program(solver: Solver, physics: Physics, cells: int) -> Callable[..., Any]:
    def with_slopes(values: Values, steps: Steps, directions: Values) -> Any:
        def readings(varied: Values) -> Any:
            return solver(physics, cells, {**values, **varied}, steps).readings

        point = {key: values[key] for key in directions}
        return jax.vmap(lambda along: jax.jvp(readings, (point,), (along,)), -1, (None, -1))(directions)

    return jax.jit(with_slopes, compiler_options=_options())


@cache
def _options() -> dict[str, Any]:
    """XLA's options come and go between versions, and it refuses one that it does not know."""
    try:
        jax.jit(lambda: None).lower().compile(_OPTIONS)  # type: ignore[arg-type]
    except jax.errors.JaxRuntimeError:
        return {}
    return _OPTIONS
