"""The laboratory kernels against exact solutions, read from set-ups with units as a user gives them."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import cumulative_trapezoid, quad
from scipy.optimize import brentq
from scipy.special import erfc, erfcx

from permea.io.study_file import read_study


def invert(transform, times, terms=32):
    """The inverse Laplace transform, along Talbot's contour."""
    angle = np.arange(1, terms) * np.pi / terms
    cot, radius = 1 / np.tan(angle), 0.4 * terms / times[:, None]
    s = radius * np.append(1, angle * (cot + 1j))
    weights = np.append(0.5, 1 + 1j * (angle + (angle * cot - 1) * cot))
    return (radius / terms * np.exp(s * times[:, None]) * transform(s) * weights).real.sum(axis=1)


COLUMN = {"type": "column", "length": "20 cm", "velocity": "5 cm/h", "D": {"guess": "1 cm2/h"}, "inlet": 1}


@pytest.mark.parametrize("dispersion", [5.0, 0.4])
def test_a_step_into_an_endless_column(simulate, dispersion):
    t, retardation = np.linspace(0.5, 16, 60), 2.0
    spread = 2 * np.sqrt(dispersion * retardation * t)
    ahead, behind = ((20 * retardation + sign * 5 * t) / spread for sign in (-1, 1))
    exact = (erfc(ahead) + np.exp(-(ahead**2)) * erfcx(behind)) / 2
    study = {"kernel": COLUMN | {"R": retardation, "outlet": "semi-infinite"}}
    (effluent,) = simulate(study, {"time [h]": t, "effluent": exact}, D=dispersion)
    assert effluent == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(
    ("entries", "uptake"),
    [
        (
            {"beta": 0.6, "omega": 0.8, "decay": "0.05 1/h"},
            lambda s: (x := 2 * (s + 0.05)) * (0.6 + 0.4 * 0.2 / (0.2 + 0.4 * x)),
        ),
        (
            {
                "instant_fraction": 0.3,
                "sorption_rate": "0.5 1/h",
                "decay": "1.2 1/d",
                "sorbed_decay": "0 1/h",
            },
            lambda s: s + 0.05 + 0.3 * s + 0.7 * s * 0.5 / (0.5 + s),
        ),
    ],
    ids=["two regions", "kinetic sites"],
)
def test_a_pulse_through_a_finite_column_with_exchange_and_decay(simulate, entries, uptake):
    def step(times, x):
        def transform(s):
            root = np.sqrt(1 + 4 * 8 * uptake(s) / 25)
            up, down = 5 * (1 + root) / 16, 5 * (1 - root) / 16
            echo = down / up * np.exp(20 * (down - up))
            shape = np.exp(down * x) - down / up * np.exp(20 * down + up * (x - 20))
            return shape / (s * ((1 - 8 * down / 5) - echo * (1 - 8 * up / 5)))

        return np.where(times > 0, invert(transform, np.maximum(times, 0.1)), 0)

    t = np.arange(0.5, 30, 0.5)
    exact = np.array([step(t, x) - step(t - 6, x) for x in (20, 7)])
    study = {
        "kernel": COLUMN | entries | {"R": 2, "pulse": "1.5 PV"},
        "data": {"series": {"effluent": {}, "resident": {"at": "70 mm"}}},
    }
    columns = {"time [PV]": t / 4, "effluent": exact[0], "resident": exact[1]}
    assert simulate(study, columns, D=8.0) == pytest.approx(exact, abs=1e-3)


def test_the_area_above_a_breakthrough_curve_is_what_the_isotherm_holds(simulate, example):
    study, _ = example("column", pulse=None)
    volumes = np.linspace(0, 12, 400)
    laws = {"sorbed": lambda c: 0.9 * c**0.6}
    (effluent,) = simulate(study, {"time [PV]": volumes, "effluent": 0.0}, laws, dispersivity=0.4)
    held = 1 + 1.55 / 0.4 * 0.9 * 10**0.6 / 10
    assert np.trapezoid(1 - effluent / 10, volumes) == pytest.approx(held, rel=1e-3)


