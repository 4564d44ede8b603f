"""A formula as text, with the brackets that keep its order of operations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from permea.expressions import Call, Name, Node, Number

_BINDING = {
    "or": 1,
    "and": 2,
    "<": 3,
    "<=": 3,
    ">": 3,
    ">=": 3,
    "+": 4,
    "-": 4,
    "neg": 5,
    "*": 5,
    "/": 5,
    "**": 6,
}
_ATOM = 7


@dataclass(frozen=True)
class Notation:
    number: Callable[[float], str]
    functions: Mapping[str, str]  # templates that delimit their own arguments
    operators: Mapping[str, str]  # templates for those that are not written between spaces
    call: str = "{name}({arguments})"
    brackets: str = "({})"
    enclosed: tuple[tuple[str, int], ...] = ()  # operands that their operator's template delimits

    def write(self, node: Node, names: Mapping[str, str]) -> str:
        if isinstance(node, Number):
            return self.number(node.value)
        if isinstance(node, Name):
            return names[node.name]
        parts = [self.write(argument, names) for argument in node.arguments]
        operator, last = node.operator, node.arguments[-1]
        if operator == "**" and isinstance(last, Number) and last.value in range(-64, 65):
            parts[1] = str(int(last.value))  # a negative base needs an exponent that is typed as whole
        if operator in self.functions:
            return self.functions[operator].format(*parts)
        if operator not in _BINDING:
            return self.call.format(name=operator, arguments=", ".join(parts))
        for position, argument in enumerate(node.arguments):
            tight = operator in ("**", "neg") or position == 1
            binding = self._binding(argument)
            if tight and parts[position].startswith("-"):  # Fortran takes no sign after an operator
                binding = min(binding, _BINDING["-"])
            if binding < _BINDING[operator] + tight and (operator, position) not in self.enclosed:
                parts[position] = self.brackets.format(parts[position])
        default = "-{}" if operator == "neg" else f"{{}} {operator} {{}}"
        return self.operators.get(operator, default).format(*parts)

    def _binding(self, node: Node) -> int:
        if not isinstance(node, Call) or node.operator in self.functions:
            return _ATOM
        return _BINDING.get(node.operator, _ATOM)
