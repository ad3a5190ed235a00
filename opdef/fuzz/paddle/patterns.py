"""Paddle patterns: what optimisers commonly rewrite, each in a form where the rewrite is valid."""

import math
from typing import Any

from opdef.fuzz.seeds import algebra
from opdef.fuzz.seeds.sketch import Expr, Sketches, const, op, w, x

INT32, INT64, FLOAT, DOUBLE = 2, 3, 5, 6
END = 2**31 - 1


def graphs() -> Sketches:
    for family in (convolutions, products, activations, views, settings, no_ops):
        yield from family()
    yield from algebra.graphs(op.relu)


def image() -> Expr:
    return x(2, 4, 4, 4)


def conv(data: Expr) -> Expr:
    return op.conv2d(data, w(4, 4, 3, 3), paddings=[1, 1])


def depthwise(data: Expr) -> Expr:
    return op.depthwise_conv2d(data, w(4, 1, 3, 3), paddings=[1, 1], groups=4)


def deconv(data: Expr) -> Expr:
    return op.conv2d_transpose(data, w(4, 4, 3, 3), paddings=[1, 1])


def batch_norm(data: Expr) -> Expr:
    return op.batch_norm(X=data, Scale=w(4), Bias=w(4), Mean=w(4), Variance=w(4, positive=True), is_test=True)


def add_bias(data: Expr) -> Expr:
    return op.elementwise_add(data, w(4), axis=1)


def scale(data: Expr, factor: float = 1.5, bias: float = 0.0) -> Expr:
    return op.scale(data, scale=factor, bias=bias)


def reshape(data: Expr, *shape: int) -> Expr:
    return op.reshape2(data, shape=list(shape))


def transpose(data: Expr, *order: int) -> Expr:
    return op.transpose2(data, axis=list(order))


def cast(data: Expr, source: int, target: int) -> Expr:
    return op.cast(data, in_dtype=source, out_dtype=target)


def mean(data: Expr) -> Expr:
    return op.reduce_mean(data, dim=[-1], keep_dim=True)


def dropout(data: Expr, **attrs: Any) -> Expr:
    return op.dropout(data, is_test=True, dropout_prob=0.25, **attrs)


def convolutions() -> Sketches:
    for name, layer in (("conv", conv), ("depthwise", depthwise), ("deconv", deconv)):
        yield f"{name}_bn", batch_norm(layer(image()))
        yield f"{name}_bias_bn", batch_norm(add_bias(layer(image())))
        yield f"{name}_reshaped_bias", layer(image()) + reshape(w(4), 1, 4, 1, 1)
        yield f"{name}_scale", scale(layer(image()))
    yield "conv_bias", add_bias(conv(image()))
    yield "conv_reshaped_bias_bn", batch_norm(conv(image()) + reshape(w(4), 1, 4, 1, 1))
    yield "conv_bias_scale", scale(add_bias(conv(image())), bias=0.5)
    yield "conv_mul", conv(image()) * w(1, 4, 1, 1)
    yield "conv_bias_affine", add_bias(conv(image())) * 1.5 + 0.5
    yield "conv_affine_channel", op.affine_channel(conv(image()), w(4), w(4), data_layout="NCHW")
    yield "scale_conv", conv(scale(image()))
    yield "scale_conv_bias", add_bias(op.conv2d(scale(image(), bias=0.5), w(4, 4, 3, 3)))
    yield "conv_scale_bn", batch_norm(scale(conv(image()), bias=0.5))
    yield "conv_squeeze_bn", batch_norm(op.squeeze2(conv(x(2, 4, 1, 4)), axes=[2]))
    yield "conv_residual_relu", op.relu(conv(image()) + conv(image()))
    yield "conv_leaky_relu", op.leaky_relu(conv(image()), alpha=0.25)
    yield "conv_clip", op.clip(conv(image()), min=-0.5, max=1.0)
    yield "conv_hard_sigmoid", op.hard_sigmoid(conv(image()))
    yield "conv_gelu", op.gelu(conv(image()))
    yield "convs_concat_relu", op.relu(op.concat(conv(image()), conv(image()), axis=1))
    yield "bn_relu", op.relu(batch_norm(image()))
    yield "bn_scale", scale(batch_norm(image()), bias=0.5)


