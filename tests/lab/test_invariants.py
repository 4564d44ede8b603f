"""What holds for any admissible law: mass is kept, states stay in range, and derivatives are right."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.io.study_file import read_study

RAGGED = st.lists(st.floats(1e-4, 1), min_size=2, max_size=8)


def rising(steps, size):
    """From 0 to 1 by uneven steps."""
    levels = np.append(0, np.cumsum(steps)) / sum(steps)
    return np.interp(np.linspace(0, len(steps), size), np.arange(levels.size), levels)


def tables_of(model, first, second):
    size = next(iter(model.knots.values()))[0].size
    one, other = rising(first, size), rising(second, size)
    tables = {"sorbed": 5 * one, "krw": 0.5 * one, "kro": other[::-1], "theta": 0.42 - 0.3 * one}
    tables["K"] = 2 * 1e-5**other
    return {name: tables[name] for name in model.knots}, {x.name: x.guess for x in model.constants}


@pytest.fixture(scope="module", params=["column", "coreflood", "richards"])
def model(request, example):
    return read_study(*example(request.param))[0]


@settings(max_examples=25)
@given(RAGGED, RAGGED)
def test_any_monotone_law_conserves_mass_and_keeps_the_state_in_range(model, first, second):
    predicted, (history,) = model.solve(*tables_of(model, first, second))
    assert np.isfinite(predicted).all()
    assert history.imbalance < 1e-9
    assert history.excess < 1e-6


def test_derivatives_match_differences(model):
    point, other = (tables_of(model, *steps) for steps in ([[1, 2, 4], [1, 3, 5]], [[1, 2], [2, 3]]))
    tables = {name: other[0][name] - table for name, table in point[0].items()}
    along = tables, {name: np.array(0.3) for name in point[1]}
    slopes = model.linearise(*point, *({key: x[..., None] for key, x in part.items()} for part in along))[1]

    def moved(step):
        return model.predict(*({k: x[k] + step * d[k] for k in x} for x, d in zip(point, along, strict=True)))

    differences = (moved(1e-5) - moved(-1e-5)) / 2e-5
    assert np.linalg.norm(slopes[:, 0] - differences) < 2e-3 * np.linalg.norm(differences)


def test_a_law_that_breaks_the_solve_is_told_apart_and_never_vouched_for(model):
    tables, constants = tables_of(model, [1, 1], [1, 1])
    broken = {name: np.full_like(table, np.nan) for name, table in tables.items()}
    assert np.isnan(model.predict(broken, constants)).all()
    assert model.refine(broken, constants, {}) is None
    assert any(check.violation > check.tolerance for check in model.inspect(broken, constants).checks)
