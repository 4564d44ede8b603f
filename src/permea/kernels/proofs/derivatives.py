"""Derivatives of formula trees, for interval arithmetic.

The derivative of `where` holds a term `jump(test)`: unbounded where the test may switch, and zero elsewhere.
"""

from permea.expressions import Call, Name, Node, Number

ZERO, ONE = Number(0.0), Number(1.0)


def call(operator: str, *arguments: Node) -> Call:
    return Call(operator, arguments)


def derivative(tree: Node, name: str) -> Node:
    """The derivative along `name`. Subtrees that `tree` shares stay shared."""
    known: dict[int, Node] = {}

    def slope(node: Node) -> Node:
        if not isinstance(node, Call):
            return ONE if node == Name(name) else ZERO
        if id(node) not in known:
            slopes = [slope(argument) for argument in node.arguments]
            known[id(node)] = ZERO if all(part is ZERO for part in slopes) else _chain(node, slopes)
        return known[id(node)]

    return slope(tree)


def _chain(node: Call, slopes: list[Node]) -> Node:
    match node.operator, node.arguments, slopes:
        case "abs", (x,), [dx]:
            return call("where", call("<", x, ZERO), call("neg", dx), dx)
        case "min" | "max", (x, y), [dx, dy]:
            return call("where", call("<" if node.operator == "min" else ">", x, y), dx, dy)
        case "where", (test, _, _), [moves, *branches]:
            return _sum(call("where", test, *branches), ZERO if moves is ZERO else call("jump", test))
        case "<" | "<=" | ">" | ">=" | "and" | "or", _, _:
            return ONE  # only says that the test depends on the name
        case "jump", _, _:
            return node
    total: Node = ZERO
    for partial, slope in zip(_partials(node), slopes, strict=True):
        total = _sum(total, _product(partial, slope))
    return total


def _partials(node: Call) -> tuple[Node, ...]:
    x, y = node.arguments[0], node.arguments[-1]
    square = Number(2.0)
    match node.operator:
        case "+":
            return ONE, ONE
        case "-":
            return ONE, Number(-1.0)
        case "neg":
            return (Number(-1.0),)
        case "*":
            return y, x
        case "/":
            return call("/", ONE, y), call("neg", call("/", node, y))
        case "**":
            lowered = Number(y.value - 1) if isinstance(y, Number) else call("-", y, ONE)
            return call("*", y, call("**", x, lowered)), call("*", node, call("log", x))
        case "exp":
            return (node,)
        case "log":
            return (call("/", ONE, x),)
        case "sqrt":
            return (call("/", Number(0.5), node),)
        case "sin":
            return (call("cos", x),)
        case "cos":
            return (call("neg", call("sin", x)),)
        case "tan" | "tanh":
            return (call("+" if node.operator == "tan" else "-", ONE, call("**", node, square)),)
    radius = call("+", call("**", x, square), call("**", y, square))  # atan2, which jumps on its cut
    cut = call("jump", call("and", call("<", y, ZERO), call("<", x, ZERO)))
    return _sum(call("/", y, radius), cut), call("neg", call("/", x, radius))


def _sum(a: Node, b: Node) -> Node:
    return b if a is ZERO else a if b is ZERO else call("+", a, b)


def _product(a: Node, b: Node) -> Node:
    if a is ZERO or b is ZERO:
        return ZERO
    return b if a is ONE else a if b is ONE else call("*", a, b)
