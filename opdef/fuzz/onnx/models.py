"""Whole ONNX models at toy size, written as exporters and quantisers write them."""

import math
from typing import Any

import numpy as np

from opdef.fuzz.seeds.sketch import Atom, AtOpset, Expr, Ops, Sketches, const, fed, op, w, x

FLOAT, INT64 = 1, 7
BATCH, TOKENS, HEADS, HEAD, WIDTH, VOCABULARY = 2, 3, 2, 4, 8, 7

contrib = Ops("com.microsoft::")


def graphs() -> Sketches:
    yield "encoder", AtOpset(12, encoder())
    yield "decoder", decoder()
    yield "fused_attention", fused_attention()
    yield "quantised_convolutions", quantised_convolutions()
    yield "quantised_products", AtOpset(21, quantised_products())
    yield "integer_layers", integer_layers()
    yield "recurrent", recurrent()


def tokens() -> Atom:
    return fed([[1, 4, 2], [6, 0, 3]], "int64")


def mask(dtype: str = "int64") -> Atom:
    return fed([[1, 1, 1], [1, 1, 0]], dtype)


def matrix(rows: int = WIDTH, columns: int = WIDTH) -> Expr:
    """Small enough that a stack of layers stays well conditioned."""
    return const(np.random.default_rng(rows * columns).normal(0, 0.3, (rows, columns)))


def linear(data: Expr) -> Expr:
    return op.MatMul(data, w(WIDTH, WIDTH)) + w(WIDTH)


def norm(data: Expr) -> Expr:
    centred = data - op.ReduceMean(data, axes=[-1])
    return centred / op.Sqrt(op.ReduceMean(centred**2.0, axes=[-1]) + 1e-12) * w(WIDTH) + w(WIDTH)


def heads(data: Expr, *order: int) -> Expr:
    return op.Transpose(op.Reshape(data, [0, 0, HEADS, HEAD]), perm=list(order or (0, 2, 1, 3)))


