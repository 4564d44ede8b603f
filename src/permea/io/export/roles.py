"""Which closure plays which part in a simulator: as the user says, or by name, argument and direction."""

import re
from collections.abc import Mapping

import numpy as np

from permea.closures.fitted import FittedLaw
from permea.errors import InputError, unknown_name
from permea.io.export.given import given_laws
from permea.io.export.request import Request, description

ROLES = {
    "wetting": "the wetting phase's relative permeability",
    "nonwetting": "the non-wetting phase's relative permeability",
    "pc": "capillary pressure",
    "retention": "water content against suction",
    "conductivity": "conductivity against suction",
    "isotherm": "a sorption isotherm",
}
_SUCTION = re.compile(r"(h|psi)(_.*)?|.*(head|suction|tension).*")
_CONCENTRATION = re.compile(r"c(_.*|\d*|aq|eq?)|.*conc.*")
_NONWETTING_SATURATION = re.compile(r"s_?(o|g|nw?|oil|gas)")
_RATE = re.compile(r"mu|growth|uptake|decay|.*rate|r(_|$)")
_ISOTHERM_FAMILIES = ("langmuir", "freundlich")
_SUCTION_FAMILIES = ("van_genuchten", "brooks_corey_retention", "mualem_conductivity")


def cast(request: Request) -> dict[str, FittedLaw]:
    """The law of each role that has one."""
    named = {role: name for role in ROLES if (name := getattr(request.options, role))}
    for role, name in named.items():
        if name not in request.laws:
            raise InputError(f"{role}: {unknown_name('closure', name, request.laws)}")
        if len(request.laws[name].closure.arguments) > 1:
            raise InputError(f"{role}: {name} has two arguments; export it as fortran, c or python")
    guessed: dict[str, str] = {}
    for name, law in request.laws.items():
        part = None if name in named.values() else _guess(law)
        if part and part not in named and guessed.setdefault(part, name) != name:
            raise InputError(
                f"{guessed[part]} and {name} could each be {ROLES[part]}; choose with --set {part}=NAME"
            )
    fitted = {role: request.laws[name] for role, name in (guessed | named).items()}
    return fitted | {role: law for role, law in given_laws(request.extras).items() if role not in fitted}


def credits(request: Request, used: Mapping[str, FittedLaw]) -> list[str]:
    """Sentences that say what each law was taken for."""
    lines = [f"{description(law)} Taken as {ROLES[role]}." for role, law in used.items()]
    return lines + [
        f"Not exported: {name}." for name, law in request.laws.items() if law not in used.values()
    ]


def at_saturation(law: FittedLaw, saturation: np.ndarray) -> np.ndarray:
    """A law of either phase's saturation, at the wetting phase's."""
    return law(1 - saturation if _is_flipped(law) else saturation)


def saturation_range(law: FittedLaw) -> tuple[float, float]:
    """The wetting saturations beyond which the law is constant: its domain, or its fitted residuals."""
    low, high = law.closure.domain[0]
    if not 0 <= low < high <= 1:
        raise InputError(
            f"closure.{law.closure.name}.domain: a law of saturation needs a domain within [0, 1]"
        )
    ends = np.array((1 - high, 1 - low) if _is_flipped(law) else (low, high))
    residuals = np.clip([law.parameters.get("Swr", 0), 1 - law.parameters.get("Sor", 0)], *ends)
    outer, inner = at_saturation(law, np.array([ends, residuals]))
    low, high = np.where(np.isclose(outer, inner, rtol=1e-6, atol=1e-7), residuals, ends).tolist()
    return low, high


def _is_flipped(law: FittedLaw) -> bool:
    return bool(_NONWETTING_SATURATION.fullmatch(law.closure.arguments[0].lower()))


def _guess(law: FittedLaw) -> str | None:
    if len(law.closure.arguments) > 1:
        return None
    name, argument, (low, high) = (
        law.closure.name.lower(),
        law.closure.arguments[0].lower(),
        law.closure.domain[0],
    )
    if _SUCTION.fullmatch(argument) or (law.family in _SUCTION_FAMILIES and high > 1):
        return "conductivity" if re.match("k|cond", name) else "retention"
    if _RATE.match(name):
        return None
    if re.search("sorb|sorp|isotherm", name) or _CONCENTRATION.fullmatch(argument):
        return "isotherm"
    if low >= 0 and high <= 1 and (law.family not in _ISOTHERM_FAMILIES or re.match("k_?r", name)):
        first, last = at_saturation(law, np.array([0.0, 1.0]))
        return "pc" if re.match("p_?c|cap", name) else "wetting" if last >= first else "nonwetting"
    return "isotherm" if law.family in _ISOTHERM_FAMILIES else None
