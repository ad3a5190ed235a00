"""A dialect's table of rules, and the check that each rule answers for every def item of its op."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from opdef.equivalence.proof.builder import Opaque, check
from opdef.equivalence.proof.terms import Tensor
from opdef.graph.ir import Node, Value
from opdef.infermeta.binding import parameter_name
from opdef.registry import Op, Schema

F = TypeVar("F", bound=Callable[..., Any])

_parameter = lru_cache(maxsize=None)(parameter_name)


@lru_cache(maxsize=1024)
def _left_out(op: Op, answered: tuple[str, ...]) -> list[str]:
    return [name for kind, name in op.def_items if kind != "outputs" and _parameter(name) not in answered]


class Rule(NamedTuple):
    """A function from a builder and a node's def items to the node's first outputs.

    Each parameter is named after an input or an attribute, in snake case. It gets a tensor, a list of them,
    a graph, the attribute's value or default, or None if the node lacks the item.
    """

    function: Callable[..., Any]
    parameters: tuple[str, ...]
    since: int  # the first version that it understands
    ignores: frozenset[str]  # items that cannot change the result, given what the rule checks
    only: Mapping[str, Any]  # items that must be absent or have this value
    dtypes: str  # NumPy's letters for the dtypes for which every engine has a kernel, or "*"

    def unanswered(self, op: Op) -> list[str]:
        """The def inputs and attributes that the rule says nothing about."""
        return _left_out(op, (*self.parameters, *self.ignores, *self.only))

    def apply(self, b: Any, node: Node, schema: Schema, tensors: Mapping[Value, Tensor]) -> Sequence[Tensor]:
        items: dict[str, Any] = {}
        for (kind, name), item in schema.items.items():
            if kind == "attrs" and name not in node.inputs:
                items.setdefault(_parameter(name), node.attrs.get(name, node.blocks.get(name, item.default)))
            elif kind != "outputs" and name in node.inputs:
                operands = [tensors[value] for value in node.inputs[name]]
                items[_parameter(name)] = operands if item.variadic or len(operands) > 1 else operands[0]
        check(
            all(("inputs", name) in schema.items or ("attrs", name) in schema.items for name in node.inputs)
        )
        for name, wanted in self.only.items():
            if isinstance(given := items.get(name), Tensor) or given not in (None, wanted):
                raise Opaque
        results = self.function(b, *map(items.get, self.parameters))
        return [results] if isinstance(results, Tensor) else results


class Rules:
    """The rules of one dialect, by domain and op type."""

    def __init__(self, domain: str, dtypes: str) -> None:
        self.table: dict[tuple[str, str], Rule] = {}
        self._domain, self._dtypes = domain, dtypes

    def __call__(
        self, types: str, *, since: int = 0, ignores: str = "", dtypes: str | None = None, **only: Any
    ) -> Callable[[F], F]:
        """Register a function as the rule of the ops in `types`, each written `Op` or `domain::Op`."""

        def register(function: F) -> F:
            parameters = tuple(inspect.signature(function).parameters)[1:]
            safe = self._dtypes if dtypes is None else dtypes
            rule = Rule(function, parameters, since, frozenset(ignores.split()), only, safe)
            for name in types.split():
                domain, _, type_ = name.rpartition("::")
                self.table[domain or self._domain, type_] = rule
            return function

        return register
