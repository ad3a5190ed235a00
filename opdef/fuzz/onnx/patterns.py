"""ONNX patterns: what optimisers commonly rewrite, each in a form where the rewrite is valid.

Sizes are mostly equal, so that a pass which takes one axis for another still writes a model that runs.
"""

import math
from typing import Any

import numpy as np

from opdef.fuzz.seeds import algebra
from opdef.fuzz.seeds.sketch import AtOpset, Body, Call, Expr, Sketches, const, fed, op, w, x

HALF, FLOAT, DOUBLE, INT32, INT64 = 10, 1, 11, 6, 7
END = np.iinfo(np.int64).max


def graphs() -> Sketches:
    for family in (
        convolutions,
        products,
        activations,
        norms,
        views,
        slices,
        shapes,
        no_ops,
        flow,
        pairs,
        tables,
    ):
        yield from family()
    yield from algebra.graphs(op.Relu)


def image() -> Expr:
    return x(2, 4, 4, 4)


def conv(data: Expr, bias: bool = True) -> Expr:
    return op.Conv(data, w(4, 4, 3, 3), w(4) if bias else None, pads=[1, 1, 1, 1], kernel_shape=[3, 3])


def deconv(data: Expr, bias: bool = True) -> Expr:
    return op.ConvTranspose(data, w(4, 4, 3, 3), w(4) if bias else None, pads=[1, 1, 1, 1])


def batch_norm(data: Expr) -> Expr:
    return op.BatchNormalization(data, w(4), w(4), w(4), w(4, positive=True))


def gemm(data: Expr, **attrs: Any) -> Expr:
    return op.Gemm(data, w(4, 4), w(4), **attrs)


def pad(data: Expr, value: float | None = None) -> Expr:
    return op.Pad(data, [0, 0, 1, 1, 0, 0, 1, 1], value)


