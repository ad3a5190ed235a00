"""Preparing a copy of a model for the other Paddle format, by replacing the ops that this format lacks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opdef.errors import UnsupportedError
from opdef.graph.dialect import dialect_of
from opdef.graph.ir import Graph, Model, Node, Value, Weight
from opdef.graph.meta import MetaTensor
from opdef.graph.names import Names
from opdef.graph.paddle.dtypes import dtype_code
from opdef.graph.paddle.legacy.blocks import declared_meta
from opdef.graph.paddle.pir.outline import Op
from opdef.graph.paddle.pir.signatures import counterparts
from opdef.proto.program_pb2 import VarDesc
from opdef.registry import PADDLE, PIR

_COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")


class _Editor:
    """Puts new nodes in front of one node."""

    def __init__(self, model: Model, names: Names, node: Node) -> None:
        self.model, self.names, self.node = model, names, node

    def value(self, meta: MetaTensor) -> Value:
        return Value(self.names.fresh(self.node.label or self.node.type), meta)

    def add(self, node: Node) -> None:
        self.node.graph.add(node, before=self.node)

    def op(self, type: str, x: Value, meta: MetaTensor, **attrs: Any) -> Value:
        out = self.value(meta)
        self.add(Node(PADDLE, type, {"X": (x,)}, {"Out": (out,)}, attrs))
        return out

    def unlink(self) -> None:
        """Take the node out, but leave its bodies linked for the nodes that replace it."""
        node, self.node = self.node, self.node.next
        node.graph.remove(node)
        for user in (user for body in node.blocks.values() for user in body.users()):
            for value in user.input_values:
                value.users[user] = None
            for value in user.output_values:
                value.producer = user


_Rewrite = Callable[[_Editor], None]


def _rewritten(model: Model, choose: Callable[[Node], _Rewrite | None]) -> Model:
    """A copy in which each node has had the rewrite chosen for it; the model itself if none has one."""
    if not any(map(choose, model.graph.walk())):
        return model
    model = model.copy()
    names = Names([*model.output_names, *(value.name for value in model.graph.values())])
    for node in list(model.graph.walk()):
        if rewrite := choose(node):
            try:
                rewrite(_Editor(model, names, node))
            except UnsupportedError as error:
                raise UnsupportedError(f"{node.type} {node.label!r}: {error}") from None
    return model


def _declare_for_pir(model: Model) -> None:
    """PIR wants a rank for each value, and has no way to say that an input's sizes are only an example.

    The sizes that hold for any input stay, since Paddle fuses a bias only where it knows the channels.
    """
    graph = model.graph
    declared = {value: value.meta for value in graph.values()}
    unchecked = any(isinstance(v.origin, VarDesc) and not v.origin.need_check_feed for v in graph.inputs)
    if unchecked:
        dialect_of(model).infer_model(model)
    for value, meta in declared.items():
        if unchecked and value.meta.shape is not None and value not in graph.inputs:
            continue
        if isinstance(value.origin, VarDesc) and meta.shape is None:
            meta = meta.refined(declared_meta(value.origin))
        if unchecked and meta.shape and (value in graph.inputs or (value.producer and len(meta.shape) > 1)):
            meta = MetaTensor([None] * len(meta.shape), meta.dtype)
        value.meta = meta


def _refuse_state(model: Model) -> None:
    """The formats differ in how they update memory in place."""
    for value in model.graph.weights:
        if value.pinned:
            raise UnsupportedError(
                f"the model overwrites its weight {value.name!r}, so it must keep its format"
            )
    if any(node.type == "create_array" for node in model.graph.walk()):
        raise UnsupportedError("the model uses tensor arrays, so it must keep its format")


def for_pir(model: Model) -> Model:
    def choose(node: Node) -> _Rewrite | None:
        if node.domain != PADDLE:
            return None
        if node.type == "conditional_block" and node.blocks:
            return _conditional_to_if
        broadcasts = node.type.startswith("elementwise_") or node.type in _COMPARISONS
        return _align_at_end if broadcasts and node.attrs.get("axis", -1) != -1 else None

    if model.format != "pir":
        _refuse_state(model)
        model = model.copy()
        _declare_for_pir(model)
    return _rewritten(model, choose)


def _align_at_end(edit: _Editor) -> None:
    """PIR broadcasts only as NumPy does, so the operand of lower rank gets trailing dimensions of size 1."""
    node = edit.node
    shapes = {slot: values[0].meta.shape for slot, values in node.inputs.items()}
    x, y, axis = shapes.get("X"), shapes.get("Y"), node.attrs.pop("axis")
    if x is None or y is None:
        raise UnsupportedError(f"PIR has no axis = {axis}, and without the ranks it cannot be spelt out")
    slot, shape = ("Y", y) if len(y) <= len(x) else ("X", x)
    missing = abs(len(x) - len(y)) - axis if isinstance(axis, int) and axis >= 0 else -1
    if missing < 0:
        raise UnsupportedError(f"axis = {axis} does not fit operands of ranks {len(x)} and {len(y)}")
    if missing == 0 or not shape:
        return
    (old,) = node.inputs[slot]
    meta = MetaTensor((*shape, *[1] * missing), old.meta.dtype)
    if old.const is None:
        new = edit.op("unsqueeze2", old, meta, axes=list(range(len(shape), len(shape) + missing)))
    else:
        new = edit.value(meta)
        new.weight = Weight(old.const.reshape(*old.const.shape, *[1] * missing))
        edit.model.graph.weights[new] = None
    node.inputs = node.inputs | {slot: (new,)}
    new.users[node] = None
    if old not in node.input_values:
        del old.users[node]
    if old.is_const and not old.users:
        graph: Graph | None = node.graph
        while graph is not None:
            graph.weights.pop(old, None)
            graph = graph.parent.graph if graph.parent else None


def _conditional_to_if(edit: _Editor) -> None:
    node, otherwise = edit.node, Graph()
    results, values = node.outputs.get("Out", ()), list(node.inputs.get("Input", ()))
    for result in results[len(values) :]:  # Nothing may read these, so any tensor will do.
        shape, dtype = [1] * (result.meta.rank or 0), result.meta.dtype or "float32"
        values.append(edit.value(MetaTensor(shape, dtype)))
        attrs = {"shape": shape, "dtype": dtype_code(dtype), "value": 0.0}
        otherwise.add(Node(PADDLE, "fill_constant", {}, {"Out": (values[-1],)}, attrs))
    otherwise.outputs = values
    blocks = {"then": node.blocks["sub_block"], "else": otherwise}
    new = Node(PIR, "if", {"cond": node.inputs["Cond"]}, {"out": results} if results else {}, blocks=blocks)
    edit.unlink()
    edit.add(new)


def for_legacy(model: Model) -> Model:
    if model.format != "pdmodel":
        _refuse_state(model)
        ops = (node.op for node in model.graph.walk() if node.domain == PADDLE)
        model = replace(model, versions={op.type: op.newest for op in ops if op and op.newest})
        for node in model.graph.walk():
            if node.domain == PADDLE and (item := _only_in_pir(node)):
                raise UnsupportedError(
                    f"{node.type} {node.label!r}: the legacy format cannot express its {item}"
                )
    rewrites = {(PIR, "if"): _if_to_conditionals}
    if model.format != "pdmodel":
        rewrites[PADDLE, "full_int_array"] = _int_array_to_values
    return _rewritten(model, lambda node: rewrites.get((node.domain, node.type)))


def _int_array_to_values(edit: _Editor) -> None:
    """The legacy format declares full_int_array, but Paddle cannot run it there."""
    node = edit.node
    values = node.attrs.get("value")
    if not isinstance(values, list):
        raise UnsupportedError("its value is not a list")
    node.type, node.outputs = "assign_value", {"Out": tuple(node.output_values)}
    node.attrs = {"shape": [len(values)], "dtype": node.attrs.get("dtype"), "values": values}


def _only_in_pir(node: Node) -> str | None:
    op = node.op
    if op is None or not isinstance(node.origin, Op):
        return None
    items = op.schemas[-1].items
    # A legacy attribute can be a tensor only where the op has no input for the purpose.
    spellings = [found.legacy for found in counterparts(node.type) if found.legacy]
    has_input = {legacy.names[name] for legacy in spellings for name in legacy.tensors}
    for slot in node.inputs:
        if ("inputs", slot) not in items and (slot in has_input or ("attrs", slot) not in items):
            return slot
    known = {*items, *op.extra_items, *(("attrs", name) for name in op.inert)}
    return next((name for name in node.attrs if ("attrs", name) not in known), None)


def _if_to_conditionals(edit: _Editor) -> None:
    node = edit.node
    (condition,), results = node.inputs["cond"], node.outputs.get("out", ())
    negated = edit.op("logical_not", condition, condition.meta)
    mask = edit.op("cast", condition, MetaTensor(condition.meta.shape, "int32"), in_dtype=0, out_dtype=2)
    branches = [tuple([edit.value(result.meta) for result in results]) for _ in range(2)]
    edit.unlink()
    for flag, name, values in zip((negated, condition), ("else", "then"), branches, strict=True):
        outputs, blocks = {"Out": values} if values else {}, {"sub_block": node.blocks[name]}
        edit.add(Node(PADDLE, "conditional_block", {"Cond": (flag,)}, outputs, blocks=blocks))
    for result, *pair in zip(results, *branches, strict=True):
        edit.add(Node(PADDLE, "select_input", {"Mask": (mask,), "X": tuple(pair)}, {"Out": (result,)}))


def with_inline_constants(model: Model) -> Model:
    """A weights file cannot hold only some of the weights, so those that passes made go into the graph."""
    if all(value.weight is None for value in model.graph.all_weights()):
        return model
    model = model.copy()
    for graph in list(model.graph.graphs()):
        for value in list(graph.weights):
            if value.weight is not None:
                array, value.weight = value.weight.array, None
                attrs = {
                    "shape": list(array.shape),
                    "dtype": dtype_code(array.dtype),
                    "values": array.ravel().tolist(),
                }
                del graph.weights[value]
                graph.add(
                    Node(PADDLE, "assign_value", {}, {"Out": (value,)}, attrs), before=graph.result.next
                )
    return model
