"""After a mutation, reshape the constants and lists around it so that the graph stays valid.

Each function mends only what no longer fits, and leaves what it cannot tell. The oracle has the last word.
A dialect's adapter says which of its ops needs which.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opdef.fuzz.case import Rejected
from opdef.fuzz.mutant import Mutant, Site, operands, resized, schema_of, sizes
from opdef.graph import Graph, Node, Value

# Far above any seed, and low enough that a mutated size cannot exhaust memory.
MAX_ELEMENTS = 1 << 22

Sizes = tuple[int, ...]
Repair = Callable[[Mutant, Node, Sizes], None]  # the sizes are those of the node's first operand


def repair_graph(mutant: Mutant, graph: Graph | None = None) -> None:
    for node in graph or mutant.model.graph:
        for block in node.blocks.values():
            repair_graph(mutant, block)
        repair_node(mutant, node)


def repair_node(mutant: Mutant, node: Node) -> None:
    """Mend it, and infer its outputs."""
    shape = sizes(next(iter(operands(node)), None))
    if shape and (
        mend := mutant.adapter.repairs.get(node.type, broadcast if node.has("elementwise") else None)
    ):
        mend(mutant, node, shape)
    metas = mutant.adapter.dialect.infer_node(node, mutant.model)
    for value, meta in zip(node.output_values, metas, strict=True):
        if (meta.size or 0) > MAX_ELEMENTS or any(
            isinstance(dim, int) and dim < 0 for dim in meta.shape or ()
        ):
            raise Rejected(f"{value.name} has the shape {meta.shape}")
        value.meta = meta


def resize(mutant: Mutant, value: Value, shape: Sequence[int]) -> None:
    data = mutant.data(value)
    if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
        raise Rejected(f"{value.name} cannot have the shape {shape}")
    if data is not None and data.shape != tuple(shape):
        mutant.set_data(value, resized(data, shape))


def _list_site(mutant: Mutant, node: Node, name: str) -> Site | None:
    """The place of a list that may be an attribute or a constant input, if the node has it."""
    schema = schema_of(node)
    items = [schema.items.get((side, name)) for side in ("attrs", "inputs")] if schema else []
    found = [Site(mutant, node, item) for item in items if item]
    return next((site for site in found if np.ndim(site.setting) == 1), None)


def get_list(mutant: Mutant, node: Node, name: str) -> list[int] | None:
    site = _list_site(mutant, node, name)
    return site.setting if site and all(isinstance(one, int) for one in site.setting) else None


def set_list(mutant: Mutant, node: Node, name: str, values: list[int]) -> None:
    site = _list_site(mutant, node, name)
    if site is None or site.setting == values:
        return
    if site.data is None:
        node.attrs[name] = values
    else:
        site.put(np.array(values).astype(site.data.dtype))


def stretched(values: Sequence[int], length: int, filler: int | None = None) -> list[int]:
    """The last `length` values, with the filler, or else the first value, put in front of too few."""
    front = [values[0] if filler is None else filler] * (length - len(values))
    return [*front, *values[max(len(values) - length, 0) :]]


def stretch(mutant: Mutant, value: Value, onto: Sequence[int], *, grows: bool) -> None:
    """Make a tensor broadcast against the end of `onto`, which it may enlarge only if it `grows`."""
    now = sizes(value) if grows else sizes(value)[-len(onto) :]
    pairs = zip(now, stretched(onto, len(now), 1), strict=True)
    resize(mutant, value, [n if n in (1, other) or (grows and other == 1) else other for n, other in pairs])


def broadcast(mutant: Mutant, node: Node, shape: Sizes) -> None:
    # Inputs and constants give way to what is computed, and constants to inputs.
    values = sorted(node.operands("elementwise"), key=lambda value: (value.producer is None, value.is_const))
    for value in values[1:]:
        onto, axis = sizes(values[0]), node.attrs.get("axis", -1)
        if onto:
            stretch(mutant, value, onto[: axis + len(sizes(value))] if axis >= 0 else onto, grows=True)


def convolution(
    mutant: Mutant, node: Node, channels: int, groups: int, kernel: Sequence[int], *, transposed: bool
) -> int | None:
    """Fit the filter. Returns the number of output channels."""
    for weight in node.operands("convolution"):
        if len(now := sizes(weight)) < 3 or groups < 1:
            return None
        if transposed:  # with more groups, keep the number of output channels
            each = now[1] // groups if now[1] == channels and not now[1] % groups else now[1]
            resize(mutant, weight, (channels, each, *kernel))
            return each * groups
        filters = math.ceil(now[0] / groups) * groups
        resize(mutant, weight, (filters, channels // groups, *kernel))
        return filters
    return None


def product(mutant: Mutant, node: Node, shape: Sizes, flip_left: object, flip_right: object) -> None:
    left, right, *bias = [*operands(node), None, None]
    if left is None or right is None or not (other := list(sizes(right))):
        return
    ours = list(shape)
    our_axis = -2 if flip_left and len(ours) > 1 else -1
    their_axis = -1 if flip_right or len(other) < 2 else -2
    if mutant.data(right) is None:
        ours[our_axis] = other[their_axis]
        resize(mutant, left, ours)
    else:
        other[their_axis] = ours[our_axis]
        resize(mutant, right, other)
    if bias[0] and len(ours) == len(other) == 2:
        stretch(mutant, bias[0], (ours[-3 - our_axis], other[-3 - their_axis]), grows=False)


def transpose(node: Node, shape: Sizes, name: str) -> None:
    if (order := node.attrs.get(name)) and (extra := len(shape) - len(order)):
        node.attrs[name] = [*range(extra), *(axis + extra for axis in order if axis + extra >= 0)]


def reshape(mutant: Mutant, node: Node, shape: Sizes) -> None:
    target, size = get_list(mutant, node, "shape"), math.prod(shape)
    if not target or min(target) < 1 or math.prod(target) == size:
        return
    for at, dim in enumerate(target):
        if not size % (rest := math.prod(target) // dim):
            set_list(mutant, node, "shape", [*target[:at], size // rest, *target[at + 1 :]])
            return


def slice_bounds(mutant: Mutant, node: Node, shape: Sizes) -> None:
    count = len(get_list(mutant, node, "axes") or get_list(mutant, node, "starts") or ())
    for name in ("starts", "ends", "steps", "infer_flags"):
        if count and (values := get_list(mutant, node, name)):
            set_list(mutant, node, name, stretched(values, count))


def concat(mutant: Mutant, node: Node, shape: Sizes) -> None:
    axis = node.attrs.get("axis", 0) % len(shape)
    for value in node.operands("layout")[1:]:
        if now := sizes(value):
            resize(mutant, value, (*shape[:axis], stretched(now, len(shape))[axis], *shape[axis + 1 :]))
