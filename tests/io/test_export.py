"""Exported laws, run or read back by other programs and compared with the laws written in NumPy."""

import re
import shutil
import subprocess
from contextlib import suppress
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import permea
from permea.closures.fitted import FittedLaw
from permea.expressions import parse
from permea.kernels.model import Closure

SE, S = "((Sw - 0.2)/0.65)", np.linspace(0, 1, 1001)
SCALED = np.clip((S - 0.2) / 0.65, 0, 1)


def law(name, arguments, domain, text, family="expression", unit="", **parameters):
    arguments = tuple(arguments.split())
    domain = (domain,) if len(arguments) == 1 else domain
    closure = Closure(name, arguments, domain, unit=unit)
    return FittedLaw(
        closure, family, parameters, parse(text, name, arguments), ((0.3, 2),) * len(arguments), {}
    )


def exported(format, *laws, name="study.toml", kernel=None, tracer=None, extras=None, **options):
    study = {"kernel": kernel or {}, "tracer": tracer or {}}
    summary = {"input_name": name, "converged": True, "constants": {}, "input": study}
    summary |= {"kernel": study["kernel"].get("type", "stocks"), "versions": {"permea": "0"}}
    result = SimpleNamespace(laws={x.closure.name: x for x in laws}, summary=summary, extras=extras or {})
    return permea.export(result, format, overrides=options)


KRW = law("krw", "Sw", (0.2, 0.85), f"0.5*{SE}^2.7")
KRO = law("kro", "Sw", (0.2, 0.85), "0.9*((0.85 - Sw)/0.65)^2")
PC = law("pc", "Sw", (0.2, 0.85), f"0.4*exp(-3*{SE})", unit="bar")
LET = law("krw", "Sw", (0.2, 0.85), f"{SE}^2/({SE}^2 + 3*((0.85 - Sw)/0.65)^0.7)")
LET_VALUES = SCALED**2 / (SCALED**2 + 3 * np.clip((0.85 - S) / 0.65, 0, 1) ** 0.7)

HOSTILE = "a*/\\\nint b; ! & -- # coding: x\r%}.toml"
# Each law, with the names of its function in C, Fortran and Python.
FUNCTIONS = [
    (KRW, "krw krw krw"),
    (
        law("table", "x", (0, 2), "where(x < 1, where(x < 0.5, x, 0.5 + (x - 0.5)^2), 0.75)"),
        "table table table",
    ),
    (law("mu", "c C", ((0, inf), (-inf, 2)), "c/(1e-3 + c)*2^((C - 20)/10)"), "mu mu mu"),
    (law("f", "x", (-2, 2), "-x^2 - (x - 1)^-2/(3/(x + 5)) - (-x)^3 + 2^(-x)^2 - (1 - x)*-1e-20"), "f f f"),
    (
        law("F", "f", (-2, 2), "1 + where(0 < f < 1 or f > 1.5, abs(f - 2), atan2(f, 2))*max(f, tanh(f))"),
        "F F_ F",
    ),
    (
        law("gamma", "int", (0, 1), " + ".join(f"{k}.123456789*sin({k}*int)" for k in range(40))),
        "gamma_ gamma gamma",
    ),
    (law("lambda", "np", (0, 9), "sqrt(np) + log(1 + np)"), "lambda lambda lambda_"),
    (law("\N{GREEK SMALL LETTER THETA}", "_h", (0, 9), "0.25"), "theta theta theta"),
]
POINTS = [-3.0, 0.1, 0.45, 0.8, 1.2, 1.7, 30.0]


def calls(language, spell):
    return [
        f"{names.split()[language]}({', '.join(map(spell, [x, 1 - x][: len(law.closure.arguments)]))})"
        for law, names in FUNCTIONS
        for x in POINTS
    ]


def expected():
    return [float(law(*[x, 1 - x][: len(law.closure.arguments)])) for law, _ in FUNCTIONS for x in POINTS]


def run_compiled(tmp_path, compiler, flags, name, source):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    (tmp_path / name).write_text(source)
    subprocess.run([compiler, *flags, "-Werror", name, "-lm", "-o", "laws"], cwd=tmp_path, check=True)
    return list(map(float, subprocess.check_output([tmp_path / "laws"]).split()))