def water(s):
    return 0.35 * np.clip((s - 0.25) / 0.55, 0, 1) ** 2.5


def oil(s):
    return 0.9 * np.clip((0.8 - s) / 0.55, 0, 1) ** 2


LAWS = {"krw": water, "kro": oil}
AREA = np.pi * 1.9**2
PORES = 0.22 * 10 * AREA
MBAR = 1e-3 * 0.1 / (250 * 9.869233e-16) / (AREA * 100 * 3600) / 100  # for 1 cm3/h of 1 cP


def welge(volumes, start, end):
    """The mean saturation and resistance as one phase displaces the other, by the tangent construction."""

    def fraction(s):
        return water(s) / (water(s) + oil(s) / 8)

    def speed(s):
        return (fraction(s + 1e-7) - fraction(s - 1e-7)) / 2e-7

    path = np.linspace(start, end, 200_001)[1:]
    front = path[((fraction(path) - fraction(start)) / (path - start)).argmax()]
    fan = np.linspace(front, end, 20_001)
    reach = np.minimum(np.outer(volumes, speed(fan)), 1)

    def mean(law):
        return law(start) + reach[:, 0] * (law(front) - law(start)) + np.trapezoid(reach, law(fan), axis=1)

    return mean(lambda s: s), mean(lambda s: 1 / (water(s) + oil(s) / 8))


@pytest.mark.parametrize(
    ("start", "end", "changes", "tolerance"),
    [
        (0.25, 0.8, {}, 1e-4),
        (0.35, 0.8, {}, 1e-4),
        (0.8, 0.25, {"water_fraction": 0}, 1e-4),
        # A later change of mixture takes the finite volumes, in place of the exact construction.
        (0.25, 0.8, {"water_fraction": {"points": [[0, 1], [9, 0]], "time_unit": "PV"}}, 3e-3),
    ],
    ids=["water flood", "mobile water", "oil flood", "finite volumes"],
)
def test_buckley_leverett(simulate, example, start, end, changes, tolerance):
    study, _ = example("coreflood", pc=None, rate="60 cm3/h", initial_saturation=start, **changes)
    volumes = np.geomspace(0.05, 8, 50)
    saturation, resistance = welge(volumes, start, end)
    produced = PORES * (saturation - start + volumes * (end < start))
    exact = {"oil_produced [cm3]": produced, "pressure_drop [mbar]": 60 * MBAR * resistance}
    for found, wanted in zip(
        simulate(study, {"time [PV]": volumes} | exact, LAWS), exact.values(), strict=True
    ):
        assert found == pytest.approx(wanted, abs=tolerance * wanted.max())


def test_a_local_saturation_jumps_as_the_front_passes_and_then_follows_the_fan(simulate, example):
    study, _ = example("coreflood", pc=None, rate="60 cm3/h")
    study["data"]["series"] = {"saturation": {"at": "4 cm"}}
    s = np.linspace(0.25, 0.8, 5001)
    speed = np.gradient(water(s) / (water(s) + oil(s) / 8), s)
    behind = np.array([0.6, 0.65, 0.7, 0.75])
    volumes = np.append([0.02, 0.1], 0.4 / np.interp(behind, s, speed))
    (found,) = simulate(study, {"time [PV]": volumes, "saturation": 0.5}, LAWS)
    assert found == pytest.approx([0.25, 0.25, *behind], abs=1e-3)


