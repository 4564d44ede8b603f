"""How every benchmark times a call or a command."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


def timed(call: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """The result, and the least wall time in seconds."""
    least = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        least = min(least, time.perf_counter() - start)
    return result, least


@dataclass(frozen=True)
class Run:
    status: int
    output: str
    seconds: float
    gigabytes: float  # at the peak; on Linux, at least what the caller held


def command(*words: Any, **environment: str) -> Run:
    """Run `permea` in a new process."""
    start, line = time.perf_counter(), [sys.executable, "-m", "permea", *map(str, words)]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=os.environ | environment
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    return Run(
        os.waitstatus_to_exitcode(status), output, time.perf_counter() - start, usage.ru_maxrss / 2**20
    )
