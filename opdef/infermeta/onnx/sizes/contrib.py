"""onnxruntime's own ops. onnx infers nothing for them, so these rules also give the dtypes."""

import numpy as np

from opdef.graph.onnx.tensors import DTYPES
from opdef.infermeta import size_rules as shared
from opdef.infermeta.arithmetic import floor_div
from opdef.infermeta.onnx.sizes import layers, layout, windows
from opdef.infermeta.onnx.sizes.table import MICROSOFT, Results, attr, rule
from opdef.infermeta.polynomial import Size
from opdef.infermeta.symbolic import Call, Dims, Symbolic, Unknown, axis_in, replaced

_FLOAT, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


def _like(x: Symbolic) -> Symbolic:
    return Symbolic(x.shape, x.dtype)


@rule("BiasAdd BiasSoftmax FastGelu Gelu GroupNorm Inverse QuickGelu RotaryEmbedding Trilu", MICROSOFT)
@rule("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax LongformerAttention MoE QMoE", MICROSOFT)
def unchanged(call: Call, x: Symbolic, *_: Symbolic | None) -> Symbolic:
    return _like(x)


@rule("BiasGelu", MICROSOFT)
def bias_gelu(call: Call, x: Symbolic, bias: Symbolic) -> Symbolic:
    call.same(x.dims[-1], bias.size)
    return _like(x)


@rule("BiasSplitGelu", MICROSOFT)
def split_gelu(call: Call, x: Symbolic, bias: Symbolic) -> Symbolic:
    return x.resized((*x.dims[:-1], call.share(x.dims[-1], 2)))


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_layer_norm(call: Call, x: Symbolic, skip: Symbolic, gamma: Symbolic, *_: Symbolic | None) -> Results:
    call.broadcast(x.dims, skip.dims)
    call.same(x.dims[-1], gamma.size)
    return [_like(x), None, None, _like(x)]


@rule("EmbedLayerNormalization", MICROSOFT)
def embed(
    call: Call, ids: Symbolic, segments: Symbolic | None, words: Symbolic, *rest: Symbolic | None
) -> Results:
    batch, tokens = shared.ranked(call, ids, 2)
    positions, kinds, _, _, mask, position_ids = (*rest, None, None, None)[:6]
    for other in filter(None, (segments, mask)):
        for sizes in zip((batch, tokens), shared.ranked(call, other, 2), strict=True):
            call.same(*sizes)
    if positions and not position_ids:
        call.demand("at most", tokens, positions.dims[0])
    for table in filter(None, (words, kinds)):
        shared.within(call, Symbolic(), table.dims[0])
    out = words.resized((batch, tokens, words.dims[1]))
    return [out, Symbolic((batch,), _INT32), out]


def _cached(call: Call, past: Symbolic | None, axis: int, tokens: Size) -> Symbolic | None:
    """The cache once it holds the new tokens."""
    if past is None or past.shape is None or attr(call, "past_present_share_buffer"):
        return past and _like(past)
    return past.resized(replaced(past.shape, axis, past.shape[axis] + tokens))


@rule("Attention", MICROSOFT)
def attention(
    call: Call, x: Symbolic, weights: Symbolic, bias: Symbolic | None = None, mask: Symbolic | None = None,
    past: Symbolic | None = None, *_: Symbolic | None,
) -> Results:  # fmt: skip
    batch, tokens, features = shared.ranked(call, x, 3)
    call.same(features, weights.dims[0])
    widths, present = attr(call, "qkv_hidden_sizes"), _cached(call, past, 3, tokens)
    if mask and mask.rank == 2 and (past is None or (present and present.shape)):
        call.broadcast(mask.dims, (batch, present.dims[3] if present else tokens))
    return [x.resized((batch, tokens, widths[2] if widths else floor_div(weights.dims[1], 3))), present]


@rule("QAttention", MICROSOFT)
def quantized_attention(call: Call, x: Symbolic, weights: Symbolic, bias: Symbolic, *_: Symbolic) -> Symbolic:
    return bias.resized((*shared.ranked(call, x, 3)[:2], floor_div(weights.dims[1], 3)))


@rule("MultiHeadAttention", MICROSOFT)
def multi_head(call: Call, query: Symbolic, *rest: Symbolic | None) -> Results:
    key, value, _, mask, _, past_key, past_value, shares = (*rest, *[None] * 8)[:8]
    if query.rank != 3 or key is None or value is None or shares or value.rank not in (3, 4):
        raise Unknown
    width = value.dims[2] if value.rank == 3 else value.dims[1] * value.dims[3]
    out = query.resized((call.same(query.dims[0], key.dims[0]), query.dims[1], width))
    if value.rank == 4:
        return [out]
    presents = [_cached(call, past, 2, key.dims[1]) for past in (past_key, past_value)]
    if mask and mask.rank == 2:
        call.same(mask.dims[1], presents[0].dims[2] if presents[0] else key.dims[1])
    return [out, *presents]


@rule("GroupQueryAttention", MICROSOFT)
def group_query(call: Call, query: Symbolic, *rest: Symbolic | None) -> Results:
    key, _, past_key, past_value, _, length = rest[:6]
    batch, tokens, width = shared.ranked(call, query, 3)
    heads = attr(call, "num_heads")
    if key is None:  # the query holds the keys and values too
        width = call.share(width, heads + 2 * attr(call, "kv_num_heads")) * heads
    if past_key and past_key.shape and length and length.values:
        call.same(batch, past_key.shape[0])
        call.demand("equal", length.values[0], past_key.shape[2] + tokens)
    held = call.fresh()  # it may be a buffer of fixed length
    presents = [
        (p and p.shape and p.resized(replaced(p.shape, 2, held))) or None for p in (past_key, past_value)
    ]
    return [query.resized((batch, tokens, width)), *presents]


