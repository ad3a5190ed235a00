"""Products, convolutions, reductions, and the layers that are spelt out in terms of them."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from opdef.equivalence.proof import layout, views
from opdef.equivalence.proof.builder import Builder, Fails, axes_in, check, dims, fixed, kind, same_dtype
from opdef.equivalence.proof.elementwise import add, cast, div, mul, pointwise, real, sub
from opdef.equivalence.proof.layout import broadcast_shapes, broadcast_to, reshaped
from opdef.equivalence.proof.terms import Shape, Tensor, count, is_float
from opdef.equivalence.proof.views import Run
from opdef.graph.meta import Array
from opdef.infermeta.polynomial import Size
from opdef.infermeta.symbolic import padded


class Window(NamedTuple):
    """How a convolution or a pooling moves along the spatial axes."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    channels_last: bool = False
    # Whatever else places the windows, such as automatic padding. Padding is folded only if there is none.
    placement: Hashable = None

    def spatial(self, shape: Shape) -> Shape:
        return shape[1:-1] if self.channels_last else shape[2:]

    def rooms(self, shape: Shape) -> list[Size]:
        """How far the window can move along each axis."""
        axes = zip(self.spatial(shape), self.kernel, self.dilations, self.pads, strict=True)
        return [size + sum(pads) - dilation * (taps - 1) - 1 for size, taps, dilation, pads in axes]


class Conv(NamedTuple):
    """The parameters of a term "conv"."""

    input: Shape
    filter: tuple[int, ...]
    output: Shape
    window: Window
    groups: int
    transposed: bool


def matmul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """NumPy's product. The term's parameters are its batch, rows, depth and columns."""
    same_dtype(x, y)
    check(dims(x) and dims(y) and kind(x) in "iuf" and not (x.is_const and y.is_const))
    left, right = padded(dims(x), 2), dims(y) if len(dims(y)) > 1 else (*dims(y), 1)
    b.need_equal(left[-1], right[-2])
    batch = broadcast_shapes(b, left[:-2], right[:-2])
    shape = (*batch, *dims(x)[-2:-1], *dims(y)[1:][-1:])
    x, y = reshaped(x, left), reshaped(y, right)
    sizes: Shape
    core = layout.unbroadcast(b, y) if len(right) > 2 else y
    if all(size == 1 for size in dims(core)[:-2]) and dims(core)[-2:] == right[-2:]:
        x, y, sizes = broadcast_to(b, x, (*batch, *left[-2:])), core, (1, count(batch) * left[-2])
    else:
        x, y = broadcast_to(b, x, (*batch, *left[-2:])), broadcast_to(b, y, (*batch, *right[-2:]))
        sizes = (count(batch), left[-2])
    depth = right[-2] if isinstance(right[-2], int) else left[-1]
    return b.make("matmul", (*sizes, depth, right[-1]), [x, y], shape)


def scaled(b: Builder, x: Tensor, gain: float) -> Tensor:
    """x times an attribute, which may be more precise than x's dtype."""
    return x if gain == 1 else _by(b, "mul", x, np.array(gain, np.float64))


def shifted(b: Builder, x: Tensor, bias: float) -> Tensor:
    return _by(b, "add", x, np.array(bias, np.float64))


def _by(b: Builder, op: str, x: Tensor, exact: Array, *, rounded: bool = False) -> Tensor:
    check(is_float(x.dtype))
    near = exact.astype(x.dtype)
    operand = b.terms.constant(near if (near == exact).all() or x.is_const else exact)
    if rounded:
        b.terms.rounded.add(operand.term)
    return pointwise(b, op, x, operand, dtype=x.dtype)


def _checked(window: Window, x: Tensor) -> None:
    rank = len(dims(x)) - 2
    check(rank > 0 and is_float(x.dtype) and not x.is_const)
    check(all(len(part) == rank for part in window[:4]))
    check(min(*window.kernel, *window.strides, *window.dilations) > 0 and min(map(min, window.pads)) >= 0)


def _with_padding(b: Builder, x: Tensor, window: Window, fill: float, least: int) -> tuple[Tensor, Window]:
    """Move the padding that made x into the window, if each axis has `least` elements without it."""
    widths = layout.padding_of(x, fill)
    if widths is None or window.placement is not None:
        return x, window
    spatial = widths[1:-1] if window.channels_last else widths[2:]
    inner = layout.unpadded(x)
    others = (widths[0], widths[-1 if window.channels_last else 1])
    if others != ((0, 0), (0, 0)) or not all(isinstance(width, int) for pair in spatial for width in pair):
        return x, window
    if not all(b.case.at_most(least, size) for size in window.spatial(dims(inner))):
        return x, window
    pads = [fixed([p + r, q + s]) for (p, q), (r, s) in zip(spatial, window.pads, strict=True)]
    return inner, window._replace(pads=tuple((p, q) for p, q in pads))


def conv(
    b: Builder, x: Tensor, weights: Tensor, window: Window, groups: int, transposed: bool, least: int = 1
) -> Tensor:
    """`least` is the shortest spatial axis that the dialect's engines can pad."""
    same_dtype(x, weights)
    _checked(window, x)
    shape = tuple(fixed(dims(weights)))
    check(shape[2:] == window.kernel and min(shape) > 0 and groups > 0 and shape[0] % groups == 0)
    b.need_equal(dims(x)[-1 if window.channels_last else 1], shape[0] if transposed else shape[1] * groups)
    if not transposed:
        x, window = _with_padding(b, x, window, 0.0, least)
        rooms = zip(window.rooms(dims(x)), window.strides, strict=True)
        if window.placement is None and any(isinstance(room, int) and room <= -step for room, step in rooms):
            raise Fails
    geometry = "conv", x.shape, shape, window, groups, transposed
    b.need(*geometry)
    output = b.inferred(geometry)
    channels = shape[1] * groups if transposed else shape[0]
    check(len(output) == len(shape) and output[-1 if window.channels_last else 1] == channels)
    return b.make("conv", Conv(dims(x), shape, output, window, groups, transposed), [x, weights], output)


