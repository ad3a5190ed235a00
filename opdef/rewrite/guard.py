"""Guards: what a rule demands of one node. A guard must answer for every def item of its ops."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opdef.graph import Graph, MetaTensor, Node, Value, Weight, node_from_proto
from opdef.graph.conformance import is_random
from opdef.graph.dialect import dialect_of_domain
from opdef.graph.meta import Array
from opdef.registry import KINDS, Item, Key, Kind, Op, Registry, current_registry
from opdef.registry.schema import NOUNS
from opdef.rewrite.admission import is_pure, objections
from opdef.rewrite.constraints import ANY, KEPT, Bindings, Constraint, Context
from opdef.rewrite.errors import GuardError
from opdef.rewrite.verdict import Reason, Verdict
from opdef.rewrite.view import NodeView, resolve, resolve_operand


class Guard:
    """What the matcher needs of `OpCompat` and `AnyOp`."""

    ops: tuple[Op, ...] = ()
    constraints: Mapping[Key, Constraint] = {}
    _complete_in: Registry | None = None

    def bind(self, node: Node, bindings: Bindings) -> Iterator[Bindings]:
        """Each way in which the pattern below this guard lies on the graph, before anything is judged."""
        raise NotImplementedError

    def reasons(self, view: NodeView, bindings: Bindings | None) -> Iterator[Reason]:
        raise NotImplementedError

    def missing(self, registry: Registry | None = None) -> list[tuple[str, Kind, str]]:
        """The def items that the guard leaves out, as (op type, kind, name)."""
        return []

    def check(self) -> None:
        """Raise GuardError, naming each def item of the current registry that the guard leaves out."""
        registry = current_registry()
        if self._complete_in is not registry and (missing := self.missing(registry)):
            items = ", ".join(f"{NOUNS[kind]} {name} of {op}" for op, kind, name in missing)
            raise GuardError(f"the guard does not answer for these def items: {items}")
        self._complete_in = registry

    def judge(
        self, node: Any, *, version: int | None = None, known: Mapping[str, Array | MetaTensor] | None = None
    ) -> Verdict:
        """Judge one Node, or a bare `onnx.NodeProto` or Paddle `OpDesc`.

        A bare node says nothing of its tensors, so give its opset or op `version`, and in `known` the data
        of its constants and the types of its other inputs, by name. What stays unknown is refused.
        """
        self.check()
        if not isinstance(node, Node):
            node = _standalone(node_from_proto(node, version), known or {})
        if node.op is None:
            return Verdict((Reason.at(node, "the registry has no such op"),))
        return Verdict(tuple(self.reasons(NodeView(node, node.op), None)))


class OpCompat(Guard):
    """A guard for one op, or for several that a rule treats alike.

    `commutes` names two inputs that may match in either order. `since` is the oldest version accepted
    (for standard ONNX, opset 7 unless given); items that only older versions have need no answer.
    """

    def __init__(
        self,
        ops: str | Sequence[str],
        *,
        inputs: Mapping[str, Constraint] | None = None,
        outputs: Mapping[str, Constraint] | None = None,
        attrs: Mapping[str, Constraint] | None = None,
        commutes: tuple[str, str] | None = None,
        since: int | None = None,
    ) -> None:
        self.ops = tuple(map(current_registry().find, [ops] if isinstance(ops, str) else ops))
        if not self.ops:
            raise GuardError("a guard needs at least one op")
        domain = self.ops[0].domain
        self.since = dialect_of_domain(domain).oldest_version(domain) if since is None else since
        self.commutes = commutes
        self._names = {(op.domain, op.type) for op in self.ops}
        self._plans: dict[tuple[Op, int | None], _Plan] = {}
        self.constraints = {}
        for kind, given in zip(KINDS, (inputs, outputs, attrs), strict=True):
            for name, constraint in (given or {}).items():
                self._add((kind, name), constraint)
        for name in commutes or ():
            self._require(("inputs", name))

    def add_input(self, name: str, constraint: Constraint = ANY) -> OpCompat:
        """A new guard, with this answer added or replaced."""
        return self._derive(("inputs", name), constraint)

    def add_output(self, name: str, constraint: Constraint = ANY) -> OpCompat:
        return self._derive(("outputs", name), constraint)

    def add_attr(self, name: str, constraint: Constraint = ANY) -> OpCompat:
        return self._derive(("attrs", name), constraint)

    def __getitem__(self, output: str) -> Constraint:
        """A constraint for another guard's input: it is this output of a node that this guard accepts."""
        self._require(("outputs", output))
        return From(self, output)

    def missing(self, registry: Registry | None = None) -> list[tuple[str, Kind, str]]:
        missing = []
        for known in self.ops:
            op = (registry or current_registry()).op(known.domain, known.type) or known
            # A name can be an attribute in one version and an input in another, as Split's `split` is.
            versions = [None, *(schema.since for schema in op.schemas)]
            items = filter(None, (_resolve(op, one, key) for key in self.constraints for one in versions))
            answered = {spelling for item in items for spelling in op.spellings(item.key)}
            missing += [
                (op.type, *key) for key in op.def_items if key not in answered and self._must_answer(op, key)
            ]
        return missing

    def bind(self, node: Node, bindings: Bindings) -> Iterator[Bindings]:
        if self in bindings:
            if bindings[self].node is node:
                yield bindings
            return
        if (node.domain, node.type) not in self._names or (op := node.op) is None:
            return
        links = self._plan(op, node.version).links
        for swap in (None, self.commutes) if self.commutes else (None,):
            view = NodeView(node, op, swap)
            ways: list[Bindings] = [{**bindings, self: view}]
            for item, constraint in links:
                ways = [further for way in ways for further in constraint.bind(view.actual(item), way)]
            yield from ways

    def reasons(self, view: NodeView, bindings: Bindings | None) -> Iterator[Reason]:
        node = view.node
        if (node.domain, node.type) not in self._names:
            yield Reason.at(node, str(self), "the op", node.type)
            return
        if node.version is not None and node.version < self.since:
            yield Reason.at(node, f"version {self.since} or later", "its version", str(node.version))
        yield from objections(node, view.op)
        for item, constraint in self._plan(view.op, node.version).tests:
            actual, context = view.actual(item), Context(item.default, bindings, view)
            if not constraint.accepts(actual, context):
                wanted, found = constraint.wanted(actual, context), constraint.found(actual, context)
                yield Reason.at(node, wanted, item.name, found)

    def kept_items(self, view: NodeView) -> list[Item]:
        return self._plan(view.op, view.node.version).kept

    def __str__(self) -> str:
        return " or ".join(op.type for op in self.ops)

    def __repr__(self) -> str:
        return f"<OpCompat {self}>"

    def _plan(self, op: Op, version: int | None) -> _Plan:
        if (op, version) not in self._plans:
            found = ((_resolve(op, version, key), constraint) for key, constraint in self.constraints.items())
            pairs = [(item, constraint) for item, constraint in found if item]
            # An output is seldom the root cause of a refusal, so outputs are judged last.
            pairs.sort(key=lambda pair: pair[0].kind == "outputs")
            self._plans[op, version] = _Plan(
                links=[pair for pair in pairs if pair[1].links],
                tests=[pair for pair in pairs if pair[1] is not ANY and pair[1] is not KEPT],
                kept=[item for item, constraint in pairs if constraint is KEPT],
            )
        return self._plans[op, version]

    def _must_answer(self, op: Op, key: Key) -> bool:
        """False for an item that the op lost before `since`."""
        ends = [schema.since for schema in op.schemas[1:]] + [float("inf")]
        lived = [end for schema, end in zip(op.schemas, ends, strict=True) if key in schema.items]
        return not lived or max(lived) > self.since

    def _derive(self, key: Key, constraint: Constraint) -> OpCompat:
        derived = copy.copy(self)
        derived._plans, derived._complete_in = {}, None
        derived._add(key, constraint)
        return derived

    def _add(self, key: Key, constraint: Constraint) -> None:
        self._require(key)
        if not isinstance(constraint, Constraint):
            raise GuardError(f"{key[1]} of {self} needs a constraint, such as OneOf({constraint!r})")
        self.constraints = {**self.constraints, key: constraint}

    def _require(self, key: Key) -> None:
        if not any(_resolve(op, None, key) for op in self.ops):
            names = {name for op in self.ops for _, name in (*op.def_items, *op.extra_items)}
            hint = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(key[1], names, 1))
            raise GuardError(f"{self} has no {NOUNS[key[0]]} {key[1]!r}{hint}")


