"""ONNX branches, loops and sequences."""

from collections.abc import Sequence

from opdef.equivalence.proof import channels, control, layout, slices
from opdef.equivalence.proof.builder import (
    INT64,
    MAX_SIZES,
    Builder,
    axis_in,
    check,
    dims,
    fixed,
    same_dtype,
    sizes_in,
)
from opdef.equivalence.proof.folding import is_foldable
from opdef.equivalence.proof.numbering import Numbering
from opdef.equivalence.proof.onnx.layout import listed_parts
from opdef.equivalence.proof.onnx.table import rule
from opdef.equivalence.proof.terms import Tensor, Term, dtype_name
from opdef.graph.ir import Graph, Value
from opdef.graph.onnx.tensors import DTYPES


@rule("If", dtypes="*")
def if_(b: Numbering, cond: Tensor, then_branch: Graph, else_branch: Graph) -> list[Tensor]:
    return control.branch(b, cond, then_branch, else_branch)


@rule("Loop", dtypes="*")
def loop(
    b: Numbering, m: Tensor | None, cond: Tensor | None, v_initial: list[Tensor] | None, body: Graph
) -> list[Tensor]:
    check(not is_foldable(b) and len(body.inputs) >= 2)
    counters = [b.terms.tensor("counter", None, (), value.meta.dtype) for value in body.inputs[:2]]
    # An engine gives the two counters the rank that the body declares.
    ranks = list(map(_declared_rank, body.inputs[:2]))
    if ranks[0] == 0 and counters[0].dtype == INT64:
        counters[0] = counters[0]._replace(shape=())
    return control.loop(b, body, [m, cond, b.vector(ranks)], counters, v_initial or [])


def _declared_rank(value: Value) -> int:
    """-1 if the file declares none."""
    declared = None if value.origin is None else value.origin.type.tensor_type
    return len(declared.shape.dim) if declared is not None and declared.HasField("shape") else -1


def _sequence(b: Builder, items: Sequence[Tensor]) -> Tensor:
    check(0 < len(items) <= MAX_SIZES)
    same_dtype(*items)
    shapes, terms = tuple(x.shape for x in items), tuple(x.term for x in items)
    return b.terms.tensor("sequence", shapes, terms, carries=True)


def _items(sequence: Tensor) -> list[Tensor]:
    check(sequence.term.op == "sequence")
    return list(map(Tensor, sequence.term.args, sequence.term.params))


def _position(position: Tensor, length: int) -> int:
    (index,) = sizes_in(position, (0,))
    return axis_in(index, length)


@rule("SequenceConstruct")
def sequence_construct(b: Builder, inputs: list[Tensor]) -> Tensor:
    return _sequence(b, inputs)


@rule("SequenceEmpty")
def sequence_empty(b: Builder, dtype: int | None) -> Tensor:
    return b.terms.tensor("no items", dtype_name(DTYPES[dtype or 1]))


@rule("SequenceInsert", dtypes="*", position=None)
def sequence_insert(b: Builder, input_sequence: Tensor, tensor: Tensor) -> Tensor:
    is_empty = input_sequence.term.op == "no items" and input_sequence.term.params == dtype_name(tensor.dtype)
    return _sequence(b, [tensor] if is_empty else [*_items(input_sequence), tensor])


@rule("SequenceAt", dtypes="*")
def sequence_at(b: Builder, input_sequence: Tensor, position: Tensor) -> Tensor:
    if input_sequence.term.op == "pieces":
        return _piece(b, input_sequence.term, position)
    items = _items(input_sequence)
    return items[_position(position, len(items))]


def _piece(b: Builder, pieces: Term, position: Tensor) -> Tensor:
    """One of the pieces of a tensor that is split along a dynamic axis."""
    (shape, axis, each, keepdims), (index,) = pieces.params, fixed(sizes_in(position, (0,)))
    check(0 <= index * each < 1 << 30)
    whole, first = Tensor(pieces.args[0], shape), index * each
    b.need_at_most(first + 1, shape[axis])
    if not keepdims:
        return layout.gather(b, whole, position, axis)
    return channels.cut(b, whole, {axis: slices.span(b, shape[axis], first, first + each, 1)})


@rule("SequenceLength", dtypes="*")
def sequence_length(b: Builder, input_sequence: Tensor) -> Tensor:
    return layout.reshaped(b.vector([len(_items(input_sequence))]), ())


@rule("ConcatFromSequence", dtypes="*")
def concat_from_sequence(b: Builder, input_sequence: Tensor, axis: int, new_axis: int) -> Tensor:
    items = _items(input_sequence)
    return layout.concat(b, [layout.unsqueeze(x, [axis]) for x in items] if new_axis else items, axis)


@rule("SplitToSequence", dtypes="ilef")
def split_to_sequence(b: Builder, input: Tensor, split: Tensor | None, axis: int, keepdims: int) -> Tensor:
    at = axis_in(axis, len(dims(input)))
    if split is not None and dims(split):
        return _sequence(b, listed_parts(b, input, at, sizes_in(split)))
    size, (each,) = dims(input)[at], fixed([1] if split is None else sizes_in(split, (0,)))
    check(each > 0 and (keepdims or split is None))
    if not isinstance(size, int) or not 0 < size <= each * MAX_SIZES:
        params = input.shape, at, each, keepdims
        return b.terms.tensor("pieces", params, (input.term,), carries=True)
    parts = channels.split(b, input, at, [min(each, size - start) for start in range(0, size, each)])
    return _sequence(b, parts if keepdims else [layout.squeeze(b, x, [at]) for x in parts])
