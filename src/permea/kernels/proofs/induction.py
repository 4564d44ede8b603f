"""Proof for any number of steps: the largest set of claims that a step keeps true (Houdini's method)."""

from collections.abc import Collection, Sequence

import z3

from permea.kernels.proofs.claims import DEFINED, Claim
from permea.kernels.proofs.theory import Session, State, Theory


def execute(theory: Theory, state: State, dt: z3.ArithRef, indices: Sequence[int]) -> list[State]:
    """The state before each of these transfers, and the state after the last."""
    states = [state]
    for position, index in enumerate(indices):
        transfer = theory.setting.kernel.transfers[index]
        amount = theory.variable(name=f"amount {position}")
        theory.facts.append(amount == theory.term(transfer.rate.tree, states[-1]) * dt)
        states.append(transfer.apply(states[-1], amount))
    return states


def conserves(session: Session) -> bool:
    """Whether a step changes the stocks' sum by the inflows less the outflows, whatever the rates."""
    theory, stocks = Theory(session), session.setting.stocks
    state = theory.state()
    expected = sum(state[name] for name in stocks)
    for transfer in session.setting.kernel.transfers:
        amount = theory.variable()
        state = transfer.apply(state, amount)
        expected += ((transfer.source is None) - (transfer.target is None)) * amount
    return theory.solve(sum(state[name] for name in stocks) != expected)[0] == z3.unsat


class Induction:
    """Proofs at one step size (None for every size), which build on each other."""

    def __init__(self, session: Session, dt: float | None) -> None:
        self.session, self.dt = session, dt
        self.transfers = session.setting.kernel.transfers
        self.always: list[Claim] = []  # hold after every transfer
        self.stepwise: list[Claim] = []  # hold after every step
        self.local: list[Claim] = []  # hold before their own transfer

    @property
    def proved(self) -> Collection[Claim]:
        return {*self.always, *self.stepwise, *self.local}

    def by_transfer(self, lemmas: Sequence[Claim], cells: int) -> None:
        """Small queries, which suffice unless one transfer undoes what another oversteps."""
        blocks = [[index] for index in range(len(self.transfers))]
        self.always += self._inductive(lemmas, blocks, self.always, cells)
        self._prove_local(blocks, self.always, cells)

    def by_step(self, lemmas: Sequence[Claim], cells: int) -> None:
        blocks = [list(range(len(self.transfers)))]
        self.stepwise += self._inductive(lemmas, blocks, self.always + self.stepwise, cells)
        self._prove_local(blocks, self.always + self.stepwise, cells)

    def _inductive(
        self, lemmas: Sequence[Claim], blocks: list[list[int]], known: list[Claim], cells: int
    ) -> list[Claim]:
        """`lemmas` must hold at every start."""
        kept = [claim for claim in (*self.session.setting.ranges, *lemmas) if claim not in known]
        while True:
            before = len(kept)
            for block in blocks:
                moved = {end for i in block for end in (self.transfers[i].source, self.transfers[i].target)}
                if not any(claim.names & moved for claim in kept):
                    continue
                theory, states = self._assume([*known, *kept], block, cells)
                for claim in self.session.setting.claims:
                    if claim.name == DEFINED and claim.transfer in block:  # a run ends where a rate is not
                        theory.facts.append(theory.condition(claim, states[block.index(claim.transfer)]))
                kept = [
                    claim for claim in kept if not claim.names & moved or _follows(theory, claim, states[-1])
                ]
            if len(kept) == before:
                return kept

    def _prove_local(self, blocks: list[list[int]], known: list[Claim], cells: int) -> None:
        for block in blocks:
            for position, index in enumerate(block):
                claims = [
                    c for c in self.session.setting.claims if c.transfer == index and c not in self.local
                ]
                if claims:
                    theory, states = self._assume(known, block[:position], cells)
                    self.local += [claim for claim in claims if _follows(theory, claim, states[-1])]

    def _assume(
        self, claims: Sequence[Claim], block: Sequence[int], cells: int
    ) -> tuple[Theory, list[State]]:
        theory = Theory(self.session, cells)
        dt = theory.variable() if self.dt is None else theory.number(self.dt)
        states = execute(theory, theory.state(), dt, block)
        theory.facts += [dt > 0, *(theory.condition(claim, states[0]) for claim in claims)]
        theory.facts += [theory.condition(claim, state) for claim in self.always for state in states[1:]]
        return theory, states


def _follows(theory: Theory, claim: Claim, state: State) -> bool:
    return theory.solve(z3.Not(theory.condition(claim, state)))[0] == z3.unsat
