"""Values as they enter and leave programs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from permea.terms.checker import Context, Unknown, check, resolved, unify
from permea.terms.syntax import Reusable, Term, TermError, TyBool, TyFun, TyNat, Type, TyReal


@dataclass(frozen=True, eq=False)
class TypedTensor:
    """Bool is weights on (true, false), and Nat on 0, 1, 2... Real(n) is n rows; further axes are a batch."""

    data: Any
    ty: Type


jax.tree_util.register_dataclass(TypedTensor, data_fields=["data"], meta_fields=["ty"])

Environment = Mapping[str, TypedTensor | Callable[[TypedTensor], TypedTensor]]


def encode(value: Any) -> TypedTensor:
    """A bool or a count as a one-hot vector; an array as Real."""
    if isinstance(value, bool | np.bool_):
        return TypedTensor(np.array([value, not value], dtype=float), TyBool())
    if isinstance(value, int | np.integer) and value >= 0:
        return TypedTensor(np.eye(1, int(value) + 1, int(value))[0], TyNat())
    if np.ndim(value) == 0:
        raise TermError(f"{value!r:.60} is not a bool, a natural number or a vector")
    return TypedTensor(value, TyReal(len(value)))


def decode(tensor: TypedTensor) -> Any:
    """The inverse of `encode`. A blend of several bools or numbers has none."""
    data = np.asarray(tensor.data)
    if isinstance(tensor.ty, TyReal):
        return data
    index = int(data.argmax())
    if data[index] != 1 or np.count_nonzero(data) != 1:
        raise TermError(f"{data} is a blend, not one value of {tensor.ty}")
    return index if tensor.ty == TyNat() else index == 0


def checked(term: Term, environment: Environment, declared: Context) -> dict[str, Any]:
    """Check `term` against the values given. Python functions are reusable, and their results are checked."""
    context = {name: _type_of(name, value) for name, value in environment.items()}
    for name in declared.keys() & context.keys():
        unify(_unmarked(declared[name]), _unmarked(context[name]), repr(name))
    check(term, {**context, **{name: declared[name] for name in declared.keys() & context.keys()}})
    return {
        name: _guarded(name, value, context[name]) if callable(value) else value
        for name, value in environment.items()
    }


def _unmarked(ty: Type) -> Type:
    return ty.ty if isinstance(ty, Reusable) else ty


def _type_of(name: str, value: object) -> Type:
    if callable(value):
        return Reusable(TyFun(Unknown(), Unknown()))
    if not isinstance(value, TypedTensor):
        raise TermError(f"{name!r} must be a TypedTensor or a function of one")
    match value.ty, np.shape(value.data):
        case (TyBool(), (2,)) | (TyNat(), (_,)) if len(value.data):
            return value.ty
        case TyReal(n), (rows, *_) if rows == n:
            return value.ty
    raise TermError(f"{name!r} has shape {np.shape(value.data)}, which does not fit {value.ty}")


def _guarded(name: str, function: Callable[[TypedTensor], TypedTensor], ty: Type) -> Callable[..., Any]:
    signature = resolved(_unmarked(ty))
    assert isinstance(signature, TyFun)
    if isinstance(signature.argument, TyFun) or isinstance(signature.result, TyFun):
        raise TermError(f"the Python function {name!r} must take and return a tensor, not a function")

    def call(argument: TypedTensor) -> TypedTensor:
        result = function(argument)
        if not isinstance(result, TypedTensor):
            raise TermError(f"the Python function {name!r} must return a TypedTensor")
        unify(signature.result, _type_of(f"{name}(...)", result), f"the result of {name!r}")
        return result

    return call
