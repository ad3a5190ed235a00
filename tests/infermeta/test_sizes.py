"""What symbolic sizes know, and what they refuse to assume. Their truth is tested against the engines."""

import gc
import weakref

import numpy as np
import pytest

from opdef.graph import MetaTensor
from opdef.graph.onnx import from_proto
from opdef.infermeta import infer_model
from opdef.infermeta.arithmetic import minimum
from opdef.infermeta.polynomial import symbol, symbols
from opdef.infermeta.sizes import Assume, Sizes, Symbolic
from support.onnx_models import parse

N, M = symbol("N"), symbol("M")


def sizes_of(text, **assume):
    model = from_proto(parse(text, opset=18, domains=', "com.microsoft": 1'))
    return Sizes(model, Assume(**assume))


def result(sizes):
    return sizes[sizes.model.graph.outputs[0]]


def test_a_cache_grows_by_the_new_tokens_and_the_mask_must_follow():
    sizes = sizes_of(
        """g (float[N, 4] past, float[M, 4] x, float[T, 1] mask) => (float[] y) {
            all = Concat<axis = 0>(past, x)
            y = Concat<axis = 1>(all, mask)
        }""",
        names=True,
    )
    [demand] = sizes.demands()
    assert (demand.relation, {demand.left, demand.right}) == ("equal", {N + M, symbol("T")})


def test_sizes_of_one_name_are_equal_only_on_request():
    text = "g (float[N] a, float[N] b) => (float[] y) { y = Add(a, b) }"
    strict, trusting = sizes_of(text), sizes_of(text, names=True)
    assert len(symbols(*result(strict).shape)) == 2
    assert result(trusting).shape == (N,)


def test_a_size_survives_int32_only_on_request():
    text = "g (float[N] x) => (int32[1] y) { s = Shape(x) y = Cast<to = 6>(s) }"
    assert result(sizes_of(text, names=True)).values != (N,)
    trusting = sizes_of(text, names=True, small=True)
    assert result(trusting).values == (N,)


def test_a_reshape_to_a_size_that_may_be_zero():
    text = """g (float[N, M] x) => (float[] y) <int64[2] swap = {1, 0}> {
        s = Shape(x) t = Gather(s, swap) y = Reshape(x, t) }"""
    assert result(sizes_of(text, names=True)).shape != (M, N)


def test_a_slice_is_clamped():
    text = "g (float[N] x) => (float[] y) <int64[1] a = {0}, int64[1] b = {64}> { y = Slice(x, a, b) }"
    assert result(sizes_of(text, names=True)).shape == (minimum(N, 64),)


def test_an_unknown_size_gets_a_symbol_named_by_the_caller():
    sizes = sizes_of("g (float[N, 3] x) => (int64[] y) { y = NonZero(x) }")
    node = sizes.model.graph.outputs[0].producer
    first, again, other = (sizes.infer(node, key=key)[0].shape for key in "aab")
    assert first == again != other
    assert first[0] == 2
    assert sizes.infer(node, lambda _: Symbolic((1, 1, 1), np.dtype("float32")))[0].shape[0] == 3


def test_a_loop_keeps_the_sizes_that_no_turn_changes():
    sizes = sizes_of(
        """g (float[N, 3] x, int64 n) => (float[] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] e) {
                d = Identity(c)  e = Concat<axis = 0>(a, x) }>
        }""",
        names=True,
    )
    rows, columns = result(sizes).shape
    inside = sizes[sizes.model.graph.outputs[0].producer.blocks["body"].inputs[2]].shape[0]
    assert columns == 3
    assert len({rows, inside, N}) == 3


@pytest.mark.parametrize("attribute", ["keepdims = 2", "mystery = 1"])
def test_a_node_that_is_not_understood_gets_no_contents(attribute):
    text = f"g (float[N] x) => (int64[] y) {{ s = Shape(x) y = ReduceProd<{attribute}>(s) }}"
    assert result(sizes_of(text, names=True)).values != (N,)


def test_a_model_is_not_kept_alive():
    sizes = sizes_of("g (float[N] x) => (int64[] y) { a = NonZero(x) b = NonZero(a) y = Add(a, b) }")
    result(sizes)
    graph = weakref.ref(sizes.model.graph)
    del sizes
    gc.collect()
    assert graph() is None


def test_a_polynomial_cannot_run_away():
    squares = " ".join(f"t{n} = Add(s{n}, k) s{n + 1} = Mul(t{n}, t{n})" for n in range(200))
    text = f"g (float[N] x, float[M] z) => (int64[] s200) {{ s0 = Shape(x) k = Shape(z) {squares} }}"
    assert result(sizes_of(text)).shape == (1,)


@pytest.mark.parametrize(
    ("x", "inner", "expected"),
    [
        ("1, 4", "1, 4", (1, 8)),
        ("N, 4", "N, 4", None),  # the declared 1 may date from before the batch was made dynamic
        ("2, 4", "1, 4", None),  # the declarations are stale
    ],
)
def test_inference_goes_on_past_a_plugin_where_its_declared_shape_is_safe(x, inner, expected):
    text = f"g (float[{x}] x) => (float[] y) <float[{inner}] a, float[1, 8] p> "
    model = from_proto(parse(text + "{ a = Relu(x) p = Plugin(a) y = Relu(p) }"))
    sizes = Sizes(model)
    assert (result(sizes).meta.shape, sizes.used_declared) == (expected, expected is not None)
    infer_model(model)
    assert model.graph.outputs[0].meta == MetaTensor(expected, "float32")