def joined(data: Expr) -> Expr:
    return op.Reshape(op.Transpose(data, perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def encoder() -> Expr:
    """Embeddings, and one layer of BERT, at opset 12."""
    words, segments, visible = (
        fed(one.data, "int64", "batch", "tokens") for one in (tokens(), mask(), mask())
    )
    count = op.Cast(op.Gather(op.Shape(words), 1), to=INT64)
    positions = op.Expand(op.Unsqueeze(op.Range(0, count, 1), axes=[0]), op.Shape(words))
    hidden: Expr = op.Gather(w(VOCABULARY, WIDTH), words) + op.Gather(w(TOKENS, WIDTH), positions)
    hidden = norm(hidden + op.Gather(w(2, WIDTH), segments))
    bias = (1.0 - op.Cast(op.Unsqueeze(op.Unsqueeze(visible, axes=[1]), axes=[2]), to=FLOAT)) * -10000.0
    scores = op.MatMul(heads(linear(hidden)), heads(linear(hidden), 0, 2, 3, 1)) / math.sqrt(HEAD)
    attended = joined(op.MatMul(op.Softmax(scores + bias, axis=3), heads(linear(hidden))))
    hidden = norm(linear(attended) + hidden)
    inner = linear(hidden)
    return norm(linear(inner * (op.Erf(inner / math.sqrt(2)) + 1.0) * 0.5) + hidden)


def decoder() -> list[Expr]:
    """One layer of Llama, with its cache."""
    hidden = x(BATCH, "tokens", WIDTH)
    normed = w(WIDTH) * (hidden * op.Reciprocal(op.Sqrt(op.ReduceMean(hidden**2.0, [-1]) + 1e-6)))
    query, key, value = (heads(op.MatMul(normed, w(WIDTH, WIDTH))) for _ in range(3))
    halves = [op.Neg(op.Slice(query, [HEAD // 2], [HEAD], [3])), op.Slice(query, [0], [HEAD // 2], [3])]
    query = query * w(HEAD) + op.Concat(*halves, axis=-1) * w(HEAD)
    key, value = (op.Concat(x(BATCH, HEADS, "past", HEAD), new, axis=2) for new in (key, value))
    scores = op.MatMul(query * 0.5, op.Transpose(key, perm=[0, 1, 3, 2]))
    past = op.Gather(op.Shape(key), 2) - op.Gather(op.Shape(hidden), 1)
    visible = op.Trilu(op.Expand(True, op.Shape(scores, start=2)), past, upper=0)
    weights = op.Softmax(op.Where(visible, scores, -1e9), axis=-1)
    gate = op.MatMul(joined(op.MatMul(weights, value)), matrix())
    return [hidden + gate * op.Sigmoid(gate) * op.MatMul(normed, matrix()), key, value]


def fused_attention() -> list[Expr]:
    """The ops into which onnxruntime's own tools fuse a transformer."""
    tables = (w(VOCABULARY, WIDTH), w(TOKENS, WIDTH), None, w(WIDTH), w(WIDTH))
    hidden = contrib.EmbedLayerNormalization(mask("int32"), None, *tables).parts(2)[0]
    hidden = contrib.Attention(hidden, matrix(WIDTH, 3 * WIDTH), w(3 * WIDTH), mask("int32"), num_heads=HEADS)
    projected = op.MatMul(hidden, x(BATCH, WIDTH, WIDTH)) + w(WIDTH)
    hidden = contrib.SkipLayerNormalization(projected, op.Neg(hidden), w(WIDTH), w(WIDTH))
    hidden = contrib.MultiHeadAttention(hidden, hidden, op.Neg(hidden), num_heads=HEADS)
    lengths = const([TOKENS - 1] * BATCH, "int32"), const(TOKENS, "int32")
    grouped = contrib.GroupQueryAttention(
        op.MatMul(hidden, matrix(WIDTH, 2 * WIDTH)),
        hidden,
        op.Abs(hidden),
        None,
        None,
        *lengths,
        num_heads=2,
        kv_num_heads=1,
    ).parts(3)
    packed = w(WIDTH, 1, 8, dtype="uint8"), w(WIDTH, positive=True)
    return [
        contrib.MatMulNBits(grouped[0], *packed, K=2 * WIDTH, N=WIDTH, bits=4, block_size=16) + w(WIDTH),
        *grouped[1:],
    ]


def quantised(data: Expr, scale: float, zero: int = 121, dtype: str = "uint8") -> Expr:
    step, origin = const(scale), const(zero, dtype)
    return op.DequantizeLinear(op.QuantizeLinear(data, step, origin), step, origin)


def stored(*shape: int, scale: Any = 0.113, **attrs: int) -> Expr:
    return op.DequantizeLinear(
        w(*shape, dtype="int8"), scale, const(np.zeros(np.shape(scale)), "int8"), **attrs
    )


def quantised_convolutions() -> list[Expr]:
    """A network with a QuantizeLinear and DequantizeLinear pair on each edge, and a few left out."""
    image = quantised(x(1, 4, 4, 4), 0.0173)
    filters = stored(4, 4, 3, 3, scale=[0.031, 0.043, 0.057, 0.071], axis=0)
    first = quantised(op.Relu(op.Conv(image, filters, w(4), pads=[1, 1, 1, 1])), 0.0291, 0)
    pooled = quantised(op.MaxPool(first, kernel_shape=[1, 2]), 0.0291, 0)
    second = quantised(op.Clip(op.Conv(pooled, w(4, 4, 1, 1)), 0.0, 6.0), 0.0217, 0)
    summed = quantised(quantised(second + pooled, 0.0713), 0.0713, 100)
    both = quantised(op.Concat(summed, quantised(op.Sigmoid(second), 0.0039, 0), axis=1), 0.0713)
    averaged = quantised(op.AveragePool(both, kernel_shape=[2, 2]), 0.0619)
    scores = op.Softmax(op.Reshape(quantised(op.GlobalAveragePool(averaged), 0.0619), [1, 8]), axis=1)
    turned = op.Transpose(quantised(op.Transpose(first, perm=[0, 2, 3, 1]), 0.0291, 0), perm=[0, 3, 1, 2])
    return [quantised(scores, 0.0039, 0), op.Resize(turned, None, [1.0, 1.0, 2.0, 2.0])]


def quantised_products() -> list[Expr]:
    data = quantised(x(4, 4), 0.0173, -3, "int8")
    first = quantised(op.MatMul(data, stored(4, 4)), 0.0411, 5, "int8")
    bias = op.DequantizeLinear(w(4, dtype="int32"), 0.0411 * 0.113)
    second = quantised(op.LeakyRelu(quantised(op.Gemm(first, stored(4, 4), bias), 0.0533)), 0.0533)
    chosen = quantised(op.Where(x(4, 4, dtype="bool"), second, 0.5), 0.0533)
    blocks = op.DequantizeLinear(w(32, 4, dtype="int8"), w(2, 4, positive=True), axis=0, block_size=16)
    return [chosen, quantised(second * chosen, 0.0931), op.MatMul(x(4, 32), blocks)]


def integer_layers() -> list[Expr]:
    """Dynamic quantisation, and the ops that compute on integers."""
    data, scale, zero = op.DynamicQuantizeLinear(x(4, 4)).parts(3)
    product = op.MatMulInteger(data, w(4, 4, dtype="int8"), zero, const(1, "int8"))
    dynamic = op.Cast(product, to=FLOAT) * (scale * 0.113) + w(4)
    image, step, origin = x(1, 2, 4, 4, dtype="uint8"), const(0.0517), const(3, "uint8")
    filters = w(2, 2, 3, 3, dtype="uint8")
    convolved = op.QLinearConv(
        image, step, origin, filters, step, origin, step, origin, const([0, 0], "int32")
    )
    padded = op.ConvInteger(image, filters, origin, auto_pad="SAME_UPPER")
    return [dynamic, op.MaxPool(convolved, kernel_shape=[2, 2]), padded]


def recurrent() -> list[Expr]:
    steps = op.Transpose(op.Gather(w(VOCABULARY, 4), tokens()), perm=[1, 0, 2])
    state = op.Expand([0.0], op.Concat([2], op.Shape(steps, start=1, end=2), [2], axis=0))
    gates = (w(2, 8, 4), w(2, 8, 2), w(2, 16))
    lstm, last = op.LSTM(steps, *gates, None, state, state, hidden_size=2, direction="bidirectional").parts(2)
    merged = op.Reshape(op.Transpose(lstm, perm=[0, 2, 1, 3]), [0, 0, -1])
    gru = op.GRU(merged, w(1, 6, 4), w(1, 6, 2), const(np.zeros((1, 12)), "float32"), hidden_size=2)
    return [op.Squeeze(gru, [1]), last]
