"""The next experiment: the one that would narrow the bands most."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from permea.closures.band import Posterior
from permea.closures.fitted import FittedLaw
from permea.closures.noise import Noise
from permea.closures.objective import Objective, triangular
from permea.kernels.model import STARTS

_SAMPLED_RUNS = 64


@dataclass(frozen=True)
class Suggestion:
    settings: Mapping[str, float]
    narrowing: float | None  # of the bands' root-mean-square width; None if `settings` are laws' arguments


def suggest(
    posterior: Posterior, laws: Mapping[str, FittedLaw], random: np.random.Generator
) -> Suggestion | None:
    """Among the kernel's proposals; if it has none, the arguments at which each band is widest."""
    if not laws:
        return None
    network, model = posterior.network, posterior.network.noise.model
    if len(model.observations.run_names) > _SAMPLED_RUNS:
        model = model.subset(np.arange(_SAMPLED_RUNS)) or model
    doubt = triangular(np.vstack([_doubt(posterior, law) for law in laws.values()]))
    numbers = {name: x for name, x in network.hypothesis.numbers.items() if name != STARTS}
    hypothesis, best = replace(network.hypothesis, numbers=numbers, noisy_starts=False, empty=()), None
    for proposal, settings in model.proposals(random):
        noise: Noise = replace(network.noise, model=proposal, predicted=proposal.observations.value)
        objective = Objective(hypothesis, noise)
        objective.free_starts = None  # the experimenter sets them
        point = objective.linearise(objective.start)
        if point is None or point.rows is None:
            continue
        information = point.rows[:, :-1] @ posterior.root / np.sqrt(posterior.variance)
        for run in range(len(proposal.observations.run_names)):
            _, gains, axes = np.linalg.svd(information[proposal.observations.run == run], full_matrices=False)
            explained = ((doubt @ axes.T) ** 2 * gains**2 / (1 + gains**2)).sum() / max(
                (doubt**2).sum(), 1e-300
            )
            narrowing = float(1 - np.sqrt(max(1 - explained, 0)))
            if best is None or narrowing > (best.narrowing or 0):
                best = Suggestion({name: float(x[run]) for name, x in settings.items()}, narrowing)
    if best and best.settings:
        return best
    widest = {name: int((law.table["high"] - law.table["low"]).argmax()) for name, law in laws.items()}
    return Suggestion(
        {
            (x if len(laws) == 1 else f"{x} (for {name})"): float(law.table[x][widest[name]])
            for name, law in laws.items()
            for x in law.closure.arguments
        },
        None,
    )


def _doubt(posterior: Posterior, law: FittedLaw) -> np.ndarray:
    """Rows whose squares sum to the band's squared width, as the declarations have tightened it."""
    name, table = law.closure.name, law.table
    spread = posterior.spread(name, tuple(table[x] for x in law.closure.arguments))
    spline = posterior.network.objective.splines[name]
    width, deviation = (table["high"] - table["low"]) / spline.size, np.linalg.norm(spread, axis=1)
    # Where nothing limits the band, the posterior's own width stands in for it.
    width = np.minimum(width, 1e3 if spline.logarithmic else 4 * deviation) / np.sqrt(len(spread))
    return spread * (width / np.maximum(deviation, 1e-300))[:, None]
