"""Reshape, transpose and reshape as pixel_shuffle or pixel_unshuffle, and cancelling the pair."""

from collections.abc import Sequence

from opdef.passes.common.constraints import WIDE
from opdef.passes.common.layout import PixelMove, Shape, pixel_move
from opdef.passes.paddle.guards import reshape, transpose, unary
from opdef.passes.paddle.layout import target_of
from opdef.rewrite import (
    ANY,
    KNOWN,
    Builder,
    Constraint,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Tensor,
    Trigger,
    Value,
    Where,
    rule,
)

_FACTORS = {"pixel_shuffle": "upscale_factor", "pixel_unshuffle": "downscale_factor"}

# Both layouts use the same transpositions. For each, where the six NCHW axes stand among the NHWC ones.
_AS_NCHW: dict[tuple[int, ...], tuple[int, ...]] = {
    (0, 1, 4, 2, 5, 3): (0, 3, 4, 5, 1, 2),
    (0, 1, 3, 5, 2, 4): (0, 5, 1, 2, 3, 4),
}

split = reshape(Trigger(Tensor(rank=4)) & Tensor(dtype=WIDE))
moved = transpose(split["Out"] & Trigger(Tensor(rank=6)))
joined = reshape(moved["Out"], Trigger(Tensor(rank=4)))


def _picked(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _move(m: Match) -> tuple[PixelMove, str] | None:
    values = (m[split].input("X"), m[split].output(), m.root.output())
    shapes: list[Shape] = [m.sizes[value].shape or () for value in values]
    source, parts, result = shapes
    axes = [axis % 6 for axis in m[moved].attr("axis")]
    if (len(source), len(parts), len(result)) != (4, 6, 4):
        return None
    # What the first reshape makes of an empty tensor cannot matter, as the last one sets each size again.
    copies = {axis: source[axis] for axis, size in enumerate(target_of(m[split])[:4]) if size == 0}
    parts = [copies.get(axis, size) for axis, size in enumerate(parts)]
    forms = {"NCHW": pixel_move(source, parts, axes, result)}
    if order := _AS_NCHW.get(tuple(axes)):
        source, result = (_picked(shape, (0, 3, 1, 2)) for shape in (source, result))
        forms["NHWC"] = pixel_move(source, _picked(parts, order), axes, result)
    return next(((move, layout) for layout, move in forms.items() if move and move.order == "CRD"), None)


@rule(joined, Where("it moves square blocks in the order that Paddle's op does", _move))
def fuse_pixel_shuffle(m: Match, new: Builder) -> Value | None:
    if (found := _move(m)) is None:
        return None
    move, layout = found
    op = f"pixel_{move.kind}"
    return new.op(op, {"X": m[split].input("X")}, {_FACTORS[op]: move.factor, "data_format": layout})


def _pixel_op(x: Constraint) -> OpCompat:
    guard = unary(tuple(_FACTORS), x, ANY).add_attr("data_format", OneOf("NCHW", "NHWC"))
    return guard.add_attr("upscale_factor", KNOWN).add_attr("downscale_factor", KNOWN)


first = _pixel_op(Tensor())


def _have_same_settings(m: Match) -> bool:
    one, other = ((view.attr(_FACTORS[view.type]), view.attr("data_format")) for view in (m[first], m.root))
    return one == other


@rule(
    _pixel_op(first["Out"]),
    Where("both have the same factor and data_format", _have_same_settings),
    when=lambda m: m.root.type != m[first].type,
)
def cancel_pixel_shuffles(m: Match, new: Builder) -> Value:
    return m[first].input("X")


PASS = Pass(
    "pixel_shuffle",
    [fuse_pixel_shuffle, cancel_pixel_shuffles],
    "Turn reshape, transpose, reshape into pixel_shuffle or pixel_unshuffle, and cancel the pair.",
)
