"""Multigrid and the orderings give what a plain factorisation gives."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import permea
from permea.fv import linear
from permea.fv.dissection import dissection_order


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