@dataclass(frozen=True)
class _Plan:
    """A guard's constraints, resolved for one version of one op."""

    links: list[tuple[Item, Constraint]]
    tests: list[tuple[Item, Constraint]]
    kept: list[Item]


def _resolve(op: Op, version: int | None, key: Key) -> Item | None:
    kind, name = key
    return resolve(op, version, key) if kind == "outputs" else resolve_operand(op, version, name, kind)


@dataclass(frozen=True)
class From(Constraint):
    """An edge of a pattern, written `guard["Out"]`. Both nodes must stand in the same graph."""

    guard: OpCompat
    output: str

    def bind(self, actual: Any, bindings: Bindings) -> Iterator[Bindings]:
        if isinstance(actual, Value) and (producer := actual.producer):
            root = next(iter(bindings.values())).node
            if producer.graph is root.graph:
                yield from (way for way in self.guard.bind(producer, bindings) if self._gives(way, actual))

    def accepts(self, actual: Any, context: Context) -> bool:
        if context.bindings is not None:
            return self._gives(context.bindings, actual)
        producer = actual.producer if isinstance(actual, Value) else None
        if producer is None or producer.op is None or not self.guard.judge(producer):
            return False
        return self._gives({self.guard: NodeView(producer, producer.op)}, actual)

    def found(self, actual: Any, context: Context) -> str:
        return "another tensor"

    def _gives(self, bindings: Bindings, actual: Any) -> bool:
        view = bindings.get(self.guard)
        item = view and resolve(view.op, view.node.version, ("outputs", self.output))
        return bool(view and item and actual in view.node.outputs.get(item.name, ()))

    @property
    def links(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"{self.output} of {self.guard}"


class AnyOp(Guard):
    """A guard for rules that fit every op, since they compare, evaluate or discard all of its def items.

    It refuses an op with side effects, and a random one unless `random`.
    """

    def __init__(self, *, random: bool = False, subgraphs: bool = False) -> None:
        self.random = random
        self.subgraphs = subgraphs

    def bind(self, node: Node, bindings: Bindings) -> Iterator[Bindings]:
        if op := node.op:
            yield {**bindings, self: NodeView(node, op)}

    def reasons(self, view: NodeView, bindings: Bindings | None) -> Iterator[Reason]:
        node = view.node
        yield from objections(node, view.op)
        if node.blocks and not self.subgraphs:
            yield Reason.at(node, "it holds a subgraph")
        if not is_pure(node):
            yield Reason.at(node, "it may have side effects")
        if not self.random and is_random(node):
            yield Reason.at(node, "it is random")

    def __str__(self) -> str:
        return f"any {'' if self.random else 'deterministic '}op without side effects"


def _standalone(node: Node, known: Mapping[str, Array | MetaTensor]) -> Node:
    """Put a bare node in a graph that returns all of its outputs, since anyone may use them."""
    graph = Graph()
    graph.add(node)
    graph.outputs = node.output_values
    for value in (*node.input_values, *node.output_values):
        if isinstance(fact := known.get(value.name), MetaTensor):
            value.meta = fact
        elif fact is not None:
            value.meta, value.weight = MetaTensor.of(fact), Weight(fact)
    return node
