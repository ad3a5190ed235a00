import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.paddle_models import op
from support.paddle_rewrites import binary, normal, number, optimise


def reshape(x, out, *shape):
    return op("reshape2", x, out, shape=list(shape))


def transpose(x, out, *axis):
    return op("transpose2", x, out, axis=list(axis))


def flatten(x, out, start, stop):
    return op("flatten_contiguous_range", x, out, start_axis=start, stop_axis=stop)


@pytest.mark.parametrize(
    ("ops", "dynamic", "left"),
    [
        ([reshape("x", "a", -1, 12), reshape("a", "b", 0, 6, 2)], (0,), ["reshape2"]),
        ([reshape("x", "a", 0, -1), reshape("a", "b", -1, 3, 4)], (0,), []),
        ([reshape("x", "a", 4, -1), reshape("a", "b", 0, 2, -1)], (), ["reshape2"]),
        ([reshape("x", "a", 4, -1), reshape("a", "b", 0, 2, -1)], (0,), ["reshape2", "reshape2"]),
        ([reshape("x", "a", 0, 0, 2, 2), reshape("a", "b", 0, 0, 1, 4)], (0, 1), ["reshape2"]),
        ([reshape("x", "a", -1, 4), reshape("a", "b", 0, 2, 2)], (0, 1), ["reshape2"]),
        ([op("unsqueeze2", "x", "a", axes=[1]), op("squeeze2", "a", "b", axes=[1])], (0, 1, 2), []),
        (
            [op("unsqueeze2", "x", "a", axes=[0]), reshape("a", "b", 0, 0, -1)],
            (0, 1),
            ["unsqueeze2", "reshape2"],
        ),
        (
            [flatten("x", "a", 0, 1), op("unsqueeze2", "a", "b", axes=[0])],
            (0, 2),
            ["flatten_contiguous_range", "unsqueeze2"],
        ),
        ([flatten("x", "b", 1, 1)], (0, 1, 2), []),
        ([reshape("x", "b", 3, -1, 4)], (0, 1), ["reshape2"]),
        ([transpose("x", "a", 1, 2, 0), transpose("a", "b", 1, 2, 0)], (0,), ["transpose2"]),
        ([transpose("x", "a", 1, -1, 0), transpose("a", "b", 2, 0, 1)], (0,), []),
    ],
)
def test_reshapes_and_transposes_merge(tmp_path, ops, dynamic, left):
    assert optimise(tmp_path, [*ops, op("tanh", "b", "y")], normal(2, 3, 4), dynamic=dynamic).ops[:-1] == left


@st.composite
def chains(draw):
    """An input's shape, and layout ops that are legal on it."""
    shape = start = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    ops = []
    for step in range(draw(st.integers(1, 4))):
        names, axis = (f"v{step}" if step else "x", f"v{step + 1}"), draw(st.integers(0, len(shape) - 1))
        kind = draw(st.sampled_from(["reshape", "transpose", "flatten", "unsqueeze", "squeeze"]))
        if kind == "reshape":
            new = draw(st.permutations(shape))
            target = [0 if a == b and draw(st.booleans()) else a for a, b in zip(new, shape, strict=True)]
            target[axis] = draw(st.sampled_from([target[axis], -1]))
            ops.append(reshape(*names, *target))
        elif kind == "transpose":
            order = draw(st.permutations(range(len(shape))))
            new = [shape[at] for at in order]
            ops.append(transpose(*names, *order))
        elif kind == "squeeze" and shape[axis] == 1 and len(shape) > 1:
            new = shape[:axis] + shape[axis + 1 :]
            ops.append(op("squeeze2", *names, axes=[axis]))
        elif kind == "unsqueeze" and len(shape) < 6:
            new = [*shape[:axis], 1, *shape[axis:]]
            ops.append(op("unsqueeze2", *names, axes=[axis]))
        else:
            stop = draw(st.integers(axis, len(shape) - 1))
            new = [*shape[:axis], math.prod(shape[axis : stop + 1]), *shape[stop + 1 :]]
            ops.append(flatten(*names, axis, stop))
        shape = new
    return start, [*ops, op("tanh", f"v{len(ops)}", "y")]


