"""The state of a sweep: which values a rewrite may use at the current node, and which names are taken."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from opdef.graph import Graph, Model, Node, Value
from opdef.graph.sensitivity import Calls, magnifier
from opdef.infermeta.sizes import Assume, Sizes
from opdef.rewrite.admission import is_pure


class Workspace:
    """One model being rewritten."""

    def __init__(self, model: Model, growth_limit: int, format: str, calls: Calls) -> None:
        self.model = model
        self.calls = calls  # of the whole model, where this one is the body of a function
        self.format = format  # of the file that the result will be saved in
        # Bytes of weights: how many the rewrites may add, and how many they have added and not given back.
        self.growth_limit, self.growth = growth_limit, 0
        # A weights file holds no names, so when it is absent the list of weights must stay as it is.
        self.weights_fixed = bool(model.missing_weights)
        # Nodes whose inputs have become better known since their outputs were inferred.
        self.stale: set[Node] = set()
        # Nodes that could not be evaluated, with the reasons.
        self.failures: dict[Node, str] = {}
        self.fold_seconds = 2.0  # of CPU time for one evaluation; less after each that ran out
        self._taken = {value.name for value in model.graph.values()} | set(model.output_names)
        self._numbers = itertools.count()
        self.start_sweep()

    def start_sweep(self) -> None:
        """Forget what was worked out on demand, since the rewrites so far may let more be known."""
        self.sizes = Sizes(self.model, Assume(names=True))
        # The step or singular op that each value flows into, if any.
        self.magnifiers: dict[Value, Node | None] = {}

    def magnifier(self, value: Value) -> Node | None:
        return magnifier(value, self.magnifiers, self.calls)

    def grow(self, size: int) -> None:
        # A saving pays back earlier growth, but buys no more of it.
        self.growth = max(self.growth + size, 0)

    def fresh_name(self, like: str) -> str:
        """No name is used twice, so equal names before and after always mean the same tensor."""
        stem = like.partition("__opdef")[0]
        return next(name for n in self._numbers if (name := f"{stem}__opdef{n}") not in self._taken)


class Scope:
    """One graph, up to the node that the sweep has reached."""

    def __init__(self, workspace: Workspace, graph: Graph, outer: Scope | None = None) -> None:
        self.workspace = workspace
        self.graph = graph
        self.outer = outer
        self.defined: set[Value] = set(graph.inputs)

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def sees(self, value: Value) -> bool:
        return any(value in scope.defined or value in scope.graph.weights for scope in self.chain())

    def erase(self, nodes: list[Node]) -> list[Node]:
        """Remove nodes, then whatever only they needed. Returns the nodes removed."""
        erased = list(nodes)
        doomed = set(nodes)
        for dead in erased:
            for scope in self.chain():
                scope.defined.difference_update(dead.output_values)
            for value in dead.graph.remove(dead):
                producer = value.producer
                if producer is None:
                    self.release(value)
                elif producer not in doomed and producer.is_unused and is_pure(producer):
                    doomed.add(producer)
                    erased.append(producer)
        return erased

    def release(self, value: Value) -> None:
        """Forget a weight that nothing uses, and free its data."""
        if value.users or not value.is_const or self.workspace.weights_fixed:
            return
        for scope in self.chain():
            scope.graph.weights.pop(value, None)
        value.weight = None
