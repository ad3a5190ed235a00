"""ONNX products, convolutions, poolings, reductions and normalisations."""

from collections.abc import Hashable, Sequence

import numpy as np

from opdef.equivalence.proof import elementwise, layers, layout
from opdef.equivalence.proof.builder import (
    INT64,
    Builder,
    axis_in,
    check,
    dims,
    fixed,
    kind,
    same_dtype,
    sizes_in,
)
from opdef.equivalence.proof.layers import Window
from opdef.equivalence.proof.nodes import unnamed_outputs
from opdef.equivalence.proof.onnx.table import FLOATS, NUMBERS, SINGLE, rule
from opdef.equivalence.proof.terms import Tensor, count, is_float
from opdef.infermeta.symbolic import padded

Ints = list[int] | None

_LARGE_LOGIT = 32  # a constant beyond this, on the way to a softmax, may be a mask


def _onto(b: Builder, x: Tensor, operand: Tensor) -> Tensor:
    """An operand that may be repeated to fit x, but may not make x grow."""
    shape = dims(operand)
    check(len(shape) <= len(dims(x)))
    for size, wanted in zip(padded(shape, len(dims(x))), dims(x), strict=True):
        check(size in (1, wanted))
    return operand


@rule("MatMul", dtypes=NUMBERS)
def matmul(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    return layers.matmul(builder, a, b)


@rule("Gemm", since=7, broadcast=0, dtypes=FLOATS)
def gemm(
    builder: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    trans_a: int,
    trans_b: int,
) -> Tensor:
    check(len(dims(a)) == len(dims(b)) == 2 and {trans_a, trans_b} <= {0, 1} and is_float(a.dtype) and alpha)
    check(np.isfinite([alpha, beta]).all())  # with nothing to sum, an engine may apply beta and skip alpha
    left, right = (layout.swap_last(builder, x) if swap else x for x, swap in ((a, trans_a), (b, trans_b)))
    product = layers.matmul(builder, left, right)
    result = layers.scaled(builder, product, alpha)
    if c is not None:
        check(beta or (c.is_const and np.isfinite(c.array).all()))  # an engine may not read C if beta is 0
        result = elementwise.add(builder, result, layers.scaled(builder, _onto(builder, result, c), beta))
    return product if result == product else builder.fused("gemm", result)


@rule("com.microsoft::FusedMatMul", trans_batch_a=0, trans_batch_b=0, dtypes=SINGLE)
def fused_matmul(builder: Builder, a: Tensor, b: Tensor, alpha: float, trans_a: int, trans_b: int) -> Tensor:
    check({trans_a, trans_b} <= {0, 1} and alpha and np.isfinite(alpha))
    left, right = (layout.swap_last(builder, x) if swap else x for x, swap in ((a, trans_a), (b, trans_b)))
    return builder.fused("gemm", layers.scaled(builder, layers.matmul(builder, left, right), alpha))


def _window(
    kernel: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints, *placement: Hashable
) -> Window:
    rank = len(kernel)
    check(auto_pad == "NOTSET" or pads is None)
    pads = [0] * 2 * rank if pads is None else pads
    check(len(pads) == 2 * rank)
    steps = [(1,) * rank if given is None else tuple(given) for given in (strides, dilations)]
    automatic = auto_pad if auto_pad.startswith("SAME") else None
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    special = (automatic, *placement) if automatic or any(placement) else None
    return Window(tuple(kernel), steps[0], steps[1], pairs, placement=special)


def _biased(builder: Builder, y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    return builder.fused("bias", elementwise.add(builder, y, layers.along(y, bias, 1)))


@rule("Conv", dtypes=SINGLE)
def conv(
    builder: Builder,
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    kernel = fixed(dims(w)[2:]) if kernel_shape is None else kernel_shape
    window = _window(kernel, auto_pad, pads, strides, dilations)
    return _biased(builder, layers.conv(builder, x, w, window, group, transposed=False, least=0), b)


@rule("com.microsoft::FusedConv", z=None, activation_params=None, dtypes="f")
def fused_conv(
    builder: Builder,
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
    activation: str | None,
) -> Tensor:
    check(activation in ("Relu", "Tanh", "Sigmoid"))
    y = conv(builder, x, w, b, auto_pad, dilations, group, kernel_shape, pads, strides)
    if activation == "Relu":
        return builder.fused("activation", elementwise.clamp(builder, y, 0, np.inf))
    return builder.fused("activation", elementwise.real(builder, str(activation).lower(), y))


@rule("ConvTranspose", dtypes=SINGLE)
def conv_transpose(
    builder: Builder,
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
    output_padding: Ints,
    output_shape: Ints,
) -> Tensor:
    kernel = fixed(dims(w)[2:]) if kernel_shape is None else kernel_shape
    check(output_padding is None or len(output_padding) == len(kernel))
    check(output_shape is None or output_shape)
    extra = tuple(output_padding) if output_padding and any(output_padding) else None
    window = _window(kernel, auto_pad, pads, strides, dilations, extra, tuple(output_shape or ()))
    return _biased(builder, layers.conv(builder, x, w, window, group, transposed=True), b)


@rule("AveragePool", dtypes=SINGLE)
def average_pool(
    b: Builder,
    x: Tensor,
    auto_pad: str,
    ceil_mode: int | None,
    count_include_pad: int | None,
    dilations: Ints,
    kernel_shape: list[int],
    pads: Ints,
    strides: Ints,
) -> Tensor:
    window = _window(kernel_shape, auto_pad, pads, strides, dilations, ceil_mode or 0)
    if not all(b.case.at_most(0, room) for room in window.rooms(dims(x))) or ceil_mode:
        # What a window counts beyond the padding depends on the opset.
        window = window._replace(placement=(window.placement, b.node.version))
    return layers.pool(b, x, window, "mean" if count_include_pad else "inner mean")


@rule("MaxPool", ignores="storage_order", dtypes=SINGLE)  # that is for the indices, which must be unused
def max_pool(
    b: Builder,
    x: Tensor,
    auto_pad: str,
    ceil_mode: int | None,
    dilations: Ints,
    kernel_shape: list[int],
    pads: Ints,
    strides: Ints,
) -> Tensor:
    return layers.pool(b, x, _window(kernel_shape, auto_pad, pads, strides, dilations, ceil_mode or 0), "max")


@rule("GlobalAveragePool", dtypes=SINGLE)
def global_average_pool(b: Builder, x: Tensor) -> Tensor:
    check(len(dims(x)) >= 3 and all(b.case.at_most(1, size) for size in dims(x)[1:]))
    return b.fused("global", layers.reduce(b, "mean", x, range(2, len(dims(x)))))


@rule(
    "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp",
    dtypes=SINGLE,
)
def reduce(
    b: Builder, data: Tensor, axes: Tensor | Ints, keepdims: int, noop_with_empty_axes: int | None
) -> Tensor:
    listed = [] if axes is None else sizes_in(axes)
    check(dims(data) and (listed or not noop_with_empty_axes) and kind(data) in "iuf")
    op = b.node.type.removeprefix("Reduce").lower()
    return layers.reduce(b, op, data, listed or range(len(dims(data))), bool(keepdims))


@rule("ArgMax ArgMin", dtypes="if")
def arg_extreme(b: Builder, data: Tensor, axis: int, keepdims: int, select_last_index: int | None) -> Tensor:
    at, shape = axis_in(axis, len(dims(data))), dims(data)
    check(not data.is_known)
    sizes = count(shape[:at]), shape[at], count(shape[at + 1 :])
    b.need("something to pick from", *sizes)
    kept = (*shape[:at], *(1,) * keepdims, *shape[at + 1 :])
    return b.make("pick", (b.node.type, select_last_index or 0, sizes), [data], kept, INT64, guards=(0,))


@rule("Softmax", dtypes=FLOATS)
def softmax(b: Builder, input: Tensor, axis: int) -> Tensor:
    rank = len(dims(input))
    first = axis_in(axis, rank)
    return layers.softmax(b, input, first, first if (b.node.version or 13) >= 13 else rank - 1)


@rule("LogSoftmax", dtypes=FLOATS)
def log_softmax(b: Builder, input: Tensor, axis: int) -> Tensor:
    """Beside a mask, Softmax gives 0, and its logarithm is -inf where LogSoftmax gives a number."""
    behind = [input.term]
    for term in behind:
        check(len(behind) < 256)
        if term.op == "const" and is_float(term.dtype):
            check((abs(term.array) <= _LARGE_LOGIT).all())
        behind += term.args if term.carries else ()
    check(input.dtype != np.float16)
    return b.fused("log_softmax", elementwise.real(b, "log", softmax(b, input, axis)))


@rule("BatchNormalization", since=7, ignores="momentum", training_mode=0, spatial=1, is_test=0, dtypes=FLOATS)
def batch_norm(
    builder: Builder,
    x: Tensor,
    scale: Tensor,
    b: Tensor,
    input_mean: Tensor | None,
    input_var: Tensor | None,
    mean: Tensor | None,
    var: Tensor | None,
    epsilon: float,
) -> Tensor:
    statistics = [one for one in (scale, b, input_mean, input_var, mean, var) if one is not None]
    check(len(builder.node.output_values) == 1 and not unnamed_outputs(builder.node))
    same_dtype(x, *statistics)
    return layers.batch_norm(builder, x, 1, statistics, epsilon)


def _across(b: Builder, x: Tensor, operand: Tensor, axis: int) -> Tensor:
    """A scale or a bias. Engines differ on one that has not the shape of the normalised axes."""
    if operand.shape != dims(x)[axis:]:
        b.need("broadcast in a norm", x.shape, operand.shape, axis)
    return _onto(b, x, operand)


def _normalized(b: Builder, x: Tensor, scale: Tensor, axis: int, epsilon: float, centre: bool) -> Tensor:
    first = axis_in(axis, len(dims(x)))
    check(not x.is_const)
    return elementwise.mul(
        b, layers.standardize(b, x, first, epsilon, centre=centre), _across(b, x, scale, axis)
    )


@rule("LayerNormalization", stash_type=1, dtypes=FLOATS)
def layer_norm(
    builder: Builder, x: Tensor, scale: Tensor, b: Tensor | None, axis: int, epsilon: float
) -> Tensor:
    y = _normalized(builder, x, scale, axis, epsilon, centre=True)
    return builder.fused(
        "layer_norm", y if b is None else elementwise.add(builder, y, _across(builder, x, b, axis))
    )


@rule("RMSNormalization", stash_type=1, dtypes=FLOATS)
def rms_norm(b: Builder, x: Tensor, scale: Tensor, axis: int, epsilon: float) -> Tensor:
    return b.fused("rms_norm", _normalized(b, x, scale, axis, epsilon, centre=False))


@rule("com.microsoft::SkipLayerNormalization", dtypes="f")
def skip_layer_norm(
    b: Builder,
    input: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> Tensor:
    check(len(dims(input)) in (2, 3) and skip.shape == input.shape)
    biased = input if bias is None else elementwise.add(b, input, layers.along(input, bias, -1))
    vectors = layers.along(input, gamma, -1), beta and layers.along(input, beta, -1)
    return layer_norm(b, elementwise.add(b, biased, skip), *vectors, -1, epsilon)
