"""What the ops that read an input need of its elements."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.draws import is_integer
from opdef.difftest.relations import Relations
from opdef.graph import Node, Value
from opdef.infermeta.polynomial import Size, atoms, symbol, terms_of
from opdef.infermeta.sizes import Sizes, Symbolic

# The attributes in which encoders and vectorisers list what they know.
_VOCABULARIES = ("cats_", "classes_", "keys_", "pool_", "stopwords", "string_vocabulary", "int64_vocabulary")
_AXES = ("axis", "axes")  # how the names of the operands that hold axes begin
_ELEMENT = symbol("element", 0, 1 << 24)


class Limit(NamedTuple):
    """An element x indexes an axis of this size, as `factor * x + offset`."""

    size: Size
    factor: int
    offset: int


class Needs(NamedTuple):
    limits: list[Limit]
    is_divisor: bool
    is_mask: bool
    is_length: bool  # how much of each row of another input is in use
    is_axis: bool
    # A few numbers that decide a size in a way that no rule follows, such as a scale or a speed.
    is_setting: bool
    categories: list[Any]  # what an encoder knows
    constants: list[Any]  # what it is compared with


def needs_of(value: Value, relations: Relations) -> Needs:
    sizes, meta = relations.sizes, relations.declared[value].meta
    limits, categories = [], []
    constants: list[Any] = []
    is_divisor = is_axis = is_setting = is_flag = False
    is_short = meta.size is not None and meta.size <= 8 and (meta.rank or 0) <= 1
    for node, current, factor, offset, unchanged in _readers(value, sizes):
        if current in node.operands("indices"):
            limits += [Limit(size, factor, offset) for size in _indexed_sizes(node, sizes)]
        is_divisor |= current in node.operands("divisor")
        if not unchanged or node is node.graph.result:
            continue
        is_axis |= any(
            current in held and slot.lower().startswith(_AXES) for slot, held in node.inputs.items()
        )
        is_flag |= node.has("cast") and sizes[node.output_values[0]].dtype == np.bool_
        if is_short and node.op and not node.blocks and current is not node.input_values[0]:
            is_setting |= relations.makes_sizes(node)
        for name, listed in node.attrs.items():
            if name.startswith(_VOCABULARIES) and isinstance(listed, list | np.ndarray):
                categories += np.asarray(listed, object).ravel().tolist()
        if node.has("step") and node.has("elementwise"):
            for other in node.input_values:
                small = other.const if other.is_const and (other.meta.size or 0) <= 64 else sizes[other].array
                constants += [] if small is None else small.ravel().tolist()
    name, whole = value.name.lower(), meta.dtype is not None and is_integer(meta.dtype)
    return Needs(
        limits,
        is_divisor,
        whole and ("mask" in name or (is_flag and len(value.users) == 1 and not is_short)),
        whole and "len" in name and meta.rank == 1,
        is_axis,
        is_setting or (is_short and not whole and _is_beside_tokens(value, relations)),
        _of_kind(categories, meta.dtype),
        _of_kind(constants, meta.dtype),
    )


def _of_kind(values: list[Any], dtype: np.dtype[Any] | None) -> list[Any]:
    """Those that a tensor of this dtype can hold."""
    if dtype is None or dtype.kind in "OSU":
        return [value for value in values if isinstance(value, str)]
    numbers = [value for value in values if isinstance(value, int | float) and abs(value) < 1 << 62]
    if dtype.kind not in "iu":
        return numbers if dtype.kind == "f" else []
    return [int(number) for number in numbers if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max]


def _is_beside_tokens(value: Value, relations: Relations) -> bool:
    """A speech model's speed sets the length of its output, and one far from 1 can exhaust memory."""
    others = (relations.declared[other].meta for other in relations.shapes if other is not value)
    has_tokens = any(
        meta.size is None and meta.dtype is not None and meta.dtype.kind in "iu" for meta in others
    )
    return has_tokens and relations.data_dependent


def _indexed_sizes(node: Node, sizes: Sizes) -> list[Size]:
    """Where no rule says which axis is indexed, indices must fit every axis."""
    top = node
    while top.graph.parent is not None:
        top = top.graph.parent
    ruled = [d.right for d in sizes.demands(top) if d.relation == "indexes" and d.node is node]
    return ruled or [size for each in node.operands("indexed") for size in sizes[each].shape or (1,)]


def _readers(value: Value, sizes: Sizes) -> Iterator[tuple[Node, Value, int, int, bool]]:
    """Each node that reads the input's elements, with the value that carries them there.

    That value holds `factor * x + offset` for an element x. Where that is not known, it is taken to hold x,
    and the last of the five is false.
    """
    reached = {value: (1, 0, True)}
    waiting = [value]
    for current in waiting:
        for node in current.users:
            factor, offset, unchanged = reached[current]
            yield node, current, factor, offset, unchanged
            further = node.output_values[: 1 if node.has("elementwise") else None]
            if current in node.operands("layout") or current in node.operands("cast"):
                state = factor, offset, unchanged
            elif current in node.operands("elementwise") and further and _is_whole(sizes[further[0]]):
                step, shift = _linear(node, current, sizes)
                state = factor * step, offset * step + shift, False
            else:
                continue
            for output in further:
                if output not in reached and sizes[output].dtype != np.bool_:
                    reached[output] = state
                    waiting.append(output)


def _is_whole(tensor: Symbolic) -> bool:
    return tensor.dtype is not None and tensor.dtype.kind in "iu"


def _linear(node: Node, operand: Value, sizes: Sizes) -> tuple[int, int]:
    """The factor and offset that an elementwise node applies to an operand, or else (1, 0)."""

    def tensor(value: Value) -> Symbolic:
        return Symbolic((), sizes[value].dtype, (_ELEMENT,)) if value is operand else sizes[value]

    values = Sizes(sizes.model).infer(node, tensor)[0].values
    if values is None or len(values) != 1 or not set(terms_of(values[0])) <= {(), tuple(atoms(_ELEMENT))}:
        return 1, 0
    terms = terms_of(values[0])
    factor = terms.get(tuple(atoms(_ELEMENT)), 0)
    return (factor, terms.get((), 0)) if factor > 0 else (1, 0)
