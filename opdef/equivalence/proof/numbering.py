"""Gives each value of one model its term, in one case."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from opdef.equivalence.proof import nodes, opaque
from opdef.equivalence.proof.builder import EFFECT, Builder, Fails, Opaque, check
from opdef.equivalence.proof.cases import Case, Reach
from opdef.equivalence.proof.nodes import Head
from opdef.equivalence.proof.reals import Reals
from opdef.equivalence.proof.rules import Rule
from opdef.equivalence.proof.terms import Shape, Tensor, Terms, dtype_name
from opdef.equivalence.walks import live_nodes
from opdef.graph.dialect import dialect_of
from opdef.graph.ir import Graph, Model, Node, Value
from opdef.infermeta.polynomial import LARGEST, Size, as_atom, substitute, symbols
from opdef.infermeta.sizes import Sizes
from opdef.infermeta.symbolic import Symbolic

# What NumPy and Python raise in a rule whose operands make no sense together. The node is then opaque.
MALFORMED = (ValueError, LookupError, ArithmeticError)


class Need(NamedTuple):
    """A condition without which a node fails, or a side effect that it has."""

    scope: tuple[Hashable, ...]  # the branches and loops around the node, the outermost first
    condition: tuple[Hashable, ...]
    node: Node


class Workspace:
    """What all passes over both models share."""

    def __init__(self, *models: Model) -> None:
        self.terms = Terms([size for model in models for size in _stored_sizes(model.graph)])
        self.reals = Reals(self.terms)
        self.heads: dict[Hashable, Head] = {}
        self.stored: dict[Value, Tensor] = {}
        self.evaluated: dict[Hashable, list[Tensor] | None] = {}
        self.dtypes: dict[Hashable, Any] = {}
        self.magnifiers: dict[Value, Node | None] = {}
        self.assumptions: dict[str, None] = {}


class Prepared:
    """A model, with what is worked out once about it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.sizes = Sizes(model)
        self.live = live_nodes(model.graph)
        self.has_state = any(value.pinned for value in model.graph.weights)
        self.part = dialect_of(model).part("proof")
        self.rules: Mapping[tuple[str, str], Rule] = self.part.RULES.table if self.part else {}


