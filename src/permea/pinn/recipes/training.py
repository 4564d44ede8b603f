"""Run a recipe's schedule on a problem."""

import hashlib
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from math import inf
from typing import Self

import numpy as np

from permea.errors import InputError
from permea.expressions import Call, Formula, walk
from permea.pinn.network import Checkpoint, Trained
from permea.pinn.recipes import optimisers
from permea.pinn.recipes.loss import Loss
from permea.pinn.recipes.perceptron import Perceptron, apply, initial_weights, last_layer
from permea.pinn.recipes.points import network_of_zone
from permea.pinn.recipes.presets import LevenbergMarquardt, Recipe, settled
from permea.pinn.recipes.terms import Term, loss_terms
from permea.pinn.recipes.units import Units
from permea.problem.domain import Group, Meshed
from permea.problem.permeability import Cells
from permea.problem.problem import Problem
from permea.progress import Progress, silent

SAVE_EVERY = 20.0  # seconds
MAX_NUMBERS = 200_000_000  # in the Jacobian, or the normal matrix, of a Levenberg-Marquardt stage
MAX_DRAWS = 30  # of initial weights; on the paper's first case a ReLU head dies in most
_FLAT = "Training broke down: the head is flat at every point"
_OTHERS = "use the method pinn or fv"


@dataclass
class _Run:
    """How far a schedule has come."""

    state: optimisers.State
    stage: int = 0
    steps: int = 0  # taken in this stage
    history: list[float] = field(default_factory=list)
    draw: int = 0  # of the initial weights

    def arrays(self, identity: str) -> dict[str, np.ndarray]:
        own = {**vars(self), "identity": identity}
        state = {f"state.{name}": value for name, value in own.pop("state").items()}
        return {name: np.array(value) for name, value in own.items()} | state

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        state = {name.removeprefix("state."): arrays[name] for name in arrays if name.startswith("state.")}
        return cls(state, *(arrays[name].tolist() for name in ("stage", "steps", "history", "draw")))


def train(
    problem: Problem,
    recipe: Recipe,
    *,
    seed: int = 0,
    deadline: float = inf,
    progress: Progress = silent,
    checkpoint: Checkpoint | None = None,
) -> Trained:
    """Train until the schedule ends, or `time.monotonic()` passes `deadline`.

    A checkpoint of the same training is resumed; any other is ignored, and overwritten.
    """
    progress("Placing points", 0.0)
    _check_supported(problem)
    networks = network_of_zone(problem)
    recipe = settled(recipe, joined=networks.max() > 0)
    units = Units.of(problem)
    _check_floor(recipe, units)
    terms = loss_terms(problem, recipe, units, seed)
    sizes, generator = (problem.dimension, *recipe.hidden, 1), np.random.default_rng([seed, 1])
    start, *spares = (
        np.stack([_live_weights(recipe.head, sizes, generator) for _ in range(networks.max() + 1)])
        for _ in range(MAX_DRAWS)
    )
    _check_size(recipe, terms, start.size)
    loss = Loss(terms, recipe, sizes, len(start))

    identity, notes = _identity(recipe, terms, start), []
    run = _Run({"weights": start.ravel()})
    if checkpoint and (saved := checkpoint.load()) and str(saved.get("identity")) == identity:
        run = _Run.from_arrays(saved)
        notes.append(f"Resumed from a checkpoint, after {len(run.history)} steps.")

    def save() -> None:
        if checkpoint:
            checkpoint.save(run.arrays(identity))

    save()  # so that a file which cannot be written is known at once
    while failure := _follow(recipe, loss, run, deadline, progress, save, notes):
        if not failure.startswith(_FLAT) or run.draw == len(spares):
            break
        run = _Run({"weights": spares[run.draw].ravel()}, draw=run.draw + 1)
    save()
    if run.draw:
        notes.append(f"The head went flat everywhere from the first {run.draw} draws of initial weights.")
    if checkpoint and failure and time.monotonic() > deadline:
        failure += " Run it again to go on from its checkpoint."
    regions = tuple(
        (region.shape, int(network))
        for region, network in zip(problem.regions, networks[1:], strict=True)
        if network in terms[0].owners and not isinstance(region.shape, Group)
    )
    weights = run.state["weights"].reshape(start.shape)
    network = Perceptron(
        weights, sizes, recipe.head, regions, units.origin, units.length, units.datum or 0.0, units.pressure
    )
    if units.datum is None:
        network = replace(
            network, offset=-network.pressure(units.origin + units.length * terms[0].points).mean()
        )
    return Trained(
        network, np.array(run.history), not failure, (*notes, failure) if failure else tuple(notes)
    )


