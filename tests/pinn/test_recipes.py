import io
import subprocess
import sys
from dataclasses import replace
from math import inf

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import rosen, rosen_der

from permea.errors import InputError
from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.pinn.recipes import optimisers, samplers, training
from permea.pinn.recipes.loss import Loss
from permea.pinn.recipes.perceptron import Perceptron, initial_weights, layers
from permea.pinn.recipes.presets import (
    LBFGS,
    RECIPES,
    SOFTPLUS,
    Adam,
    LevenbergMarquardt,
    Penalty,
    Recipe,
    settled,
)
from permea.pinn.recipes.terms import loss_terms
from permea.pinn.recipes.training import train
from permea.pinn.recipes.units import Units
from permea.precision import float64

SQUARE = {
    "domain": {"box": [[0, 1], [0, 1]]},
    "permeability": {"scalar": 1},
    "source": {"rate": 20},
    "boundary": [{"on": "all", "pressure": 0}],
}
QUADRANTS = [
    {"box": box, "permeability": {"principal": [1, 1e-3], "angle": "-pi/6"}}
    for box in ([[0, 0.5], [0.5, 1]], [[0.5, 1], [0, 0.5]])
]
TINY = Recipe(
    hidden=(8,), interior_points=200, boundary_points=60, interface_points=40, stages=(Adam(6), LBFGS(6))
)
ACCURATE = replace(TINY, hidden=(12,), stages=(LevenbergMarquardt(80),))


def problem(**entries):
    return read_problem(read_document(SQUARE | entries))


def points_in(posed):
    low, high = posed.domain.bounds.T
    points = low + np.random.default_rng(0).random((500, len(low))) * (high - low)
    return points[posed.domain.contains(points)]


class Memory:
    """A checkpoint that goes through a file's bytes, and can die after so many saves."""

    def __init__(self, saves=inf):
        self.data, self.saves = None, saves

    def load(self):
        return self.data and dict(np.load(io.BytesIO(self.data)))

    def save(self, state):
        np.savez(buffer := io.BytesIO(), **state)
        self.data, self.saves = buffer.getvalue(), self.saves - 1
        if self.saves == 0:
            raise KeyboardInterrupt