@settings(max_examples=settings().max_examples // 2)
@given(chains(), st.sets(st.integers(0, 3)))
def test_any_chain_keeps_its_result_and_never_grows(tmp_path_factory, chain, dynamic):
    shape, ops = chain
    result = optimise(tmp_path_factory.mktemp("chain"), ops, normal(*shape), dynamic=dynamic, pir=False)
    assert len(result.ops) <= len(ops)


@pytest.mark.parametrize(
    ("shape", "parts", "axis", "joined", "fused"),
    [
        ((2, 8, 3, 3), (-1, 2, 2, 2, 3, 3), (0, 1, 4, 2, 5, 3), (-1, 2, 6, 6), "pixel_shuffle"),
        ((2, 2, 6, 4), (0, 2, 3, 2, 2, 2), (0, 1, 3, 5, 2, 4), (0, -1, 3, 2), "pixel_unshuffle"),
        ((2, 3, 3, 8), (0, 0, 0, 2, 2, 2), (0, 1, 4, 2, 5, 3), (0, 6, 6, 2), "pixel_shuffle"),
        ((2, 6, 4, 3), (-1, 3, 2, 2, 2, 3), (0, 1, 3, 5, 2, 4), (-1, 3, 2, 12), "pixel_unshuffle"),
        ((2, 8, 2, 2), (-1, 2, 2, 2, 2, 2), (0, 3, 4, 1, 5, 2), (-1, 2, 4, 4), None),
        ((2, 8, 2, 2), (-1, 2, 2, 2, 2, 2), (0, 1, 4, 3, 5, 2), (-1, 2, 4, 4), None),
        ((2, 8, 2, 2), (-1, 2, 2, 2, 2, 2), (0, 1, 4, 2, 5, 3), (-1, 2, 2, 8), None),
        ((2, 8, 2, 2), (-1, 2, 4, 1, 2, 2), (0, 1, 4, 2, 5, 3), (-1, 2, 8, 2), None),
        ((2, 4, 4, 2), (-1, 2, 2, 2, 2, 2), (0, 1, 3, 2, 4, 5), (-1, 2, 2, 8), None),
    ],
)
def test_only_paddles_own_block_order_becomes_a_pixel_op(tmp_path, shape, parts, axis, joined, fused):
    ops = [reshape("x", "a", *parts), transpose("a", "b", *axis), reshape("b", "y", *joined)]
    left = optimise(tmp_path, ops, normal(*shape)).ops
    assert left == ([fused] if fused else ["reshape2", "transpose2", "reshape2"])


def test_integers_get_no_pixel_op_since_paddle_has_no_kernel_for_them(tmp_path):
    ops = [
        reshape("x", "a", -1, 1, 2, 2, 3, 3),
        transpose("a", "b", 0, 1, 4, 2, 5, 3),
        reshape("b", "y", -1, 1, 6, 6),
    ]
    assert "int64" in optimise(tmp_path, ops, np.arange(36).reshape(1, 4, 3, 3)).refusals


@pytest.mark.parametrize(("factor", "layout", "left"), [(4, "NCHW", 1), (2, "NCHW", 3), (4, "NHWC", 3)])
def test_a_pair_of_pixel_ops_cancels_if_they_agree(tmp_path, factor, layout, left):
    ops = [
        op("pixel_shuffle", "x", "a", upscale_factor=4, data_format="NCHW"),
        op("pixel_unshuffle", "a", "b", downscale_factor=factor, data_format=layout),
        op("tanh", "b", "y"),
    ]
    assert len(optimise(tmp_path, ops, normal(1, 64, 2, 2)).ops) == left


def size(axis):
    return op(
        "slice",
        {"Input": "sizes"},
        f"size{axis}",
        axes=[0],
        starts=[axis],
        ends=[axis + 1],
        decrease_axis=[0],
    )


@pytest.mark.parametrize(("dynamic", "reads_shape"), [((), False), ((0,), False), ((0, 1), True)])
def test_sizes_read_from_a_shape_become_a_constant_target(tmp_path, dynamic, reads_shape):
    ops = [
        op("shape", {"Input": "x"}, "sizes"),
        size(0),
        size(1),
        op("reshape2", {"X": "x", "ShapeTensor": ["size1", "size0", "four"]}, "y", shape=[-1, -1, 4]),
    ]
    result = optimise(
        tmp_path, ops, normal(2, 3, 4), {"four": number(4, "int32")}, dynamic=dynamic, pir=not reads_shape
    )
    assert ("shape" in result.ops) == reads_shape


def test_a_stacked_target_with_one_run_time_size_becomes_constant(tmp_path):
    ops = [
        op("shape", {"Input": "x"}, "sizes"),
        size(0),
        op("stack", {"X": ["twelve", "size0"]}, {"Y": "target"}),
        op("reshape2", {"X": "x", "Shape": "target"}, "y", shape=[12, -1]),
    ]
    weights = {"twelve": number(12, "int32", ())}
    assert optimise(tmp_path, ops, normal(2, 3, 4), weights, pir=False).ops == ["reshape2"]


@pytest.mark.parametrize(
    ("spec", "setting"),
    [
        (op("scale", {"X": "x", "ScaleTensor": "k"}, "y", scale=5.0, bias=1.0), number(0.5)),
        (op("pow", {"X": "x", "FactorTensor": "k"}, "y", factor=5.0), number(2)),
        (op("clip", {"X": "x", "Max": "k"}, "y", min=-0.5, max=9.0), number(0.5)),
        (op("concat", {"X": ["x", "x"], "AxisTensor": "k"}, "y"), number(2, "int32")),
        (op("reshape2", {"X": "x", "Shape": "k"}, "y", shape=[-1, 4]), np.int32([0, 12])),
        (op("unsqueeze2", {"X": "x", "AxesTensor": "k"}, "y"), np.int32([0, 2])),
        (op("expand_v2", {"X": "x", "Shape": "k"}, "y"), np.int32([2, -1, 3, 4])),
        (op("tile", {"X": "x", "RepeatTimes": "k"}, "y"), np.int32([1, 2, 1])),
        (
            op(
                "slice",
                {"Input": "x", "EndsTensorList": "k"},
                "y",
                axes=[2],
                starts=[1],
                ends=[-1],
                infer_flags=[-1],
            ),
            number(3, "int32"),
        ),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_constant_settings_become_attributes(tmp_path, spec, setting):
    assert optimise(tmp_path, [spec], normal(2, 3, 4), {"k": setting}).rules == {
        f"set_{spec.type}_attributes": 1
    }


def test_a_setting_that_an_attribute_would_round_stays_a_tensor(tmp_path):
    ops = [op("scale", {"X": "x", "ScaleTensor": "k"}, "a"), binary("add", "a", "x", "y")]
    result = optimise(tmp_path, ops, normal(2, 3, dtype="float64"), {"k": number(0.1, "float64")}, pir=False)
    assert "32-bit" in result.refusals


def test_a_list_member_of_several_numbers_stays_a_tensor(tmp_path):
    ops = [op("unsqueeze2", {"X": "x", "AxesTensorList": ["j", "k"]}, "y")]
    weights = {"j": np.int32([1]), "k": np.int32([0, 1])}
    assert not optimise(tmp_path, ops, normal(2, 3), weights, pir=False).rules
