import tomllib

import pandas as pd
import pytest

import permea
from permea.io.study_file import read_study


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A bundled example's study and data. Keywords replace entries of its kernel, and None removes them."""
    folder = tmp_path_factory.mktemp("examples")

    def read(name, **changes):
        study = tomllib.loads(permea.example(name, folder).read_text())
        study["kernel"] = {key: x for key, x in (study["kernel"] | changes).items() if x is not None}
        return study, pd.read_csv(folder / study["data"].pop("file"))

    return read


@pytest.fixture(scope="session")
def simulate():
    """A study's prediction of the given columns, on the grid that it chooses to fit them."""

    def predict(study, columns, laws=None, **constants):
        model, _ = read_study(study, pd.DataFrame(columns))
        tables = {name: law(*model.knots[name]) for name, law in (laws or {}).items()}
        model = model.refine(tables, constants, laws)
        for check in model.inspect(tables, constants).checks:
            assert check.violation <= check.tolerance, check
        return model.predict(tables, constants).reshape(len(model.observations.series_names), -1)

    return predict
