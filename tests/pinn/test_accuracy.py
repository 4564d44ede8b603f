"""The default network against exact solutions and converged references."""

import numpy as np
import pytest
import sympy

import permea

SQUARE = {"box": [[0, 1], [0, 1]]}
LEFT_TO_RIGHT = [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}]
AXES = sympy.symbols("x y z")


def manufactured(pressure, tensor, domain=SQUARE):
    """A problem with that solution and its values on the whole boundary, and the solution."""
    u, k = sympy.sympify(pressure), sympy.Matrix(tensor)
    axes = AXES[: k.rows]
    flux = -k * sympy.Matrix([u.diff(axis) for axis in axes])
    problem = {
        "domain": domain,
        "permeability": {"tensor": [[str(entry) for entry in row] for row in k.tolist()]},
        "source": {"rate": str(sum(part.diff(axis) for part, axis in zip(flux, axes, strict=True)))},
        "boundary": [{"on": "all", "pressure": pressure}],
    }
    return problem, sympy.lambdify(axes, u)


def check(solution, exact, tolerance):
    """The error is within the tolerance, and the estimate at most 3 times too low or 5 times too high."""
    low, high = solution.grid.nodes.min(axis=0), solution.grid.nodes.max(axis=0)
    points = np.random.default_rng(0).uniform(low, high, (40_000, len(low)))
    found = solution.pressure_at(points)
    points, found = points[np.isfinite(found)], found[np.isfinite(found)]
    truth = exact(*points.T)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth - truth.mean())
    assert error <= tolerance
    if error > 1e-9:
        assert error / 3 <= solution.error_estimate <= 5 * error
    assert solution.mass_imbalance < 1e-8


def solve(problem, **options):
    return permea.solve(problem, cells=16, **options)


@pytest.mark.parametrize(
    ("pressure", "tensor"),
    [
        ("sin(pi*x) * sin(2*pi*y)", [[1, 0.49], [0.49, 0.25]]),
        ("exp(x) * cos(3*y) + x*y", [["1 + x**2", "x*y/2"], ["x*y/2", "2 + sin(3*y)"]]),
        ("tanh((x + 0.3*y - 0.6) / 0.02)", [[1, 0], [0, 1]]),
        ("x**2 * (1 + y)", [["x", 0], [0, "x"]]),
    ],
    ids=["rotated", "varying", "sharp layer", "degenerate on an edge"],
)
def test_smooth_solutions(pressure, tensor):
    problem, exact = manufactured(pressure, tensor)
    check(solve(problem), exact, 1e-4)


def test_gaussian_units_solve_a_smooth_problem_to_a_finer_tolerance():
    problem, exact = manufactured("sin(pi*x) * sin(pi*y)", [[1, 0.3], [0.3, 0.1]])
    solution = solve(problem, tol=1e-5)
    assert "Gaussian" in solution.network
    check(solution, exact, 1e-5)


@pytest.mark.parametrize("origin", [0, 5e6])
def test_field_units_are_as_accurate_as_the_unit_square(origin):
    pressure = f"1e7 + 3e3 * sin((x - {origin}) / 170) * (1 + (y - {origin}) / 400)**2"
    problem, exact = manufactured(
        pressure, [[1e-13, 2e-14], [2e-14, 1e-14]], {"box": [[origin, origin + 500]] * 2}
    )
    check(solve(problem), exact, 1e-4)


def test_outflow_on_every_side_gives_zero_mean():
    boundary = [{"on": "xmax", "outflow": -2}, {"on": "ymax", "outflow": 2}]
    solution = solve({"domain": SQUARE, "permeability": {"scalar": 1}, "boundary": boundary})
    check(solution, lambda x, y: x**2 - y**2, 1e-4)


def test_a_3d_box_with_a_full_tensor():
    tensor = [[1, 0.2, 0.05], [0.2, 0.1, 0.01], [0.05, 0.01, 0.01]]
    problem, exact = manufactured("sin(2*x + y) * exp(z)", tensor, {"box": [[0, 1]] * 3})
    check(solve(problem, tol=1e-3), exact, 1e-3)