def code(format):
    return exported(format, *(law for law, _ in FUNCTIONS), name=HOSTILE)


def test_c_compiles_and_agrees(tmp_path):
    prints = "".join(f'printf("%.17g\\n", {call});\n' for call in calls(0, repr))
    source = f"{code('c')}#include <stdio.h>\nint main(void) {{\n{prints}}}\n"
    values = run_compiled(tmp_path, "cc", ["-std=gnu99", "-Wall", "-pedantic"], "laws.c", source)
    assert values == pytest.approx(expected(), rel=1e-12)


def test_fortran_compiles_and_agrees(tmp_path):
    prints = "".join(f"print *, {call}\n" for call in calls(1, "{}d0".format))
    source = f"{code('fortran')}program main\nuse permea_laws\n{prints}end program\n"
    values = run_compiled(tmp_path, "gfortran", ["-std=f2008"], "laws.f90", source)
    assert values == pytest.approx(expected(), rel=1e-12)


def test_python_runs_on_numbers_and_arrays():
    scope = {}
    exec(code("python"), scope)
    assert [eval(call, scope) for call in calls(2, repr)] == pytest.approx(expected(), rel=1e-12)
    assert scope["krw"](S) == pytest.approx(0.5 * SCALED**2.7)


FORMULAS = st.recursive(
    st.sampled_from(["x", "1.5", "-0.5", "2"]),
    lambda parts: st.one_of(
        st.builds("({}) {} ({})".format, parts, st.sampled_from("+-*/"), parts),
        st.builds(str.format, st.sampled_from(["-({})", "({})^2", "({})^-1", "2^tanh({})"]), parts),
    ),
    max_leaves=8,
)


@given(FORMULAS)
def test_brackets_keep_the_order_of_operations(text):
    fitted, scope = law("f", "x", (0, 1), f"x*({text})"), {}
    with suppress(ZeroDivisionError):  # of plain numbers
        exec(exported("python", fitted), scope)
        assert scope["f"](0.7) == pytest.approx(fitted(0.7), rel=1e-12, nan_ok=True)
    assert not re.search(r"[-+*/] *-", exported("fortran", fitted).replace("d-", "d"))


def test_latex():
    text = exported("latex", law("k_rel", "S_w", (0.2, 1), "2e-13*((S_w - 0.2)/0.8)^2.5"))
    assert r"k_{\mathrm{rel}}(S_{w}) = " in text
    assert r"{\left(\frac{S_{w} - 0.2}{0.8}\right)}^{2.5}" in text
    assert r"2 \times 10^{-13}" in text
    assert r"0.5 & 0.25 \\" in exported("latex", law("f", "x", (0, 1), "x^2", "table"))
    body = re.sub("(?m)^%.*", "", code("latex"))
    assert body.count("{") == body.count("}")
    assert body.isascii()


def read_swof(text):
    opm = pytest.importorskip("opm.io.parser")
    deck = opm.Parser().parse_string(f"RUNSPEC\nOIL\nWATER\nTABDIMS\n1 1 999 /\nPROPS\n{text}")
    return np.array(deck["SWOF"][0][0].get_raw_data_list()).reshape(-1, 4).T


def test_swof_reads_back():
    saturation, water, oil, pc = read_swof(exported("swof", PC, KRO, LET, name=HOSTILE, units="field"))
    assert (np.diff(saturation) > 0).all()
    assert (saturation[0], water[0], oil[-1]) == (0.2, 0, 0)
    assert np.interp(S, saturation, water) == pytest.approx(LET_VALUES, abs=1e-4)
    assert np.interp(S, saturation, oil) == pytest.approx(0.9 * (1 - SCALED) ** 2, abs=1e-4)
    assert np.interp(S, saturation, pc) == pytest.approx(14.5038 * 0.4 * np.exp(-3 * SCALED), abs=1e-3)


def test_swof_says_what_was_not_fitted_and_meets_the_end_conditions():
    text = exported("swof", law("k", "S", (0.2, 1), "0.1 + 0.8*S^2"))
    saturation, water, oil, _ = read_swof(text)
    assert "krow was NOT fitted" in text
    assert (water[0], oil[-1]) == (0, 0)
    assert water[1:] == pytest.approx(0.1 + 0.8 * saturation[1:] ** 2, abs=1e-6)


