"""Solving with a k(u), against exact solutions."""

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import permea
from permea.kernels.flow.kirchhoff import Potential


def slab(k, left, right, **tables):
    return {
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": {"scalar": 1},
        "nonlinear": {"k": k},
        "boundary": [{"on": "xmin", "pressure": left}, {"on": "xmax", "pressure": right}],
        **tables,
    }


def test_gas_follows_the_law_of_squared_pressures():
    solution = permea.solve(slab("u", 5e6, 0), cells=(40, 2))
    x = solution.grid.cell_centres[:, 0]
    assert solution.pressure == pytest.approx(5e6 * np.sqrt(1 - x), rel=1e-9)
    assert solution.boundary_outflow["xmax"] == pytest.approx(5e6**2 / 2)


@pytest.mark.parametrize("rate", [40, -6])
def test_a_source_takes_the_pressure_beyond_the_boundarys(rate):
    solution = permea.solve(slab("exp(u)", 0, 0, source={"rate": rate}), cells=(400, 1))
    x = solution.grid.cell_centres[:, 0]
    assert solution.pressure == pytest.approx(np.log1p(rate * x * (1 - x) / 2), abs=1e-4)


def test_a_rotated_field_converges_at_second_order():
    x, y = sympy.symbols("x y")
    u = sympy.sin(2 * x) * sympy.cos(y) + x * y
    flux = -(1 + u**2) * sympy.Matrix([[2, 0.9], [0.9, 1 + x]]) @ sympy.Matrix([u.diff(x), u.diff(y)])
    problem = {
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": {"tensor": [[2, 0.9], [0.9, "1 + x"]]},
        "nonlinear": {"k": "1 + u^2"},
        "source": {"rate": str(flux[0].diff(x) + flux[1].diff(y))},
        "boundary": [{"on": "all", "pressure": str(u)}],
    }
    errors = []
    for cells in (24, 48):
        solution = permea.solve(problem, cells=cells)
        errors.append(np.std(solution.pressure - sympy.lambdify((x, y), u)(*solution.grid.cell_centres.T)))
        assert solution.mass_imbalance < 1e-12
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.1)


def test_the_law_may_be_a_function():
    by_function, by_formula = (permea.solve(slab(k, 2, 0), cells=8) for k in (lambda u: 1 + u * u, "1 + u^2"))
    assert by_function.pressure == pytest.approx(by_formula.pressure)


@settings(max_examples=40)
@given(st.lists(st.floats(0.01, 100), min_size=2, max_size=9), st.floats(-3, 4))
def test_the_potential_can_be_undone(table, pressure):
    potential = Potential(np.linspace(0, 1, len(table)), np.array(table))
    assert potential.inverse(potential(np.array([pressure]))) == pytest.approx(pressure, abs=1e-9)


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (slab("1 - u", 2, 0), "nonlinear.k: must be positive.*u = 1"),
        (slab("log(u)", 2, -1), "nonlinear.k: must be positive"),
        (slab("0", 0, 0, source={"rate": 1}), "nonlinear.k: must be positive"),
        (slab("1 / (1 + u^2)", 0, 0, source={"rate": 100}), "no steady state"),
        (slab("1 + x", 1, 0), "nonlinear.k: unknown name 'x'"),
        (slab("u", 1, 0, boundary=[]), "give the pressure on some boundary"),
    ],
)
def test_a_law_that_cannot_carry_the_flow_is_refused(problem, cause):
    with pytest.raises(permea.InputError, match=cause):
        permea.solve(problem, cells=8)


def test_a_network_does_not_drop_the_law():
    with pytest.raises(permea.InputError, match=r"takes no \[nonlinear\]"):
        permea.solve(slab("u", 2, 1), method="pinn")
