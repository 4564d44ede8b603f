"""Multigrid and the orderings give what a plain factorisation gives."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import permea
from permea.fv import linear
from permea.fv.dissection import dissection_order
from permea.fv.multifrontal import Cholesky


def rock(shape, shear):
    """Seven decades of contrast in flat cells."""
    d = len(shape)
    sizes = 10 ** np.random.default_rng(0).uniform(-3, 4, shape)
    return {
        "domain": {"box": [[0, 600], [0, 500], [0, 100]][:d]},
        "permeability": {"cells": sizes[..., None, None] * (np.eye(d) + shear)},
        "boundary": [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}],
    }


def only_iterate(monkeypatch):
    for limits in ("_DIRECT_TPFA", "_DIRECT_OTHER", "_DIRECT_LAST_RESORT"):
        monkeypatch.setattr(linear, limits, {2: 0, 3: 0})


@pytest.mark.parametrize("shape", [(50, 40), (12, 11, 10)])
@pytest.mark.parametrize("method", ["tpfa", "mfd", "mpfa", "fv"])
@pytest.mark.parametrize("closed", [False, True])
def test_multigrid_agrees_with_factorisation(monkeypatch, shape, method, closed):
    problem = rock(shape, 0 if method == "tpfa" else 0.3)
    if closed:
        problem["boundary"] = [{"on": "xmin", "outflow": -1}, {"on": "xmax", "outflow": 1}]
    direct = permea.solve(problem, method=method)
    only_iterate(monkeypatch)
    iterated = permea.solve(problem, method=method)
    assert abs(iterated.pressure - direct.pressure).max() < 1e-8 * np.ptp(direct.pressure)
    assert iterated.summary["mass_imbalance"] < 1e-10


def test_a_stalled_iteration_is_reported_or_rescued(monkeypatch):
    monkeypatch.setattr("permea.fv.inverses._MAX_KRYLOV_STEPS", 1)
    monkeypatch.setattr(linear, "_MAX_REFINEMENTS", 2)
    monkeypatch.setattr(linear, "_ROUGH", np.inf)
    assert permea.solve(rock((160, 160), 0)).converged
    only_iterate(monkeypatch)
    with pytest.raises(permea.NotConverged, match="did not converge") as failure:
        permea.solve(rock((160, 160), 0))
    assert failure.value.result.summary["mass_imbalance"] > 1e-10


def test_nested_dissection_is_a_permutation_that_cuts_fill():
    shape = (70, 45)
    system = sparse.csr_array(
        -linalg.LaplacianNd(shape, boundary_conditions="dirichlet").tosparse(), dtype=float
    )
    order = dissection_order(system, shape)
    assert sorted(order) == list(range(70 * 45))
    banded, dissected = (linalg.splu(m.tocsc(), "NATURAL").L.nnz for m in (system, system[order][:, order]))
    assert dissected < banded / 2


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (65, 33), (5, 130), (7, 6, 5)])
@pytest.mark.parametrize("tile", [5, 15])
def test_cholesky_solves_in_one_step(monkeypatch, shape, tile):
    monkeypatch.setattr("permea.fv.multifrontal._TILE", tile)
    laplacian = -linalg.LaplacianNd(shape, boundary_conditions="dirichlet").tosparse().astype(float)
    exact = np.random.default_rng(0).random(laplacian.shape[0])
    for system in map(sparse.csr_array, (laplacian, laplacian @ laplacian)):
        np.testing.assert_allclose(Cholesky(system, shape)(system @ exact), exact, atol=1e-9)
    with pytest.raises(np.linalg.LinAlgError):
        Cholesky(sparse.csr_array(-laplacian), shape)


@pytest.mark.parametrize("method", ["tpfa", "mfd"])
@pytest.mark.parametrize("closed", [False, True])
def test_cholesky_agrees_with_superlu_on_rough_rock(monkeypatch, method, closed):
    problem = rock((50, 37), 0 if method == "tpfa" else 0.3)
    if closed:
        problem["boundary"] = [{"on": "xmin", "outflow": -1}, {"on": "xmax", "outflow": 1}]
    expected = permea.solve(problem, method=method).pressure
    monkeypatch.setattr(linear, "_WIDE", 0)
    monkeypatch.delattr(linear, "factorise")
    assert abs(permea.solve(problem, method=method).pressure - expected).max() < 1e-9 * np.ptp(expected)


@pytest.mark.parametrize("shape", [(9, 8), (5, 4, 3)])
def test_mpfa_does_not_depend_on_its_batches(monkeypatch, shape):
    whole = permea.solve(rock(shape, 0.3), method="mpfa")
    monkeypatch.setattr("permea.fv.mpfa._BATCH", 50)
    np.testing.assert_allclose(
        permea.solve(rock(shape, 0.3), method="mpfa").pressure, whole.pressure, atol=1e-10
    )


@pytest.mark.parametrize("shape", [(40, 40), (12, 12, 12)])
@pytest.mark.parametrize("method", ["mfd", "mpfa"])
@pytest.mark.parametrize("broken", ["multigrid", "aggregation"])
def test_either_multigrid_solves_oblique_anisotropy(monkeypatch, shape, method, broken):
    """Aggregation is tried first; if it breaks down, the two-point multigrid takes over."""
    d = len(shape)
    problem = rock(shape, 0) | {
        "domain": {"box": [[0, 1]] * d},
        "permeability": {"tensor": (np.eye(d) + 100).tolist()},
    }
    direct = permea.solve(problem, method=method, cells=shape).pressure
    only_iterate(monkeypatch)
    monkeypatch.setattr("permea.fv.inverses._MAX_KRYLOV_STEPS", 150)
    monkeypatch.setattr(linear, broken, lambda *_, **__: lambda residual, tolerance=0: residual * np.nan)
    assert abs(permea.solve(problem, method=method, cells=shape).pressure - direct).max() < 1e-8