def test_presets_import_no_jax():
    code = (
        "import sys, permea.pinn.recipes.presets, permea.pinn.recipes.perceptron; print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_hammersley_points():
    expected = [[1 / 5, 1 / 2, 1 / 3], [2 / 5, 1 / 4, 2 / 3], [3 / 5, 3 / 4, 1 / 9], [4 / 5, 1 / 8, 4 / 9]]
    np.testing.assert_allclose(samplers.hammersley(4, 3, None), expected)


def test_the_papers_third_case_has_its_counts_weights_and_two_networks():
    posed = problem(region=QUADRANTS, source={"rate": "1000*exp(-((x-0.5)^2 + (y-0.5)^2)/0.02)"})
    recipe, units = settled(RECIPES["pinn-mono"], joined=True), Units.of(posed)
    equation, pressure, interface = loss_terms(posed, recipe, units, 0)
    assert (units.length, units.permeability, units.pressure, units.datum) == (1, 1, 1, 0)
    assert (recipe.penalty.weight, [stage.steps for stage in recipe.stages]) == (50, [10_000, 20 * 2500])
    assert [len(term.points) for term in (equation, pressure, interface)] == [9999, 1000, 2000]
    assert interface.share == 50 / 2000
    assert (interface.points == 0.5).any(axis=1).all()
    assert (equation.owners[:, 0] == (np.prod(equation.points - 0.5, axis=1) < 0)).all()


def test_loss_and_gradient_agree_with_nested_autodiff():
    tensor = [["0.5 + x^2", "x*y/4"], ["x*y/4", "1"]]
    posed = problem(permeability={"tensor": tensor}, source={"rate": "40*x"})
    recipe = replace(
        TINY, hidden=(5, 4), head=SOFTPLUS, penalty=Penalty("max(1 - u, 0)", 3), interior_points=300
    )
    sizes, units = (2, 5, 4, 1), Units.of(posed)
    terms = loss_terms(posed, recipe, units, 0)
    weights = 3 * initial_weights(sizes, np.random.default_rng(0))

    def plain(weights):
        def u(x):
            *hidden, (last, shift) = layers(weights, sizes)
            for matrix, bias in hidden:
                x = jnp.tanh(matrix @ x + bias[:, 0])
            return jax.nn.softplus(last @ x + shift[0])[0]

        def flux(x):
            return -jnp.array([[0.5 + x[0] ** 2, x[0] * x[1] / 4], [x[0] * x[1] / 4, 1]]) @ jax.grad(u)(x)

        def inside(x):
            return (jnp.trace(jax.jacfwd(flux)(x)) - 40 * x[0]) ** 2 + 3 * jax.nn.relu(1 - u(x))

        return jax.vmap(inside)(terms[0].points).mean() + (jax.vmap(u)(terms[1].points) ** 2).mean()

    with float64():
        value, gradient = map(np.asarray, jax.jit(jax.value_and_grad(plain))(weights))
    ours = Loss(terms, recipe, sizes, 1).value_and_gradient(weights)
    assert ours[0] == pytest.approx(value, rel=1e-5)
    np.testing.assert_allclose(ours[1], gradient, atol=1e-5 * abs(gradient).max())


class Rosenbrock:
    def value_and_gradient(self, weights):
        return rosen(weights), rosen_der(weights)


def test_adam_follows_optax():
    weights = np.array([-1.2, 1.0, 0.3])
    ours, theirs = optimisers.steps(Adam(), Rosenbrock(), {"weights": weights}), optax.adam(1e-3)
    state = theirs.init(weights)
    for _ in range(20):
        change, state = theirs.update(rosen_der(weights), state)
        weights = weights + np.asarray(change)
        np.testing.assert_allclose(next(ours)[1]["weights"], weights, atol=1e-6)
    ours.close()


def test_lbfgs_finds_the_bottom_of_rosenbrocks_valley():
    path = list(optimisers.steps(LBFGS(memory=5), Rosenbrock(), {"weights": np.full(6, -1.2)}))
    assert len(path) < 150
    np.testing.assert_allclose(path[-1][1]["weights"], 1, atol=1e-7)


def test_lbfgs_finds_a_well_far_narrower_than_its_first_trial():
    class Steep:
        def value_and_gradient(self, weights):
            return float(np.float32(np.log1p(1e16 * weights @ weights))), 2e16 * weights / (
                1 + 1e16 * weights @ weights
            )

    path = list(optimisers.steps(LBFGS(), Steep(), {"weights": np.array([1e-8, 2e-8])}))
    assert path[-1][0] < 1e-3


def test_a_relu_head_that_dies_starts_again_from_other_weights(monkeypatch):
    def draw(head, sizes, generator):
        weights = initial_weights(sizes, generator)
        weights[-1] = biases.pop(0) if biases else 10
        return weights

    monkeypatch.setattr(training, "_live_weights", draw)
    recipe, biases = replace(TINY, head="max(u, 0)", stages=(Adam(5),)), [-10, -10]
    revived = train(problem(), recipe)
    assert revived.finished and "first 2 draws" in revived.notes[-1] and len(revived.history) == 5


EXACT = {
    "field units and outflow": (
        {
            "domain": {"box": [[1000, 1500], [0, 300]]},
            "permeability": {"scalar": "1e-13 * x / 1000"},
            "source": {"rate": 0},
            "boundary": [{"on": "xmin", "pressure": 1e7}, {"on": "xmax", "outflow": 1e-10}],
        },
        lambda x, y: 1e7 - 1e6 * np.log(x / 1000),
    ),
    "an oblique interface in a triangle": (
        {
            "domain": {"polygon": [[0, 0], [2, 0], [0, 1]]},
            "region": [{"polygon": [[-1, 2], [2, -1], [3, 3]], "permeability": {"scalar": 4}}],
            "source": {"rate": 0},
            "boundary": [{"on": "all", "pressure": "min(x + y - 1, (x + y - 1) / 4)"}],
        },
        lambda x, y: np.minimum(x + y - 1, (x + y - 1) / 4),
    ),
    "a disc": (
        {
            "region": [{"circle": {"centre": [0.5, 0.5], "radius": 0.3}, "permeability": {"scalar": 2}}],
            "source": {"rate": 8},
            "boundary": [{"on": "all", "pressure": "-2*((x-0.5)^2 + (y-0.5)^2 - 0.09)"}],
        },
        lambda x, y: np.minimum(*np.outer([-1, -2], (x - 0.5) ** 2 + (y - 0.5) ** 2 - 0.09)),
    ),
    "layers in 3D": (
        {
            "domain": {"box": [[0, 1]] * 3},
            "region": [{"box": [[-1, 2], [0, 1], [0.5, 1]], "permeability": {"scalar": 3}}],
            "source": {"rate": 0},
            "boundary": [{"on": "zmin", "pressure": 0}, {"on": "zmax", "pressure": 2}],
        },
        lambda x, y, z: np.minimum(3 * z, 1 + z),
    ),
    "no pressure boundary": (
        {"source": {"rate": 0}, "boundary": [{"on": "xmin", "outflow": 1}, {"on": "xmax", "outflow": -1}]},
        lambda x, y: x - 0.5,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_solutions_are_learned_and_reload(name):
    entries, exact = EXACT[name]
    posed = problem(**entries)
    trained, points = train(posed, ACCURATE), points_in(posed)
    found, truth = trained.network.pressure(points), exact(*points.T)
    assert trained.finished
    assert abs(found - truth).max() < 2e-3 * np.ptp(truth)
    (file := Memory()).save(trained.network.arrays())
    assert (Perceptron.from_arrays(file.load()).pressure(points) == found).all()


@pytest.mark.parametrize(("name", "seed"), [("relu", 0), ("relu", 1), ("softplus", 0), ("square", 0)])
def test_positive_heads_train_and_stay_positive(name, seed):
    recipe = replace(TINY, head=RECIPES[f"pinn-{name}"].head, stages=(Adam(20, 0.01), LBFGS(60)))
    trained = train(problem(), recipe, seed=seed)
    assert trained.history[-1] < 0.3 * trained.history[0]
    assert trained.network.pressure(points_in(problem())).min() >= 0


@pytest.mark.parametrize("saves", [3, 9])
def test_an_interrupted_training_resumes_to_the_same_weights(saves, monkeypatch):
    monkeypatch.setattr(training, "SAVE_EVERY", -1)
    checkpoint = Memory(1 + saves)
    with pytest.raises(KeyboardInterrupt):
        train(problem(), TINY, checkpoint=checkpoint)
    resumed, whole = train(problem(), TINY, checkpoint=checkpoint), train(problem(), TINY)
    assert f"after {saves} steps" in resumed.notes[0]
    assert (resumed.network.weights == whole.network.weights).all()
    assert (resumed.history == whole.history).all()


def test_a_deadline_stops_it_and_another_problem_does_not_resume_from_it():
    checkpoint = Memory()
    stopped = train(problem(), TINY, deadline=0, checkpoint=checkpoint)
    assert not stopped.finished and "time limit" in stopped.notes[0]
    assert not train(problem(source={"rate": 21}), TINY, checkpoint=checkpoint).notes


@pytest.mark.parametrize(("head", "cause"), [("sqrt(u - 100)", "not finite"), ("max(u - 100, 0)", "flat")])
def test_a_breakdown_is_reported(head, cause):
    trained = train(problem(), replace(TINY, head=head))
    assert not trained.finished and cause in trained.notes[-1]
    assert np.isfinite(trained.network.weights).all()


@pytest.mark.parametrize(
    ("entries", "recipe", "message"),
    [
        ({"well": [{"at": [0.5, 0.5], "rate": 1}]}, TINY, "well.0: .*no point sources"),
        ({"permeability": {"cells": np.ones((2, 2))}}, TINY, "cell by cell"),
        ({"permeability": {"scalar": "where(x < 0.5, 1, 9)"}}, TINY, r"as a \[\[region"),
        ({"source": {"rate": -1}}, RECIPES["pinn-relu"], "falls to about -0.07"),
        ({"source": {"rate": -1}}, RECIPES["pinn-mono"], "use pinn-mse"),
        (
            {"region": [{"box": [[0.5, 0.501], [0, 1]], "permeability": {"scalar": 2}}]},
            TINY,
            "region.0: no train",
        ),
        ({}, Recipe(stages=(LevenbergMarquardt(),)), "smaller network"),
        ({}, replace(TINY, sampler=lambda count, dimension, generator: np.ones(3)), "recipe.sampler"),
    ],
)
def test_what_a_recipe_cannot_do_is_refused(entries, recipe, message):
    with pytest.raises(InputError, match=message):
        train(problem(**entries), recipe)


@pytest.mark.parametrize(
    ("parts", "key"),
    [
        ({"hidden": (8, 0)}, "hidden.1"),
        ({"stages": (Adam(1.5),)}, "stages.0.steps"),
        ({"stages": ("adam",)}, "stages"),
        ({"head": "relu(u)"}, "head"),
        ({"penalty": Penalty(weight=-1)}, "penalty.weight"),
    ],
)
def test_bad_parts_are_named(parts, key):
    with pytest.raises(InputError, match=f"recipe.{key}:"):
        Recipe(**parts)


def test_shortening_reaches_both_layouts():
    short = RECIPES["pinn-mse"].shortened(0.01)
    assert [[stage.steps for stage in settled(short, joined).stages] for joined in (False, True)] == [
        [100, 100],
        [100, 500],
    ]
