"""Sequences and optional values."""

from opdef.graph.ir import Value
from opdef.graph.onnx.tensors import meta_of
from opdef.infermeta import size_rules as shared
from opdef.infermeta.onnx.sizes.table import attr, rule
from opdef.infermeta.symbolic import (
    MAX_ELEMENTS,
    Call,
    Declared,
    Symbolic,
    Unknown,
    axis_in,
    numbers_in,
    replaced,
)


def declared(value: Value) -> Declared:
    """The tensors that an input holds, and what holds them."""
    held, containers = getattr(value.origin, "type", None), []
    while held is not None and (kind := held.WhichOneof("value")) in ("sequence_type", "optional_type"):
        held = getattr(held, kind).elem_type
        containers.append(kind.removesuffix("_type"))
    return Declared(meta_of(held) if containers and held else value.meta, tuple(containers))


def _items(sequence: Symbolic) -> tuple[Symbolic, ...]:
    if sequence.items is None:
        raise Unknown
    return sequence.items


@rule("SequenceConstruct SequenceEmpty")
def construct(call: Call, *items: Symbolic) -> Symbolic:
    return Symbolic(items=items)


@rule("SequenceInsert")
def insert(call: Call, sequence: Symbolic, item: Symbolic, position: Symbolic | None = None) -> Symbolic:
    items = list(_items(sequence))
    items.insert(numbers_in(position.elements)[0] if position else len(items), item)
    return Symbolic(items=tuple(items) if len(items) <= MAX_ELEMENTS else None)


@rule("SplitToSequence")
def split(call: Call, x: Symbolic, lengths: Symbolic | None = None) -> Symbolic:
    axis = axis_in(attr(call, "axis", 0), len(x.dims))
    if lengths is not None and lengths.dims:
        return Symbolic(items=tuple(shared.split(call, x, axis, lengths.elements)))
    keep = attr(call, "keepdims", 1)
    if lengths is not None and not keep:
        raise Unknown  # the standard ignores keepdims here, and onnxruntime does not
    [step], whole = numbers_in(lengths.elements) if lengths else [1], x.dims[axis]
    if step < 1:
        raise Unknown
    if not isinstance(whole, int) or whole > step * MAX_ELEMENTS:
        return Symbolic(each=x.resized(replaced(x.dims, axis, *[1] * keep)) if step == 1 else None)
    parts = shared.split(call, x, axis, [min(step, whole - start) for start in range(0, whole, step)])
    return Symbolic(items=tuple(part if keep else part.reshaped(replaced(x.dims, axis)) for part in parts))


@rule("SequenceAt")
def item_at(call: Call, sequence: Symbolic, position: Symbolic) -> Symbolic:
    if sequence.each is not None:
        return sequence.each
    items, index = _items(sequence), position.elements[0]
    call.demand("at most", index, len(items) - 1)
    return items[index] if isinstance(index, int) else _alike(call, items)


def _alike(call: Call, items: tuple[Symbolic, ...]) -> Symbolic:
    columns = zip(*(item.dims for item in items), strict=True)
    return items[0].resized(sizes[0] if len(set(sizes)) == 1 else call.fresh() for sizes in columns)


@rule("SequenceLength")
def length(call: Call, sequence: Symbolic) -> Symbolic:
    return Symbolic((), None, (call.fresh() if sequence.items is None else len(sequence.items),))


@rule("ConcatFromSequence")
def concat(call: Call, sequence: Symbolic) -> Symbolic:
    items, stacks = (sequence.each,) if sequence.each else _items(sequence), attr(call, "new_axis", 0)
    axis = axis_in(attr(call, "axis"), len(items[0].dims) + stacks)
    parts = [item.reshaped((*item.dims[:axis], 1, *item.dims[axis:])) if stacks else item for item in items]
    joined = shared.concat(call, parts, axis, skips_empty=True)
    return joined.resized(replaced(joined.dims, axis, call.fresh())) if sequence.each else joined


@rule("Optional OptionalGetElement")
def optional(call: Call, x: Symbolic | None = None) -> Symbolic:
    return x or Symbolic()