def products() -> Sketches:
    a, b, batch, heads = x(4, 4), x(4, 4), x(2, 4, 4), image()
    linear = op.matmul_v2(a, w(4, 4)) + w(4)
    yield "linear", linear
    yield "batched_linear", op.matmul_v2(batch, w(4, 4)) + w(4)
    yield "linear_relu_linear", op.relu(op.matmul_v2(op.relu(linear), w(4, 4)) + w(4))
    yield "linear_gelu", op.gelu(linear)
    yield "linear_scale", scale(linear)
    yield "linear_bn", batch_norm(linear)
    yield "linear_mul", linear * w(4)
    yield "linear_affine_channel", op.affine_channel(linear, w(4), w(4), data_layout="NCHW")
    yield "linear_reshape", reshape(linear, 2, 8)
    yield "matmul_scale_bn", batch_norm(scale(op.matmul_v2(a, w(4, 4)), bias=0.5))
    yield "flattening_mul_scale", scale(op.mul(a, w(4, 4)))
    yield "mul_add", op.elementwise_add(op.mul(a, w(4, 4)), w(4), axis=1)
    for name, product in (("matmul", op.matmul_v2), ("old_matmul", op.matmul)):
        yield f"{name}_scale", scale(product(a, w(4, 4)))
        yield f"scale_{name}", product(scale(a), b)
        yield f"transpose_{name}", product(batch, transpose(x(2, 4, 4), 0, 2, 1))
        yield f"squeeze_{name}", product(op.squeeze2(x(4, 4, 1, 1), axes=[2, 3]), w(4, 4)) + w(4)
        yield f"reshape_{name}", product(reshape(x(4, 4, 1, 1), 4, 4), w(4, 4)) + w(4)
    yield "scale_matmul_weight", op.matmul_v2(scale(a), w(4, 4))
    yield "scale_second_matmul", op.matmul(a, scale(b))
    yield "matmul_of_inputs_scale", scale(op.matmul(a, b))
    yield "weight_first_matmul_scale", scale(op.matmul_v2(w(4, 4), b))
    yield "matmul_transpose", transpose(op.matmul_v2(a, b), 1, 0)
    yield "batched_matmul_transpose", transpose(op.matmul_v2(x(4, 4, 4), x(4, 4, 4)), 0, 2, 1)
    yield "transpose_first_matmul", op.matmul_v2(transpose(a, 1, 0), b)
    yield "matmul_residual", op.matmul_v2(a, b) + x(4, 4)
    yield "matmul_tanh", op.tanh(op.matmul_v2(a, b))
    yield "matmul_reshape_add", reshape(op.matmul_v2(a, w(4, 4)), 2, 2, 4) + w(4)
    yield "split_heads_matmul", op.matmul_v2(transpose(reshape(x(2, 4, 16), 2, 4, 4, 4), 0, 2, 1, 3), heads)
    yield "matmul_join_heads", reshape(transpose(op.matmul_v2(heads, image()), 0, 2, 1, 3), 0, 0, 16)


