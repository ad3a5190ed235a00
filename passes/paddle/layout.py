"""Merging reshapes and transposes."""

from opdef.graph.meta import Shape
from opdef.passes.common.layout import compose, reshape_target, same_shape_given_size
from opdef.passes.paddle.guards import reshape, transpose
from opdef.rewrite import ANY, Builder, Match, NodeView, Pass, Refuse, Value, Where, rule

_RESHAPES = ("reshape2", "reshape")


def named_shape(value: Value) -> Shape:
    """The shape, with a name for each unknown size so that it can be followed through reshapes."""
    if value.meta.shape is None:
        raise Refuse("the rank of its input is unknown")
    return tuple(f"axis {axis}" if dim is None else dim for axis, dim in enumerate(value.meta.shape))


def _copied_axes(view: NodeView, before: int) -> dict[int, int]:
    """For each output axis that just repeats an input axis, that axis."""
    if view.type in _RESHAPES:
        return {axis: axis for axis, size in enumerate(view.attr("shape")[:before]) if size == 0}
    if view.type == "flatten_contiguous_range" and before:
        start, stop = view.attr("start_axis") % before, view.attr("stop_axis") % before
        outside = (axis for axis in range(before) if axis < start or axis > stop or start == stop)
        return {axis if axis < start else axis - stop + start: axis for axis in outside}
    if view.type in ("squeeze2", "unsqueeze2"):
        # Both keep the order of the axes that may be longer than 1.
        shapes = (value.meta.shape or () for value in (view.output(), view.input("X")))
        outputs, inputs = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in shapes)
        return dict(zip(outputs, inputs, strict=True)) if len(outputs) == len(inputs) else {}
    return {}


def reshaped(view: NodeView, source: Shape) -> Shape:
    """The output's shape, with the names that `source` gives to the input's sizes."""
    shape = view.output().meta.shape
    if shape is None:
        raise Refuse("the rank of its result is unknown")
    copied = _copied_axes(view, len(source))
    return tuple(
        source[copied[axis]] if dim is None and axis in copied else dim for axis, dim in enumerate(shape)
    )


def _targets(*views: NodeView) -> list[list[int]]:
    return [view.attr("shape") for view in views if view.type in _RESHAPES]


def _runs_empty(*views: NodeView) -> bool:
    return not any(0 in target and -1 in target for target in _targets(*views))


def keeps_empty_sizes(*views: NodeView) -> bool:
    """Whether an empty tensor comes out of these ops with the shape that `reshaped` gives.

    For an empty input, Paddle reads each 0 of a target as the size 0, not as a copy. Where there is one,
    that is the same, as it is the size that makes the tensor empty.
    """
    if views[0].input("X").meta.size or not _runs_empty(*views):
        return True
    return all(target.count(0) <= 1 for target in _targets(*views)[-1:])


def _keeps_shape(m: Match) -> bool:
    source = named_shape(m.root.input("X"))
    return same_shape_given_size(source, reshaped(m.root, source)) and keeps_empty_sizes(m.root)


@rule(reshape(out=ANY), when=_keeps_shape)
def drop_reshape(m: Match, new: Builder) -> Value:
    return m.root.input("X")


def _ends(first: NodeView, second: NodeView) -> tuple[Shape, Shape]:
    source = named_shape(first.input("X"))
    return source, reshaped(second, reshaped(first, source))


undone = reshape(out=ANY)


def _cancel(m: Match) -> bool:
    return same_shape_given_size(*_ends(m[undone], m.root)) and keeps_empty_sizes(m[undone], m.root)


@rule(reshape(undone["Out"], ANY), when=_cancel)
def cancel_reshapes(m: Match, new: Builder) -> Value:
    return m[undone].input("X")


inner = reshape()
outer = reshape(inner["Out"], ANY)


def _merged_target(m: Match) -> list[int] | None:
    pair, own = (m[inner], m.root), _targets(m.root)
    if own and 0 not in own[0]:
        return list(own[0])
    target = reshape_target(*_ends(*pair), empty_runs=_runs_empty(*pair))
    if target is None or [target] == own or not _runs_empty(*pair):
        return target
    return target if keeps_empty_sizes(*pair) and target.count(0) <= 1 else None


@rule(outer, Where("one constant target gives the same shape in every run", _merged_target))
def merge_reshapes(m: Match, new: Builder) -> Value:
    return new.op("reshape2", {"X": m[inner].input("X")}, {"shape": _merged_target(m)})


first = transpose(out=ANY)


@rule(
    transpose(first["Out"], out=ANY),
    Where("both have the same rank", lambda m: len(m[first].attr("axis")) == len(m.root.attr("axis"))),
)
def merge_transposes(m: Match, new: Builder) -> Value:
    return new.clone(m.root, X=m[first].input("X"), axis=compose(m[first].attr("axis"), m.root.attr("axis")))


PASS = Pass(
    "layout",
    [drop_reshape, cancel_reshapes, merge_reshapes, merge_transposes],
    "Merge reshapes, and transposes, that follow each other.",
)
