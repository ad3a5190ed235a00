"""The types that a file declares for its values."""

from onnx import GraphProto, ValueInfoProto

from opdef.graph.ir import Model, Value
from opdef.graph.meta import MetaTensor, Shape
from opdef.graph.onnx.messages import copy_fields
from opdef.graph.onnx.tensors import meta_of, type_of


def declare_shapes(model: Model) -> None:
    """Make the file declare what inference has found for the main graph's values and outputs.

    An output's declaration only gains sizes. The only names written are those of the inputs' sizes.
    """
    graph = model.graph
    names = {dim for value in graph.inputs for dim in value.meta.shape or () if isinstance(dim, str)}

    def known(value: Value) -> MetaTensor:
        shape = value.meta.shape and [
            d if isinstance(d, int) or d in names else None for d in value.meta.shape
        ]
        return MetaTensor(shape, value.meta.dtype)

    for node in graph:
        for value in node.output_values:
            holds = value.origin is not None and still_holds(value.origin, value)
            if holds or (value.meta.dtype is not None and value.meta.shape is not None):
                value.origin = _refined(value.origin if holds else ValueInfoProto(), known(value))
    if graph.origin is not None:
        outputs = dict(zip(model.output_names, graph.outputs, strict=True))
        origin = GraphProto()
        copy_fields(graph.origin, origin, but={"node", "initializer", "output", "value_info"})
        for info in graph.origin.output:
            holds = info.name in outputs and still_holds(info, outputs[info.name])
            origin.output.append(_refined(info, known(outputs[info.name])) if holds else info)
        graph.origin = origin


def still_holds(info: ValueInfoProto, value: Value) -> bool:
    return not meta_of(info.type).conflicts(value.meta)


def set_shape(info: ValueInfoProto, shape: Shape) -> None:
    """Change the dimensions that differ. The others keep their spelling and their notes."""
    old, declared = meta_of(info.type).shape, info.type.tensor_type.shape
    if old is None or len(old) != len(shape):
        declared.Clear()
        declared.SetInParent()
        old = (None,) * len(shape)
        for _ in shape:
            declared.dim.add()
    for dim, before, now in zip(declared.dim, old, shape, strict=True):
        if now != before:
            dim.ClearField("value")
            if now is not None:
                setattr(dim, "dim_param" if isinstance(now, str) else "dim_value", now)


def _refined(info: ValueInfoProto, meta: MetaTensor) -> ValueInfoProto:
    refined = ValueInfoProto()
    refined.CopyFrom(info)
    kind = info.type.WhichOneof("value")
    if kind is None and meta.dtype is not None:
        refined.type.CopyFrom(type_of(meta))
    elif kind == "tensor_type" and (shape := meta_of(info.type).refined(meta).shape) is not None:
        set_shape(refined, shape)
    return refined
