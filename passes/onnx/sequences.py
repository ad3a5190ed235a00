"""Sequences that only carry tensors from one node to another, as exporters write for `split` and `chunk`."""

from opdef.graph import Node
from opdef.passes.common.constraints import CONSTANT, RANKED, SINGLE
from opdef.passes.onnx.guards import positive_axes
from opdef.rewrite import (
    ABSENT,
    ANY,
    KNOWN,
    Builder,
    Const,
    Constraint,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Refuse,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    Where,
    kept,
    rule,
)

MAX_PIECES = 1024


def _element(sequence: Constraint) -> OpCompat:
    inputs = {"input_sequence": sequence, "position": CONSTANT & SINGLE}
    return OpCompat("SequenceAt", inputs=inputs, outputs={"tensor": ANY})


def _position(m: Match, length: int) -> int:
    return positive_axes([m.root.const("position").item()], length)[0]


def _is_only_indexed(sequence: Value) -> bool:
    return all(user.type == "SequenceAt" and user.input_values[-1].is_const for user in sequence.users)


split = OpCompat(
    "SplitToSequence",
    inputs={"input": RANKED, "split": ABSENT | Const(rank=(0, 1))},
    attrs={"axis": KNOWN, "keepdims": OneOf(0, 1)},
    outputs={
        "output_sequence": Satisfies("a sequence that is read only at constant positions", _is_only_indexed)
    },
)


def _lengths(m: Match, axis: int) -> list[int] | None:
    """Those of the pieces, if they are the same in every run."""
    view = m[split]
    given, size = view.attr("split") if view.has("split") else 1, (m.sizes[view.input("input")].dims)[axis]
    if isinstance(given, list):
        return given
    if given < 1:
        raise Refuse("the length of a piece is not positive")
    if not isinstance(size, int) or size > given * MAX_PIECES:
        return None
    return [min(given, size - start) for start in range(0, size, given)]


@rule(
    _element(split["output_sequence"]),
    Where("the rank is known", lambda m: m.sizes[m[split].input("input")].shape),
)
def split_without_sequence(m: Match, new: Builder) -> Value:
    view, position = m[split], m.root.const("position").item()
    x = view.input("input")
    (axis,) = positive_axes([view.attr("axis")], x.meta.rank)
    if not view.has("split") and not view.attr("keepdims"):
        if x.meta.dtype is None or x.meta.dtype.kind == "O":
            raise Refuse("it may hold strings, and onnxruntime's Gather copies only the first of each row")
        return new.op("Gather", {"data": x, "indices": new.const(position, "int64")}, {"axis": axis})
    if (lengths := _lengths(m, axis)) is None:
        step = view.attr("split") if view.has("split") else 1
        if position < 0:
            raise Refuse("it counts from the end, and the number of pieces is not known")
        start = position * step
        return new.op("Slice", {"data": x, "starts": [start], "ends": [start + step], "axes": [axis]})
    # The first element that is read makes the Split, and the others use it.
    made: Node | None = m.memo.get(view.node)
    if made is None or not any(value.users for value in made.output_values):
        made = new.node("Split", {"input": x, "split": lengths}, {"axis": axis}, {"outputs": len(lengths)})
        m.memo[view.node] = made
    return made.output_values[_position(m, len(lengths))]


construct = OpCompat("SequenceConstruct", inputs={"inputs": ANY}, outputs={"output_sequence": ANY})
empty = OpCompat("SequenceEmpty", attrs={"dtype": ANY}, outputs={"output": ANY})


@rule(_element(construct["output_sequence"]))
def pick_from_sequence(m: Match, new: Builder) -> Value:
    tensors = m[construct].all_inputs("inputs")
    return tensors[_position(m, len(tensors))]


append = OpCompat(
    "SequenceInsert",
    inputs={
        "input_sequence": construct["output_sequence"] | empty["output"],
        "tensor": Tensor(),
        "position": Trigger(ABSENT),
    },
    outputs={"output_sequence": ANY},
)


@rule(append, when=lambda m: len(m.root.input("input_sequence").users) == 1)
def merge_sequence_inserts(m: Match, new: Builder) -> Value:
    earlier = m[construct].all_inputs("inputs") if construct in m else ()
    if len(earlier) >= MAX_PIECES:
        raise Refuse(f"the sequence has over {MAX_PIECES} tensors")
    return new.op("SequenceConstruct", {"inputs": [*earlier, m.root.input("tensor")]})


joined = OpCompat(
    "ConcatFromSequence",
    inputs={"input_sequence": construct["output_sequence"]},
    attrs={"new_axis": Trigger(OneOf(0))} | kept("axis"),
    outputs={"concat_result": ANY},
)


@rule(joined)
def concat_without_sequence(m: Match, new: Builder) -> Value:
    return new.op("Concat", {"inputs": m[construct].all_inputs("inputs")}, {"axis": m.root.attr("axis")})


PASSES = (
    Pass(
        "sequences",
        [split_without_sequence, pick_from_sequence, merge_sequence_inserts, concat_without_sequence],
        "Use Split and Concat in place of a sequence that only carries tensors between them.",
    ),
)
