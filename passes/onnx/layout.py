"""Merging ops that only move elements or regroup axes."""

from opdef.passes.common.constraints import RANKED
from opdef.passes.common.layout import (
    PixelMove,
    compose,
    has_root_shape,
    is_identity,
    pixel_move,
    reshape_target,
)
from opdef.passes.onnx.guards import (
    SOME,
    permutation,
    positive_axes,
    regrouped,
    regrouping,
    reshape,
    source,
    transpose,
)
from opdef.rewrite import (
    ANY,
    FLOATS,
    KNOWN,
    PRIVATE,
    Builder,
    Const,
    Constraint,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Refuse,
    Tensor,
    Trigger,
    Value,
    Where,
    kept,
    rule,
)

first_transpose = transpose()


@rule(transpose(first_transpose["transposed"]))
def merge_transposes(m: Match, new: Builder) -> Value:
    first, second = m[first_transpose], m.root
    x, given = first.input("data"), first.attr("perm") or second.attr("perm")
    if not given:  # reversed twice
        return x
    perms = permutation(first, len(given)), permutation(second, len(given))
    if len(perms[0]) != len(perms[1]):
        raise Refuse("the two perms differ in length")
    perm = compose(*perms)
    return x if is_identity(perm) else new.op("Transpose", {"data": x}, {"perm": perm})


first = regrouping(Tensor())
REGROUPED = regrouped(first)


@rule(regrouping(Tensor()), when=lambda m: has_root_shape(m, source(m.root)))
def drop_reshape_to_same_shape(m: Match, new: Builder) -> Value:
    return source(m.root)


def _direct_target(m: Match) -> list[int] | None:
    """A target that gives the root's result straight from the first op's input."""
    if m.root.type == "Reshape" and (target := m.root.input("shape").const) is not None and target.all():
        return list(target.tolist())
    if m.root.type != "Reshape" and len(source(m.root).users) > 1:
        return None  # no node would go, and the root says more as it is
    return reshape_target(m.sizes[source(m[first])].shape, m.sizes[m.root.output()].shape)


@rule(regrouping(REGROUPED), when=lambda m: has_root_shape(m, source(m[first])))
def drop_reshape_and_back(m: Match, new: Builder) -> Value:
    return source(m[first])


@rule(regrouping(REGROUPED), when=lambda m: _direct_target(m) is not None)
def merge_reshapes(m: Match, new: Builder) -> Value:
    target = new.const(_direct_target(m) or [], "int64")
    return new.op("Reshape", {"data": source(m[first]), "shape": target})


# Without axes, Squeeze removes whichever have size 1 in that run.
LISTED = Trigger(Const(rank=1) & SOME)


def _squeezing(data: Constraint) -> OpCompat:
    return OpCompat(
        ("Squeeze", "Unsqueeze"),
        inputs={"data": data, "axes": LISTED},
        outputs={"squeezed": ANY, "expanded": ANY},
    )


first_squeeze = _squeezing(RANKED)


def _net_change(m: Match) -> tuple[list[int], list[int]]:
    """The axes that the pair removes from its input, and those that it adds to its output.

    An axis of size 1 that is added where another was removed cancels it.
    """
    rank = m[first_squeeze].input("data").meta.rank or 0
    origins: list[int | None] = list(range(rank))
    for view in (m[first_squeeze], m.root):
        listed = view.attr("axes")
        if view.type == "Squeeze":
            axes = positive_axes(listed, len(origins))
            origins = [origin for axis, origin in enumerate(origins) if axis not in axes]
        else:
            for axis in sorted(positive_axes(listed, len(origins) + len(listed))):
                origins.insert(axis, None)
    following = 0
    for axis, origin in enumerate(origins):
        if origin is None and following < rank and following not in origins:
            origin = origins[axis] = following
        following = following if origin is None else origin + 1
    removed = [axis for axis in range(rank) if axis not in origins]
    return removed, [axis for axis, origin in enumerate(origins) if origin is None]


@rule(
    _squeezing(first_squeeze["squeezed"] | first_squeeze["expanded"]),
    Where("together they only add axes, or only remove some", lambda m: not all(_net_change(m))),
)
def merge_squeezes(m: Match, new: Builder) -> Value:
    x, (removed, added) = m[first_squeeze].input("data"), _net_change(m)
    if not removed and not added:
        return x
    return new.op("Squeeze" if removed else "Unsqueeze", {"data": x, "axes": removed or added})


