import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.onnx_rewrites import Optimised, graph

INT64_MAX = 2**63 - 1


@given(perms=st.lists(st.none() | st.permutations([0, 1, 2]), min_size=2, max_size=2))
def test_two_transpositions_become_one_at_most(perms):
    first, second = ("" if perm is None else f"<perm = {perm}>" for perm in perms)
    model = graph("float[2,2,2] x", f"t = Transpose{first}(x) u = Transpose{second}(t) y = Neg(u)")
    assert len(Optimised(model).ops) <= 2


@st.composite
def regroupings(draw):
    """A run of ops that keep the order of elements, on an input with some symbolic dimensions."""
    shape = draw(st.lists(st.sampled_from([1, 1, 2, 3, 0]), max_size=4))
    dims = [draw(st.sampled_from([str(size), str(size), f"d{axis}"])) for axis, size in enumerate(shape)]
    sizes = {f"d{axis}": size for axis, size in enumerate(shape)}
    array, body, constants = np.zeros(shape), "t0 = Neg(x) ", {}
    for step in range(draw(st.integers(2, 3))):
        ones = [axis for axis, size in enumerate(array.shape) if size == 1]
        op = draw(st.sampled_from(["Unsqueeze", "Reshape", "Flatten"] + ["Squeeze"] * 2 * bool(ones)))
        if op == "Flatten":
            axis = draw(st.integers(0, array.ndim))
            array = array.reshape(
                np.prod(array.shape[:axis], dtype=int), np.prod(array.shape[axis:], dtype=int)
            )
            body += f"t{step + 1} = Flatten<axis = {axis}>(t{step}) "
            continue
        attrs = ""
        if op == "Reshape":
            target = draw(st.permutations(array.shape))
            copies = [
                size == old and draw(st.booleans()) for size, old in zip(target, array.shape, strict=True)
            ]
            array, setting = (
                array.reshape(target),
                [0 if c else s for c, s in zip(copies, target, strict=True)],
            )
            if not array.size:
                attrs, setting = "<allowzero = 1>", target
            elif setting and draw(st.booleans()):
                setting[-1] = -1
        else:
            rank = array.ndim + draw(st.integers(1, 2)) * (op == "Unsqueeze")
            count = rank - array.ndim or draw(st.integers(1, len(ones)))
            axes = draw(st.permutations(ones if op == "Squeeze" else range(rank)))[:count]
            array = array.squeeze(tuple(axes)) if op == "Squeeze" else np.expand_dims(array, tuple(axes))
            setting = [axis - rank * draw(st.booleans()) for axis in axes]
        constants[f"k{step}"] = list(setting)
        body += f"t{step + 1} = {op}{attrs}(t{step}, k{step}) "
    declared = f"float[{','.join(dims)}] x" if dims else "float x"
    return graph(declared, f"{body} y = Neg(t{step + 1})", **constants), sizes


@given(regroupings())
def test_regrouping_never_changes(case):
    Optimised(case[0], sizes=case[1])


@pytest.mark.parametrize(
    ("first", "second", "ops"),
    [("Squeeze(x, a)", "Unsqueeze(t, a)", []), ("Unsqueeze(x, b)", "Squeeze(t, a)", []),
     ("Squeeze(x, a)", "Squeeze(t, last)", ["Squeeze"]),
     ("Unsqueeze(x, last)", "Unsqueeze(t, b)", ["Unsqueeze"])],
)  # fmt: skip
def test_squeezes_merge_without_knowing_sizes(first, second, ops):
    model = graph("float[?,1,?,1] x", f"t = {first} u = {second} y = Neg(u)", a=[1], b=[2], last=[-1])
    assert Optimised(model).ops == [*ops, "Neg"]


def test_a_zero_in_the_second_target_copies_from_the_first_result():
    model = graph("float[2,3,4] x", "t = Reshape(x, a) y = Reshape(t, b)", a=[6, 4], b=[0, 2, 2])
    assert Optimised(model).ops == ["Reshape"]


def test_a_target_from_the_run_may_hold_a_zero():
    body = """t = Reshape(x, a) f = Cast<to = 1>(n) z = Mul(f, zero) s = Cast<to = 7>(z)
        k = Concat<axis = 0>(s, rest) y = Reshape(t, k)"""
    model = graph("float[2,3,4] x, int64[1] n", body, a=[6, 4], zero=[0.0], rest=[-1])
    assert Optimised(model).ops.count("Reshape") == 2