def convolutions() -> Sketches:
    for name, layer in (("conv", conv), ("deconv", deconv)):
        yield f"{name}_bn", batch_norm(layer(image()))
        yield f"{name}_add", layer(image(), bias=False) + w(4, 1, 1)
        yield f"{name}_mul", layer(image()) * w(1, 4, 1, 1)
    yield "conv_bias_add", conv(image()) + w(1, 4, 1, 1)
    yield "conv_no_bias_bn", batch_norm(conv(image(), bias=False))
    yield "conv_scalar_affine", conv(image()) * 1.5 + 0.5
    yield "scalar_affine_conv", op.Conv(image() * 1.5 + 0.5, w(4, 4, 1, 1), w(4))
    yield "mul_conv", conv(image() * w(4, 1, 1))
    yield "bn_conv", op.Conv(batch_norm(image()), w(4, 4, 1, 1), w(4))
    yield "bn_mul", batch_norm(image()) * w(4, 1, 1)
    yield "bn_add", batch_norm(image()) + w(4, 1, 1)
    yield "bn_bn", batch_norm(batch_norm(image()))
    yield "conv_zero_bias", op.Conv(image(), w(4, 4, 1, 1), [0.0] * 4)
    yield "conv_relu", op.Relu(conv(image()))
    yield "conv_clip", op.Clip(conv(image()), 0.0, 6.0)
    yield "conv_hard_sigmoid", op.HardSigmoid(conv(image()))
    yield "conv_residual_relu", op.Relu(conv(image()) + image())
    yield "conv_1d_residual_relu", op.Relu(op.Conv(x(2, 4, 4), w(4, 4, 1), w(4)) + x(2, 4, 4))
    yield "deconv_zero_bias", op.ConvTranspose(image(), w(4, 4, 1, 1), [0.0] * 4)
    yield "conv_same_padding", op.Conv(image(), w(4, 4, 3, 3), auto_pad="SAME_UPPER")
    yield "conv_pool", op.AveragePool(conv(image()), kernel_shape=[2, 2])
    yield "conv_resize", op.Resize(conv(image()), None, [1.0, 1.0, 2.0, 2.0])
    yield (
        "region_pool",
        op.MaxRoiPool(image(), [[0.0, 0.0, 0.0, 5.0, 5.0]], pooled_shape=[2, 2], spatial_scale=0.5),
    )
    yield "pad_conv", op.Conv(pad(image()), w(4, 4, 3, 3))
    yield "uneven_pad_conv", conv(op.Pad(image(), [0, 0, 2, 1, 0, 0, 0, 1]))
    yield "pad_pad", pad(pad(image()))
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    yield "pad_average_pool", op.AveragePool(pad(image()), **window)
    yield "pad_max_pool", op.MaxPool(pad(image(), -math.inf), **window)
    yield "relu_pad_max_pool", op.MaxPool(pad(op.Relu(image()), 0.0), **window)
    odd, halving = x(2, 4, 5, 5), {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield "odd_pad_average_pool", AtOpset(19, op.AveragePool(pad(odd), count_include_pad=1, **halving))
    yield "odd_pad_max_pool", op.MaxPool(pad(odd, -math.inf), **halving)
    integers = op.Pad(x(1, 2, 4, 4, dtype="uint8"), [0, 0, 1, 1, 0, 0, 1, 1])
    yield "pad_conv_integer", op.ConvInteger(integers, const(np.arange(16).reshape(2, 2, 2, 2), "uint8"))


def products() -> Sketches:
    a, b, batch = x(4, 4), x(4, 4), x(2, 4, 4)
    yield "matmul_add", op.MatMul(a, w(4, 4)) + w(4)
    yield "batched_matmul_add", op.MatMul(batch, w(4, 4)) + w(4)
    yield "matmul_residual", op.MatMul(a, w(4, 4)) + b
    yield "matmul_mul", op.MatMul(a, w(4, 4)) * w(4)
    yield "matmul_scale", op.MatMul(a, b) / 2.0
    yield "scale_matmul", op.MatMul(a * 0.5, b)
    yield "matmul_matmul", op.MatMul(op.MatMul(a, w(4, 4)), w(4, 4))
    yield "matmul_bn", batch_norm(op.MatMul(a, w(4, 4)))
    yield "matmul_slice", op.MatMul(op.Slice(batch, [0], [2], [1]), w(4, 4))
    yield "gemm_bn", batch_norm(gemm(a))
    yield "gemm_mul", gemm(a, transB=1) * w(4)
    yield "gemm_add", gemm(a, transB=1) + w(4)
    yield "gemm_reshape_mul", op.Reshape(gemm(a, transB=1), [2, 2, 4]) * w(4)
    yield "gemm_reshape_add", op.Reshape(gemm(a, transB=1), [2, 2, 4]) + w(4)
    yield "gemm_no_bias_add", op.Gemm(a, w(4, 4)) + w(4)
    yield "gemm_sum", op.Sum(op.Gemm(a, w(4, 4)), b)
    yield "gemm_activation", op.LeakyRelu(gemm(a))
    yield "gemm_zero_bias", op.Gemm(a, w(4, 4), [0.0] * 4)
    yield "gemm_transpose", op.Transpose(op.Gemm(a, b), perm=[1, 0])
    yield "transpose_gemm", gemm(op.Transpose(a, perm=[1, 0]))
    yield "transpose_second_gemm", op.Gemm(a, op.Transpose(b, perm=[1, 0]))
    yield "transpose_second_matmul", op.MatMul(a, op.Transpose(b, perm=[1, 0]))
    yield "transpose_matmul", op.MatMul(op.Transpose(a, perm=[1, 0]), b)
    yield "batched_transpose_matmul", op.MatMul(x(4, 4, 4), op.Transpose(x(4, 4, 4), perm=[0, 2, 1]))
    yield "reshape_matmul_reshape", op.Reshape(op.MatMul(op.Reshape(batch, [8, 4]), w(4, 4)), [2, 4, 4])
    both = op.MatMul(op.Reshape(x(1, 2, 4, 4), [2, 4, 4]), op.Reshape(x(1, 2, 4, 4), [2, 4, 4]))
    yield "reshapes_matmul_reshape", op.Reshape(both, [1, 2, 4, 4])
    yield "three_projections", [op.Relu(op.MatMul(batch, w(4, 4))) for _ in range(3)]
    yield (
        "reshape_left_matmul_reshape",
        op.Reshape(op.MatMul(op.Reshape(x(1, 2, 4, 4), [2, 4, 4]), b), [1, 2, 4, 4]),
    )
    yield "reshape_gemm_reshape", op.Reshape(gemm(op.Reshape(batch, [8, 4])), [2, 4, 4])
    table = w(6, 4)
    yield (
        "tied_weights",
        op.MatMul(op.Gather(table, fed([[1, 5], [0, 3]], "int64")), op.Transpose(table, perm=[1, 0])),
    )
    yield "einsum", op.Einsum(batch, x(2, 4, 4), equation="bij,bjk->bik")


def activations() -> Sketches:
    a = x(4, 4, 4)
    yield "relu_clip", op.Clip(op.Relu(a), -0.5, 1.0)
    yield "clip_relu", op.Relu(op.Clip(a, -0.5, 1.0))
    yield "clip_clip", op.Clip(op.Clip(a, -1.0, 1.0), -0.5, 1.5)
    yield "relu_relu", op.Relu(op.Relu(a))
    yield "floor_floor", op.Floor(op.Floor(a)) * a
    yield "neg_neg", op.Neg(op.Neg(a)) * a
    yield "min_min", op.Min(op.Min(a, 1.0), 0.5)
    yield "max_max", op.Max(op.Max(a, -1.0), 0.5)
    yield "min_max", op.Max(op.Min(a, 1.0), -0.5)
    yield "max_min", op.Min(op.Max(a, -0.5), 1.0)
    yield "softmax_log", op.Log(op.Softmax(a, axis=2))
    yield "exp_argmax", op.ArgMax(op.Exp(a), axis=1)
    yield "softmax_argmax", op.ArgMax(op.Softmax(a, axis=1), axis=1)
    yield "add_softmax", op.Softmax(a + x(4, 4))
    yield "silu", a * op.Sigmoid(a * 1.702)
    yield "hard_swish", a * op.Clip(a + 3.0, 0.0, 6.0) / 6.0
    yield "hard_sigmoid", op.Clip(a + 3.0, 0.0, 6.0) / 6.0
    yield "hard_sigmoid_mul", a * op.HardSigmoid(a, alpha=1 / 6, beta=0.5)
    erf = op.Erf(a / math.sqrt(2)) + 1.0
    yield "gelu", AtOpset(20, a * erf * 0.5)
    yield "gelu_half_first", AtOpset(20, a * 0.5 * erf)
    yield "gelu_half_inside", AtOpset(20, a * (erf * 0.5))
    yield "gelu_by_mul", AtOpset(20, a * (op.Erf(a * math.sqrt(0.5)) + 1.0) * 0.5)
    biased = a + w(4)
    yield "bias_gelu", biased * (op.Erf(biased / math.sqrt(2)) + 1.0) * 0.5
    tanh = op.Tanh((a + a**3.0 * 0.044715) * math.sqrt(2 / math.pi)) + 1.0
    yield "gelu_tanh", AtOpset(20, a * 0.5 * tanh)
    cubic = op.Tanh(a * math.sqrt(2 / math.pi) * (a * 0.044715 * a + 1.0)) + 1.0
    yield "gelu_tanh_by_mul", op.Neg(cubic * (a * 0.5))
    yield "swiglu", a * op.Sigmoid(a) * x(4, 4, 4)
    yield "not_where", op.Where(op.Not(op.Less(a, 0.5)), a, x(4, 4, 4))
    yield "nan_guard", op.Where(op.IsNaN(a), 0.0, a)
    yield "self_comparison", op.Where(op.Equal(a, a), a, 0.0)
    yield "not_not", op.Not(op.Not(x(4, dtype="bool")))


def norms() -> Sketches:
    a = x(4, 4, 4)
    centred = a - op.ReduceMean(a, [-1])
    deviation = op.Sqrt(op.ReduceMean(centred**2.0, [-1]) + 1e-5)
    yield "layer_norm", centred / deviation * w(4) + w(4)
    yield "layer_norm_by_reciprocal", centred * op.Reciprocal(deviation)
    yield "layer_norm_by_mul", centred / op.Sqrt(op.ReduceMean(centred * centred, [-1]) + 1e-5) * w(4)
    yield "rms_norm", AtOpset(23, a / op.Sqrt(op.ReduceMean(a**2.0, [-1]) + 1e-5) * w(4))
    by_attribute = a - op.ReduceMean(a, axes=[-1])
    old = by_attribute / op.Sqrt(op.ReduceMean(by_attribute**2.0, axes=[-1]) + 1e-5)
    yield "layer_norm_before_its_op", AtOpset(14, old * w(4) + w(4))
    yield "skip_layer_norm", op.LayerNormalization(a + w(4) + x(4, 4, 4), w(4), w(4))
    yield "layer_norm_affine", op.LayerNormalization(a, w(4), w(4)) * w(4) + w(4)
    for reduce in ("ReduceSum", "ReduceMean", "ReduceMax"):
        reduced = getattr(op, reduce)(x(4, 4, 4), [1], keepdims=0)
        yield f"{reduce.lower()}_unsqueeze", op.Unsqueeze(reduced, [1])
    yield "reduce_squeeze", op.Squeeze(op.ReduceSum(a, [1]), [1])


def views() -> Sketches:
    cube, ones = x(3, 3, 3), x(1, 3, 1, 3)
    turned = op.Transpose(cube, perm=[1, 2, 0])
    yield "transpose_transpose", op.Transpose(turned, perm=[0, 2, 1])
    yield "transpose_cancelled", op.Relu(op.Transpose(turned, perm=[2, 0, 1]))
    for name, between in {
        "relu": op.Relu(turned),
        "add": turned + w(3),
        "softmax": op.Softmax(turned, axis=1),
        "reduce": op.ReduceSum(turned, [1]),
        "pad": op.Pad(turned, [0, 1, 0, 0, 1, 2]),
        "slice": op.Slice(turned, [0], [2], [1]),
        "concat": op.Concat(turned, op.Transpose(x(3, 3, 3), perm=[1, 2, 0]), axis=1),
        "tile": op.Tile(turned, [1, 2, 1]),
        "argmax": op.ArgMax(turned, axis=1),
    }.items():
        yield f"transpose_{name}_transpose", op.Transpose(between, perm=[2, 0, 1])
    yield "transpose_of_ones", op.Transpose(ones, perm=[1, 0, 2, 3])
    split = op.Reshape(op.Transpose(x(2, 4, 6), perm=[0, 2, 1]), [2, 2, 3, 4])
    yield "transpose_reshape_transpose", op.Transpose(split, perm=[0, 3, 1, 2])
    yield "transpose_unsqueeze_transpose", op.Transpose(op.Unsqueeze(turned, [0]), perm=[0, 3, 1, 2])
    squeezed = op.Squeeze(op.Transpose(ones, perm=[3, 0, 1, 2]), [1])
    yield "transpose_squeeze_transpose", op.Transpose(squeezed, perm=[1, 2, 0])
    yield "reshape_reshape", op.Reshape(op.Reshape(x(2, 3, 4), [6, 4]), [3, 2, 4])
    yield "flatten_reshape", op.Reshape(op.Flatten(x(2, 3, 4), axis=2), [-1, 2])
    yield "squeeze_reshape", op.Reshape(op.Squeeze(x(4)), [-1])
    yield "reshape_and_back", op.Neg(op.Reshape(op.Relu(op.Reshape(x(2, 3, 4), [6, 4])), [2, 3, 4]))
    yield "flatten", op.Flatten(x(2, 3, 4))
    yield "squeeze_squeeze", op.Squeeze(op.Squeeze(ones, [0]), [1])
    yield "unsqueeze_unsqueeze", op.Unsqueeze(op.Unsqueeze(x(3, 3), [0]), [2])
    yield "squeeze_unsqueeze", op.Relu(op.Unsqueeze(op.Squeeze(ones, [2]), [2]))
    yield "unsqueeze_squeeze", op.Relu(op.Squeeze(op.Unsqueeze(ones, [1]), [1]))
    yield "unsqueeze_constant", cube + op.Unsqueeze(w(3), [1])
    yield "old_unsqueeze_constant", AtOpset(11, op.Neg(cube + op.Unsqueeze(w(3), axes=[0])))
    yield "expand_add", op.Expand(x(3, 1), [3, 3]) + cube
    yield "cast_cast", op.Cast(op.Cast(cube, to=DOUBLE), to=HALF)
    yield "cast_through_float", op.Cast(op.Cast(x(4, 4, dtype="int32"), to=FLOAT), to=HALF)
    yield "cast_round_trip", op.Relu(op.Cast(op.Cast(cube, to=DOUBLE), to=FLOAT))
    yield "cast_integers", op.Cast(op.Cast(x(4, 4, dtype="int32"), to=INT64), to=INT32)
    blocks, channels = op.Reshape(x(1, 2, 4, 4), [1, 2, 2, 2, 2, 2]), x(1, 8, 2, 2)
    for order, gather, scatter in (
        ("dcr", [0, 3, 5, 1, 2, 4], [0, 3, 4, 1, 5, 2]),
        ("crd", [0, 1, 3, 5, 2, 4], [0, 1, 4, 2, 5, 3]),
    ):
        yield f"space_to_depth_{order}", op.Reshape(op.Transpose(blocks, perm=gather), [1, 8, 2, 2])
        spread = op.Transpose(op.Reshape(channels, [1, 2, 2, 2, 2, 2]), perm=scatter)
        yield f"depth_to_space_{order}", op.Reshape(spread, [1, 2, 4, 4])
    yield "space_depth_space", op.Relu(op.DepthToSpace(op.SpaceToDepth(image(), blocksize=2), blocksize=2))
    yield "depth_space_depth", op.Relu(op.SpaceToDepth(op.DepthToSpace(image(), blocksize=2), blocksize=2))


def slices() -> Sketches:
    a, b, picture = x(4, 4, 4), x(4, 4, 4), image()
    yield "slice_slice", op.Slice(op.Slice(a, [1], [3], [0], [1]), [0], [2], [1], [1])
    yield "slice_slice_one_axis", op.Slice(op.Slice(a, [1], [4], [1]), [1], [3], [1])
    yield "slice_slice_open", op.Slice(op.Slice(x(4, "length"), [1], [END], [1]), [0], [2], [1])
    yield "slice_halves", [op.Slice(a, [0], [2], [2]), op.Slice(a, [2], [4], [2])]
    phases = [op.Slice(picture, [i, j], [END, END], [2, 3], [2, 2]) for i in (0, 1) for j in (0, 1)]
    yield "slices_concat", op.Concat(*phases, axis=1)
    yield "concat_concat", op.Concat(op.Concat(a, b, axis=1), x(4, 4, 4), axis=1)
    yield "concat_empty", op.Concat(a, const(np.zeros((4, 0, 4)), "float32"), b, axis=1)
    yield "split_concat", op.Relu(op.Concat(*op.Split(a, [2, 2], axis=1).parts(2), axis=1))
    yield "gathers", [op.Gather(x3, index, axis=1) for x3 in [x(2, 3, 4)] for index in range(3)]
    yield "gather_range", op.Gather(a, op.Range(0, 2, 1), axis=1)
    yield "gather_unsqueeze", op.Unsqueeze(op.Gather(a, 1, axis=1), [1])
    length = op.Gather(op.Shape(open_ := x("length", 4), start=0), 0, axis=0)
    rows = op.Unsqueeze(op.Range(0, length, 1), [-1])
    yield "gather_computed_range", op.Gather(x(4, 4), op.Range(0, length, 1))
    yield "scatter_every_row", op.ScatterND(open_, rows, x("length", 4), reduction="none")
    yield "slice_to_size", op.Neg(op.Slice(op.Relu(a), [0], [4], [1], [1]))
    yield "scatter_everything", op.ScatterND(a, [[0], [1], [2], [3]], b)


def shapes() -> Sketches:
    a, open_ = x(2, 3, 4), x("batch", 3, 4)
    batch = op.Unsqueeze(op.Gather(op.Shape(open_), 0), [0])
    yield "shape", op.Shape(op.Relu(a))
    yield "size", op.Size(op.Relu(a))
    yield "shape_gather", op.Gather(op.Shape(open_), 1)
    yield "shape_slice", op.Slice(op.Shape(open_), [1], [3])
    yield "shape_of_cast", op.Shape(op.Cast(open_, to=INT32))
    yield "shape_of_transpose", op.Shape(op.Transpose(open_, perm=[1, 2, 0]))
    yield "reshape_by_shape", op.Reshape(op.Relu(open_), op.Concat(batch, [2], [6], axis=0))
    yield "reshape_by_product", op.Reshape(open_, op.Concat(batch * [3], [4], axis=0))
    yield "reshape_as", op.Reshape(x("batch", 12), op.Shape(open_))
    sizes = [op.Unsqueeze(op.Gather(shape, index), [0]) for shape in [op.Shape(open_)] for index in range(3)]
    yield "reshape_to_own_sizes", op.Relu(op.Reshape(open_, op.Concat(*sizes, axis=0)))
    yield "expand_as", op.Relu(op.Expand(open_, op.Shape(open_)))
    filled = op.ConstantOfShape(op.Shape(open_), value=np.array([1.5], np.float32))
    yield "cast_constant_of_shape", op.Cast(filled, to=INT32)
    yield "cast_zeros", op.Cast(op.ConstantOfShape(op.Shape(open_)), to=INT32)
    yield "reshape_by_sizes", op.Reshape(open_, op.Concat(op.Shape(open_, end=1), [4, 3], axis=0))
    yield "fold_chain", a + op.Cast(op.Transpose(op.Reshape(op.Range(0, 12, 1), [4, 3])), to=FLOAT)
    yield "fold_reduce", a + op.ReduceMean(w(3, 4), [0])


def no_ops() -> Sketches:
    a = op.Add(x(3, 3), x(3, 3))
    for name, same in {
        "identity": op.Identity(a),
        "dropout": op.Dropout(a),
        "cast": op.Cast(a, to=FLOAT),
        "cast_like": op.CastLike(a, w(1)),
        "reshape": op.Reshape(a, [3, 3]),
        "flatten": op.Flatten(a),
        "expand": op.Expand(a, [3, 3]),
        "tile": op.Tile(a, [1, 1]),
        "transpose": op.Transpose(a, perm=[0, 1]),
        "pad": op.Pad(a, [0, 0, 0, 0]),
        "slice": op.Slice(a, [0], [END], [1], [1]),
        "concat": op.Concat(a, axis=0),
        "split": op.Split(a, [3]),
        "sum": op.Sum(a),
        "where": op.Where([True], a, x(3, 3)),
        "reduce": op.ReduceSum(a, noop_with_empty_axes=1),
        "resize": op.Resize(a, None, [1.0, 1.0]),
    }.items():
        yield f"no_op_{name}", op.Neg(same)
    yield "no_op_old_dropout", AtOpset(11, op.Neg(op.Dropout(a, ratio=0.0)))
    yield "no_op_first_operand", op.Neg(0.0 + 1.0 * a)
    yield "no_op_pool", op.Sigmoid(op.MaxPool(image(), kernel_shape=[1, 1]))
    yield "no_op_and", op.Not(op.And(op.Less(a, 0.0), [True]))
    yield "no_op_or", op.Not(op.Or(op.Less(a, 0.0), [False]))
    yield "identity_of_input", op.Identity(x(3, 3))


def flow() -> Sketches:
    a = x(4, 4)
    inner = op.Neg(a)

    def branch(condition: Any, first: Expr, second: Expr) -> Expr:
        then, otherwise = Body((first,), outer=(inner,)), Body((second,), outer=(inner,))
        return op.If(condition, then_branch=then, else_branch=otherwise)

    yield "constant_if", op.Relu(branch(True, inner + w(4), inner * w(4)))
    yield "if_identity", branch(x(dtype="bool"), op.Identity(inner), op.Relu(op.Relu(inner)))
    flag = x(dtype="bool")
    yield "two_ifs", branch(flag, op.Relu(inner), op.Abs(inner)) - branch(flag, op.Tanh(inner), op.Abs(inner))
    step, going, carried = x(dtype="int64"), x(dtype="bool"), x(4, 4)
    # It ends by itself, whatever becomes of its trip count.
    body = Body((op.Less(step, 3), op.Tanh(carried * 1.0 + inner)), (step, going, carried), (inner,))
    yield "loop", op.Loop(3, True, a, body=body)
    yield "same_attributes", op.Softmax(a, axis=0) - op.Softmax(a, axis=0) * a
    yield "same_float_attributes", op.LeakyRelu(a, alpha=0.25) + op.LeakyRelu(a, alpha=0.25)
    yield "same_optional_inputs", op.Clip(a, None, 0.5) + op.Clip(a, None, 0.5)
    yield "two_random_draws", op.RandomUniformLike(a) - op.RandomUniformLike(a)
    yield "random_from_constant", a + op.RandomNormalLike(w(4, 4))
    yield "two_dropouts", op.Dropout(a, 0.5, False) - op.Dropout(a, 0.5, False)


def pairs() -> Sketches:
    """Ops that undo or absorb each other. Each op alone, and twice in a row, comes from the registry."""
    a = x(4, 4, 4)
    for type in ("Equal", "Greater", "GreaterOrEqual", "LessOrEqual"):
        yield f"not_{type.lower()}", op.Not(Call(type, (op.Round(a), 1.0)))
    step, origin = const(0.0173), const(121, "uint8")
    yield (
        "requantise",
        op.QuantizeLinear(op.DequantizeLinear(x(4, 4, dtype="uint8"), step, origin), step, origin),
    )
    yield "exp_log", op.Log(op.Exp(a))
    yield "neg_abs", op.Abs(op.Neg(a))
    yield "square_sqrt", op.Sqrt(op.Abs(a) ** 2.0)
    yield "sub_sub", a - 2.0 - 4.0
    yield "div_div", a / 2.0 / 4.0
    yield "pow_pow", (a**2.0) ** 4.0
    pieces = op.SplitToSequence(a, axis=1, keepdims=0)
    yield "sequence_at", op.SequenceAt(pieces, 1)
    yield "sequence_concat", op.ConcatFromSequence(pieces, axis=2, new_axis=1)
    built = op.SequenceInsert(op.SequenceConstruct(a, op.Neg(a)), op.Abs(a))
    yield "sequence_built_and_picked", op.Relu(op.SequenceAt(built, 1))
    yield "sequence_built_and_joined", op.ConcatFromSequence(built, axis=1)
    edited = op.SequenceErase(op.SequenceInsert(op.SequenceConstruct(a, op.Neg(a)), op.Abs(a), 1), 0)
    yield "sequence_edits", [op.ConcatFromSequence(edited, axis=0), op.SequenceLength(edited)]
    first = op.LabelEncoder(
        x(8, dtype="int64"), keys_int64s=[1, 2], values_strings=["a", "b"], default_string="c"
    )
    yield (
        "two_encoders",
        op.LabelEncoder(first, keys_strings=["a", "c"], values_int64s=[5, 6], default_int64=9),
    )


def tables() -> Sketches:
    """Classical models, whose attributes must agree in ways that no schema states."""
    a, words = x(8, 2), fed(["a", "b", "z"], "object")
    linear = {
        "coefficients": [0.5, -1.0, 1.5, 0.25],
        "intercepts": [0.25, -0.5],
        "post_transform": "LOGISTIC",
    }
    kernel = {
        "kernel_type": "POLY",
        "kernel_params": [0.5, 1.0, 2.0],
        "rho": [0.25],
        "post_transform": "LOGISTIC",
    }
    kernel |= {"support_vectors": [1.0, -0.5, -1.5, 0.5], "coefficients": [1.0, -0.75]}
    tree = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [1, 0, 0], "values": [0.25, 0.0, 0.0]}
    tree |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    tree = {f"nodes_{name}": value for name, value in tree.items()} | {
        "nodes_missing_value_tracks_true": [1, 0, 0]
    }
    leaves = {"treeids": [0] * 3, "nodeids": [1, 1, 2], "ids": [0, 1, 2], "weights": [0.5, 0.25, 1.5]}
    forest: dict[str, Any] = tree | {"base_values": [0.5, 0.25, 0.0], "post_transform": "SOFTMAX"}
    yield "linear_regressor", op.LinearRegressor(a, targets=2, **linear)
    yield "svm_regressor", op.SVMRegressor(a, n_supports=2, **kernel)
    targets = {f"target_{name}": value for name, value in leaves.items()}
    yield (
        "tree_regressor",
        op.TreeEnsembleRegressor(a, n_targets=3, aggregate_function="MAX", **forest, **targets),
    )
    classes = forest | {f"class_{name}": value for name, value in leaves.items()}
    pair = {"vectors_per_class": [1, 1], "prob_a": [-1.5], "prob_b": [0.25], **kernel}
    for kind, labels in (("ints", [3, 5, 7]), ("strings", ["a", "b", "c"])):
        two, three = (
            {f"classlabels_{kind}": labels[:2]},
            {f"classlabels_{kind.replace('ints', 'int64s')}": labels},
        )
        yield f"linear_classifier_of_{kind}", op.LinearClassifier(a, multi_class=1, **linear, **two).parts(2)
        yield f"svm_classifier_of_{kind}", op.SVMClassifier(a, **pair, **two).parts(2)
        yield f"tree_classifier_of_{kind}", op.TreeEnsembleClassifier(a, **classes, **three).parts(2)
    integers, categories = x(8, 2, dtype="int64"), {"cats_int64s": [1, 2], "cats_strings": ["a", "b"]}
    yield "category_numbers", op.CategoryMapper(words, default_int64=9, **categories)
    yield "category_names", op.CategoryMapper(integers, default_string="c", **categories)
    yield "one_hot_words", op.OneHotEncoder(words, cats_strings=["a", "b"], zeros=1)
    yield "one_hot_numbers", op.OneHotEncoder(integers, cats_int64s=[1, 2], zeros=1)
    yield "scaler", op.Scaler(a, offset=[0.5, -1.0], scale=[2.0, 0.25])
    yield "impute_floats", op.Imputer(op.Round(a), imputed_value_floats=[0.5], replaced_value_float=1.0)
    yield "impute_integers", op.Imputer(integers, imputed_value_int64s=[9], replaced_value_int64=1)
    yield (
        "encode_floats",
        op.LabelEncoder(op.Round(a), keys_floats=[1.0], values_floats=[0.5], default_float=4.0),
    )
