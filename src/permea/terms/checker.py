"""Type checking: every linear variable is used exactly once.

The types of Python functions, which state none, are inferred by unification.
"""

from collections.abc import Mapping

from permea.terms.syntax import (
    Reusable,
    Term,
    TermError,
    TmApp,
    TmFalse,
    TmFun,
    TmIf,
    TmIter,
    TmSucc,
    TmTrue,
    TmVar,
    TmZero,
    TyBool,
    TyFun,
    TyNat,
    Type,
)

Context = Mapping[str, Type]
Used = frozenset[str]  # the linear variables that a term consumes


class Unknown(Type):
    """A type that checking will find."""

    found: Type | None = None

    def __repr__(self) -> str:
        return "?"


def check(term: Term, context: Context | None = None) -> Type:
    """The type of `term`, whose free variables have the types in `context`. Raises TermError."""
    context = context or {}
    ty, used = _infer(term, context)
    for name in context:
        _require_use(name, context[name], used)
    return resolved(ty)


def resolved(ty: Type) -> Type:
    """`ty` with what has been found put in place of its unknowns."""
    match ty:
        case Unknown(found=Type() as found):
            return resolved(found)
        case TyFun(argument, result):
            return TyFun(resolved(argument), resolved(result))
        case Reusable(inner):
            return Reusable(resolved(inner))
    return ty


def unify(expected: Type, actual: Type, role: str) -> None:
    """Make two types equal by finding their unknowns, or say that `role` has the wrong type."""
    expected, actual = resolved(expected), resolved(actual)
    match expected, actual:
        case _ if expected == actual:
            pass
        case (Unknown() as unknown, other) | (other, Unknown() as unknown) if not _blocks(unknown, other):
            unknown.found = other
        case TyFun(), TyFun():
            unify(expected.argument, actual.argument, f"the argument of {role}")
            unify(expected.result, actual.result, f"the result of {role}")
        case Reusable(), Reusable():
            unify(expected.ty, actual.ty, role)
        case _:
            raise TermError(f"{role} has type {actual}, where {expected} is needed")


def _blocks(unknown: Unknown, ty: Type) -> bool:
    """An unknown cannot stand for a type that holds it, nor for a marking that earlier uses never saw."""
    return isinstance(ty, Reusable) or _occurs(unknown, ty)


def _occurs(unknown: Unknown, ty: Type) -> bool:
    return ty is unknown or any(
        _occurs(unknown, part) for part in vars(ty).values() if isinstance(part, Type)
    )


def _infer(term: Term, context: Context) -> tuple[Type, Used]:
    match term:
        case TmVar(name):
            if name not in context:
                raise TermError(f"the variable {name!r} is not bound")
            ty = context[name]
            return (ty.ty, Used()) if isinstance(ty, Reusable) else (ty, Used({name}))
        case TmTrue() | TmFalse():
            return TyBool(), Used()
        case TmZero():
            return TyNat(), Used()
        case TmSucc(number):
            return TyNat(), _expect(number, TyNat(), context, "the argument of successor")
        case TmIf(test, then, otherwise):
            ty, used = _infer(then, context)
            if uneven := used ^ _expect(otherwise, ty, context, "the second branch"):
                raise TermError(f"the linear variable {min(uneven)!r} is used in only one branch")
            return ty, _join(_expect(test, TyBool(), context, "the test"), used)
        case TmFun(name, ty, body):
            result, used = _infer(body, {**context, name: ty})
            _require_use(name, ty, used)
            return TyFun(ty, result), used - {name}
        case TmApp(function, argument):
            return _application(function, argument, context)
        case TmIter(base, name, step, count):
            ty, used = _infer(base, context)
            in_step = _expect(step, ty, {**context, name: ty}, "the step")
            _require_use(name, ty, in_step)
            _refuse_capture(in_step - {name}, "the step")
            return ty, _join(used, _expect(count, TyNat(), context, "the count"))
    raise TermError(f"{term!r:.60} is not a term")


def _application(function: Term, argument: Term, context: Context) -> tuple[Type, Used]:
    ty, used = _infer(function, context)
    ty = resolved(ty)
    signature = ty if isinstance(ty, TyFun) else TyFun(Unknown(), Unknown())
    unify(signature, ty, "the function applied")
    if isinstance(signature.argument, Reusable):
        role = "a reusable argument"
        _refuse_capture(_expect(argument, signature.argument.ty, context, role), role)
        return signature.result, used
    return signature.result, _join(used, _expect(argument, signature.argument, context, "the argument"))


def _expect(term: Term, expected: Type, context: Context, role: str) -> Used:
    ty, used = _infer(term, context)
    unify(expected, ty, role)
    return used


def _join(first: Used, second: Used) -> Used:
    if twice := first & second:
        raise TermError(f"the linear variable {min(twice)!r} is used twice")
    return first | second


def _require_use(name: str, ty: Type, used: Used) -> None:
    if not isinstance(ty, Reusable) and name not in used:
        raise TermError(f"the linear variable {name!r} is never used")


def _refuse_capture(used: Used, role: str) -> None:
    if used:
        raise TermError(
            f"{role} may run any number of times, so it cannot use the linear variable {min(used)!r}"
        )