@pytest.mark.parametrize(
    ("reduce", "axes", "merged"),
    [("ReduceMean<keepdims = 0, axes = [-1, 0]>(x)", [0, 2], True),
     ("ReduceMax<keepdims = 0>(x)", [0, 1, 2], True),
     ("ArgMax<keepdims = 0, axis = 1>(x)", [-2], True),
     ("ReduceL2<keepdims = 0, axes = [1]>(x)", [-1], False),
     ("ReduceSum<keepdims = 0, noop_with_empty_axes = 1>(x)", [0, 1, 2], False),
     ("ReduceSum(x, a)", [1], False), ("ReduceSum<keepdims = 0>(x, a)", [1, 2], False),
     ("Gather<axis = -2>(x, i)", [1], True), ("Gather<axis = 1>(x, i)", [0], False)],
)  # fmt: skip
def test_unsqueeze_goes_only_if_it_puts_back_the_same_axes(reduce, axes, merged):
    model = graph("float[2,2,2] x", f"t = {reduce} y = Unsqueeze(t, b)", a=[1], b=axes, i=-1)
    assert ("Unsqueeze" not in Optimised(model).ops) == merged


@pytest.mark.parametrize(
    ("opset", "x", "split", "perm", "result", "op"),
    [
        (13, "N,8,2,2", [-1, 2, 2, 2, 2, 2], [0, 3, 4, 1, 5, 2], [-1, 2, 4, 4], "DepthToSpace"),
        (13, "N,8,2,2", [0, 2, 2, 2, 2, 2], [0, 1, 4, 2, 5, 3], [0, 2, 4, 4], "DepthToSpace"),
        (9, "1,8,2,2", [1, 2, 2, 2, 2, 2], [0, 1, 4, 2, 5, 3], [1, 2, 4, 4], None),
        (28, "1,2,4,4", [1, 2, 2, 2, 2, 2], [0, 1, 3, 5, 2, 4], [1, 8, 2, 2], "SpaceToDepth"),
        (13, "1,2,4,4", [1, 2, 2, 2, 2, 2], [0, 5, 3, 1, 2, 4], [1, 8, 2, 2], None),
        (13, "1,2,2,8", [1, 2, 2, 2, 2, 2], [0, 3, 5, 1, 2, 4], [1, 8, 2, 2], None),
        (13, "1,2,4,4", [1, 2, 2, 2, 2, 2], [0, 3, 5, 1, 2, 4], [1, 8, 4, 1], None),
        (13, "1,2,4,6", [1, 2, 2, 2, 2, 3], [0, 3, 5, 1, 2, 4], [1, 12, 2, 2], None),
    ],
)
def test_pixel_moves_keep_their_channel_order(opset, x, split, perm, result, op):
    body = f"t = Reshape(x, a) u = Transpose<perm = {perm}>(t) y = Reshape(u, b)"
    model = graph(f"float[{x}] x", body, opset=opset, a=split, b=result)
    assert Optimised(model).ops == ([op] if op else ["Reshape", "Transpose", "Reshape"])


BOUNDS = st.integers(-8, 8) | st.sampled_from([INT64_MAX, -INT64_MAX, 2**31 - 1])
CUTS = st.tuples(BOUNDS, BOUNDS, st.sampled_from([0, 1, -1]), st.sampled_from([1, 1, 2, 3, -1, -2]))


@given(first=CUTS, second=CUTS, x=st.sampled_from(["5,6", "N,M", "1,M"]), size=st.integers(1, 7))
def test_two_slices_never_change(first, second, x, size):
    constants = {name: [number] for name, number in zip("abcdefgh", first + second, strict=True)}
    body = "t = Slice(x, a, b, c, d) y = Slice(t, e, f, g, h)"
    result = Optimised(graph(f"float[{x}] x", body, **constants), sizes={"M": size})
    if x == "5,6" and min(first[3], second[3]) > 0:
        assert len(result.ops) == 1


def test_slices_whose_bounds_are_attributes():
    body = "t = Slice<starts = [1], ends = [9]>(x) y = Slice<starts = [1, 2], ends = [3, -1]>(t)"
    assert Optimised(graph("float[N,6] x", body, opset=9), sizes={"N": 5}).ops == ["Slice"]
