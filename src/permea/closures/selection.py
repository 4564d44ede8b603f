"""Choosing each closure's formula: the network proposes, and the data decide through the kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtri

from permea.closures import candidates
from permea.closures.admissible import glance
from permea.closures.formula_law import FormulaLaw
from permea.closures.held_out import cross_validate
from permea.closures.objective import Hypothesis
from permea.closures.screening import Screen, Screened
from permea.closures.spline import Points
from permea.closures.training import Trial, train
from permea.kernels.proofs.declarations import check_law
from permea.progress import Progress

_LEVEL = 0.999  # of the test that a formula fits as well as the free-form law
_EXCUSED = 0.44  # the most extra sum of squares that patterned residuals excuse: 20% on the RMSE
_ALIKE = 6.0  # fits whose deviances differ by less cannot be told apart
_REFITS = {True: (100, 6), False: (3, 2)}  # of families and of expressions, by whether the kernel is cheap
_AMPLE = 50  # with fewer data, a search finds chance fits that beat any sound family
_HOPELESS = 40.0  # how far behind the best a formula's promise may be, for a costly kernel to refit it


@dataclass(frozen=True, eq=False)
class Candidate:
    """One formula for one closure, as fitted."""

    law: FormulaLaw
    hypothesis: Hypothesis
    clipped: tuple[bool, bool]
    deviance: float
    score: float  # the information criterion
    fault: str | None  # why it cannot be recommended
    rmse: float | None = None  # None if it was judged on the linearised kernel alone
    held_out_rmse: float | None = None


@dataclass(frozen=True)
class Ranking:
    candidates: tuple[Candidate, ...]  # best first
    chosen: Candidate | None  # None recommends the table

    @property
    def alike(self) -> list[Candidate]:
        """The others that fit as well as the chosen one."""
        chosen = self.chosen
        return [
            x
            for x in self.candidates
            if chosen and x is not chosen and not x.fault and x.deviance < chosen.deviance + _ALIKE
        ]


class Selection:
    """Ranks the formulas of one closure at a time, with the other closures at their best so far."""

    def __init__(
        self, network: Trial, visited: Mapping[str, Points], first: Hypothesis, progress: Progress
    ) -> None:
        self.network, self.noise, self.progress = network, network.noise, progress
        self.count = self.noise.count / self.noise.redundancy
        self.screens = {name: Screen(network, name, visited[name]) for name in network.hypothesis.laws}
        self.options = {
            name: self._ordered(name, candidates.families(x, first.numbers))
            for name, x in self.screens.items()
        }
        self._searched: dict[str, list[tuple[float, Screened]]] = {}
        self._first = first
        self._pinned = {name: screen.spline.closure.pinned for name, screen in self.screens.items()}

    def choose(self) -> tuple[Hypothesis, dict[str, Ranking]]:
        hypothesis, rankings = self._paired() or self._provisional(), {}
        names = sorted(self.screens, key=lambda name: name not in hypothesis.splines)
        for name in names:
            rankings[name] = self._rank(name, hypothesis)
            hypothesis = self._adopt(name, rankings[name], hypothesis)
        for name in names[:-1]:  # a table may owe its place to another closure's provisional formula
            if rankings[name].chosen is None and self._pinned[name] != "table":
                rankings[name] = self._rank(name, hypothesis)
                hypothesis = self._adopt(name, rankings[name], hypothesis)
        return hypothesis, rankings

    def _paired(self) -> Hypothesis | None:
        """The best family whose parameters closures share, if it fits; those closures are then held to it."""
        groups: dict[str, dict[str, Screened]] = {}
        for name, options in self.options.items():
            for _, option in options:
                if option.law.family.shared and self._pinned[name] in (None, option.law.family.name):
                    groups.setdefault(option.law.family.name, {})[name] = option
        found = []
        for family, group in groups.items():
            if len(group) > 1 and not all(self._pinned[name] for name in group):
                self.progress(f"refitting formulas: {family}", 0.5)
                start = self.network.hypothesis
                for name, option in group.items():
                    start = self._swapped(start, name, option)
                trial = train(start, self.noise, steps=30, rival=2 * self.network.point.cost + self._margin)
                if trial and self._fits_as_well(trial):
                    members = [
                        self._candidate(name, trial.hypothesis, trial.point.cost, False) for name in group
                    ]
                    if not any(x.fault for x in members):
                        charges = sum(x.score - x.deviance for x in members)
                        found.append((members[0].deviance + charges, family, trial.hypothesis))
        if not found:
            return None
        _, family, hypothesis = min(found, key=lambda x: x[0])
        self._pinned |= dict.fromkeys(groups[family], family)
        return hypothesis

    @property
    def _margin(self) -> float:
        return 100 * self.network.variance * self.noise.redundancy

    def _provisional(self) -> Hypothesis:
        """The likeliest formulas, where they fit together as well as the free-form laws."""
        free = hypothesis = self.network.hypothesis
        if len(self.screens) < 2:
            return free
        for name, options in self.options.items():
            pinned = self._pinned[name]
            for _, option in [x for x in options if pinned in (None, x[1].law.family.name)][:1]:
                if pinned or option.misfit < self._allowance(len(option.law.unknowns)):
                    hypothesis = self._swapped(hypothesis, name, option)
        trial = train(hypothesis, self.noise) if hypothesis is not free else None
        accepted = trial and (any(self._pinned.values()) or self._fits_as_well(trial))
        return trial.hypothesis if trial and accepted else free

    def _adopt(self, name: str, ranking: Ranking, hypothesis: Hypothesis) -> Hypothesis:
        if ranking.chosen:
            return ranking.chosen.hypothesis
        free = self.network.hypothesis
        return hypothesis.with_laws({name: free.laws[name]}, {name: free.numbers[name]})

    def _rank(self, name: str, hypothesis: Hypothesis) -> Ranking:
        closure, pinned = self.screens[name].spline.closure, self._pinned[name]
        most_families, most_expressions = _REFITS[self.noise.model.cheap]
        found = list(self._refit(name, hypothesis, self.options[name], most_families))
        sound = [x for x in found if not x.fault]
        plain = any(self.count < _AMPLE or (len(x.law.unknowns) <= 2 and not any(x.clipped)) for x in sound)
        if closure.search and not pinned and not plain:
            self.progress(f"searching for expressions: {name}", 0.7)
            if name not in self._searched:
                self._searched[name] = self._ordered(name, candidates.searched(self.screens[name]))
            options = self._searched[name][:most_expressions]
            found += self._refit(name, hypothesis, options, most_expressions)
        found.sort(key=lambda x: x.score)
        chosen = None
        for index, x in enumerate(found):
            if (
                pinned in (None, x.law.family.name)
                and x.rmse is not None
                and x.fault in (None, pinned and _WORSE)
            ):
                if fault := _unproved(x):
                    found[index] = replace(x, fault=fault)
                else:
                    chosen = x
                    break
        return Ranking(tuple(found), chosen)

    def _refit(
        self, name: str, hypothesis: Hypothesis, options: list[tuple[float, Screened]], most: int
    ) -> Iterator[Candidate]:
        closure, cheap, rival = self.screens[name].spline.closure, self.noise.model.cheap, np.inf
        leader = min(promise for promise, _ in [*options, *self.options[name], (np.inf, None)])
        for place, (promise, option) in enumerate(options):
            family = option.law.family
            wanted = family is closure.start or family.name == self._pinned[name]
            start, trial = self._swapped(hypothesis, name, option), None
            if wanted or (place < most and (cheap or promise < leader + _HOPELESS)):
                self.progress(f"refitting formulas: {name}, {family.name}", 0.55)
                trial = train(
                    start, self.noise, steps=60 if cheap or wanted else 15, rival=np.inf if wanted else rival
                )
            if trial:
                rival = min(
                    rival, trial.point.cost * (1 + 100 / self.count) + 100 * self.noise.least_variance
                )
                yield self._judged(name, trial)
            else:
                cost = self.network.point.cost + option.misfit * self.network.variance * self.noise.redundancy
                worse = option.misfit > self._allowance(len(option.law.unknowns))
                yield self._candidate(name, start, max(cost, 0.0), worse)

    def _judged(self, name: str, trial: Trial) -> Candidate:
        candidate = self._candidate(name, trial.hypothesis, trial.point.cost, not self._fits_as_well(trial))
        rmse, optimism = float(np.sqrt(trial.history[-1] / self.noise.count)), 0.0
        held_out = cross_validate(trial)
        if held_out:  # beyond twice what the parameters explain, and bounded, since one run can sway it
            excess = self.noise.deviance(held_out.cost) - candidate.deviance - 4 * trial.freedom
            optimism = float(np.clip(excess, 0, _ALIKE))
        return replace(
            candidate,
            score=candidate.score + optimism,
            rmse=rmse,
            held_out_rmse=held_out.rmse if held_out else None,
        )

    def _candidate(self, name: str, hypothesis: Hypothesis, cost: float, worse: bool) -> Candidate:
        law = hypothesis.laws[name]
        assert isinstance(law, FormulaLaw)
        fault, clipped = glance(law, hypothesis.numbers, self.screens[name].spline)
        deviance = self.noise.deviance(cost)
        score = deviance + candidates.penalty(law, self.count) + candidates.CLIPPING * sum(clipped)
        return Candidate(law, hypothesis, clipped, deviance, score, fault or (_WORSE if worse else None))

    def _swapped(self, hypothesis: Hypothesis, name: str, option: Screened) -> Hypothesis:
        """With the option for one closure; shared parameters that another closure uses keep their values."""
        law, numbers = option.law, dict(option.numbers)
        started = self._first.laws.get(name)
        if isinstance(started, FormulaLaw) and started.family is law.family:
            numbers = {key: self._first.numbers[key] for key in law.reads}
        for other, partner in hypothesis.laws.items():
            if isinstance(partner, FormulaLaw) and (other != name or partner is law):
                numbers |= {key: hypothesis.numbers[key] for key in partner.reads & law.reads}
        return hypothesis.with_laws({name: law}, numbers)

    def _ordered(self, name: str, options: list[Screened]) -> list[tuple[float, Screened]]:
        return candidates.by_promise(options, self.screens[name], self.count)

    def _fits_as_well(self, trial: Trial) -> bool:
        excess = (trial.point.cost - self.network.point.cost) / (
            self.network.variance * self.noise.redundancy
        )
        return excess <= self._allowance(
            trial.freedom
        ) or trial.point.cost <= self.noise.count * self.noise.least_variance * (not self.noise.stated.any())

    def _allowance(self, freedom: float) -> float:
        """The chi-squared by which the free-form laws may beat the true formula, by an F test.

        A pattern in the residuals loosens the test only so far, since it may be the laws' own misfit.
        """
        extra = max(1.3 * self.network.freedom - freedom, 2.0)
        patterned, independent = (
            float(extra * fdtri(extra, max(count - self.network.freedom, 5.0), _LEVEL))
            for count in (self.count, self.noise.count)
        )
        # The kernel's own error is only an estimate, and the free-form laws absorb some: allow twice it.
        excused = _EXCUSED * self.noise.count + 3 * self.noise.floor_cost / self.network.variance
        return max(min(patterned, excused / self.noise.redundancy), independent / self.noise.redundancy)


_WORSE = "fits worse than the free-form law"


def _unproved(candidate: Candidate) -> str | None:
    formula = candidate.law.formula(candidate.hypothesis.numbers, candidate.clipped)
    for verdict in check_law(candidate.law.closure, formula):
        if verdict.status != "proved":
            return f"{'not proved' if verdict.status == 'unknown' else 'refuted'}: {verdict.name}"
    return None