def test_a_law_of_oil_saturation_is_turned_round():
    saturation, _, oil, _ = read_swof(
        exported("swof", KRW, law("kro", "So", (0.15, 0.8), "((So - 0.15)/0.65)^2"))
    )
    assert np.interp(S, saturation, oil) == pytest.approx((1 - SCALED) ** 2, abs=1e-4)


@pytest.mark.skipif(not shutil.which("flow"), reason="needs OPM Flow")
def test_opm_flow_moves_the_buckley_leverett_front(tmp_path):
    summary = pytest.importorskip("opm.io.ecl")
    (tmp_path / "FLOOD.DATA").write_text(FLOOD.format(exported("swof", KRW, KRO)))
    subprocess.run(
        ["flow", "FLOOD.DATA", "--threads-per-process=1"], cwd=tmp_path, check=True, capture_output=True
    )
    results = summary.ESmry(str(tmp_path / "FLOOD.SMSPEC"))
    water, oil = 0.5 * SCALED**2.7, 0.9 * (1 - SCALED) ** 2
    fraction, moving = water / (water + oil), S > 0.2
    speed = (fraction[moving] / (S[moving] - 0.2)).max()
    front = fraction[moving][(fraction[moving] / (S[moving] - 0.2)).argmax()]
    breakthrough = results["FWIT"][np.argmax(results["FWCT"] > front / 2)] / 25
    assert breakthrough == pytest.approx(1 / speed, rel=0.03)


FLOOD = """RUNSPEC|DIMENS|100 1 1 /|OIL|WATER|METRIC|TABDIMS|1 1 999 /|START|1 JAN 2020 /
WELLDIMS|2 1 1 2 /|UNIFOUT
GRID|DX|100*1 /|DY|100*1 /|DZ|100*1 /|TOPS|100*1000 /|PORO|100*0.25 /
PERMX|100*1000 /|PERMY|100*1000 /|PERMZ|100*1000 /
PROPS|{}PVTW|100 1 1e-5 1 0 /|PVCDO|100 1 1e-5 1 0 /|ROCK|100 1e-5 /|DENSITY|1000 1000 1 /
SOLUTION|PRESSURE|100*100 /|SWAT|100*0.2 /|SUMMARY|FWIT|FWCT
SCHEDULE|WELSPECS|I G 1 1 1* WATER /|P G 100 1 1* OIL /|/
COMPDAT|I 1 1 1 1 OPEN 1* 1* 0.1 /|P 100 1 1 1 OPEN 1* 1* 0.1 /|/
WCONINJE|I WATER OPEN RATE 0.2 1* 900 /|/|WCONPROD|P OPEN BHP 5* 100 /|/|TSTEP|90*1 /|END
""".replace("|", "\n")


def card(text, title):
    """A PFLOTRAN block's keywords, in order."""
    body = re.search(rf"(?ms)^ *{title}\n(.*?)^ *END", text)[1]
    return {key: float(x) if x[0].isdigit() else x for key, x in map(str.split, body.splitlines())}


def table(folder, entries, unit="unitless"):
    path = folder / entries["FILE"]
    assert path.read_text().startswith(f"TIME_UNITS yr\nDATA_UNITS unitless {unit}\n")
    time, saturation, values = np.loadtxt(path, skiprows=2).T
    assert not time.any()
    assert (np.diff(saturation) > 0).all()
    return saturation, values


def test_corey_is_native_between_both_residuals():
    text = exported("pflotran", KRW, KRO, name=HOSTILE)
    residuals = {"LIQUID_RESIDUAL_SATURATION": 0.2, "GAS_RESIDUAL_SATURATION": 0.15}
    assert card(text, r"\w+ MODIFIED_BROOKS_COREY_LIQ") == pytest.approx(
        {**residuals, "KR_MAX": 0.5, "N": 2.7}
    )
    assert card(text, r"\w+ MODIFIED_BROOKS_COREY_GAS") == pytest.approx({**residuals, "KR_MAX": 0.9, "N": 2})
    assert re.sub("(?m)^#.*\n", "", text).startswith("CHARACTERISTIC_CURVES")


