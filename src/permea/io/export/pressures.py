"""The units of capillary pressure and of suction, which a simulator must be told."""

from permea.closures.fitted import FittedLaw
from permea.errors import InputError
from permea.io.export.request import Request
from permea.io.units import WATER_WEIGHT, read_amount, read_unit

_SUFFIXES = ("mm", "cm", "m", "Pa", "hPa", "kPa", "MPa", "bar")  # as in suction_cm


def pascals_per_unit(request: Request, pc: FittedLaw) -> float:
    unit = request.options.pc_unit or pc.closure.unit
    if not unit:
        raise InputError(
            f"pc_unit: the unit of {pc.closure.name} is not known; give it, as in --set pc_unit=bar"
        )
    return read_unit(unit, "pc_unit").size_as("pressure", "pc_unit")


def pascals_per_suction(request: Request, retention: FittedLaw) -> float:
    length, suffix = request.kernel.get("length"), retention.closure.arguments[0].partition("_")[2]
    if stated := request.options.suction_unit or (suffix in _SUFFIXES and suffix):
        unit = read_unit(stated, "suction_unit")
    elif length:
        unit = read_amount(length, "kernel.length")[1]
    else:
        raise InputError(
            "suction_unit: the unit of suction is not known; give it, as in --set suction_unit=cm"
        )
    return unit.size_as("head", "suction_unit") * WATER_WEIGHT
