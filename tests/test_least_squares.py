import numpy as np
import pytest
from scipy.optimize import lsq_linear

from permea.least_squares import minimise


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def with_slopes(x):
    return rosenbrock(x), np.array([[-20 * x[0], 10], [-1, 0]])


@pytest.mark.parametrize("accelerate", [False, True])
def test_rosenbrock(accelerate):
    found = minimise(rosenbrock, with_slopes, [-1.2, 1], accelerate=accelerate)
    assert found.converged and found.parameters == pytest.approx([1, 1])
    assert (np.diff(found.history) < 0).all()


def test_running_out_of_steps_is_not_convergence():
    assert not minimise(rosenbrock, with_slopes, [-1.2, 1], max_steps=2).converged


@pytest.mark.parametrize("seed", range(5))
def test_bounds_and_mixed_units_agree_with_scipy(seed):
    random, units = np.random.default_rng(seed), np.geomspace(1e-6, 1e6, 6)
    matrix, target = random.normal(size=(20, 6)), 3 * random.normal(size=20)

    def residual(x):
        return matrix @ (x / units) - target

    found = minimise(residual, lambda x: (residual(x), matrix / units), 0.1 * units, lower=0, upper=units)
    expected = lsq_linear(matrix, target, (0, 1), method="bvls").x
    np.testing.assert_allclose(found.parameters / units, expected, atol=1e-5)


def test_a_step_into_undefined_ground_is_shortened():
    def residual(x):
        return np.log(np.where(x > 0, x, np.nan)) + 5

    found = minimise(residual, lambda x: (residual(x), np.diag(1 / x)), [1.0])
    assert found.converged and found.parameters == pytest.approx([np.exp(-5)])