@pytest.mark.parametrize(
    ("end", "top", "keyword"), [(1, 1, "MUALEM_VG_LIQ"), (0.9, 1, "TABLE_LIQ"), (1, 0.9, "TABLE_LIQ")]
)
def test_mualem_is_native_only_where_it_is_exact(end, top, keyword):
    mualem = law("k", "S", (0, top), f"{end}*sqrt(S/{top})*(1 - (1 - (S/{top})^2)^0.5)^2", m=0.5)
    assert f"PERMEABILITY_FUNCTION {keyword}\n" in exported("pflotran", mualem)


def test_other_laws_are_tables(tmp_path):
    text = exported("pflotran", LET, PC, tables=str(tmp_path))
    saturation, values = table(tmp_path, card(text, "PERMEABILITY_FUNCTION TABLE_LIQ"))
    assert (saturation[0], saturation[-1]) == (0, 1)
    assert np.interp(S, saturation, values) == pytest.approx(LET_VALUES, abs=1e-4)
    pressures = table(tmp_path, card(text, "SATURATION_FUNCTION LOOKUP_TABLE"), "Pa")
    tail = np.minimum((1 - S) / 0.15, 1)
    assert np.interp(S, *pressures) == pytest.approx(4e4 * np.exp(-3 * SCALED) * tail, abs=4)
    assert f"SKIP\n{(tmp_path / 'fit_krw_liq.dat').read_text()}NOSKIP" in exported("pflotran", LET)


def soil(connectivity, family="van_genuchten_mualem"):
    scaled = "(1 + (0.01*h)^2)^(-0.5)"
    parameters = {"theta_r": 0.1, "alpha": 0.01, "n": 2} if family != "table" else {}
    return (
        law("theta", "h", (0, 1e4), f"0.1 + 0.3*{scaled}", family, **parameters),
        law("K", "h", (0, 1e4), f"7*({scaled})^{connectivity}*(1 - (1 - ({scaled})^2)^0.5)^2", family),
    )


def test_retention_is_in_pascals_and_saturation(tmp_path):
    text = exported("pflotran", *soil(0.5), kernel={"length": "6 cm"})
    entries = {"LIQUID_RESIDUAL_SATURATION": 0.25, "M": 0.5}
    assert card(text, "SATURATION_FUNCTION VAN_GENUCHTEN") == pytest.approx(
        {**entries, "ALPHA": 1 / 9800}, rel=2e-3
    )
    assert card(text, "PERMEABILITY_FUNCTION MUALEM_VG_LIQ") == pytest.approx(entries)

    text = exported("pflotran", *soil(3.8, "table"), suction_unit="kPa", tables=str(tmp_path))
    scaled = np.linspace(0.05, 0.99, 50)
    relative = np.interp(
        0.25 + 0.75 * scaled, *table(tmp_path, card(text, "PERMEABILITY_FUNCTION TABLE_LIQ"))
    )
    assert relative == pytest.approx(scaled**3.8 * (1 - np.sqrt(1 - scaled**2)) ** 2, rel=0.01)
    pressure = np.interp(0.25 + 0.75 * scaled, *table(tmp_path, card(text, r"\w+ LOOKUP_TABLE"), "Pa"))
    assert pressure == pytest.approx(1e5 * np.sqrt(scaled**-2 - 1), rel=1e-3)


@pytest.mark.parametrize("parameters", [{"theta_r": 0.1}, {}])
def test_brooks_corey_soil_is_native_and_takes_its_unit_from_the_argument(parameters):
    text = "0.1 + 0.3*max(0.5*h_kPa, 1)^-0.4"
    theta = law("theta", "h_kPa", (0, 1e3), text, alpha=0.5, lam=0.4, **parameters)
    deck = exported("pflotran", theta, law("K", "h_kPa", (0, 1e3), "7*max(0.5*h_kPa, 1)^-3"))
    assert card(deck, "SATURATION_FUNCTION BROOKS_COREY") == pytest.approx(
        {"LIQUID_RESIDUAL_SATURATION": 0.25, "ALPHA": 5e-4, "LAMBDA": 0.4}
    )
    assert card(deck, r"\w+ MODIFIED_BROOKS_COREY_LIQ")["N"] == pytest.approx(7.5)


