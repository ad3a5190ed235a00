"""One pass over both models, in one case, with some values of AFTER taken to equal some of BEFORE."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from opdef.equivalence.proof.builder import EFFECT, Fails
from opdef.equivalence.proof.cases import Case, Reach
from opdef.equivalence.proof.numbering import Need, Numbering, Prepared, Workspace
from opdef.equivalence.proof.results import Pair
from opdef.equivalence.proof.terms import Shape, Tensor, Term
from opdef.equivalence.walks import named_outputs
from opdef.graph.ir import Model, Node, Value
from opdef.infermeta.support import sizes_are_hints


def output_pairs(before: Model, after: Model) -> list[Pair] | None:
    """By name, or by position if the names differ. None if neither pairs them all."""
    first, second = before.graph.outputs, after.graph.outputs
    if len(first) != len(second):
        return None
    named = named_outputs(before)
    is_reordered = before.output_names != after.output_names and named.keys() == set(after.output_names)
    if is_reordered and len(named) == len(first):
        return [Pair(named[name], value) for name, value in zip(after.output_names, second, strict=True)]
    return list(map(Pair, first, second))


class Attempt:
    """`cuts` gives, for values of AFTER, the value of BEFORE whose term each takes if its own differs."""

    def __init__(
        self,
        workspace: Workspace,
        sides: tuple[Prepared, Prepared],
        case: Case,
        cuts: Mapping[Value, Value] | None = None,
    ) -> None:
        self.workspace, self.case, self.reals = workspace, case, workspace.reals
        done: dict[Hashable, Any] = {}
        self.before, self.after = (Numbering(workspace, side, case, done) for side in sides)
        self.places: dict[Hashable, list[tuple[str, int]]] = {}  # where each size stands among the inputs
        self.cuts = cuts or {}
        self.made: dict[Value, None] = {}  # the cuts that were needed
        self.vacuous = False  # BEFORE fails on every input of this case
        models = [side.model for side in sides]
        self.outputs = output_pairs(*models) or []
        inputs = self._inputs(*models)
        self.before.stop_at_failure = bool(case.zero)
        self.after.after_node = self._cut if cuts else None
        try:
            self.before.graph(models[0].graph, inputs[0])
        except Fails:
            self.vacuous = True
            return
        self.after.graph(models[1].graph, inputs[1])

    def _inputs(self, before: Model, after: Model) -> tuple[list[Tensor], list[Tensor]]:
        """Inputs of one name and dtype are one term. What AFTER fixes is taken to be so in BEFORE too."""
        twins = {value.name: value for value in after.graph.inputs}
        fixed: dict[Hashable, int] = {}
        for value in before.graph.inputs:
            twin = twins.get(value.name)
            own, other = _sizes(value), None if twin is None else _sizes(twin)
            if own is not None and other is not None and len(own) == len(other):
                pairs = zip(own, other, strict=True)
                fixed |= {key: n for key, n in pairs if isinstance(n, int) and not isinstance(key, int)}
        shared: dict[str, Tensor] = {}
        for value in before.graph.inputs:
            twin = twins.get(value.name)
            if twin is None and value.weight is not None:
                self.before.assume("inputs that AFTER lacks keep their default values")
                shared[value.name] = self.workspace.terms.constant(value.weight.array)
                continue
            keys = _sizes(value)
            if keys is None and twin is not None and (keys := _sizes(twin)) is not None:
                self.before.assume(f"input {value.name!r} has the shape that AFTER declares")
            shared[value.name] = self._input(value, keys, fixed)
        if names := [key for key, at in self.places.items() if isinstance(key, str) and len(at) > 1]:
            self.before.assume(f"sizes of one name are equal ({', '.join(names)})")

        identities = {self._identity(value) for value in before.graph.inputs}
        return [shared[value.name] for value in before.graph.inputs], [
            shared[value.name] if self._identity(value) in identities else self._input(value, None, {})
            for value in after.graph.inputs
        ]

    def _identity(self, value: Value) -> Hashable:
        default = value.weight and self.workspace.terms.constant(value.weight.array)
        return value.name, str(value.meta.dtype), default

    def _input(self, value: Value, keys: list[Hashable] | None, fixed: Mapping[Hashable, int]) -> Tensor:
        shape: Shape | None = None
        if keys is not None:
            for axis, key in enumerate(keys):
                if key in fixed:
                    name = key if isinstance(key, str) else f"axis {axis} of {value.name!r}"
                    self.before.assume(f"{name} is {fixed[key]}")
                elif not isinstance(key, int):
                    self.places.setdefault(key, []).append((value.name, axis))
            shape = tuple(
                k if isinstance(k, int) else fixed[k] if k in fixed else self.case.size(k, Reach.INPUTS)
                for k in keys
            )
        return self.workspace.terms.tensor(
            "input", (self._identity(value), shape), (), value.meta.dtype, shape
        )

    def _cut(self, node: Node) -> None:
        for value in node.output_values:
            if value in self.cuts and (theirs := self.before.tensors.get(self.cuts[value])) is not None:
                self.made.pop(value, None)  # the body of a loop may be numbered again
                if not self.equal(theirs, self.after.tensors[value]):
                    self.made[value], self.after.tensors[value] = None, theirs

    def key(self, tensor: Tensor) -> Hashable:
        """Equal for tensors that are equal over the reals."""
        return self.reals.of(tensor.term), tensor.shape

    def equal(self, a: Tensor, b: Tensor) -> bool:
        return a == b or (a.shape == b.shape and self.reals.of(a.term) is self.reals.of(b.term))

    def unequal(self) -> list[Pair]:
        """The outputs that are not proved equal."""
        first, second = self.before.tensors, self.after.tensors
        return [pair for pair in self.outputs if not self.equal(first[pair.before], second[pair.after])]

    def unmet(self) -> tuple[list[Need], list[Need]]:
        """BEFORE's side effects that AFTER lacks, and AFTER's needs and side effects that BEFORE lacks."""
        effects = [
            [need for need in side.recorded if need.condition[0] == EFFECT]
            for side in (self.before, self.after)
        ]
        orders = [[self._real((need.scope, need.condition)) for need in side] for side in effects]
        lost, gained = ([], []) if orders[0] == orders[1] else _differences(effects, orders)
        needs = [need for need in self.after.recorded if need.condition[0] != EFFECT]
        unmet = self._beyond(needs, lambda x: x)  # comparing exact terms first spares most normal forms
        return lost, [*gained, *(unmet and self._beyond(unmet, self._real))]

    def _beyond(self, needs: list[Need], form: Any) -> list[Need]:
        """The needs that BEFORE has neither in the same block nor in one around it.

        An engine may skip a node whose results nothing uses, so its needs answer only for others like it.
        """
        met: dict[Hashable, bool] = {}
        for need in self.before.recorded:
            key = form((need.scope, need.condition))
            met[key] = met.get(key, False) or need.node in self.before.side.live

        def is_met(need: Need) -> bool:
            scope, condition = form((need.scope, need.condition))
            found = (met.get((scope[:depth], condition)) for depth in range(len(scope) + 1))
            return any(live or (live is not None and need.node not in self.after.side.live) for live in found)

        return [need for need in needs if not is_met(need)]

    def _real(self, item: Any) -> Any:
        if type(item) is tuple:
            return tuple(map(self._real, item))
        return self.reals.of(item) if isinstance(item, Term) else item


def _differences(effects: list[list[Need]], orders: list[list[Hashable]]) -> tuple[list[Need], list[Need]]:
    """The side effects that only one model has; all of them if only their order differs."""
    counts = [Counter(order) for order in orders]
    lost, gained = (
        [need for need, key in zip(needs, order, strict=True) if counts[0][key] != counts[1][key]]
        for needs, order in zip(effects, orders, strict=True)
    )
    return (lost, gained) if lost or gained else (effects[0], effects[1])


def _sizes(value: Value) -> list[Hashable] | None:
    """Each size of an input as a number, or as what names it."""
    if value.meta.shape is None:
        return None
    declared = [None] * len(value.meta.shape) if sizes_are_hints(value) else value.meta.shape
    return [(value.name, axis) if dim is None else dim for axis, dim in enumerate(declared)]
