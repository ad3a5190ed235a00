"""Whole Paddle models at toy size, written as its exporter writes them."""

from opdef.fuzz.paddle.patterns import reshape, scale, transpose
from opdef.fuzz.seeds.sketch import Expr, Sketches, fed, op, w, x

BATCH, TOKENS, HEADS, HEAD, WIDTH, VOCABULARY = 2, 3, 2, 4, 8, 7


def graphs() -> Sketches:
    yield "encoder", encoder()


def linear(data: Expr) -> Expr:
    return op.matmul_v2(data, w(WIDTH, WIDTH)) + w(WIDTH)


def norm(data: Expr) -> Expr:
    return op.layer_norm(data, w(WIDTH), w(WIDTH), begin_norm_axis=2)


def heads(data: Expr) -> Expr:
    return transpose(reshape(linear(data), 0, 0, HEADS, HEAD), 0, 2, 1, 3)


def encoder() -> Expr:
    """Embeddings, and one layer of ERNIE."""
    words = op.lookup_table_v2(W=w(VOCABULARY, WIDTH), Ids=fed([[1, 4, 2], [6, 0, 3]], "int64"))
    hidden = norm(words + op.lookup_table_v2(W=w(TOKENS, WIDTH), Ids=fed([[0, 1, 2]] * BATCH, "int64")))
    scores = op.matmul_v2(scale(heads(hidden), HEAD**-0.5), heads(hidden), trans_y=True)
    attended = op.matmul_v2(op.softmax(scores + x(BATCH, 1, 1, TOKENS)), heads(hidden))
    hidden = norm(hidden + linear(reshape(transpose(attended, 0, 2, 1, 3), 0, 0, WIDTH)))
    return norm(hidden + linear(op.gelu(linear(hidden))))
