"""Dimensions on which onnx's inference, the standard and onnxruntime do not all agree. They stay unknown."""

from collections.abc import Callable, Mapping

from opdef.graph.ir import Node, Value
from opdef.graph.meta import Array, Dim, MetaTensor, Shape
from opdef.infermeta.onnx.pooling import pooled_axes

Data = Mapping[Value, Array]


def drop_disputed(node: Node, metas: list[MetaTensor], data: Data) -> list[MetaTensor]:
    check = _CHECKS.get(node.type)
    if check is None:
        return metas
    return [
        meta if meta.shape is None else MetaTensor(check(node, meta.shape, data), meta.dtype)
        for meta in metas
    ]


def _agreed(inferred: Shape, *others: Shape | list[Dim]) -> Shape:
    return tuple(dims[0] if len(set(dims)) == 1 else None for dims in zip(inferred, *others, strict=True))


def _pool(node: Node, shape: Shape, data: Data) -> Shape:
    """Before opset 22, onnx counts a last window that starts in the padding."""
    sizes = (node.input_values[0].meta.shape or shape)[2:]
    stand_ins = [size if isinstance(size, int) else 1 << 40 for size in sizes]
    return _agreed(shape, [*shape[:2], *(axis.outputs for axis in pooled_axes(stand_ins, node.attrs))])


_CHECKS: dict[str, Callable[[Node, Shape, Data], Shape | None]] = {
    "AveragePool": _pool,
    "LpPool": _pool,
    "MaxPool": _pool,
}