def _follow(
    recipe: Recipe,
    loss: Loss,
    run: _Run,
    deadline: float,
    progress: Progress,
    save: Callable[[], None],
    notes: list[str],
) -> str | None:
    """Advance `run` through the stages. Returns why it stopped short, if it did."""
    total, saved_at = sum(stage.steps for stage in recipe.stages), time.monotonic()
    for stage in recipe.stages[run.stage :]:
        name = type(stage).__name__
        with closing(optimisers.steps(stage, loss, run.state)) as steps:
            for value, state in islice(steps, stage.steps - run.steps):
                if not np.isfinite(value):
                    return f"Training broke down: the loss was not finite after {len(run.history) + 1} steps."
                run.state, run.steps = state, run.steps + 1
                run.history.append(value)
                done = len(run.history)
                progress(f"{name}: step {run.steps} of {stage.steps}, loss {value:.2e}", done / total)
                if (now := time.monotonic()) > deadline and done < total:
                    return f"The time limit stopped the schedule after {done} of its {total} steps."
                if now > saved_at + SAVE_EVERY:
                    save()
                    saved_at = time.monotonic()
        if run.steps < stage.steps:
            value, gradient = loss.value_and_gradient(run.state["weights"])
            if not (np.isfinite(value) and np.isfinite(gradient).all()):
                return f"Training broke down: the gradient was not finite after {len(run.history)} steps."
            if value > 0 and not gradient.any():
                return f"{_FLAT} after {len(run.history)} steps."
            notes.append(
                f"{name} could lower the loss no further after {run.steps} of its {stage.steps} steps."
            )
        run.state, run.stage, run.steps = {"weights": run.state["weights"]}, run.stage + 1, 0
    return None


def _live_weights(head: str, sizes: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """Initial weights. A fresh network is nearly constant, so half of all draws would start a ReLU head
    with no gradient anywhere: such a draw has its last layer negated, which is as likely a draw."""
    weights = initial_weights(sizes, generator)
    centre = last_layer(weights, sizes, np.full((1, sizes[0]), 0.5))
    if apply(head, centre) == apply(head, 2 * centre):
        weights[-sizes[-2] - 1 :] *= -1
    return weights


def _identity(recipe: Recipe, terms: list[Term], start: np.ndarray) -> str:
    """A digest of all that decides the course of a training; the sampler counts through its points."""
    settings = {name: value for name, value in vars(recipe).items() if name != "sampler"}
    digest = hashlib.sha256(repr(settings).encode() + start.tobytes())
    for term in terms:
        for array in (term.owners, term.points, term.vectors, term.targets):
            digest.update(array.astype(np.float32).tobytes())
    return digest.hexdigest()


def _check_supported(problem: Problem) -> None:
    if isinstance(problem.domain, Meshed):
        raise InputError("domain: the published recipes need a box or a polygon; use the method fv")
    if problem.wells:
        raise InputError(f"{problem.wells[0].key}: the published recipes have no point sources; {_OTHERS}")
    for law in problem.laws:
        if isinstance(law, Cells):
            raise InputError(f"{law.key}: the published recipes cannot take K cell by cell; {_OTHERS}")
        for entry in law.fields:
            nodes = walk(entry.definition.tree) if isinstance(entry.definition, Formula) else ()
            if any(isinstance(node, Call) and node.operator == "where" for node in nodes):
                raise InputError(
                    f"{entry.key}: the published recipes cannot see a jump made with where(); "
                    f"state it as a [[region]], or {_OTHERS}"
                )


def _check_floor(recipe: Recipe, units: Units) -> None:
    """Refuse a head or a penalty that forbids pressures which the solution clearly has."""
    least, greatest = units.extremes
    if least >= -0.01 * (greatest - least):
        return
    reach = np.nanmin(apply(recipe.head, np.sinh(np.linspace(-20, 20, 401))))
    penalised = recipe.penalty and apply(recipe.penalty.formula, units.extremes[:1]) > 0
    if reach > least or penalised:
        floor = units.datum or 0.0
        raise InputError(
            f"method: {recipe.name} keeps the pressure from falling below {floor:g}, but here it falls "
            f"to about {floor + least * units.pressure:.6g}; use pinn-mse, pinn or fv"
        )


def _check_size(recipe: Recipe, terms: list[Term], weights: int) -> None:
    rows = sum(len(term.points) for term in terms) * (2 if recipe.penalty else 1)
    second_order = any(isinstance(stage, LevenbergMarquardt) for stage in recipe.stages)
    if second_order and weights * (rows + weights) > MAX_NUMBERS:
        raise InputError(
            f"recipe.stages: LevenbergMarquardt on {weights} weights and {rows} residuals would hold over "
            f"{MAX_NUMBERS:.0e} numbers; use fewer points or a smaller network"
        )
