import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.onnx_rewrites import Optimised, graph

SIZES = {"B": 2, "T": 5}
INDICES = {"i0": 0, "i1": 1, "i2": 2, "first": [0]}


def size(name, tensor, axis):
    """One dimension as a vector, in the way that PyTorch exports it."""
    return f"{name}s = Shape({tensor}) {name}g = Gather({name}s, i{axis}) {name} = Unsqueeze({name}g, first) "


def test_splitting_heads_needs_no_arithmetic():
    body = size("b", "x", 0) + size("t", "x", 1) + "k = Concat<axis = 0>(b, t, heads) y = Reshape(x, k)"
    empty = {"x": np.zeros((0, 5, 6), np.float32)}
    assert Optimised(graph("float[?,?,6] x", body, heads=[2, 3], **INDICES), empty).ops == ["Reshape"]


@pytest.mark.parametrize(("x", "z", "folds"), [("B,T", "B", True), ("B,T", "T", False), ("?,?", "?", False)])
def test_a_size_of_another_tensor_is_copied_only_if_it_has_the_same_name(x, z, folds):
    body = size("b", "z", 0) + "k = Concat<axis = 0>(b, rest) y = Reshape(x, k)"
    model = graph(f"float[{x},2] x, float[{z}] z", body, rest=[-1], **INDICES)
    assert (Optimised(model, sizes=SIZES).ops == ["Reshape"]) == folds


def test_one_unknown_size_is_inferred():
    body = (
        size("b", "x", 0) + size("t", "x", 1) + "n = Mul(b, t) k = Concat<axis = 0>(n, six) y = Reshape(x, k)"
    )
    assert Optimised(graph("float[B,T,6] x", body, six=[6], **INDICES), sizes=SIZES).ops == ["Reshape"]


def test_a_size_is_not_inferred_beside_one_that_may_be_zero():
    body = size("b", "x", 0) + size("t", "x", 2) + "k = Concat<axis = 0>(b, t, six) y = Reshape(x, k)"
    empty = {"x": np.zeros((0, 6, 5), np.float32)}
    assert "Concat" in Optimised(graph("float[B,6,T] x", body, six=[6], **INDICES), empty).ops


def test_a_static_size_folds_beside_symbolic_ones():
    model = graph("float[B,T,6] x", size("n", "x", 2) + "y = Neg(n) y2 = Shape<start = -1>(x)", **INDICES)
    assert "Shape" not in Optimised(model).ops


def test_a_size_is_never_minus_one():
    body = "s = Shape(z) e = Equal(s, minus) k = Where(e, ones, s) y = Expand(x, k)"
    model = graph("float[1,T] x, float[B,T] z", body, minus=[-1, -1], ones=[1, 1])
    assert Optimised(model).ops == ["Shape", "Expand"]


def test_an_input_may_be_minus_one():
    model = graph("int64[2] s", "e = Equal(s, minus) y = Where(e, ones, s)", minus=[-1, -1], ones=[1, 1])
    assert Optimised(model, {"s": np.array([-1, 4])}).ops == ["Equal", "Where"]


def test_reordered_pads_become_one_concat():
    body = """n = Shape<end = 1>(x) a = Concat<axis = 0>(n, zeros) b = Reshape(a, pairs)
        c = Slice(b, minus, far, first, minus) d = Transpose(c) p = Reshape(d, minus) y = Pad(x, p)"""
    model = graph("float[B,T] x", body, zeros=[0, 0, 0], pairs=[-1, 2], minus=[-1], far=[-99], first=[0])
    assert Optimised(model, sizes=SIZES).ops == ["Shape", "Concat", "Pad"]


def test_a_long_chain_of_arithmetic_does_not_exhaust_the_stack():
    chain = " ".join(f"s{n + 1} = Add(s{n}, one)" for n in range(300))
    assert (
        Optimised(graph("float[B] x", f"s0 = Shape(x) {chain} y = Expand(x0, s300)", one=[1], x0=1.0)).rules
        == []
    )


STEPS = [
    "Add({0}, {1})", "Sub({0}, {1})", "Mul({0}, {1})", "Div({0}, two)", "Gather({0}, swap)",
    "Slice({0}, minus, far, first, minus)", "Shape(x)", "Shape(z)", "Shape<start = 1>(w)",
    "Concat<axis = 0>({0}, {1}) {2} = Slice({2}_, one, three)",
    "Equal({0}, {1}) {2} = Where({2}_, {1}, mixed)",
    "Cast<to = 3>({0}) {2} = Cast<to = 7>({2}_)", "Cast<to = 9>({0}) {2} = Cast<to = 7>({2}_)",
    "Unsqueeze({0}, first) {2} = Reshape({2}_, minus)",
]  # fmt: skip


@given(st.data())
def test_random_arithmetic_on_shapes_never_changes(data):
    names, body = ["sx", "sz", "n", "mixed", "swap"], "sx = Shape(x) sz = Shape(z) "
    for step in range(data.draw(st.integers(1, 7))):
        template, name = data.draw(st.sampled_from(STEPS)), f"v{step}"
        operands = [data.draw(st.sampled_from(names[::-1])) for _ in range(2)]
        body += f"{name}{'_' * ('{2}' in template)} = {template.format(*operands, name)} "
        names.append(name)
    constants = {"mixed": [-1, 200], "swap": [1, 0], "minus": [-1], "far": [-9], "first": [0], "one": [1]}
    inputs = "float[B,3] x, float[?,B] z, float[2,T,300] w, int64[2] n"
    model = graph(inputs, f"{body} y = Identity({name})", two=2, three=[3], **constants)
    Optimised(model, sizes={"B": data.draw(st.sampled_from([0, 1, 200])), "T": 2})


@pytest.mark.parametrize(("limit", "ops"), [(4, ["Gather"]), (10**6, ["Range", "Gather"])])
def test_a_range_whose_limit_is_a_vector_stays_valid_once_that_is_constant(limit, ops):
    body = "n = Abs(limit) r = Range(i0, n, i1) y = Gather(r, x)"
    model = graph("bool[2] flags", f"x = Cast<to = 7>(flags) {body}", limit=[limit], **INDICES)
    assert Optimised(model).ops[1:] == ops


def test_an_if_on_a_size_that_resize_keeps_is_inlined():
    body = """s = Shape(x) nc = Slice(s, first, two) k = Concat<axis = 0>(nc, hw) r = Resize(x, "", "", k)
        rs = Shape(r) g = Gather(rs, one) e = Equal(g, one)
        y = If<
            then_branch = a () => (float[N,4,4] p) { p = Squeeze(r, one) },
            else_branch = b () => (float[N,4,4] q) { q = ReduceMax<axes = [1], keepdims = 0>(r) }
        >(e)"""
    model = graph("float[N,1,H,W] x", body, first=[0], one=[1], two=[2], hw=[4, 4])
    assert Optimised(model).ops[-2:] == ["Resize", "Squeeze"]


def test_a_slice_up_to_the_size_of_its_axis_goes():
    body = "n = Shape<start = 1>(x) t = Slice(x, first, n, one) y = Neg(t)"
    assert Optimised(graph("float[B,T] x", body, first=[0], one=[1])).ops == ["Neg"]
