"""A match of a rule's pattern, and the check of it against the rule's guards and `Where` conditions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from opdef.graph import Model, Node, Value
from opdef.graph.ir import user_text
from opdef.infermeta.sizes import Assume, Sizes
from opdef.rewrite.constraints import Bindings
from opdef.rewrite.errors import Refuse
from opdef.rewrite.guard import Guard
from opdef.rewrite.tensor_constraints import Same
from opdef.rewrite.verdict import Reason
from opdef.rewrite.view import NodeView


class Match:
    """`match[guard]` is the node that a guard matched, and `guard in match` tells between alternatives."""

    __slots__ = ("_sizes", "bindings", "format", "memo", "model", "root", "weights_fixed")

    def __init__(
        self,
        bindings: Bindings,
        model: Model,
        memo: dict[Any, Any],
        weights_fixed: bool = False,
        format: str = "",
        sizes: Sizes | None = None,
    ) -> None:
        self.bindings = bindings
        self.root: NodeView = next(iter(bindings.values()))
        self.model = model
        # The format that the result will be saved in.
        self.format = format or model.format
        # The rule's own notes. They last for one sweep over one graph.
        self.memo = memo
        # Whether the model lacks its weights file, so that no constant can be added.
        self.weights_fixed = weights_fixed
        self._sizes = sizes

    @property
    def sizes(self) -> Sizes:
        """`sizes[value]` gives a tensor's symbolic shape. Input sizes of one name are taken to be equal."""
        return self._sizes or Sizes(self.model, Assume(names=True))

    @overload
    def __getitem__(self, key: Guard) -> NodeView: ...
    @overload
    def __getitem__(self, key: Same) -> Value: ...
    def __getitem__(self, key: Guard | Same) -> Any:
        return self.bindings[key]

    def __contains__(self, key: Guard | Same) -> bool:
        return key in self.bindings

    @property
    def views(self) -> list[tuple[Guard, NodeView]]:
        return [(guard, view) for guard, view in self.bindings.items() if isinstance(view, NodeView)]


@dataclass(frozen=True)
class Where:
    """A demand on several items or nodes at once. `wording` says what must hold; a refusal quotes it."""

    wording: str
    test: Callable[[Match], object]

    def __str__(self) -> str:
        return self.wording


def objection(match: Match, where: tuple[Where, ...]) -> Reason | None:
    """The first reason not to rewrite. A `Where` is asked only once every guard is satisfied."""
    root: Node = match.root.node
    for guard, view in match.views:
        for reason in guard.reasons(view, match.bindings):
            return reason
    try:
        failed = next((relation for relation in where if not relation.test(match)), None)
    except Refuse as refusal:
        return Reason.at(root, user_text(str(refusal)))
    return None if failed is None else Reason.at(root, f"the guard requires that {failed}")
