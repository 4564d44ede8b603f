"""Users' formulas: parsed into an allow-listed tree, never executed as Python.

One tree serves every purpose. Folding it with an algebra, a table of functions by operator name,
gives NumPy or JAX values, interval bounds or solver terms.
"""

import ast
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice
from numbers import Real
from typing import Any

from permea.errors import InputError, unknown_name

MAX_CHARACTERS = 20_000
MAX_DEPTH = 200
MAX_NODES = 20_000  # a < b < c holds b twice, so nested chains double the tree at each level

Algebra = Mapping[str, Callable[..., Any]]
"""Functions for `number`, `neg`, `+ - * / **`, `< <= > >=`, `and`, `or` and each of `FUNCTIONS`."""

ONE_ARGUMENT = ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "abs")
FUNCTIONS = {**dict.fromkeys(ONE_ARGUMENT, 1), "atan2": 2, "min": 2, "max": 2, "where": 3}
CONSTANTS = {"pi": math.pi}
OPERATORS: Algebra = {
    "neg": operator.neg,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
}
"""The part of an algebra that Python's operators give, for types that overload them."""

_LARGEST = 1.79e308
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_TOO_DEEP = f"a formula may nest at most {MAX_DEPTH} operations; group a long sum with parentheses"
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
# Names get a prefix before parsing, so that Python's keywords (`lambda`, say) are ordinary names.
_NAME = re.compile(r"(?<![\w.])(?!(?:and|or)\b)(?=[^\W\d])")


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Call:
    operator: str
    arguments: tuple["Node", ...]


Node = Number | Name | Call


@dataclass(frozen=True)
class Formula:
    """A parsed formula and the text it came from."""

    text: str
    tree: Node

    @cached_property
    def names(self) -> frozenset[str]:
        """The variables that the formula reads."""
        return frozenset(node.name for node in walk(self.tree) if isinstance(node, Name))

    def evaluate(self, values: Mapping[str, Any], algebra: Algebra) -> Any:
        """The formula's value in `algebra`, with `values` for its names."""
        return fold(self.tree, values, algebra)


def walk(node: Node) -> Iterator[Node]:
    """Every node of a tree, parents first."""
    yield node
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from walk(argument)


def is_comparison(node: Node) -> bool:
    return isinstance(node, Call) and node.operator in _COMPARISONS.values()


def indicator(test: Node) -> Formula:
    """1 where a condition holds, and 0 elsewhere."""
    return Formula("", Call("where", (test, Number(1.0), Number(0.0))))


def fold(node: Node, values: Mapping[str, Any], algebra: Algebra) -> Any:
    """The value of a tree in `algebra`."""
    if isinstance(node, Number):
        return algebra["number"](node.value)
    if isinstance(node, Name):
        return values[node.name]
    return algebra[node.operator](*[fold(argument, values, algebra) for argument in node.arguments])


def decided(node: Node, answers: Mapping[Node, bool]) -> Node:
    """The tree, simplified, where those comparisons have those answers."""
    if not isinstance(node, Call):
        return node
    if node in answers:
        return Number(float(answers[node]))
    first = decided(node.arguments[0], answers)
    if node.operator == "where" and isinstance(first, Number):
        return decided(node.arguments[1 if first.value else 2], answers)
    arguments = [first, *(decided(argument, answers) for argument in node.arguments[1:])]
    return (
        _join(node.operator, arguments)
        if node.operator in ("and", "or")
        else _call(node.operator, *arguments)
    )


def array_algebra(xp: Any) -> Algebra:
    """The algebra of `numpy` or `jax.numpy`. Undefined results are NaN or infinite; none raises."""
    import numpy as np

    def power(base: Any, exponent: Any) -> Any:
        # A whole exponent is faster, and differentiable at a base of zero or below.
        whole = isinstance(exponent, float) and exponent.is_integer() and abs(exponent) <= 64
        return base ** int(exponent) if whole else xp.power(base, exponent)

    return {
        **OPERATORS,
        **{name: getattr(xp, name) for name in (*ONE_ARGUMENT, "where")},
        "number": np.float64,
        "**": power,
        "atan2": xp.arctan2,
        "min": xp.minimum,
        "max": xp.maximum,
    }


def parse(
    source: str | float, key: str, names: Collection[str] = (), functions: Mapping[str, int] | None = None
) -> Formula:
    """Parse a number or a formula in `names`, which may also call `functions` (name: arity).

    `key` says where the formula stands in the user's input, for error messages.
    """
    if isinstance(source, Real) and not isinstance(source, bool):
        if abs(source) > _LARGEST:
            raise InputError(f"{key}: the number is not finite")
        source = str(source)
    if not isinstance(source, str):
        raise InputError(f"{key}: expected a number or a formula, got {source!r:.60}")
    if len(source) > MAX_CHARACTERS:
        raise InputError(f"{key}: a formula may have at most {MAX_CHARACTERS} characters")
    shown = repr(source if len(source) <= 80 else source[:77] + "...")
    try:
        tree = _Reader(names, functions or {}).value(_python_syntax(source), 0)
        if any(islice(walk(tree), MAX_NODES, None)):
            raise InputError(f"a formula may have at most {MAX_NODES} operations and operands")
        return Formula(source, tree)
    except InputError as error:
        raise InputError(f"{key}: {error}, in {shown}") from None


