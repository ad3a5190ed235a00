import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from support.onnx_rewrites import Optimised, graph

CONSTANTS = {"one": 1.0, "zero": 0.0, "ones": [1, 1], "none": [0] * 4, "yes": True, "no": False, "half": 0.5}


@pytest.mark.parametrize(
    "node",
    ["Mul(one, x)", "Div(x, one)", "Add(zero, x)", "Sub(x, zero)", "Pow(x, one)", "Tile(x, ones)", "Sum(x)",
     'Pad<mode = "edge">(x, none)', "Concat<axis = 0>(x)", "Split(x)", "Dropout(x, half, no)",
     "Where(yes, x, half)", "Where(no, half, x)", "Transpose<perm = [0, 1]>(x)", "Cast<to = 1>(x)",
     "CastLike(x, half)", "Expand(x, ones)", "Flatten(x)"],
)  # fmt: skip
def test_a_node_that_changes_nothing_goes(node):
    assert Optimised(graph("float[N,3] x", f"t = {node} y = Exp(t)", **CONSTANTS)).ops == ["Exp"]


@pytest.mark.parametrize(
    "node", ["Div(one, x)", "Sub(zero, x)", "Pow(one, x)", "Where(no, x, half)", "Mul(x, row)"]
)
def test_a_node_that_only_looks_idle_stays(node):
    model = graph("float[N] x", f"y = {node}", row=[1.0, 1.0, 1.0], **CONSTANTS)
    assert Optimised(model, sizes={"N": 1}).rules == []


def test_dropout_stays_while_its_mask_is_used():
    assert Optimised(graph("float[3] x", "y, y2 = Dropout(x)")).ops == ["Dropout"]


@pytest.mark.parametrize("use", ["y = Reciprocal(t)", "u = Tanh(t) y = Div(one, u)"])
def test_adding_zero_stays_where_it_clears_a_sign_that_matters(use):
    result = Optimised(graph("float[3] x", f"r = Relu(x) n = Neg(r) t = Add(n, zero) {use}", **CONSTANTS))
    assert "-0.0" in result.refusals


def test_an_output_that_is_an_input_keeps_one_node():
    assert Optimised(graph("float[3] x", "t = Neg(x) u = Neg(t) y = Mul(u, one)", one=1.0)).ops == [
        "Identity"
    ]


DTYPES = st.sampled_from(
    ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
).map(np.dtype)
AWKWARD = np.array([0, 1, -1, 127, 200, -129, 2049, 70_000, 2**24 + 1, 2**31, 2**53 + 1, -(2**62)])


@given(source=DTYPES, middle=DTYPES, target=DTYPES)
def test_two_casts_merge_only_if_that_changes_no_value(source, middle, target):
    first, second = map(helper.np_dtype_to_tensor_dtype, (middle, target))
    name = {"float32": "float", "float64": "double"}.get(source.name, source.name)
    model = graph(f"{name}[N] x", f"t = Cast<to = {first}>(x) y = Cast<to = {second}>(t)")
    awkward = np.array([0.1, 1e-6, 100.7], source) if source.kind == "f" else AWKWARD.astype(source)
    Optimised(model, {"x": awkward}, tolerance=0)


@pytest.mark.parametrize(("source", "middle", "count"), [("int32", 11, 0), ("int32", 1, 2), ("int64", 11, 2)])
def test_a_round_trip_goes_only_through_a_type_that_holds_every_value(source, middle, count):
    back = helper.np_dtype_to_tensor_dtype(np.dtype(source))
    model = graph(f"{source}[3] x", f"t = Cast<to = {middle}>(x) u = Cast<to = {back}>(t) y = Neg(u)")
    assert Optimised(model).ops.count("Cast") == count


@pytest.mark.parametrize("condition", [True, False])
def test_a_constant_if_gives_way_to_its_branch(condition):
    body = """y, y2 = If<
        then_branch = a () => (float[3] p, float[3] q) { p = Exp(x) q = Neg(p) },
        else_branch = b () => (float[3] p, float[3] q) {
            p = Identity(x) q = Constant<value_floats = [1., 2., 3.]>()
        }
    >(c)"""
    assert "If" not in Optimised(graph("float[3] x", body, c=condition)).ops


def test_a_constant_that_is_cast_like_an_input_is_folded():
    assert Optimised(graph("float[3] x", "k = CastLike(two, x) y = Mul(x, k)", two=2)).ops == ["Mul"]