@pytest.mark.parametrize("contrast", [1e-6, 1e6])
@pytest.mark.parametrize("by_formula", [False, True])
def test_layers_in_series(contrast, by_formula):
    problem = {"domain": SQUARE, "permeability": {"scalar": 1}, "boundary": LEFT_TO_RIGHT}
    if by_formula:
        problem["permeability"] = {"scalar": f"where(0.31 < x < 0.47, {contrast}, 1)"}
    else:
        problem["region"] = [{"box": [[0.31, 0.47], [0, 1]], "permeability": {"scalar": contrast}}]
    resistances = np.cumsum([0, 0.31, 0.16 / contrast, 0.53])
    solution = solve(problem)
    check(solution, lambda x, y: 1 - np.interp(x, [0, 0.31, 0.47, 1], resistances / resistances[-1]), 1e-6)
    assert solution.boundary_outflow["xmax"] == pytest.approx(1 / resistances[-1], rel=1e-5)


@pytest.mark.parametrize("by_formula", [False, True])
@pytest.mark.parametrize(("contrast", "radius"), [(1e-6, 0.4), (10, 0.4), (1e6, 0.4), (1e6, 0.9)])
def test_a_round_inclusion(contrast, radius, by_formula):
    strength = radius**2 * (1 - contrast) / (1 + contrast)
    region = {"circle": {"centre": [0, 0], "radius": radius}, "permeability": {"scalar": contrast}}
    solution = solve(
        {
            "domain": {"box": [[-1, 1], [-1, 1]]},
            "permeability": {
                "scalar": f"where(sqrt(x^2 + y^2) > {radius}, 1, {contrast})" if by_formula else 1
            },
            "region": [] if by_formula else [region],
            "boundary": [{"on": "all", "pressure": f"x * (1 + {strength} / (x^2 + y^2))"}],
        }
    )
    check(solution, lambda x, y: x * (1 + strength / np.maximum(x**2 + y**2, radius**2)), 2e-3)


def test_a_thin_ring_that_seals_gets_sides_until_its_jump_is_in_place():
    """Between a polygon and its circle, the pressure is that of the ring's other side."""
    regions = [
        {"circle": {"centre": [0, 0], "radius": radius}, "permeability": {"scalar": k}}
        for radius, k in [(0.70001, 1e-12), (0.7, 1)]
    ]
    solution = solve(
        {
            "domain": {"box": [[-1, 1], [-1, 1]]},
            "permeability": {"scalar": 1},
            "region": regions,
            "boundary": [{"on": "all", "pressure": "x * (1 + 0.70001^2 / (x^2 + y^2))"}],
        }
    )
    turns, radii = np.random.default_rng(0).uniform([[0], [0.699]], [[2 * np.pi], [0.701]], (2, 100_000))
    x, y = radii * np.cos(turns), radii * np.sin(turns)
    exact = x * (1 + 0.70001**2 / radii**2) * np.clip((radii - 0.7) / 1e-5, 0, 1)
    squares = np.mean((solution.pressure_at(np.c_[x, y]) - exact) ** 2) * np.pi * (0.701**2 - 0.699**2)
    x, y = np.meshgrid(*[np.linspace(-0.999, 0.999, 1000)] * 2)
    error = np.sqrt(squares / (4 * np.mean((x * (1 + 0.49 / (x**2 + y**2)) * (x**2 + y**2 > 0.49)) ** 2)))
    assert error < 2e-3 and error / 3 < solution.error_estimate < 5 * error


def test_an_oblique_interface_keeps_the_normal_flux_continuous():
    side = "(y - 0.3 - 0.4*x)"
    solution = solve(
        {
            "domain": SQUARE,
            "permeability": {"scalar": 1},
            "region": [{"polygon": [[0, 0.3], [1, 0.7], [1, 1], [0, 1]], "permeability": {"scalar": 100}}],
            "boundary": [{"on": "all", "pressure": f"where({side} > 0, {side} / 100, {side}) + x + 0.4*y"}],
        }
    )
    check(solution, lambda x, y: np.minimum(s := y - 0.3 - 0.4 * x, s / 100) + x + 0.4 * y, 1e-6)
    x = np.linspace(0.05, 0.95, 7)
    for offset in (-1e-9, 1e-9):
        flux = solution.sample(np.column_stack([x, 0.3 + 0.4 * x + offset]))[["flux_x", "flux_y"]]
        np.testing.assert_allclose(flux @ [-0.4, 1], -1.16, rtol=1e-6)