def test_the_capillary_end_effect_holds_back_oil_at_steady_state(simulate, example):
    """With the oil at rest, Darcy's law for the water gives the profile from pc = 0 at the outlet."""
    study, _ = example("coreflood", rate="8 cm3/h")

    def saturation(pc):
        return 0.25 + 0.55 * (1.02 / (1 + np.exp(pc / 20)) - 0.01)

    inlet = brentq(lambda pc: quad(lambda p: water(saturation(p)), pc, 0)[0] - 8 * MBAR, -90, 0)
    mean = quad(lambda p: saturation(p) * water(saturation(p)), inlet, 0)[0] / (8 * MBAR)
    exact = {"oil_produced [cm3]": PORES * (mean - 0.25), "pressure_drop [mbar]": -inlet}
    found = simulate(
        study, {"time [h]": [1e3, 2e3, 3e3]} | {key: [0, 0, x] for key, x in exact.items()}, LAWS
    )
    assert found[:, -1] == pytest.approx(list(exact.values()), rel=1e-3)


def test_rain_on_a_gardner_soil_over_a_water_table(simulate):
    """With K and theta both exponential in the head, the equation is linear in K (Srivastava and Yeh)."""
    alpha, conductivity, capacity, length, rain = 0.05, 1.0, 0.35, 50.0, 0.6

    def gain(s, z, flux=False):
        root = np.sqrt(alpha**2 / 4 + alpha * capacity * s / conductivity)

        def passing(height):
            return np.sinh(root * height) / 2 + root / alpha * np.cosh(root * height)

        shape = passing(z) / s if flux else np.sinh(root * z)
        return rain / s * np.exp(alpha * (length - z) / 2) * shape / passing(length)

    t = np.linspace(0.5, 30, 40)
    head = np.log(np.exp(-alpha * 40) + invert(lambda s: gain(s, 40), t) / conductivity) / alpha
    outflow = invert(lambda s: gain(s, 0, flux=True), t)
    kernel = {
        "length": "50 cm",
        "top_flux": "6 mm/h",
        "bottom_head": "0 cm",
        "hydrostatic": {"bottom": "0 cm"},
    }
    study = {
        "kernel": {"type": "richards", **kernel},
        "data": {"series": {"head": {"at": "10 cm"}, "outflow": {}}},
    }
    laws = {"theta": lambda h: 0.05 + capacity * np.exp(-alpha * h), "K": lambda h: np.exp(-alpha * h)}
    found = simulate(study, {"time [h]": t, "head [cm]": head, "outflow [cm]": outflow}, laws)
    assert found[0] == pytest.approx(head, abs=1e-3 * np.ptp(head))
    assert found[1] == pytest.approx(outflow, abs=1e-3 * np.ptp(outflow))


def test_infiltration_into_dry_soil_converges_to_philips_sorptivity():
    def se(h):
        return (1 + (0.0335 * h) ** 2) ** -0.5

    laws = {
        "theta": lambda h: 0.102 + 0.266 * se(h),
        "K": lambda h: 33.2 * np.sqrt(se(h)) * (1 - np.sqrt(1 - se(h) ** 2)) ** 2,
    }
    # Philip and Knight's iteration on the flux-concentration relation.
    h = np.geomspace(1e4, 10, 20_001)
    gained, potential = (
        laws["theta"](h) - laws["theta"](h[0]),
        cumulative_trapezoid(laws["K"](h), -h, initial=0),
    )
    share = gained / gained[-1]
    for _ in range(40):
        pieces = np.diff(potential) / ((share[1:] + share[:-1]) / 2)
        taken = cumulative_trapezoid(np.append(np.cumsum(pieces[::-1])[::-1], 0), gained, initial=0)
        share, sorptivity = taken / taken[-1], np.sqrt(2 * taken[-1])

    kernel = {"length": "40 cm", "orientation": "horizontal", "top_head": "-10 cm", "initial_head": "-100 m"}
    t = np.array([0.1, 0.2, 0.4])
    model, _ = read_study(
        {"kernel": {"type": "richards", **kernel}}, pd.DataFrame({"time [h]": t, "inflow [cm]": t})
    )
    tables = {name: law(*model.knots[name]) for name, law in laws.items()}
    errors = [np.abs(model.solve(tables, {}, k)[0] / (sorptivity * np.sqrt(t)) - 1).max() for k in (1, 4)]
    assert errors[1] < min(errors[0] / 4, 1e-3)