class Numbering(Builder):
    """Goes through a model's nodes in order, with a dialect's rule for each, or else as opaque."""

    def __init__(self, workspace: Workspace, side: Prepared, case: Case, done: dict[Hashable, Any]) -> None:
        super().__init__(workspace.terms, case)
        self.workspace, self.side, self.reals = workspace, side, workspace.reals
        self.assumptions = workspace.assumptions
        self.tensors: dict[Value, Tensor] = {}
        self.recorded: list[Need] = []
        self.draws: Counter[Hashable] = Counter()
        self.loops = 0  # how many loops lie around the node
        self.stop_at_failure = False
        # Called with each node once its outputs have their terms, which it may then replace.
        self.after_node: Callable[[Node], None] | None = None
        self._done = done  # the outputs and needs of each distinct node in this case

    def graph(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        check(len(inputs) == len(graph.inputs))
        self.tensors.update(zip(graph.inputs, inputs, strict=True))
        self.tensors.update({value: self.stored(value) for value in graph.weights if not value.overridable})
        for node in graph:
            self.tensors.update(zip(node.output_values, self._node(node), strict=True))
            if self.after_node:
                self.after_node(node)
            if self.side.has_state:
                written = (self.tensors[value] for value in node.output_values if value.pinned)
                self.recorded += [Need((), (EFFECT, *tensor), node) for tensor in written]
        return [self.tensors[value] for value in graph.outputs]

    def block(self, graph: Graph, inputs: Sequence[Tensor] = ()) -> tuple[list[Tensor], list[Need]]:
        """A nested graph's outputs, and its needs for the caller to `adopt` once it can name the block."""
        outer = self.node, self.needs, self.recorded
        self.recorded = []
        try:
            return self.graph(graph, inputs), self.recorded
        finally:
            self.node, self.needs, self.recorded = outer

    def only_load(self, graph: Graph) -> None:
        """A block that never runs. An engine still refuses the model if a node in it makes no sense."""
        if self.case.zero:  # what loads does not depend on the sizes
            return
        kept, numbered = (self.draws, self.after_node), len(self.tensors)
        self.draws, self.after_node = Counter(), None
        try:
            needs = self.block(graph)[1]
        finally:
            self.draws, self.after_node = kept
            while len(self.tensors) > numbered:  # no region may start or end at its values
                self.tensors.popitem()
        self.adopt([need for need in needs if need.condition[0] in ("runs", "kernel", "accepted")], "never")

    def adopt(self, needs: Sequence[Need], *scope: Hashable) -> None:
        self.recorded += [need._replace(scope=(*scope, *need.scope)) for need in needs]

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        self.loops += 1
        try:
            yield
        finally:
            self.loops -= 1

    def stored(self, value: Value) -> Tensor:
        known = self.workspace.stored
        if value not in known:
            if value.weight is not None:
                known[value] = tensor = self.terms.constant(value.weight.array)
                if value.pinned:
                    known[value] = self.terms.tensor(
                        "state", (value.name, tensor), (), tensor.dtype, tensor.shape
                    )
            else:
                self.assume("weights that no file holds are equal where their names are")
                shape: Any = None if value.meta.size is None else value.meta.shape
                known[value] = self.terms.tensor("weight", (value.name, shape), (), value.meta.dtype, shape)
        return known[value]

    def fresh(self, *key: Hashable) -> Size:
        """A size that is known only by what it is the size of."""
        return self.case.size(key, None if self.loops else Reach.ALL)

    def inferred(self, key: Hashable) -> Shape:
        shape = self.infer(self.node, key)[0].shape
        if shape is None:
            raise Opaque
        return shape

    def infer(self, node: Node, key: Hashable) -> list[Symbolic]:
        """What `sizes` knows of the outputs, with its new sizes as this case has them."""
        results = self.side.sizes.infer(node, lambda value: nodes.symbolic(self.tensors[value]), key)
        if self.side.sizes.used_declared:
            self.assume("the results of unknown ops have the shapes that the files declare")
        # A size is named by its place, since its number depends on which outputs the node leaves out.
        slots = [(slot, index) for slot, values in node.outputs.items() for index in range(len(values))]
        places = {
            as_atom(size): (*slot, axis)
            for slot, one in reversed(list(zip(slots, results, strict=True)))
            for axis, size in enumerate(one.shape or ())
        }
        new = {
            atom: self.fresh(key, places.get(atom) or (*atom.key[1:], *slots))
            for atom in symbols(*(size for one in results for size in one.shape or ()))
            if isinstance(atom.key, tuple) and atom.key[0] == key and (atom.low, atom.high) == (0, LARGEST)
        }
        if not new:
            return results
        return [Symbolic(r.shape and tuple(substitute(s, new) for s in r.shape), r.dtype) for r in results]

    def _node(self, node: Node) -> list[Tensor]:
        self.node, self.needs = node, []
        tensors, op = self.tensors, node.op
        spelling = nodes.spelling_of(node, tensors, self.terms)
        head = self.workspace.heads.get(spelling)
        if head is None:
            head = self.workspace.heads[spelling] = nodes.head_of(node, tensors, self.terms)
        if node.blocks or op is None or op.random or op.side_effects:
            outputs = self._outputs(node, head)
        else:
            key = spelling, self.loops > 0, *[tensors[value] for value in node.input_values]
            if key not in self._done:
                self._done[key] = self._outputs(node, head), self.needs
            outputs, self.needs = self._done[key]
        self.recorded += [Need((), condition, node) for condition in self.needs]  # type: ignore[arg-type]
        return outputs

    def _outputs(self, node: Node, head: Head) -> list[Tensor]:
        rule, op = self.side.rules.get((node.domain, node.type)), node.op
        if rule and op and head.schema and head.schema.since >= rule.since and not rule.unanswered(op):
            recorded, draws = len(self.recorded), self.draws.copy() if node.blocks else self.draws
            try:
                return self._by_rule(node, rule, head)
            except Fails:
                if self.stop_at_failure and node.graph is self.side.model.graph and node in self.side.live:
                    raise
            except (Opaque, *MALFORMED):
                pass
            self.node, self.needs, self.draws = node, [], draws
            del self.recorded[recorded:]
        return opaque.outputs_of(self, node, head)

    def _by_rule(self, node: Node, rule: Rule, head: Head) -> list[Tensor]:
        assert head.schema is not None
        results = list(rule.apply(self, node, head.schema, self.tensors))[::-1]
        given: dict[Value, Tensor] = {}
        for item in head.schema.items.values():
            if item.kind == "outputs" and results:
                values = node.outputs.get(item.name, ())
                check(not item.variadic or len(values) == len(results))
                given |= zip(values, [results.pop() for _ in range(len(values) or 1)], strict=False)
        check(all(value in given or not value.users for value in node.output_values))
        dtypes = [self.tensors[value].dtype for value in node.input_values]
        if rule.dtypes != "*" and not all(one is not None and one.char in rule.dtypes for one in dtypes):
            self.need(
                "kernel", node.domain, node.type, head.schema.since, *dict.fromkeys(map(dtype_name, dtypes))
            )
        return [self.settled(given.get(value)) for value in node.output_values]

    def settled(self, tensor: Tensor | None) -> Tensor:
        """A node's output. All empty ones of a dtype are one term, and None stands for an unused one."""
        if tensor is None:
            return self.terms.tensor("unused", None)
        if tensor.shape is not None and 0 in tensor.shape and tensor.dtype is not None:
            return self.make("empty", None, (), tensor.shape, tensor.dtype)
        return tensor

    def variable(self, index: int, shape: Shape | None, dtype: Any) -> Tensor:
        """An input of a block. It is named by its place, and by the depth of its loop."""
        return self.terms.tensor("variable", (self.loops, index, shape), (), dtype, shape)


def _stored_sizes(graph: Graph) -> Iterator[int]:
    """The number of elements in each weight and each attribute that is an array."""
    yield from (value.meta.size or 0 for value in graph.all_weights())
    attributes = (one for node in graph.walk() for one in node.attrs.values())
    yield from (one.size for one in attributes if isinstance(one, np.ndarray))
