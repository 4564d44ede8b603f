"""The proofs for a kernel whose laws and constants have been fitted."""

from collections.abc import Mapping
from dataclasses import replace

from permea.expressions import Formula
from permea.kernels.model import UNBOUNDED
from permea.kernels.proofs.advice import advised
from permea.kernels.proofs.claims import Setting
from permea.kernels.proofs.declarations import upheld
from permea.kernels.proofs.invariant import Invariant
from permea.kernels.proofs.laws import Law
from permea.kernels.proofs.prover import Prover
from permea.kernels.stocks import StocksKernel


def prove_fitted(
    kernel: StocksKernel, constants: Mapping[str, float], laws: Mapping[str, Formula], seconds: float = 10.0
) -> tuple[Invariant, ...]:
    """The kernel's invariants with these constants and laws, for every declared start and input.

    A closure's declarations are used only where its law is proved to hold them.
    """
    known = {
        **kernel.known,
        **{constant.name: float(constants[constant.name]) for constant in kernel.unknown},
    }
    closures, doubtful = [], []
    for declared in kernel.closures:
        if (closure := upheld(declared, laws[declared.name])) is None:
            closure = replace(declared, range=UNBOUNDED, shape=(), through=(), max_slope=None)
            doubtful.append(closure.name)
        closures.append(closure)
    fitted = replace(kernel, known=known, unknown=(), closures=tuple(closures))
    setting = Setting(fitted, {c.name: Law(c, laws[c.name]) for c in closures}, frozenset(doubtful))
    prover = Prover(setting, seconds)
    invariants = prover.invariants()
    if all(invariant.status == "proved" for invariant in invariants):
        return invariants
    return advised(invariants, setting, Prover(setting, seconds / 4).max_dt(holds_now=False), seconds=0)