def test_kelloggs_checkerboard():
    power, ratio, sigma = 0.5, 1 / np.tan(np.pi / 8) ** 2, -3 * np.pi / 4
    sizes = np.cos(power * np.array([np.pi / 2 - sigma, np.pi / 4, sigma, np.pi / 4]))
    shifts = np.array([np.pi / 4, np.pi - sigma, 5 * np.pi / 4, 3 * np.pi / 2 + sigma])

    def exact(x, y):
        angle = np.arctan2(y, x) % (2 * np.pi)
        quadrant = (angle // (np.pi / 2)).astype(int)
        return np.hypot(x, y) ** power * sizes[quadrant] * np.cos(power * (angle - shifts[quadrant]))

    a, b, c, d = (
        f"{size} * cos({power} * (atan2(-y, -x) + pi - {shift}))"
        for size, shift in zip(sizes, shifts, strict=True)
    )
    pressure = f"(x^2 + y^2)^{power / 2} * where(y > 0, where(x > 0, {a}, {b}), where(x < 0, {c}, {d}))"
    solution = solve(
        {
            "domain": {"box": [[-1, 1], [-1, 1]]},
            "permeability": {"scalar": 1},
            "region": [
                {"box": [side, side], "permeability": {"scalar": ratio}} for side in ([0, 1], [-1, 0])
            ],
            "boundary": [{"on": "all", "pressure": pressure}],
        }
    )
    check(solution, exact, 2e-3)


def test_a_reentrant_corner():
    domain = {"polygon": [[0, 0], [-1, -1], [1, -1], [1, 1], [-1, 1]]}
    pressure = "(x^2 + y^2)^(1/3) * cos(2/3 * atan2(y, x))"
    solution = solve(
        {"domain": domain, "permeability": {"scalar": 1}, "boundary": [{"on": "all", "pressure": pressure}]}
    )
    assert solution.tol == 1e-2
    check(solution, lambda x, y: np.hypot(x, y) ** (2 / 3) * np.cos(2 / 3 * np.arctan2(y, x)), 1e-2)


def test_cell_tensors_agree_with_another_library():
    import skfem
    from skfem.helpers import dot, mul

    random = np.random.default_rng(3)
    angles, sizes = random.uniform(0, np.pi, (8, 8)), 30 ** random.random((8, 8, 1, 1))
    along = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    tensors = sizes * (0.1 * np.eye(2) + 0.9 * along[..., None] * along[..., None, :])
    problem = {"domain": SQUARE, "permeability": {"cells": tensors}, "boundary": LEFT_TO_RIGHT}
    solution = solve(problem, method="pinn")

    ticks = np.unique((np.arange(8)[:, None] + [0, 0.002, 0.02, 0.12, 0.5, 0.88, 0.98, 0.998, 1]) / 8)
    basis = skfem.Basis(skfem.MeshQuad.init_tensor(ticks, ticks), skfem.ElementQuad2())
    k = np.moveaxis(tensors[tuple((8 * np.asarray(basis.global_coordinates())).astype(int))], (2, 3), (0, 1))
    matrix = skfem.BilinearForm(lambda u, v, w: dot(mul(k, u.grad), v.grad)).assemble(basis)
    x = basis.doflocs[0]
    truth = skfem.solve(*skfem.condense(matrix, x=1 - x, D=np.flatnonzero(np.isclose(abs(x - 0.5), 0.5))))
    found = solution.pressure_at(basis.doflocs.T)
    assert np.linalg.norm(found - truth) <= 1e-2 * np.linalg.norm(truth - truth.mean())
    assert solution.boundary_outflow["xmax"] == pytest.approx(truth @ matrix @ truth, rel=5e-3)


@pytest.mark.parametrize(
    ("case", "tolerance"),
    [("1a", 1e-4), ("1b", 1e-4), ("2a", 1e-4), ("2b", 1e-4), ("3a", 2e-3), ("3b", 2e-3)],
)
def test_the_papers_cases(shared, case, tolerance):
    solution = permea.solve(shared / "cases" / f"paper_{case}.toml")
    with np.load(shared / "reference" / "paper_cases.npz") as references:
        truth = references[case].ravel()
    error = np.linalg.norm(solution.pressure - truth) / np.linalg.norm(truth - truth.mean())
    assert error <= tolerance
    assert error / 3 <= solution.error_estimate <= 5 * error
    assert solution.min >= 0


def test_the_square_with_a_hole(shared):
    solution = solve(shared / "cases" / "hole.toml")
    truth = np.load(shared / "reference" / "hole.npy")
    known = np.isfinite(truth)
    found = solution.pressure_at((np.argwhere(known) + 0.5) / 256)
    assert np.linalg.norm(found - truth[known]) <= 2e-2 * np.linalg.norm(truth[known])
    assert found.min() >= 0 and found.max() <= 2
    assert solution.boundary_outflow == pytest.approx({"outer": 1.25, "hole1": -1.25}, rel=5e-3)


def test_a_checkerboard_conducts_as_the_geometric_mean():
    regions = [{"box": [side, side], "permeability": {"scalar": 25}} for side in ([0, 0.5], [0.5, 1])]
    problem = {"domain": SQUARE, "permeability": {"scalar": 1}, "region": regions, "boundary": LEFT_TO_RIGHT}
    solution = solve(problem)
    assert solution.boundary_outflow["xmax"] == pytest.approx(5, rel=2e-3)
    assert solution.pressure_at([[0.5, 0.5], [0, 0.5], [1, 1]]) == pytest.approx([0.5, 1, 0], abs=1e-2)


def test_a_source_that_jumps():
    problem = {"domain": SQUARE, "permeability": {"scalar": 1}, "boundary": [{"on": "xmin", "pressure": 0}]}
    solution = solve({**problem, "source": {"rate": "where(x < 0.37, 2, 0)"}}, tol=1e-3)
    check(solution, lambda x, y: 0.37**2 - np.maximum(0.37 - x, 0) ** 2, 1e-3)


def test_a_source_that_cancels_to_round_off():
    problem = {"domain": SQUARE, "permeability": {"scalar": 1}, "boundary": LEFT_TO_RIGHT}
    solution = solve({**problem, "source": {"rate": "sin(3*x + y)^2 + cos(3*x + y)^2 - 1"}})
    check(solution, lambda x, y: 1 - x, 1e-9)


@pytest.mark.parametrize(
    ("formula", "resistance"),
    [
        ("sqrt(x)", np.sqrt),
        ("x^0.1", lambda x: x**0.9),
        ("1e-4 + x", lambda x: np.log1p(1e4 * x)),
        (
            "where(sin(20*pi*x) > 0, 1, 0.01)",
            lambda x: np.interp(x, np.arange(21) / 20, np.cumsum([0] + [1, 100] * 10)),
        ),
        (
            "1 / (1 + 5e3 * (1 - tanh((x - 0.3) / 1e-4)^2))",
            lambda x: x + 0.5 * (1 + np.tanh((x - 0.3) / 1e-4)),
        ),
    ],
)
def test_a_formula_with_thin_layers_or_a_vanishing_edge(formula, resistance):
    solution = solve(
        {"domain": SQUARE, "permeability": {"scalar": formula}, "boundary": LEFT_TO_RIGHT}, tol=1e-3
    )
    check(solution, lambda x, y: 1 - resistance(x) / resistance(1), 2e-3)


def test_an_interface_that_the_mesh_cannot_follow():
    side = "(y - 0.3 - 0.4*x)"  # cubed, so that it is not recognised as a line
    boundary = [{"on": "all", "pressure": f"where({side}^3 > 0, {side} / 10, {side})"}]
    solution = solve(
        {"domain": SQUARE, "permeability": {"scalar": f"where({side}^3 > 0, 10, 1)"}, "boundary": boundary}
    )
    check(solution, lambda x, y: np.minimum(s := y - 0.3 - 0.4 * x, s / 10), 2e-3)


def test_a_contrast_of_1e12_still_balances():
    region = {"box": [[0.4, 0.6], [0, 1]], "permeability": {"scalar": 1e-12}}
    solution = solve(
        {"domain": SQUARE, "permeability": {"scalar": 1}, "region": [region], "boundary": LEFT_TO_RIGHT}
    )
    assert solution.boundary_outflow["xmax"] == pytest.approx(5e-12, rel=1e-6, abs=0)