def constant(source: str | float, key: str) -> float:
    """The finite value of a number, or of a formula without variables such as `pi/6`."""
    tree = parse(source, key).tree
    assert isinstance(tree, Number)  # parsing folds whatever is constant
    return tree.value


def _python_syntax(source: str) -> ast.expr:
    if stray := re.search(r"[^\w\s.+\-*/^(),<>=]", source):
        raise InputError(f"not mathematics: {stray.group()!r} is not allowed")
    text = _NAME.sub("_", " ".join(source.split())).replace("^", "**")
    if glued := re.search(r"(?<![\w.])[\d.][\d._]*+(?:[eE][+-]?\d[\d_]*+)?+[^\W\d]+", text):
        raise InputError(f"not a valid formula: {glued.group()!r} needs a * between number and name")
    text = re.sub(r"(?<![\w.])0+(?=[0-9])", "", text)  # Python refuses 05
    try:
        return ast.parse(text, mode="eval").body
    except (RecursionError, MemoryError):
        raise InputError(_TOO_DEEP) from None
    except (SyntaxError, ValueError) as error:
        if "too many nested" in str(error):
            raise InputError(_TOO_DEEP) from None
        raise InputError("not a valid formula: check its operators and parentheses") from None


@dataclass(frozen=True)
class _Reader:
    """Turns the allowed part of Python's syntax tree into ours, and refuses the rest."""

    names: Collection[str]
    functions: Mapping[str, int]

    def value(self, node: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        match node:
            case ast.Constant(int() | float() as number):
                return _finite(number)
            case ast.Name(prefixed):
                return self._name(prefixed[1:])
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand, depth + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return _call("neg", self.value(operand, depth + 1))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                operands = self.value(left, depth + 1), self.value(right, depth + 1)
                return _call(_ARITHMETIC[type(sign)], *operands)
            case ast.Call(ast.Name(prefixed), arguments, []):
                return self._function(prefixed[1:], arguments, depth + 1)
            case ast.Compare() | ast.BoolOp():
                raise InputError("a comparison may only be the first argument of where(a < b, c, d)")
            case ast.Tuple():
                raise InputError("not a valid formula: write decimals with a point, not a comma")
        raise InputError("not mathematics: only numbers, names, + - * / ^ and functions are allowed")

    def _name(self, name: str) -> Node:
        name = _as_spelled(name, self.names)
        if name in self.names:
            return Name(name)
        if name in CONSTANTS:
            return Number(CONSTANTS[name])
        if name in ("inf", "nan"):
            raise InputError(f"{name} is not finite")
        raise InputError(unknown_name("name", name, [*self.names, *CONSTANTS]))

    def _function(self, name: str, arguments: list[ast.expr], depth: int) -> Node:
        arities = {**FUNCTIONS, **self.functions}
        name = _as_spelled(name, arities)
        if name not in arities:
            raise InputError(unknown_name("function", name, arities))
        if name in ("min", "max") and len(arguments) > 2:
            values = [self.value(argument, depth + len(arguments)) for argument in arguments]
            return reduce(lambda left, right: _call(name, left, right), values)
        if len(arguments) != arities[name]:
            raise InputError(f"{name} takes {arities[name]} argument(s), not {len(arguments)}")
        if name == "where":
            test = self._condition(arguments[0], depth)
            branches = [self.value(argument, depth) for argument in arguments[1:]]
            if isinstance(test, Number):
                return branches[0] if test.value else branches[1]
            return Call(name, (test, *branches))
        values = [self.value(argument, depth) for argument in arguments]
        return Call(name, tuple(values)) if name in self.functions else _call(name, *values)

    def _condition(self, node: ast.expr, depth: int) -> Node:
        if isinstance(node, ast.BoolOp):
            tests = [self._condition(part, depth + len(node.values)) for part in node.values]
            return _join("and" if isinstance(node.op, ast.And) else "or", tests)
        if isinstance(node, ast.Compare) and all(type(sign) in _COMPARISONS for sign in node.ops):
            sides = [self.value(side, depth + len(node.ops)) for side in (node.left, *node.comparators)]
            pairs = zip(node.ops, sides, sides[1:], strict=False)
            return _join("and", [_call(_COMPARISONS[type(sign)], a, b) for sign, a, b in pairs])
        raise InputError("the first argument of where must compare with <, <=, > or >=")


def _as_spelled(name: str, known: Collection[str]) -> str:
    """Python's parser normalises names: the micro sign becomes a Greek mu, for one."""
    if name in known:
        return name
    return next((other for other in known if unicodedata.normalize("NFKC", other) == name), name)


def _join(connective: str, tests: list[Node]) -> Node:
    """Join conditions; a constant one is a Number, 1 for true, and never reaches an algebra."""
    decisive = Number(float(connective == "or"))
    open_tests: list[Node] = [test for test in tests if not isinstance(test, Number)]
    if decisive in tests or not open_tests:
        return decisive if decisive in tests else tests[0]
    return reduce(lambda left, right: Call(connective, (left, right)), open_tests)


def _call(name: str, *arguments: Node) -> Node:
    """A call, worked out at once if its arguments are numbers."""
    if not all(isinstance(argument, Number) for argument in arguments):
        return Call(name, arguments)
    import numpy as np

    with np.errstate(all="ignore"):
        return _finite(fold(Call(name, arguments), {}, array_algebra(np)))


def _finite(number: float) -> Number:
    if not abs(number) < _LARGEST:
        raise InputError("a value is not finite")
    return Number(float(number))