def activations() -> Sketches:
    a, b = x(4, 4, 4), x(4, 4, 4)
    yield "scale_scale", scale(scale(a, 1.5, 0.5), -0.75, 0.25)
    yield "scale_add", scale(a, 1.5, 0.5) + w(4)
    yield "add_scale", scale(a + b)
    yield "add_relu", op.relu(a + b)
    yield "mul_leaky_relu", op.leaky_relu(a * b, alpha=0.25)
    yield "softplus_tanh", op.tanh(op.softplus(a))
    yield "relu_relu", op.relu(op.relu(a))
    yield "relu_clip", op.clip(op.relu(a), min=-0.5, max=1.0)
    yield "clip_clip", op.clip(op.clip(a, min=-1.0, max=1.0), min=-0.5, max=1.5)
    yield "hard_swish", a * op.clip(a + 3.0, min=0.0, max=6.0) / 6.0
    gate = op.relu6(scale(a, 1.0, 3.0))
    yield "hard_swish_by_scale", scale(a * gate, 1 / 6)
    yield "hard_swish_divided", a * op.clip(scale(a, 1.0, 3.0), min=0.0, max=6.0) / 6.0
    yield "hard_swish_sixth_first", a / 6.0 * gate
    yield "hard_swish_scaled_first", scale(a, 1 / 6) * gate
    bounded = op.brelu(scale(a, 1.0, 3.0), t_min=0.0, t_max=6.0)
    yield "hard_swish_by_brelu", scale(a * bounded, 1 / 6)
    yield "hard_sigmoid_by_brelu", scale(bounded, 1 / 6)
    yield "hard_sigmoid_clipped", scale(op.clip(scale(a, 1.0, 3.0), min=0.0, max=6.0), 1 / 6)
    yield "hard_sigmoid_by_scale", scale(gate, 1 / 6)
    yield "hard_sigmoid_divided", gate / 6.0
    yield "hard_sigmoid_by_clip", op.clip(scale(a, 0.25, 0.5), min=0.0, max=1.0)
    yield "hard_sigmoid_mul", a * op.hard_sigmoid(a, slope=1 / 6, offset=0.5)
    yield "silu", a * op.sigmoid(a)
    yield "gelu", scale(a * scale(op.erf(scale(a, 1 / math.sqrt(2))), 1.0, 1.0), 0.5)
    centred = a - mean(a)
    yield "layer_norm", centred / op.sqrt(mean(centred**2.0) + 1e-5) * w(4) + w(4)
    variance = scale(mean(op.pow(centred, factor=2.0)), 1.0, 1e-5)
    yield "layer_norm_by_attributes", centred / op.sqrt(variance) * w(4) + w(4)
    yield "layer_norm_by_rsqrt", centred * w(4) * op.rsqrt(variance)
    yield "layer_norm_by_inverse", centred * (1.0 / op.pow(variance, factor=0.5))
    yield "layer_norm_by_powers", centred * op.pow(scale(mean(op.square(centred)), 1.0, 1e-5), factor=-0.5)
    yield "layer_norm_scale", scale(op.layer_norm(a, w(4), w(4), begin_norm_axis=2), bias=0.5)
    yield "layer_norm_by_mul", centred / op.sqrt(scale(mean(centred * centred), 1.0, 1e-5))
    yield "layer_norm_affine", op.layer_norm(a, w(4), w(4), begin_norm_axis=2) * w(4) + w(4)


def views() -> Sketches:
    cube = x(3, 3, 3)
    yield "reshape_reshape", reshape(reshape(x(2, 3, 4), 6, 4), 3, 2, 4)
    yield (
        "flatten_reshape",
        reshape(op.flatten_contiguous_range(x(2, 3, 4), start_axis=1, stop_axis=2), -1, 2),
    )
    yield "reshape_and_back", op.relu(reshape(reshape(x(4, 6), 0, 2, 3), 0, -1))
    yield "reshapes_copying_batch", reshape(reshape(x(4, 12), 0, 3, 4), 0, 2, 6)
    yield "transpose_transpose", transpose(transpose(cube, 1, 2, 0), 0, 2, 1)
    yield "transpose_cancelled", op.relu(transpose(transpose(cube, 1, 2, 0), 2, 0, 1))
    yield "transpose_reshape", reshape(transpose(cube, 1, 2, 0), 9, 3)
    yield "transpose_unsqueeze", op.unsqueeze2(transpose(cube, 1, 2, 0), axes=[1])
    yield "mul_unsqueeze", op.unsqueeze2(cube * x(3, 3, 3), axes=[1])
    yield "squeeze_transpose", transpose(op.squeeze2(x(3, 1, 3, 3), axes=[1]), 1, 2, 0)
    yield "squeeze_unsqueeze", op.relu(op.unsqueeze2(op.squeeze2(x(3, 1, 3), axes=[1]), axes=[1]))
    yield "cast_cast", op.relu(cast(cast(cube, FLOAT, DOUBLE), DOUBLE, FLOAT))
    yield "cast_integers", cast(cast(x(4, 4, dtype="int32"), INT32, INT64), INT64, FLOAT)
    yield "shuffle_channels", reshape(transpose(reshape(image(), 2, 2, 2, 4, 4), 0, 2, 1, 3, 4), 2, 4, 4, 4)
    for name, source, order, result in (
        ("pixel_unshuffle", (1, 2, 4, 4), (0, 1, 3, 5, 2, 4), (1, 8, 2, 2)),
        ("pixel_shuffle", (1, 8, 2, 2), (0, 1, 4, 2, 5, 3), (1, 2, 4, 4)),
        ("pixel_unshuffle_nhwc", (1, 4, 4, 2), (0, 1, 3, 5, 2, 4), (1, 2, 2, 8)),
        ("pixel_shuffle_nhwc", (1, 2, 2, 8), (0, 1, 4, 2, 5, 3), (1, 4, 4, 2)),
    ):
        yield name, reshape(transpose(reshape(x(*source), 1, 2, 2, 2, 2, 2), *order), *result)
    yield (
        "shuffle_unshuffle",
        op.pixel_unshuffle(op.pixel_shuffle(image(), upscale_factor=2), downscale_factor=2),
    )
    yield (
        "unshuffle_shuffle",
        op.pixel_shuffle(op.pixel_unshuffle(image(), downscale_factor=2), upscale_factor=2),
    )
    yield "shape", op.shape(op.relu(cube))
    yield "reshape_as", op.reshape2(x(27), Shape=op.shape(cube), shape=[3, 3, 3])


