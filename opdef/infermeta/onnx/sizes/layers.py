"""Products, normalisations and recurrent layers."""

from opdef.infermeta import size_rules as shared
from opdef.infermeta.onnx.sizes.table import Results, attr, rule
from opdef.infermeta.symbolic import Call, Dims, Symbolic, axis_in, replaced


@rule("MatMul MatMulInteger")
def matmul(call: Call, a: Symbolic, b: Symbolic, *_: Symbolic | None) -> Symbolic:
    return Symbolic(shared.matmul(call, a.dims, b.dims))


@rule("QLinearMatMul")
def quantized_matmul(call: Call, *operands: Symbolic) -> Symbolic:
    return matmul(call, operands[0], operands[3])


@rule("Gemm")
def gemm(call: Call, a: Symbolic, b: Symbolic, c: Symbolic | None = None) -> Symbolic:
    if a.rank is None or a.rank == 1:  # a vector gives a vector in the standard, and one row in onnxruntime
        return Symbolic()
    left, right = shared.ranked(call, a, 2), shared.ranked(call, b, 2)
    dims = shared.matmul(call, left, right, attr(call, "transA"), attr(call, "transB"))
    for size, added in zip(dims[::-1], ((c and c.shape) or ())[::-1], strict=False):
        call.demand("broadcasts", size, added)
    return Symbolic(dims)


@rule("Einsum")
def einsum(call: Call, *operands: Symbolic) -> Symbolic:
    return shared.einsum(call, attr(call, "equation"), operands)


@rule("BatchNormalization InstanceNormalization")
def channel_norm(call: Call, x: Symbolic, scale: Symbolic, *_: Symbolic) -> Symbolic:
    if len(x.dims) < 2 or scale.rank != 1:
        return Symbolic(x.shape)
    return Symbolic((x.dims[0], call.same(x.dims[1], *scale.dims), *x.dims[2:]))


@rule("GroupNormalization")
def group_norm(call: Call, x: Symbolic, scale: Symbolic, bias: Symbolic) -> Symbolic:
    call.demand("divides", attr(call, "num_groups"), x.dims[1])
    return channel_norm(call, x, scale) if (call.node.version or 21) >= 21 else Symbolic(x.shape)


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(call: Call, x: Symbolic, scale: Symbolic, bias: Symbolic | None = None) -> Results:
    axis = axis_in(attr(call, "axis", -1), len(x.dims))
    for size, weights in zip(x.dims[::-1], (scale.shape or ())[::-1], strict=False):
        call.demand("equal", size, weights, int(isinstance(weights, int) and weights != 1))
    statistics = Symbolic((*x.dims[:axis], *[1] * (len(x.dims) - axis)))
    return [Symbolic(x.shape, scale.dtype), statistics, statistics]


@rule("QuantizeLinear DequantizeLinear")
def quantize(call: Call, x: Symbolic, scale: Symbolic, zero: Symbolic | None = None) -> Symbolic:
    if scale.rank == 1 and (scale.meta.size or 0) > 1 and not attr(call, "block_size"):
        call.same(x.dims[axis_in(attr(call, "axis", 1), len(x.dims))], *scale.dims)
    return Symbolic(x.shape)


@rule("GRU LSTM RNN")
def recurrent(call: Call, x: Symbolic, w: Symbolic, r: Symbolic, *rest: Symbolic | None) -> Results:
    steps, batch, features = shared.ranked(call, x, 3)
    directions, _, hidden = shared.ranked(call, r, 3)
    call.same(features, shared.ranked(call, w, 3)[2])
    if batch_first := attr(call, "layout"):
        steps, batch = batch, steps
    call.demand("at most", 1, batch * steps)  # onnxruntime aborts on an empty input
    state = (batch, directions, hidden) if batch_first else (directions, batch, hidden)
    for given, wanted in zip(rest[1:4], [(batch,), state, state], strict=False):
        for sizes in zip((given and given.shape) or (), wanted, strict=False):
            call.same(*sizes)
    every = (batch, steps, directions, hidden) if batch_first else (steps, *state)
    return [Symbolic(every), Symbolic(state), Symbolic(state)]


@rule("Attention")
def attention(call: Call, q: Symbolic, k: Symbolic, v: Symbolic, *rest: Symbolic | None) -> Results:
    def by_head(x: Symbolic, count: str) -> Dims:
        if x.rank != 3:
            return shared.ranked(call, x, 4)
        return x.dims[0], call.node.attrs[count], x.dims[1], call.share(x.dims[2], call.node.attrs[count])

    mask, past = (*rest, None, None)[:2]
    batch, heads, tokens, _ = by_head(q, "q_num_heads")
    keys, values = by_head(k, "kv_num_heads"), by_head(v, "kv_num_heads")
    call.same(batch, keys[0], values[0], *(past.dims[:1] if past else ()))
    length = call.same(keys[2], values[2]) + (past.dims[2] if past else 0)
    if mask and mask.shape:
        call.broadcast(mask.shape, (batch, heads, tokens, length))
    out = (batch, tokens, heads * values[3]) if len(q.dims) == 3 else (batch, heads, tokens, values[3])
    presents = [Symbolic(replaced(dims, 2, length)) for dims in (keys, values)]
    return [Symbolic(out), *presents, Symbolic((batch, heads, tokens, length))]


@rule("RotaryEmbedding")
def rotary(
    call: Call, x: Symbolic, cos: Symbolic, sin: Symbolic, positions: Symbolic | None = None
) -> Symbolic:
    if positions is not None:
        shared.within(call, positions, cos.dims[0], negative=False)
    for sizes in zip((x.dims[0], x.dims[-2]), (positions or cos).dims, strict=False):
        call.same(*sizes)
    return Symbolic(x.shape)
