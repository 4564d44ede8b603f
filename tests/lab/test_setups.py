"""Reading units, set-ups and measurements."""

import numpy as np
import pytest

from permea.errors import InputError
from permea.io.study_file import read_study
from permea.io.units import to_si


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("86400 cm2/d", "dispersion", 1e-4),
        ("8.64 cm² d⁻¹", "dispersion", 1e-8),
        ("6 mL/min", "flow rate", 1e-7),
        ("1.5g/cm^3", "density", 1500),
        ("2 mPa.s", "viscosity", 2e-3),
        ("1000 mD", "permeability", 9.869233e-13),
        ("14.5038 psi", "pressure", 1e5),
        ("0.5 1/min", "rate constant", 1 / 120),
        ("0.5/min", "rate constant", 1 / 120),
        ("-9.80665 kPa", "head", -1),
        ("25 %", "plain number", 0.25),
    ],
)
def test_amounts_as_laboratories_write_them(text, kind, value):
    assert to_si(text, kind, "key") == pytest.approx(value, rel=1e-5, abs=0)


def schedule(*points):
    return {"points": list(points), "time_unit": "h", "unit": "cm3/h"}


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("coreflood", {"porosity": 22}, "kernel.porosity: must be at most 1"),
        ("coreflood", {"permeability": "250 cP"}, "kernel.permeability: inconsistent units"),
        ("coreflood", {"length": 10}, "kernel.length: a length needs its unit"),
        ("coreflood", {"length": "10,5 cm"}, "kernel.length: expected a number"),
        ("coreflood", {"length": "10 furlong"}, "unknown unit"),
        ("coreflood", {"rate": schedule([0, 1], [5, 2], [3, 4])}, "times out of order: 3 follows 5"),
        ("coreflood", {"rate": schedule([1, 1])}, "starts at time 0"),
        ("coreflood", {"rate": "0 cm3/h"}, "nothing flows"),
        ("coreflood", {"residual_water": 0.3}, "exceeds this phase's saturation"),
        ("coreflood", {"pc": {"formula": "Se", "unit": "bar"}}, "must not rise"),
        ("coreflood", {"pc": {"points": [[0.4, 1], [0.8, 0]], "unit": "bar"}}, "must cover Sw"),
        ("coreflood", {"krw": {"formula": "2*Se"}}, "kernel.krw: must lie between 0 and 1"),
        ("coreflood", {"residual_oil": {"guess": 0.15}}, "kernel.pc: a known law cannot use Se"),
        ("coreflood", {"diameter": "3.8 mm"}, "check its unit"),
        ("coreflood", {"porosty": 0.2}, "porosity"),
        ("column", {"water_content": 1.2}, "kernel.water_content: must be at most 1"),
        ("column", {"velocity": "1 cm/h"}, "exactly one of"),
        ("column", {"inlet": "10 mmol/L"}, "inconsistent units"),
        ("column", {"inlet": "10 ug/L"}, "check its unit"),
        ("column", {"dispersivity": "1 um"}, "Peclet"),
        ("column", {"R": 2}, "not both"),
        ("richards", {"length": "2 cm"}, "outside the sample"),
        ("richards", {"hydrostatic": None}, "exactly one of initial_head"),
        ("richards", {"hydrostatic": None, "initial_water_content": 0.6}, "between theta_r and theta_s"),
        ("richards", {"theta_r": 0.5}, "below theta_s"),
    ],
)
def test_a_bad_set_up_names_its_cause(example, name, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_study(*example(name, **changes))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data.iloc[[0, 2, 1, 3]], "times out of order"),
        (lambda data: data.rename(columns={"time [h]": "time"}), "a time needs its unit"),
        (lambda data: data.rename(columns={"effluent [mg/L]": "c"}), "no column is named after a quantity"),
        (lambda data: data.rename(columns={"effluent [mg/L]": "effluent [C/C0]"}), "unknown unit 'C/C0'"),
        (lambda data: data.iloc[:2], "noise: needed"),
    ],
)
def test_bad_data_name_their_cause(example, spoil, cause):
    study, data = example("column")
    with pytest.raises(InputError, match=cause):
        read_study(study, spoil(data))


