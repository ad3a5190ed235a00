"""What the ops that read an input demand of it."""

from collections.abc import Iterator

from opdef.graph import Node, Value

# Ops that hand on the elements of their first input.
_CARRIERS = {
    "Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose",
    "Unsqueeze", "assign", "cast", "concat", "flatten_contiguous_range", "reshape2", "slice", "squeeze2",
    "transpose2", "unsqueeze2",
}  # fmt: skip

# For each (op, slot) that holds indices: the slot that they index.
_INDEXED = {
    ("Gather", "indices"): "data",
    ("GatherElements", "indices"): "data",
    ("GatherND", "indices"): "data",
    ("ScatterElements", "indices"): "data",
    ("ScatterND", "indices"): "data",
    ("gather", "Index"): "X",
    ("gather_nd", "Index"): "X",
    ("index_select", "Index"): "X",
    ("lookup_table", "Ids"): "W",
    ("lookup_table_v2", "Ids"): "W",
}

_DIVISORS = {
    ("Div", "B"), ("Mod", "B"), ("elementwise_div", "Y"), ("elementwise_floordiv", "Y"),
    ("elementwise_mod", "Y"),
}  # fmt: skip


def index_limit(value: Value) -> int | None:
    """One past the largest legal value, if the input is used as an index."""
    limits = []
    for node, slot in _readers(value):
        if (node.type, slot) in _INDEXED:
            shape = next((v.meta.shape for v in node.inputs.get(_INDEXED[node.type, slot], ())), None)
            axis = node.attrs.get("axis", node.attrs.get("dim", 0))
            if not shape or not isinstance(axis, int):
                limits.append(1)
                continue
            dims = shape if node.type.lower().endswith("nd") else [shape[axis % len(shape)]]
            limits += [dim if isinstance(dim, int) else 1 for dim in dims]
        elif node.type in ("one_hot", "one_hot_v2") and slot == "X":
            limits.append(node.attrs.get("depth", 1))
    return max(min(limits), 1) if limits else None


def is_divisor(value: Value) -> bool:
    return any((node.type, slot) in _DIVISORS for node, slot in _readers(value))


def channels(value: Value, axis: int) -> int | None:
    """The size that a convolution or matrix product which reads the input needs along `axis`."""
    last = len(value.meta.shape or ()) - 1
    for node in value.users:
        slots = {slot: values[0] for slot, values in node.inputs.items()}
        weight = slots.get("W") or slots.get("Filter") or slots.get("B") or slots.get("Y")
        shape = weight.meta.shape if weight and weight is not value else None
        if not shape or len(shape) < 2 or weight is None or weight.meta.size is None:
            continue
        if node.type in ("Conv", "conv2d", "depthwise_conv2d", "conv3d"):
            groups = node.attrs.get("group", node.attrs.get("groups", 1))
            if axis == (last if str(node.attrs.get("data_format")).endswith("C") else 1):
                return int(shape[1] or 0) * int(groups)
        elif node.type in ("MatMul", "Gemm", "matmul", "matmul_v2") and axis == last:
            transposed = any(node.attrs.get(name) for name in ("transB", "trans_y", "transpose_Y"))
            return int(shape[-1 if transposed else -2] or 0)
    return None


def _readers(value: Value) -> Iterator[tuple[Node, str]]:
    carried = [value]
    seen = {value}
    for current in carried:
        for node in current.users:
            for position, (slot, values) in enumerate(node.inputs.items()):
                if current in values:
                    yield node, slot
                    if node.type in _CARRIERS and (position == 0 or slot in ("X", "Input")):
                        further = [output for output in node.output_values[:1] if output not in seen]
                        seen.update(further)
                        carried += further
