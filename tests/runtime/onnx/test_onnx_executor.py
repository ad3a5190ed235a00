"""Running ONNX models, and evaluating constant nodes, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opdef
from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.runtime import evaluate
from opdef.runtime.onnx import executor
from opdef.runtime.onnx.executor import OpdefEngine
from opdef.runtime.onnx.onnxruntime import OnnxRuntime
from support.onnx_models import in_onnxruntime, one_node, parse, ramp

MIXED = """g (float[N, 2, 8, 8] x, bool c, float[1] w = {2}) => (y, x, indices) {
    a = Mul(x, w)
    list = SequenceConstruct(a, x)
    p, indices = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
    b = Neg(x)
    q = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    s = SpaceToDepth<blocksize = 2>(q)
    d = DepthToSpace<blocksize = 2, mode = "CRD">(s)
    i = If<then_branch = t () => (float[] m) { m = Add(p, d) },
           else_branch = e () => (float[] n) { n = Sub(p, d) }>(c)
    all = ConcatFromSequence<axis = 0>(list)
    top = ReduceMax(all)
    y = Mul(i, top) }"""
COUNT = """{name} = Loop<body = body (int64 i, bool go, float v) => (bool on, float next) {{
    on = Identity(go)  next = Add(v, x) }}>({turns}, "", x)"""
FEEDS = {"x": ramp(1, 2, 8, 8), "c": np.array(True)}


def run_oracle(model, inputs, **options):
    return OnnxRuntime().load(model, **options).run(inputs)


ENGINES = pytest.mark.parametrize("run", [opdef.run, run_oracle])


@pytest.fixture
def sessions(monkeypatch):
    """The op types in each model that is handed to onnxruntime."""
    seen, real = [], executor.extract_typed
    monkeypatch.setattr(
        executor,
        "extract_typed",
        lambda m, nodes, *a: seen.append([n.type for n in nodes]) or real(m, nodes, *a),
    )
    return seen


def test_our_kernels_run_between_whole_stretches(sessions):
    proto = parse(MIXED)
    prepared = OpdefEngine().load(opdef.load(proto))
    prepared.run(FEEDS)
    assert sessions == [["Mul", "SequenceConstruct", "Neg", "ConcatFromSequence", "ReduceMax"], ["If", "Mul"]]
    for feeds in (FEEDS, {"x": ramp(3, 2, 8, 8), "c": np.array(False), "w": np.float32([-1])}):
        for ours, theirs in zip(prepared.run(feeds).values(), in_onnxruntime(proto, feeds), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_sequence_passes_between_stretches():
    proto = parse("""g (float[1, 1, 2] x) => (y) {
        s = SequenceConstruct(x)  n = Neg(x)  p = GlobalMaxPool(n)  y = SequenceInsert(s, p) }""")
    assert [a.tolist() for a in opdef.run(opdef.load(proto), {"x": np.float32([[[1, 2]]])})["y"]] == [
        [[[1, 2]]],
        [[[-1]]],
    ]


@ENGINES
def test_inner_values_can_be_fetched(run):
    model = opdef.load(parse(MIXED))
    results = run(model, FEEDS, values=["b", "y"])
    assert list(results) == ["y", "x", "indices", "b"]
    np.testing.assert_array_equal(results["b"], -FEEDS["x"])
    with pytest.raises(InputError, match="no value named 'm'"):
        run(model, FEEDS, values=["m"])


@st.composite
def pools(draw):
    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    rank, op = draw(st.integers(1, 3)), draw(st.sampled_from(["MaxPool", "AveragePool"]))
    attrs = {"kernel_shape": each(1, 3), "strides": each(1, 3), "ceil_mode": draw(st.integers(0, 1))}
    attrs["auto_pad"] = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    attrs["storage_order" if op == "MaxPool" else "count_include_pad"] = draw(st.integers(0, 1))
    if attrs["auto_pad"] == "NOTSET":
        attrs["pads"] = [draw(st.integers(0, kernel - 1)) for kernel in attrs["kernel_shape"] * 2]
        # With both of these, onnxruntime's dilated average differs from ONNX's own tests.
        if not (attrs["ceil_mode"] and attrs.get("count_include_pad")):
            attrs["dilations"] = each(1, 2)
    x = ramp(2, 2, *each(5, 8))
    return one_node(op, [x], opset=22, outputs=2 if op == "MaxPool" else 1, fed=1, **attrs), x


@pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32),
    reason="onnxruntime 1.24 pools some last windows differently from 1.32",
)
@given(pools())
def test_pooling_agrees_with_onnxruntime(case):
    proto, x = case
    for ours, theirs in zip(
        opdef.run(opdef.load(proto), {"i0": x}).values(), in_onnxruntime(proto, {"i0": x}), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, ml_dtypes.bfloat16])
def test_our_kernels_keep_the_dtype(dtype):
    x = np.arange(4).reshape(1, 1, 2, 2).astype(dtype)
    for op, expected in (("GlobalMaxPool", 3), ("GlobalAveragePool", 1.5)):
        y = opdef.run(opdef.load(one_node(op, [x], opset=22, fed=1)), {"i0": x})["o0"]
        assert (y.dtype, y.shape, float(y.item())) == (dtype, (1, 1, 1, 1), expected)


@pytest.mark.parametrize(
    ("op", "x", "attrs", "cause"),
    [
        ("SpaceToDepth", ramp(1, 1, 3, 4), {"blocksize": 2}, "must divide the height"),
        ("DepthToSpace", ramp(1, 4, 1, 1), {"blocksize": 2, "mode": "X"}, "mode must be one of"),
        ("MaxPool", ramp(1, 1, 4), {"kernel_shape": [2, 2]}, "1 spatial axes"),
        ("MaxPool", ramp(1, 1, 4), {"kernel_shape": [2], "strides": [0]}, "strides must be positive"),
        ("GlobalAveragePool", np.ones((1, 1, 4), np.int32), {}, "its input is int32"),
    ],
)
def test_our_kernels_check_their_arguments(op, x, attrs, cause):
    with pytest.raises(InputError, match=f"{op} 'o0': .*{cause}"):
        opdef.run(opdef.load(one_node(op, [x], fed=1, **attrs)), {"i0": x})


@ENGINES
@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"a": ramp(2)}, "input 'b' is missing"),
        ({"a": ramp(2), "b": ramp(2), "c": ramp(2)}, "no input named 'c'"),
        ({"a": ramp(2), "b": np.ones(2)}, "wrong dtype"),
    ],
)
def test_inputs_are_checked(run, feeds, cause):
    with pytest.raises(InputError, match=cause):
        run(opdef.load(parse("g (float[N] a, float[N] b) => (y) { y = Add(a, b) }")), feeds)


def test_only_onnxruntime_takes_unequal_sizes_of_one_name():
    model = opdef.load(parse("g (float[N] a, float[N] b) => (y) { y = Add(a, b) }"))
    feeds = {"a": np.float32([1, 2]), "b": np.float32([3])}
    with pytest.raises(InputError, match="dimension 'N' is 2 in input 'a', but 1 in 'b'"):
        opdef.run(model, feeds)
    assert run_oracle(model, feeds)["y"].tolist() == [4, 5]


@ENGINES
def test_every_op_that_nothing_can_run_is_named(run):
    model = opdef.load(parse("g (float x) => (y) { a = my.A(x)  y = my.B(a) }", domains=', "my": 1'))
    with pytest.raises(UnsupportedError, match=r"no kernel for my::A, my::B$"):
        run(model, {"x": np.float32(1)})


@ENGINES
def test_a_failure_is_one_line_and_nothing_is_logged(run, capfd):
    model = opdef.load(
        parse("g (float[N] x) => (float[5, 5] y) <int64[1] s = {3}, float u = {1}> { y = Reshape(x, s) }")
    )
    with pytest.raises(InputError, match=r"^onnxruntime: .*Reshape.*cannot be reshaped.*$") as caught:
        run(model, {"x": ramp(2)})
    assert "::" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


@ENGINES
def test_types_that_numpy_lacks_and_strings(run):
    proto = parse(
        "g (int4[3] a, bfloat16[3] b) => (y, z) { y = Cast<to = 16>(a)  z = Cast<to = 17>(b) }",
        opset=21,
        ir_version=10,
    )
    data = np.array([1, -2, 3])
    y, z = run(
        opdef.load(proto), {"a": data.astype(ml_dtypes.int4), "b": data.astype(ml_dtypes.bfloat16)}
    ).values()
    assert (y.dtype, z.dtype) == (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn)
    assert y.tolist() == z.tolist() == [1, -2, 3]
    model = opdef.load(parse("g (string[1] s) => (y) { y = StringConcat(s, s) }", opset=20))
    assert run(model, {"s": np.array(["é"])})["y"].tolist() == ["éé"]


@ENGINES
def test_the_newest_opset_runs_where_its_ops_are_older(run):
    from onnx.defs import onnx_opset_version

    model = opdef.load(parse("g (float x) => (y) { y = Neg(x) }", opset=onnx_opset_version()))
    assert run(model, {"x": np.float32(2)})["y"] == -2


@pytest.mark.parametrize("engine", [OpdefEngine().load, OnnxRuntime().load])
def test_a_loop_may_reach_the_limit_but_not_pass_it(engine):
    model = opdef.load(parse(f"g (float x, int64 n) => (y) {{ {COUNT.format(name='y', turns='n')} }}"))
    prepared = engine(model, max_iterations=5)
    assert prepared.run({"x": np.float32(1), "n": np.int64(5)})["y"] == 6
    with pytest.raises(InputError, match="limit of 5 loop iterations"):
        prepared.run({"x": np.float32(1), "n": np.int64(6)})


def test_an_endless_loop_in_a_function_stops():
    endless = COUNT.format(name="r", turns='""')
    text = f"""g (float x) => (y) {{ y = my.F(x) }}
        <domain: "my", opset_import: ["": 17]> F (x) => (r) {{ {endless} }}"""
    model, feeds = opdef.load(parse(text, domains=', "my": 1')), {"x": np.float32(1)}
    with pytest.raises(InputError, match="limit of 100 loop iterations"):
        opdef.run(model, feeds, max_iterations=100)
    with pytest.raises(InputError, match="time limit"):
        OnnxRuntime().load(model, max_iterations=10**15).run(feeds, seconds=0.05)


def evaluated(proto):
    model = opdef.load(proto)
    return evaluate(next(iter(model.graph)), model)


def assert_evaluates_as_onnxruntime(proto):
    try:
        (expected,) = in_onnxruntime(proto)
    except Exception:
        with pytest.raises(OpdefError):
            evaluated(proto)
    else:
        np.testing.assert_array_equal(evaluated(proto)[0], expected, strict=True)


NUMBERS = st.sampled_from(["int32", "int64", "float32", "float64"])


@given(st.sampled_from(["Add", "Sub", "Mul", "Div", "Equal"]), NUMBERS, st.data())
def test_constant_arithmetic(op, dtype, data):
    a = data.draw(arrays.arrays(dtype, (2, 3)))
    b = data.draw(arrays.arrays(dtype, (3,)).filter(lambda b: -1 not in b))
    if op == "Div" and b.dtype.kind == "i" and 0 in b:  # this would end a process that ran onnxruntime 1.24
        with pytest.raises(OpdefError):
            evaluated(one_node(op, [a, b]))
    else:
        assert_evaluates_as_onnxruntime(one_node(op, [a, b]))


@given(arrays.arrays(NUMBERS, 3), st.sampled_from([1, 2, 6, 7, 9, 10, 11]))
def test_constant_casts(x, to):
    assert_evaluates_as_onnxruntime(one_node("Cast", [x], to=to))


@given(st.lists(st.integers(-6, 6) | st.sampled_from([2**63 - 1, -(2**63)]), min_size=3, max_size=3))
def test_constant_slices_and_gathers(numbers):
    start, end, step = np.int64(numbers)[:, None]
    assert_evaluates_as_onnxruntime(one_node("Slice", [ramp(2, 4), start, end, np.int64([-1]), step]))
    assert_evaluates_as_onnxruntime(one_node("Gather", [ramp(2, 4), start], axis=1))


@pytest.mark.parametrize(
    "proto",
    [
        one_node("Constant", [], value_floats=[0.1]),
        one_node("Constant", [], value_string="a"),
        one_node("Squeeze", [ramp(2, 1), np.int64([])]),
        one_node("Reshape", [ramp(2, 3), np.int64([0, -1, 1])]),
        one_node("Reshape", [ramp(2, 3), np.int64([4])]),
        one_node("Shape", [ramp(2, 3, 4)], start=-2),
        one_node("Slice", [ramp(4)], opset=9, starts=[1], ends=[-1]),
        one_node("Expand", [ramp(2, 1), np.int64([1, 3])]),
        one_node("ConstantOfShape", [np.int64([])]),
        one_node("Erf", [ramp(3)]),
        one_node("Transpose", [ramp(2, 3)], perm=[1, 0]),
        one_node("Transpose", [ramp(2, 3)], perm=[0]),
        one_node("Reshape", [ramp(2, 3), np.int64(6)]),
        one_node("Squeeze", [ramp(1, 3), np.int64(0)]),
        one_node("Unsqueeze", [ramp(3), np.int64(0)]),
        one_node("Slice", [ramp(4), np.int64(1), np.int64(3)]),
        one_node("Slice", [None, np.int64([1]), np.int64([3])]),
    ],
    ids=lambda proto: proto.graph.node[0].op_type,
)
def test_other_constant_nodes(proto):
    assert_evaluates_as_onnxruntime(proto)


@pytest.mark.parametrize(
    "proto", [one_node("SequenceConstruct", [ramp(2)]), one_node("Div", [np.int32(-(2**31)), np.int32(-1)])]
)
def test_what_cannot_be_a_weight_is_not_evaluated(proto):
    with pytest.raises(UnsupportedError):
        evaluated(proto)