@pytest.mark.parametrize("header", ["presure_drop [mbar]", "Pressure Dorp (mbar)", "pressure_drop_mbar"])
def test_a_misspelt_quantity_is_refused(example, header):
    study, data = example("coreflood")
    with pytest.raises(InputError, match="did you mean 'pressure_drop'"):
        read_study(study, data.rename(columns={"pressure_drop [mbar]": header}))


def test_unused_columns_are_listed(example):
    study, data = example("coreflood")
    assert not read_study(study, data)[0].notes
    extra = data.rename(columns={"pressure_drop [mbar]": "dp [mbar]"}).assign(oil_produced_sd=0.02)
    assert "'dp [mbar]', 'oil_produced_sd'" in read_study(study, extra)[0].notes[0]


def test_a_quantity_left_out_of_the_series_is_listed(example):
    study, data = example("richards")
    del study["data"]["series"]["outflow"]
    assert read_study(study, data.assign(remark=1))[0].notes[0].endswith("[data.series]): 'outflow [cm3]'.")


@pytest.mark.parametrize(
    ("name", "column"), [("richards", "outflow [cm3]"), ("coreflood", "pressure_drop [mbar]")]
)
def test_a_series_of_the_wrong_sign_is_refused(example, name, column):
    study, data = example(name)
    with pytest.raises(InputError, match="check its unit and sign"):
        read_study(study, data.assign(**{column: -data[column]}))


def test_an_entry_that_is_not_needed_is_still_checked(example):
    study, data = example("column", rate=None, velocity="6 cm/h", water_content=1.4)
    with pytest.raises(InputError, match="water_content: must be at most 1"):
        read_study(study | {"closure": {}}, data)


def test_an_isotherm_is_in_the_unit_that_it_declares(example):
    study, data = example("column")
    usual = read_study(study, data)[0]
    study["closure"]["sorbed"]["unit"] = "mg/g"  # the usual unit is mg/L x cm3/g, or ug/g
    sorbed, constants = 0.5 * usual.knots["sorbed"][0], {"dispersivity": 1.0}
    predicted = read_study(study, data)[0].predict({"sorbed": sorbed / 1000}, constants)
    assert predicted == pytest.approx(usual.predict({"sorbed": sorbed}, constants), abs=1e-8)


def test_a_wash_out_with_a_bare_inlet_takes_the_unit_of_the_start(example):
    study, data = example("column", inlet=0, pulse=None, initial="10 mg/L")
    data["effluent [g/L]"] = data.pop("effluent [mg/L]") / 1000
    model = read_study(study, data)[0]
    predicted = model.predict({"sorbed": model.knots["sorbed"][0]}, {"dispersivity": 1.0})
    assert predicted[0] == pytest.approx(0.01, rel=1e-3)


def test_a_hold_out_of_nothing_is_refused(example):
    study, data = example("column")
    study["data"]["hold_out"] = {"from": "30 h", "to": "3 h"}
    with pytest.raises(InputError, match="no measurement falls within it"):
        read_study(study, data)


def test_a_stage_can_be_held_out(example):
    study, data = example("richards")
    study["data"]["hold_out"] = {"from": "1.75 d"}
    seen = read_study(study, data)[0].observations
    assert list(seen.weight) == list(seen.time < 42)


def test_thinning_starts_afresh_at_each_change_of_rate(example):
    study, data = example("coreflood")
    study["data"]["per_decade"] = 1
    dense = data.iloc[[0] * 699, :2].assign(**{"time [h]": np.arange(1, 700) / 100})
    kept = read_study(study, dense)[0].observations.time
    after = [0.01, 0.03, 0.28]  # the first readings beyond 10, 100 and 1000 s
    assert kept == pytest.approx([*after, 2.78, 3, *np.add(3, after), 5, *np.add(5, after)])
