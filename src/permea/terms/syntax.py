"""Types and terms."""

from __future__ import annotations

from dataclasses import dataclass

from permea.errors import InputError


class TermError(InputError, TypeError):
    """A term is ill-typed, or a value does not have its stated type."""


class Type:
    """Base of the types."""


@dataclass(frozen=True)
class TyBool(Type):
    """True or false."""


@dataclass(frozen=True)
class TyNat(Type):
    """A natural number of any size."""


@dataclass(frozen=True)
class TyReal(Type):
    """A vector of `n` real numbers."""

    n: int


@dataclass(frozen=True)
class TyFun(Type):
    """A function that uses its argument exactly once, unless the argument is marked `Reusable`."""

    argument: Type
    result: Type


@dataclass(frozen=True)
class Reusable(Type):
    """Marks a variable that may be used any number of times. Its value may hold no linear variable."""

    ty: Type


class Term:
    """Base of the terms."""


@dataclass(frozen=True)
class TmVar(Term):
    name: str


@dataclass(frozen=True)
class TmTrue(Term):
    pass


@dataclass(frozen=True)
class TmFalse(Term):
    pass


@dataclass(frozen=True)
class TmZero(Term):
    pass


@dataclass(frozen=True)
class TmSucc(Term):
    number: Term


@dataclass(frozen=True)
class TmIf(Term):
    test: Term
    then: Term
    otherwise: Term


@dataclass(frozen=True)
class TmFun(Term):
    """Lambda: the function of `name`, which has type `ty`."""

    name: str
    ty: Type
    body: Term


@dataclass(frozen=True)
class TmApp(Term):
    function: Term
    argument: Term


@dataclass(frozen=True)
class TmIter(Term):
    """Start from `base`, and `count` times replace the value, known as `name`, by `step`."""

    base: Term
    name: str
    step: Term
    count: Term