def test_fitted_residuals_bound_the_curves():
    scaled = f"min(max({SE}, 0), 1)"
    water = law("krw", "Sw", (0, 1), f"0.5*{scaled}^2.7", Swr=0.2, Sor=0.15)
    oil = law("kro", "Sw", (0, 1), f"0.9*(1 - {scaled})^2", Swr=0.2, Sor=0.15)
    assert read_swof(exported("swof", water, oil)) == pytest.approx(read_swof(exported("swof", KRW, KRO)))
    title = r"\w+ MODIFIED_BROOKS_COREY_LIQ"
    assert card(exported("pflotran", water), title) == pytest.approx(card(exported("pflotran", KRW), title))


def test_a_core_floods_given_laws_go_with_the_fitted_one():
    knots = np.linspace(0.2, 0.85, 14)
    extras = {"Sw": knots, "pc": 2e5 * (0.6 - knots) ** 3, "kro": (0.85 - knots) ** 2}
    text = exported("swof", KRW, extras=extras)
    saturation, _, oil, pc = read_swof(text)
    assert oil == pytest.approx(np.interp(saturation, knots, extras["kro"]), abs=1e-9)
    assert pc == pytest.approx(np.interp(saturation, knots, extras["pc"]) / 1e5, abs=1e-9)
    assert "WARNING" not in text


@pytest.mark.parametrize(
    ("unit", "study", "capacity"),
    [
        ("mM x cm3/g", {"kernel": {"type": "column", "bulk_density": "1.6 g/cm3"}}, 3 * 1.6),
        ("", {"kernel": {"type": "flow"}, "tracer": {"bulk_density": 1.6}}, 3 * 1600),
    ],
)
def test_isotherms_take_their_units_from_the_study(unit, study, capacity):
    deck = exported("pflotran", law("sorbed", "C", (0, 9), "3*C/(1 + C)", unit=unit), **study)
    assert card(deck, "fit_C")["LANGMUIR_B"] == pytest.approx(capacity)


@pytest.mark.parametrize("text", ["1.2*C", "1.2*C^0.6", "3*C/(0.5 + C)"])
def test_isotherms_agree_by_pflotrans_formulas(text):
    sorbed = law("sorbed", "C", (0, 10), text)
    deck = exported("pflotran", sorbed, kernel={"bulk_density": "1.5 g/cm3"}, molality=1e-3, species="Cs+")
    entries, molality = card(deck, r"Cs\+"), np.linspace(0, 0.01, 11)
    last, k = list(entries)[-1], entries["DISTRIBUTION_COEFFICIENT"]  # the last keyword decides the form
    moles = {
        "DISTRIBUTION_COEFFICIENT": k * molality,
        "FREUNDLICH_N": k * molality ** (1 / entries[last]),
        "LANGMUIR_B": k * molality * entries[last] / (1 + k * molality),
    }
    assert moles[last] == pytest.approx(1.5 * sorbed(1e3 * molality))  # mmol/kg of solid, 1500 kg/m3


@pytest.mark.parametrize(
    ("format", "laws", "options", "message"),
    [
        ("pflotran", [law("sorbed", "C", (0, 9), "C/(1 + C^2)")], {}, "no tabulated one"),
        ("pflotran", [law("rate", "T", (270, 300), "T")], {}, "no closure is a law of"),
        ("pflotran", [law("mu", "C", (0, 9), "C/(1 + C)")], {}, "no closure is a law of"),
        ("pflotran", [law("q", "C", (0, 9), "C")], {"kernel": {"type": "column"}}, "no single one"),
        ("pflotran", soil(0.5), {}, "suction_unit"),
        ("pflotran", [law("q", "C", (0, 9), "C")], {"species": "A\nEND"}, "not a name"),
        ("swof", [law("k", "S", (0, 1), "2*S")], {}, "no relative permeability"),
        ("swof", [law("k", "S", (0, 1), "S + 0.3*sin(2*pi*S)")], {}, "steadily"),
        ("swof", [KRW, law("k", "S", (0, 1), "S")], {}, "could each be"),
        ("swof", [KRW], {"wetting": "kwr"}, "did you mean 'krw'"),
        ("swof", [KRW], {"unit": "field"}, "did you mean 'units'"),
        ("matlab", [KRW], {}, "unknown format"),
    ],
)
def test_refusals_name_the_cause(format, laws, options, message):
    with pytest.raises(permea.InputError, match=message):
        exported(format, *laws, **options)
