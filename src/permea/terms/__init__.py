"""A small linear typed language (Cajal), with a checker, an evaluator and a compiler to JAX."""

from permea.terms.checker import check
from permea.terms.compiler import Compiled, compile, rollout
from permea.terms.evaluator import evaluate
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
    TyReal,
)
from permea.terms.tensors import TypedTensor, decode, encode

__all__ = [
    "Compiled",
    "Reusable",
    "Term",
    "TermError",
    "TmApp",
    "TmFalse",
    "TmFun",
    "TmIf",
    "TmIter",
    "TmSucc",
    "TmTrue",
    "TmVar",
    "TmZero",
    "TyBool",
    "TyFun",
    "TyNat",
    "TyReal",
    "Type",
    "TypedTensor",
    "check",
    "compile",
    "decode",
    "encode",
    "evaluate",
    "rollout",
]
