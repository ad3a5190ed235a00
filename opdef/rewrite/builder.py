"""The only way for a rule to make things. It checks each op against the registry as it is emitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opdef.errors import InputError, OpdefError
from opdef.graph import MetaTensor, Node, Value, Weight
from opdef.graph.dialect import dialect_of, dialect_of_domain
from opdef.graph.ir import Slots
from opdef.graph.meta import Array
from opdef.infermeta import infer_node
from opdef.registry import Item, Op, current_registry
from opdef.rewrite.admission import objections
from opdef.rewrite.errors import Refuse
from opdef.rewrite.scope import Scope
from opdef.rewrite.value_constraints import RUN_TIME, equal, plain
from opdef.rewrite.view import NodeView, resolve, resolve_operand
from opdef.runtime import evaluate_nodes, has_kernel
from opdef.runtime.errors import Aborted


class Builder:
    """Emits nodes just before the matched root. If the rule does not finish, they are taken out again.

    Give an item under any name and kind that it has in some version: the builder puts it where the model's
    version wants it, turning a list into a constant input or the reverse. None leaves an item out.
    """

    def __init__(self, scope: Scope, root: Node) -> None:
        self._scope = scope
        self._root = root
        self._model = scope.workspace.model
        self.nodes: list[Node] = []
        self.values: set[Value] = set()
        self.originals: dict[Node, Node] = {}

    def const(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A new weight. The builder keeps the array, so do not change it afterwards."""
        if self._scope.workspace.weights_fixed:
            raise Refuse("the model has no weights file to add a constant to")
        array = np.asarray(data, dtype, order="C")
        value = self._value(MetaTensor.of(array), Weight(array))
        self._scope.graph.weights[value] = None
        return value

    def reserve(self, size: int) -> None:
        """Refuse if the weights may not grow by `size` bytes. Ask before computing a large constant."""
        limit = self._scope.workspace.growth_limit
        # Large constants leave room for the shapes and axes that many rewrites need.
        spare = min(limit // 4, 16_000) if size > 256 else 0
        if size > 0 and self._scope.workspace.growth + size + spare > limit:
            raise Refuse(f"the weights may grow by {limit:,} bytes in all; --max-growth raises that")

    def supports(self, type: str) -> bool:
        """Whether the model's opset has this op."""
        return self._version(current_registry().find(type)) is not None

    def op(self, type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any] | None = None) -> Value:
        """Emit an op, and return its first output."""
        return self.node(type, inputs, attrs).output_values[0]

    def node(
        self,
        type: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, int] | None = None,
    ) -> Node:
        """Emit an op. `outputs` gives the number of tensors in each slot; by default, one in the first."""
        op = current_registry().find(type)
        version = self._version(op)
        if version is None or (schema := op.schema(version)) is None:
            raise Refuse(f"the model's opset has no {op.type}")
        node = Node(op.domain, op.type, {}, {}, version=version)
        for name, given in inputs.items():
            self._place(node, resolve_operand(op, version, name, "inputs"), name, given)
        for name, given in (attrs or {}).items():
            self._place(node, resolve_operand(op, version, name, "attrs"), name, given)
        for name, count in (outputs or {schema.names("outputs")[0]: 1}).items():
            item = resolve(op, version, ("outputs", name))
            node.outputs[item.name if item else name] = tuple(self._value() for _ in range(count))
        return self._emit(node, op)

    def clone(self, view: NodeView, /, **changes: Any) -> Value:
        """Emit a copy of a matched node with some inputs or attributes changed; return its first output."""
        old = view.node
        if old.blocks:
            raise Refuse(f"{old.type} holds a subgraph, so it cannot be cloned")
        outputs: Slots = {slot: tuple(self._value() for _ in values) for slot, values in old.outputs.items()}
        node = Node(old.domain, old.type, dict(view.inputs), outputs, dict(old.attrs))
        node.version, node.origin = old.version, old.origin
        for name, given in changes.items():
            self._place(node, resolve_operand(view.op, old.version, name, "inputs"), name, given)
        view.cloned = True
        self.originals[self._emit(node, view.op)] = old
        return next(outputs[slot][0] for slot in view.schema.names("outputs") if slot in outputs)

    def inline(self, view: NodeView, block: str) -> Sequence[Value]:
        """Emit the nodes of a subgraph that has no inputs, and return its outputs."""
        if view.node is not self._root or view.node.blocks[block].inputs:
            raise Refuse("only a subgraph of the root, with no inputs, can be inlined")
        body = view.node.blocks[block].copy()
        results, body.outputs = body.outputs, ()
        self._scope.graph.weights.update(body.weights)
        self.values.update(body.weights)
        for node in list(body):
            node.name = ""  # a name need only be unique in its own graph
            self.nodes.append(self._scope.graph.add(node, before=self._root))
            self.values.update(node.output_values)
        return results

    def evaluate(self, view: NodeView, after: Sequence[Node] = ()) -> dict[Value, Array]:
        """Run a matched node whose inputs are constant, and give the data of each output in use.

        `after` lists nodes to run first, in order, whose results it may read too.
        """
        workspace = self._scope.workspace
        nodes, failures = [*after, view.node], workspace.failures
        outputs = [value for value in view.node.output_values if value.users]
        # A failure can cost seconds, so it is not repeated.
        if not any(node in failures for node in nodes):
            try:
                arrays = evaluate_nodes(nodes, outputs, self._model, seconds=workspace.fold_seconds)
                return {value: one for value, one in zip(outputs, arrays, strict=True) if one is not None}
            except OpdefError as error:
                failures[view.node] = str(error)
                if isinstance(error, Aborted):
                    workspace.fold_seconds = max(workspace.fold_seconds / 2, 0.1)
        raise Refuse(f"it cannot be run: {next(failures[node] for node in nodes if node in failures)}")

    def _version(self, op: Op) -> int | None:
        """The version at which the model would have the op, or None if it cannot have it."""
        dialect = dialect_of(self._model)
        version = dialect.version_of(op, self._model) if dialect_of_domain(op.domain) is dialect else None
        schema = None if version is None else op.schema(version)
        return version if schema and not schema.deprecated else None

    def _value(self, meta: MetaTensor | None = None, weight: Weight | None = None) -> Value:
        like = next((value.name for value in self._root.output_values), self._root.type)
        value = Value(self._scope.workspace.fresh_name(like), meta or MetaTensor(), weight)
        self.values.add(value)
        return value

    def _place(self, node: Node, item: Item | None, name: str, given: Any) -> None:
        op = node.op
        if item is None or op is None:
            raise Refuse(f"the registry declares no {name} for {node.type}")
        node.inputs.pop(item.name, None)
        node.attrs.pop(item.name, None)
        if given is None:
            return
        schema = op.schema(node.version)
        if schema and item.key not in schema.items and any(item.key in s.items for s in op.schemas):
            if not equal(plain(given), item.default):
                raise Refuse(f"{node.type} has no {name} in the model's opset")
        elif item.kind == "inputs":
            node.inputs[item.name] = self._operands(node, item, given)
        else:
            node.attrs[item.name] = _attribute(item, given)

    def _operands(self, node: Node, item: Item, given: Any) -> tuple[Value, ...]:
        if isinstance(given, Value):
            return (given,)
        if isinstance(given, list | tuple) and given and isinstance(given[0], Value):
            return tuple(given)
        if isinstance(given, np.ndarray | np.generic):
            return (self.const(given),)
        if item.dtypes and "float32" not in item.dtypes:
            return (self.const(given, "int64" if "int64" in item.dtypes else item.dtypes[0]),)
        # A setting such as Clip's min has the dtype of the data.
        dtype = next((value.meta.dtype for value in node.input_values), None)
        if dtype is None or not item.dtypes:
            raise Refuse(f"the dtype for {item.name} of {node.type} is unknown; give it as an array")
        return (self.const(given, item.dtypes[0] if len(item.dtypes) == 1 else dtype),)

    def _emit(self, node: Node, op: Op) -> Node:
        for value in node.input_values:
            if value not in self.values and not self._scope.sees(value):
                raise Refuse(f"the new {node.type} would use '{value.name}' before it is computed")
        self.nodes.append(self._scope.graph.add(node, before=self._root))
        for reason in objections(node, op):
            raise Refuse(f"the new {node.type} would break its OpDef: {reason.cause}")
        try:
            metas = infer_node(node, self._model)
        except InputError as error:
            raise Refuse(f"the new {node.type} would be ill-formed: {error}") from None
        for value, meta in zip(node.output_values, metas, strict=True):
            value.meta = meta
        if has_kernel(node, self._model) is False and self._engine_runs_root():
            dtypes = ", ".join(dict.fromkeys(str(value.meta.dtype) for value in node.input_values))
            raise Refuse(f"the engine has no {node.type} for {dtypes}")
        return node

    def _engine_runs_root(self) -> bool:
        """If not, the model is meant for another engine, whose kernels are unknown."""
        return has_kernel(self._root, self._model) is not False


def _attribute(item: Item, given: Any) -> Any:
    """`given` in the form that `Node.attrs` has for the item's type."""
    if item.type == "VAR" and isinstance(given, np.ndarray):
        return given
    value = plain(given.item() if isinstance(given, np.generic) else given)
    if value is RUN_TIME:
        raise Refuse(f"{item.name} must be known before the run")
    is_list = item.type.endswith("S")
    if isinstance(value, list):
        elements = [element.item() if isinstance(element, np.generic) else element for element in value]
        if item.type and not is_list and len(elements) == 1:
            return _element(item, elements[0])
        return [_element(item, element) for element in elements]
    return [_element(item, value)] if is_list else _element(item, value)


def _element(item: Item, value: Any) -> Any:
    if item.type.startswith("FLOAT") and isinstance(value, int | float):
        # What the file will hold, so that the model runs the same before and after it is saved.
        return float(value if item.type.startswith("FLOAT64") else np.float32(value))
    if item.type in ("INT", "INTS", "LONG", "LONGS") and isinstance(value, bool):
        return int(value)
    return value