def settings() -> Sketches:
    a, open_ = x(4, 4), x("batch", 4)

    def integers(*values: int) -> Expr:
        return const(values, "int32")

    def size(axis: int) -> Expr:
        return op.slice(op.shape(open_), axes=[0], starts=[axis], ends=[axis + 1], infer_flags=[1])

    yield "shape_slice", size(1)
    yield (
        "reshape_by_batch",
        op.reshape2(open_, ShapeTensor=[size(0), integers(2), integers(2)], shape=[-1, 2, 2]),
    )
    stacked = op.stack(op.reshape2(size(0), shape=[]), const(2, "int32"), const(2, "int32"))
    yield "reshape_by_stack", op.reshape2(open_, Shape=stacked, shape=[-1, 2, 2])
    yield "tensor_scale", op.scale(a, ScaleTensor=1.5)
    yield "tensor_pow", op.pow(a, FactorTensor=2.0)
    yield "tensor_clip", op.clip(a, Min=-0.5, Max=1.0, min=-1.0, max=2.0)
    yield "tensor_concat", op.concat(a, x(4, 4), AxisTensor=integers(1))
    yield "tensor_reshape", op.reshape2(a, Shape=integers(2, 8), shape=[2, 8])
    yield "tensor_unsqueeze", op.unsqueeze2(a, AxesTensor=integers(1))
    yield "tensor_expand", op.expand_v2(a, Shape=integers(2, 4, 4), shape=[2, 4, 4])
    yield "tensor_tile", op.tile(a, RepeatTimes=integers(2, 1), repeat_times=[2, 1])
    yield (
        "tensor_slice",
        op.slice(a, StartsTensor=integers(1), EndsTensor=integers(3), axes=[1], infer_flags=[-1]),
    )


def no_ops() -> Sketches:
    a = op.tanh(x(1, 4))
    for name, same in {
        "assign": op.assign(a),
        "dropout": dropout(a, dropout_implementation="upscale_in_train"),
        "scale": scale(a, 1.0),
        "cast": cast(a, FLOAT, FLOAT),
        "reshape": reshape(a, 0, 4),
        "flatten": op.flatten_contiguous_range(a, start_axis=1, stop_axis=1),
        "transpose": transpose(a, 0, 1),
        "pow": op.pow(a, factor=1.0),
        "concat": op.concat(a),
        "sum": op.sum(a),
        "expand": op.expand_v2(a, shape=[1, 4]),
        "tile": op.tile(a, repeat_times=[1, 1]),
        "pad": op.pad(a, paddings=[0, 0, 0, 0]),
        "slice": op.slice(a, axes=[1], starts=[0], ends=[END], infer_flags=[1]),
    }.items():
        yield f"no_op_{name}", op.sigmoid(same)
    yield "no_op_pad3d", op.sigmoid(op.pad3d(op.tanh(x(1, 2, 3, 3, 3)), paddings=[0] * 6))
    a = op.tanh(x(4, 4))
    yield "scaling_dropout", op.sigmoid(dropout(a))
    yield "two_dropouts", dropout(a) - dropout(a)
    yield "same_attributes", op.softmax(a, axis=0) - op.softmax(a, axis=0) * a
    yield "fold_fill", a + scale(op.fill_constant(shape=[4], value=0.5), 1.5, 0.25)
    yield "two_random_draws", a + op.uniform_random(shape=[4, 4]) - op.uniform_random(shape=[4, 4])