REDUCTIONS = (
    "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceLogSum",
    "ReduceLogSumExp", "ReduceSumSquare", "ArgMax", "ArgMin",
)  # fmt: skip

reduction = OpCompat(
    REDUCTIONS,
    inputs={"data": RANKED, "axes": KNOWN},
    attrs={"keepdims": Trigger(OneOf(0)), "noop_with_empty_axes": OneOf(0, 1), "axis": KNOWN}
    | kept("select_last_index"),
    outputs={"reduced": PRIVATE},
)


def _unsqueeze(data: Constraint) -> OpCompat:
    return OpCompat("Unsqueeze", inputs={"data": data, "axes": Const(rank=1)}, outputs={"expanded": ANY})


def _restores_reduced_axes(m: Match) -> bool:
    view = m[reduction]
    rank, restored = view.input("data").meta.rank or 0, m.root.attr("axes")
    reduced = [view.attr("axis")] if view.type.startswith("Arg") else view.attr("axes")
    if not reduced:
        reduced = [] if view.attr("noop_with_empty_axes") else list(range(rank))
    if len(reduced) != len(restored):
        return False
    return set(positive_axes(reduced, rank)) == set(positive_axes(restored, rank))


@rule(
    _unsqueeze(reduction["reduced"]), Where("it puts back the axes that were reduced", _restores_reduced_axes)
)
def keep_reduced_axes(m: Match, new: Builder) -> Value:
    return new.clone(m[reduction], keepdims=1)


pick = OpCompat(
    "Gather",
    inputs={"data": RANKED, "indices": Trigger(Const(rank=0))},
    attrs={"axis": KNOWN},
    outputs={"output": Trigger(PRIVATE)},
)


def _restores_picked_axis(m: Match) -> bool:
    rank = m[pick].input("data").meta.rank
    return positive_axes(m.root.attr("axes"), rank) == positive_axes([m[pick].attr("axis")], rank)


@rule(_unsqueeze(pick["output"]), when=_restores_picked_axis)
def keep_gathered_axis(m: Match, new: Builder) -> Value:
    return new.clone(m[pick], indices=m[pick].const("indices").reshape(1))


# The types for which onnxruntime has both ops in every opset.
split = reshape(Tensor(rank=4, dtype=FLOATS), Trigger(Tensor(rank=6)) & PRIVATE)
shuffled = transpose(split["reshaped"], PRIVATE)


def _pixel_move(m: Match) -> PixelMove | None:
    values = (m[split].input("data"), m[split].output(), m.root.output())
    start, middle, result = (m.sizes[value].shape or () for value in values)
    return pixel_move(start, middle, permutation(m[shuffled]), result)


@rule(reshape(shuffled["transposed"]), when=_pixel_move)
def fuse_pixel_move(m: Match, new: Builder) -> Value | None:
    if (move := _pixel_move(m)) is None:
        return None
    # The builder refuses CRD, the order of pixel_shuffle, in an opset where the op has no `mode`.
    attrs = {"blocksize": move.factor, "mode": None if move.order == "DCR" else move.order}
    op = "DepthToSpace" if move.kind == "shuffle" else "SpaceToDepth"
    return new.op(op, {"input": m[split].input("data")}, attrs)


PASSES = (
    Pass("transpose_transpose", [merge_transposes], "Merge a run of Transpose nodes."),
    Pass("squeeze_unsqueeze", [merge_squeezes], "Merge a run of Squeeze and Unsqueeze nodes."),
    Pass(
        "reduce_unsqueeze",
        [keep_reduced_axes, keep_gathered_axis],
        "Keep an axis that a reduction or Gather drops and Unsqueeze puts back.",
    ),
    Pass(
        "space_to_depth",
        [fuse_pixel_move],
        "Recognise Reshape, Transpose and Reshape as SpaceToDepth or DepthToSpace.",
    ),
    Pass(
        "reshape_reshape",
        [drop_reshape_to_same_shape, drop_reshape_and_back, merge_reshapes],
        "Merge a run of Reshape, Flatten, Squeeze and Unsqueeze, and remove one that keeps the shape.",
    ),
)
