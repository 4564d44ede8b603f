"""From the members' outcomes to one table, and to the spread of their pressures or laws."""

import tempfile
from collections import defaultdict

import numpy as np
import pandas as pd

from permea.api.sweep.journal import Journal
from permea.api.sweep.members import NAME, Member
from permea.api.sweep.task import FAILED, PRESSURE, Outcome
from permea.errors import InputError

PERCENTILES = (5, 10, 50, 90, 95)
_CHUNK_ENTRIES = 4_000_000
_NOT_RUN = Outcome(FAILED, "not run: the scheduler was lost. Run the sweep again to resume")


def table_of(members: list[Member], keys: list[str], journal: Journal) -> pd.DataFrame:
    """A setting that has the name of a finding is marked as input."""
    rows, causes = [], []
    for key in keys:
        outcome = journal.read(key) or _NOT_RUN
        rows.append({"status": outcome.status, **outcome.findings})
        causes.append(outcome.cause)
    found = pd.DataFrame(rows).assign(cause=causes)
    given = pd.DataFrame([{NAME: member.name, **member.settings} for member in members])
    return given.merge(found, left_index=True, right_index=True, suffixes=(" (input)", ""))


def maps_of(keys: list[str], journal: Journal) -> dict[str, np.ndarray]:
    """The members are stacked on disk, so that memory does not grow with their number."""
    if not keys:
        return {}
    try:
        with tempfile.TemporaryFile(dir=journal.folder) as file:
            for key in keys:
                file.write(_arrays(journal, key)[PRESSURE].astype(float).tobytes())
            file.flush()
            stack = np.memmap(file, float, "r").reshape(len(keys), -1)
            step = max(_CHUNK_ENTRIES // len(keys), 1)
            parts = [spread(stack[:, start : start + step]) for start in range(0, stack.shape[1], step)]
    except OSError as error:
        raise InputError(f"{journal.folder}: could not gather the members: {error.strerror}") from None
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def curves_of(keys: list[str], journal: Journal) -> dict[str, pd.DataFrame]:
    """For each law of one argument, its spread at the arguments of the first member's table."""
    found = defaultdict(list)
    for key in keys:
        for label, curve in _arrays(journal, key).items():
            found[label].append(curve)
    tables = {}
    for label, curves in found.items():
        (name, argument), ticks = label.split(" of "), curves[0][0]
        values = np.array([np.interp(ticks, x, y, left=np.nan, right=np.nan) for x, y in curves])
        tables[name] = pd.DataFrame(spread(values), index=pd.Index(ticks, name=argument))
    return tables


def spread(values: np.ndarray) -> dict[str, np.ndarray]:
    """Statistics of each column, over the `members` that have a value in it."""
    ordered, counts = np.sort(values, axis=0), np.isfinite(values).sum(axis=0)  # NaN sorts last
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(ordered, axis=0) / counts
        std = np.sqrt(np.nansum((ordered - mean) ** 2, axis=0) / np.maximum(counts - 1, 0))
    percentiles = np.full((len(PERCENTILES), len(counts)), np.nan)
    for count in np.unique(counts[counts > 0]):  # np.nanpercentile takes columns one at a time
        percentiles[:, counts == count] = np.percentile(ordered[:count, counts == count], PERCENTILES, axis=0)
    named = {f"p{level}": row for level, row in zip(PERCENTILES, percentiles, strict=True)}
    return {"mean": mean, "std": std, **named, "members": counts}


def _arrays(journal: Journal, key: str) -> dict[str, np.ndarray]:
    outcome = journal.read(key)
    if outcome is None:
        raise InputError(f"{journal.folder}: a member's file vanished; run the sweep again")
    return dict(outcome.arrays)
