"""The paper's six problems, and the figures that it prints for them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.problem.problem import Problem


class Published(NamedTuple):
    min: float
    max: float
    from_tpfa: float | None = None  # relative L2
    seconds: float | None = None  # of training, on a Quadro RTX 4000


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    table: int
    title: str
    entries: dict[str, Any]  # as in a problem file
    published: dict[str, Published]  # by method

    @property
    def problem(self) -> Problem:
        return read_problem(read_document(self.entries))


def _square(permeability: dict[str, Any], width: float = 0.02) -> dict[str, Any]:
    return {
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": permeability,
        "source": {"rate": f"1000 * exp(-((x-0.5)^2 + (y-0.5)^2) / (2*{width}^2))"},
        "boundary": [{"on": "all", "pressure": 0}],
    }


def _turned(angle: str) -> dict[str, Any]:
    return {"principal": [1, 1e-3], "angle": angle}


def _rotating(least: float) -> dict[str, Any]:
    across = f"({least} - 1)*x*y"
    return {"tensor": [[f"{least}*x^2 + y^2", across], [across, f"x^2 + {least}*y^2"]]}


def _quadrants(first: str, second: str) -> dict[str, Any]:
    boxes = ([[0, 0.5], [0.5, 1]], [[0.5, 1], [0, 0.5]])
    return _square(_turned(first), 0.1) | {
        "region": [{"box": b, "permeability": _turned(second)} for b in boxes]
    }


CASES = {
    case.name: case
    for case in (
        Case(
            "1a",
            1,
            "constant K, along the axes",
            _square(_turned("0")),
            {
                "tpfa": Published(1.5075e-22, 10.457),
                "pinn-mse": Published(-1.8819e-2, 10.454, 4.7659e-3, 1051),
                "pinn-mono": Published(-1.4453e-3, 10.449, 3.2576e-3, 1059),
                "pinn-relu": Published(0.0, 9.6432, 0.24135, 1127),
                "pinn-softplus": Published(6.5235e-10, 10.820, 7.0749e-2, 1173),
                "pinn-square": Published(8.1448e-16, 11.019, 0.10677, 1164),
            },
        ),
        Case(
            "1b",
            2,
            "constant K, turned by 30 degrees",
            _square(_turned("pi/6")),
            {
                "ntpfa": Published(1.4180e-19, 9.0828),
                "mfd": Published(-9.2764e-33, 11.730),
                "pinn-mse": Published(-1.2959e-2, 11.768, seconds=1059),
                "pinn-mono": Published(-8.6398e-5, 11.770, seconds=1063),
            },
        ),
        Case(
            "2a",
            3,
            "rotating K, ratio 10",
            _square(_rotating(0.1)),
            {
                "ntpfa": Published(1.1647e-10, 6.9191),
                "mfd": Published(1.1663e-12, 6.9438),
                "pinn-mse": Published(-8.7351e-2, 6.9560, seconds=1075),
                "pinn-mono": Published(-3.6969e-2, 6.9587, seconds=1090),
            },
        ),
        Case(
            "2b",
            4,
            "rotating K, ratio 1000",
            _square(_rotating(0.001)),
            {
                "ntpfa": Published(1.4398e-23, 17.269),
                "mfd": Published(-1.1511e-18, 22.738),
                "pinn-mse": Published(-3.5002e-2, 22.832, seconds=1101),
                "pinn-mono": Published(-6.5714e-3, 22.8333, seconds=1095),
            },
        ),
        Case(
            "3a",
            5,
            "four quadrants, along the axes",
            _quadrants("0", "pi/2"),
            {
                "tpfa": Published(5.4846e-5, 47.339),
                "pinn-mse": Published(-4.5730, 50.947, 6.1622e-2, 7186),
                "pinn-mono": Published(-0.79776, 49.551, 6.1676e-2, 7535),
            },
        ),
        Case(
            "3b",
            6,
            "four quadrants, turned by 30 degrees each way",
            _quadrants("pi/6", "-pi/6"),
            {
                "ntpfa": Published(1.1138e-7, 54.074),
                "mfd": Published(6.7068e-8, 56.624),
                "pinn-mse": Published(-0.23159, 60.775, seconds=6025),
                "pinn-mono": Published(-9.2147e-2, 60.198, seconds=6214),
            },
        ),
    )
}