@rule("FusedMatMul TransposeMatMul", MICROSOFT)
def fused_matmul(call: Call, a: Symbolic, b: Symbolic) -> Symbolic:
    def rotated(dims: Dims, name: str) -> Dims:
        return (*dims[1:-1], dims[0], dims[-1]) if attr(call, name) and len(dims) > 2 else dims

    left, right = rotated(a.dims, "transBatchA"), rotated(b.dims, "transBatchB")
    return a.resized(shared.matmul(call, left, right, attr(call, "transA"), attr(call, "transB")))


@rule("GemmFastGelu DynamicQuantizeMatMul", MICROSOFT)
def matmul(call: Call, a: Symbolic, b: Symbolic, *_: Symbolic | None) -> Symbolic:
    return a.resized(shared.matmul(call, a.dims, b.dims))


@rule("MatMulIntegerToFloat", MICROSOFT)
def matmul_to_float(call: Call, a: Symbolic, b: Symbolic, scale: Symbolic, *_: Symbolic | None) -> Symbolic:
    return scale.resized(shared.matmul(call, a.dims, b.dims))


@rule("MatMulNBits MatMulBnb4", MICROSOFT)
def packed_matmul(call: Call, a: Symbolic, *_: Symbolic | None) -> Symbolic:
    if not attr(call, "transB", 1):
        raise Unknown
    return a.resized(shared.matmul(call, a.dims, (attr(call, "K"), attr(call, "N"))))


@rule("FusedGemm", MICROSOFT)
def fused_gemm(call: Call, a: Symbolic, b: Symbolic, c: Symbolic | None = None) -> Symbolic:
    return a.resized(layers.gemm(call, a, b, c).dims)


@rule("QGemm", MICROSOFT)
def quantized_gemm(call: Call, *operands: Symbolic) -> Symbolic:
    zero = operands[8] if len(operands) > 8 else None
    return Symbolic(layers.gemm(call, operands[0], operands[3]).dims, zero.dtype if zero else _FLOAT)


@rule("FusedConv", MICROSOFT)
def fused_conv(call: Call, x: Symbolic, w: Symbolic, *_: Symbolic | None) -> Symbolic:
    return x.resized(windows.convolved(call, x, w).dims)


@rule("QLinearAdd QLinearMul", MICROSOFT)
def quantized_elementwise(call: Call, *operands: Symbolic) -> Symbolic:
    return operands[0].resized(call.broadcast(operands[0].dims, operands[3].dims))


@rule("QLinearConcat", MICROSOFT)
def quantized_concat(call: Call, scale: Symbolic, zero: Symbolic, *rest: Symbolic) -> Symbolic:
    return zero.resized(shared.concat(call, rest[::3], attr(call, "axis")).dims)


@rule("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def quantized_pool(call: Call, x: Symbolic, *_: Symbolic | None) -> Symbolic:
    last = attr(call, "channels_last")
    sizes = x.dims[1:-1] if last else x.dims[2:]
    out = windows.pooled(call, sizes) if "kernel_shape" in call.node.attrs else [1] * len(sizes)
    return x.resized((x.dims[0], *out, x.dims[-1]) if last else (*x.dims[:2], *out))


@rule("QuantizeLinear", MICROSOFT)
def quantize(call: Call, x: Symbolic, scale: Symbolic, zero: Symbolic | None = None) -> Symbolic:
    return Symbolic(x.shape, zero.dtype if zero else DTYPES[2])


@rule("DequantizeLinear", MICROSOFT)
def dequantize(call: Call, x: Symbolic, scale: Symbolic, zero: Symbolic | None = None) -> Symbolic:
    return Symbolic(x.shape, scale.dtype)


@rule("GatherBlockQuantized", MICROSOFT)
def gather_quantized(call: Call, x: Symbolic, indices: Symbolic, scales: Symbolic, *_: Symbolic) -> Symbolic:
    axis = axis_in(attr(call, "gather_axis", 0), len(x.dims))
    dims = shared.gather(call, _like(x), indices, axis).dims
    packing = 8 // attr(call, "bits", 4) if x.dtype == np.uint8 else 1
    return scales.resized((*dims[:-1], dims[-1] * packing))


@rule("GatherND", MICROSOFT)
def gather_nd(call: Call, x: Symbolic, indices: Symbolic) -> Symbolic:
    return x.resized(layout.gather_nd(call, x, indices).dims)


@rule("GridSample", MICROSOFT)
def grid_sample(call: Call, x: Symbolic, grid: Symbolic) -> Symbolic:
    return x.resized(windows.grid_sample(call, x, grid).dims)


@rule("DynamicQuantizeLSTM", MICROSOFT)
def quantized_lstm(call: Call, x: Symbolic, w: Symbolic, *_: Symbolic | None) -> Results:
    steps, batch, features = shared.ranked(call, x, 3)
    call.same(features, w.dims[1])
    state = (w.dims[0], batch, call.node.attrs["hidden_size"])
    return [x.resized((steps, *state)), x.resized(state), x.resized(state)]
