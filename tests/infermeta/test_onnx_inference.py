"""A meta must be true of every legal run, and as exact as onnx can make it."""

import numpy as np
import pytest

import opdef
from opdef.graph import MetaTensor
from opdef.infermeta import infer_model, infer_node
from opdef.infermeta.enforce import InvalidArgument
from support.onnx_models import in_onnxruntime, one_node, parse, ramp

LOOP = """g (float[1, 3] x, int64 n) => (a, b, c) <int64 two = {{2}}> {{
    a, b, c = Loop<body = body (int64 i, bool go, float[1, 3] same, float[1, 3] grown)
        => (bool on, p, q, r) {{
        on = Identity(go)  p = Neg(same)  q = Concat<axis = 0>(grown, x)  r = Abs(same)
    }}>({turns}, "", x, x) }}"""


def metas(proto):
    model = opdef.load(proto)
    infer_model(model)
    return {value.name: str(value.meta) for value in model.graph.values()}


def test_names_and_small_constants_carry_through():
    found = metas(parse("""g (float[N, 6] x) => (y) <int64[1] axes = {0}> {
        shape = Constant<value_ints = [0, 2, 3]>()  r = Reshape(x, shape)  u = Unsqueeze(r, axes)
        y = GreaterOrEqual(u, u) }""", opset=13))  # fmt: skip
    assert (found["r"], found["y"]) == ("float32[N, 2, 3]", "bool[1, N, 2, 3]")


def test_nodes_that_differ_only_in_a_constant_get_their_own_answers():
    found = metas(parse("""g (float[6] x) => (a, b) <int64[2] s = {2, 3}, int64[2] t = {3, 2}> {
        a = Reshape(x, s)  b = Reshape(x, t) }"""))  # fmt: skip
    assert (found["a"], found["b"]) == ("float32[2, 3]", "float32[3, 2]")


def test_declared_shapes_are_not_believed():
    found = metas(
        parse("g (float[N] x) => (float[1] y) <float[1] t> { t = my.Op(x)  y = Neg(t) }", domains=', "my": 1')
    )
    assert found["t"] == found["y"] == "float32[...]"


def test_an_overridable_initializer_fixes_neither_data_nor_shape():
    found = metas(parse("g (float[6] x, int64[2] s = {2, 3}) => (y) { y = Reshape(x, s) }"))
    assert found["y"] == "float32[?, ?]"
    proto = parse("g (float[1] w = {1}) => (z) { z = Neg(w) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    assert metas(proto)["z"] == "float32[N]"


@pytest.mark.parametrize("name", ["", "?", "-1", "None"])
def test_a_placeholder_is_not_a_name(name):
    proto = parse("g (float[N] x) => (y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    assert metas(proto)["y"] == "float32[?]"


def test_unknown_sizes_get_no_names():
    assert metas(parse("g (float[4] x) => (y) { y = NonZero(x) }"))["y"] == "int64[1, ?]"


def test_an_if_has_what_both_branches_have():
    found = metas(parse("""g (float[N, 3] x, bool c) => (y) { y = If<
        then_branch = a () => (float[N, 3] p) { p = Neg(x) },
        else_branch = b () => (float[N, 3] q) { q = Concat<axis = 1>(x, x) }>(c) }"""))  # fmt: skip
    assert found["y"] == "float32[N, ?]"


def test_a_loop_keeps_only_the_sizes_that_no_turn_changes():
    found = metas(parse(LOOP.format(turns="two")))
    assert found["same"] == found["a"] == "float32[1, 3]"
    assert found["grown"] == found["q"] == found["b"] == "float32[?, 3]"
    assert found["c"] == "float32[?, 1, 3]"
    assert metas(parse(LOOP.format(turns="n")))["c"] == "float32[...]"


def test_a_scan_slices_and_stacks():
    found = metas(parse("""g (float[2] s, float[2, T] x) => (a, b) {
        a, b = Scan<num_scan_inputs = 1, scan_input_axes = [-1],
                    body = body (float[2] total, float[2] item) => (p, q) {
            p = Add(total, item)  q = Neg(item) }>(s, x) }"""))  # fmt: skip
    assert (found["item"], found["a"], found["b"]) == ("float32[2]", "float32[2]", "float32[T, 2]")


def test_an_opset_from_the_future_is_not_guessed_at():
    assert metas(parse("g (float[2] x) => (y) { y = Neg(x) }", opset=999))["y"] == "?[...]"


def test_an_ill_formed_node_raises_alone_and_is_unknown_in_a_model():
    proto = parse("g (float[2] a, float[3] b) => (y) { y = Add(a, b) }")
    model = opdef.load(proto)
    with pytest.raises(InvalidArgument, match=r"Add 'y': .*Incompatible dimensions"):
        infer_node(next(iter(model.graph)), model)
    assert metas(proto)["y"] == "?[...]"


@pytest.mark.parametrize(
    ("op", "arrays", "attrs"),
    [
        ("MaxPool", [ramp(1, 1, 2)], {"kernel_shape": [1], "strides": [2], "ceil_mode": 1}),
        ("MaxPool", [ramp(1, 1, 7)], {"kernel_shape": [3], "dilations": [3], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", [ramp(1, 1, 9), ramp(1, 1, 2)], {"output_shape": [3]}),
        ("ConvTranspose", [ramp(1, 1, 4), ramp(1, 1, 4)],
         {"strides": [2], "auto_pad": "SAME_UPPER", "output_padding": [1]}),
        ("Resize", [ramp(1, 1, 20, 3), None, np.float32([1, 1, 2.3, 1])], {}),
        ("Range", [np.float32(0.3), np.float32(3), np.float32(0.1)], {}),
        ("Slice", [ramp(5), *np.int64([[6], [2**31 - 1], [0], [-1]])], {}),
        ("Squeeze", [ramp(2, 1), np.int64([])], {}),
        ("NonZero", [np.float32(1)], {}),
        ("PRelu", [ramp(1), ramp(2, 2)], {}),
    ],
)  # fmt: skip
def test_where_onnx_and_onnxruntime_disagree_the_meta_still_holds(op, arrays, attrs):
    proto = one_node(op, arrays, **attrs)
    model = opdef.load(proto)
    (meta,) = infer_node(next(iter(model.graph)), model)
    assert meta.dtype is not None
    assert not meta.conflicts(MetaTensor.of(in_onnxruntime(proto)[0]))


@pytest.mark.parametrize("opset", [10, 13])
def test_a_slice_does_not_keep_the_name_of_an_axis_that_it_cuts(opset):
    text = """g (float[N, M] x) => (y) <int64[1] a = {1}, int64[1] b = {3}, int64[1] z = {0}> {
        y = Slice(x, a, b, z) }"""
    assert metas(parse(text, opset=opset))["y"] == "float32[?, M]"
