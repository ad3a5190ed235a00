"""Shapes and dtypes of ONNX values, from onnx's own inference, one node at a time.

A declared shape is believed for the model's inputs, which a run checks. Any other may be stale, so it is used
only for the result of a plugin, of which nothing else can be known.
"""

from opdef.errors import InputError
from opdef.graph.ir import Graph, Model, Node, Value
from opdef.graph.meta import UNKNOWN, MetaTensor
from opdef.graph.onnx.signature import FUNCTION, onnx_schema
from opdef.graph.onnx.tensors import meta_of
from opdef.infermeta.onnx import control_flow
from opdef.infermeta.onnx.operators import infer_operator

__all__ = ["infer_model", "infer_node"]


def infer_node(node: Node, model: Model) -> list[MetaTensor]:
    if node.blocks:
        metas = control_flow.outputs(node)
    else:
        metas = infer_operator(node, node.version or model.versions.get(node.domain))
        if is_plugin(node):
            return [_declared_by_plugin(value, node, model) for value in node.output_values]
    for meta in metas:
        if meta.dtype is None:
            return list(map(_with_declared_dtype, metas, node.output_values))
    return metas


def infer_model(model: Model) -> None:
    _infer_graph(model.graph, model, set())


def _infer_graph(graph: Graph, model: Model, entered: set[Node]) -> None:
    for node in graph:
        if node.blocks:
            _infer_blocks(node, model, entered)
        outputs = node.output_values
        try:
            metas = infer_node(node, model)
        except InputError:  # it may stand in a branch that no run takes
            metas = [UNKNOWN] * len(outputs)
        for value, meta in zip(outputs, metas, strict=True):
            value.meta = meta


def _infer_blocks(node: Node, model: Model, entered: set[Node]) -> None:
    """Start from what holds on a loop's first turn, and forget what a turn can change, until nothing does."""
    for value, meta in control_flow.first_turn(node):
        # An inner loop resumes from what it last found, which keeps the work polynomial in the depth.
        value.meta = control_flow.either(value.meta, meta) if node in entered else meta
        value.meta = _with_declared_dtype(value.meta, value)
    entered.add(node)
    settled = False
    while not settled:
        for block in node.blocks.values():
            _infer_graph(block, model, entered)
        settled = True
        for value, following in control_flow.carried(node):
            meta = control_flow.either(value.meta, following.meta)
            settled &= meta.shape == value.meta.shape
            value.meta = MetaTensor(meta.shape, value.meta.dtype)


def _with_declared_dtype(meta: MetaTensor, value: Value) -> MetaTensor:
    """Unlike a wrong shape, a wrong declared type stops a model from loading."""
    if meta.dtype is not None or value.origin is None:
        return meta
    return MetaTensor(meta.shape, meta_of(value.origin.type).dtype)


def is_plugin(node: Node) -> bool:
    is_known = node.op is not None or onnx_schema(node.domain, node.type, None) is not None
    return not is_known and not node.domain.startswith(FUNCTION)


def _declared(value: Value) -> MetaTensor:
    return UNKNOWN if value.origin is None else meta_of(value.origin.type)


def _declared_by_plugin(value: Value, node: Node, model: Model) -> MetaTensor:
    """The declared shape, unless anything suggests that it dates from before the model's sizes changed."""
    declared, operands = _declared(value), node.input_values
    inputs = [each for each in model.graph.inputs if each.weight is None]
    is_stale = any(each.meta.conflicts(_declared(each)) for each in (*inputs, *operands))
    if declared.size is not None:  # as after an export at one size, whose inputs were then made dynamic
        is_stale |= any(each.meta.size is None for each in operands)
        is_stale |= any(_declared(each).size is None for each in inputs)
    if is_stale or declared.shape is None:
        return MetaTensor(None, declared.dtype)
    return MetaTensor([dim if isinstance(dim, int) else None for dim in declared.shape], declared.dtype)