def pool(b: Builder, x: Tensor, window: Window, op: str) -> Tensor:
    """`op` is "max", "mean" if padding counts as zeros, or "inner mean" if it does not count."""
    _checked(window, x)
    if op == "inner mean" and window.placement is None and not any(map(any, window.pads)):
        check(all(b.case.at_most(0, room) for room in window.rooms(dims(x))))
        op = "mean"
    if op != "inner mean" and x.term.op == "pad":
        inner, wider = _with_padding(b, x, window, -math.inf if op == "max" else 0.0, 1)
        narrow = all(max(pads) < taps for pads, taps in zip(wider.pads, wider.kernel, strict=True))
        is_dense = max(window.dilations) == 1
        if narrow and is_dense and all(b.case.at_most(0, room) for room in wider.rooms(dims(inner))):
            x, window = inner, wider
    geometry = "pool", x.shape, window, op
    b.need(*geometry)
    return b.make("pool", geometry, [x], b.inferred(geometry), carries=op == "max")


def reduce(b: Builder, op: str, x: Tensor, axes: Sequence[Size], keep: bool = True) -> Tensor:
    shape = dims(x)
    reduced = axes_in(axes, len(shape))
    check(not x.is_known)
    # The runs with stride 0 are the ones that are reduced.
    pattern = views.packed(
        [Run(size, 0) for size in shape], [axis not in reduced for axis in range(len(shape))]
    )
    kept = [1 if axis in reduced else size for axis, size in enumerate(shape) if keep or axis not in reduced]
    picks = op in ("max", "min") or all(shape[axis] == 1 for axis in reduced)
    return b.make("reduce", (op, pattern), [x], tuple(kept), carries=picks)


def softmax(b: Builder, x: Tensor, first: int, last: int) -> Tensor:
    """Over the axes from `first` to `last`, taken together."""
    shape = dims(x)
    check(is_float(x.dtype) and not x.is_const)
    sizes = count(shape[:first]), count(shape[first : last + 1]), count(shape[last + 1 :])
    return b.make("softmax", sizes, [x], shape)


def along(x: Tensor, vector: Tensor, axis: int) -> Tensor:
    """A vector with one element for each index of an axis of x, laid along that axis."""
    same_dtype(x, vector)
    check(dims(vector) == (dims(x)[axis],))
    return reshaped(vector, (*dims(vector), *(1,) * (len(dims(x)) - 1 - axis % len(dims(x)))))


def batch_norm(b: Builder, x: Tensor, axis: int, statistics: Sequence[Tensor], epsilon: float) -> Tensor:
    """`statistics` are the scale, the bias, the mean and the variance."""
    check(len(dims(x)) >= 2 and is_float(x.dtype) and not x.is_const)
    check(all(one.is_const and is_float(one.dtype) and one.shape == (dims(x)[axis],) for one in statistics))
    shape = (-1, *(1,) * (len(dims(x)) - 1 - axis % len(dims(x))))
    scale, bias, mean, variance = (one.array.astype(np.float64).reshape(shape) for one in statistics)
    gain = scale / np.sqrt(variance + epsilon)
    check(np.isfinite(gain).all())
    spelt = _by(b, "add", _by(b, "mul", _by(b, "sub", x, mean), gain, rounded=True), bias)
    return b.fused("batch_norm", spelt, *statistics, b.terms.constant(np.array(epsilon)))


def standardize(b: Builder, x: Tensor, first: int, epsilon: float, *, centre: bool = True) -> Tensor:
    """Give the axes from `first` on a mean of 0 and a variance of 1. Engines do so in 32 bits at least."""
    assert x.dtype is not None
    check(is_float(x.dtype) and b.case.at_most(1, count(dims(x)[first:])))
    wide, axes = cast(b, x, np.promote_types(x.dtype, np.float32)), range(first, len(dims(x)))
    centred = sub(b, wide, reduce(b, "mean", wide, axes)) if centre else wide
    variance = reduce(b, "mean", mul(b, centred, centred), axes)
    return cast(b, div(b, centred, real(b, "sqrt", shifted(b, variance, epsilon))), x.dtype)


def gelu(b: Builder, x: Tensor, approximate: bool) -> Tensor:
    def times(y: Tensor, number: float) -> Tensor:
        return _by(b, "mul", y, np.array(number), rounded=True)

    if approximate:
        cubic = add(b, x, times(mul(b, mul(b, x, x), x), 0.044715))
        curve = real(b, "tanh", times(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = real(b, "erf", times(x, math.sqrt(0.5)))
    return b.fused("gelu", scaled(b, mul(b, x, shifted(b, curve, 1.0)), 0.5))


def swish(b: Builder, x: Tensor, gain: float = 1.0) -> Tensor:
    return b.fused("swish", mul(b, x, real(b, "sigmoid", scaled(b, x, gain))))


def hard_sigmoid(b: Builder, x: Tensor, slope: float, offset: float) -> Tensor:
    check(not x.is_const)
    line = shifted(b, scaled(b, x, slope), offset)
    return b.fused("hard_sigmoid", pointwise(b, "clamp", line, params=(0.0, 1.0)))


def hard_swish(b: Builder, x: Tensor) -> Tensor:
    check(not x.is_const)
    line = shifted(b, _by(b, "mul", x, np.array(1 / 6), rounded=True), 0.5)
    return b.fused("hard_swish", mul(b, x, pointwise(b, "clamp", line, params=(0.0, 1.0))))
