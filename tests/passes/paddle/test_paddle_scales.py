import numpy as np
import pytest

from support.paddle_models import Var, op
from support.paddle_rewrites import binary, normal, number, optimise

X = normal(2, 3, 4)


def scale(x, out, gain, bias=0.0, after=True):
    return op("scale", x, out, scale=gain, bias=bias, bias_after_scale=after)


def test_scales_and_arithmetic_with_one_number_merge(tmp_path):
    ops = [
        scale("x", "a", 2.0, 1.0, after=False),
        binary("mul", "three", "a", "b"),
        binary("sub", "three", "b", "c"),
        binary("div", "c", "four", "d"),
        scale("d", "y", 0.3, -2.0),
    ]
    weights = {"three": number(3), "four": number(4, shape=(3, 1))}
    assert optimise(tmp_path, ops, X, weights).ops == ["scale"]


@pytest.mark.parametrize(
    ("dtype", "first", "second", "cause"),
    [
        ("int32", (2.5, 0.5), (2.0, 0.0), "int32"),
        ("float16", (3e4, 0.0), (1e-4, 0.0), "float16"),
        ("float64", (0.1, 0.0), (0.3, 0.0), "32-bit"),
        ("float32", (1.0, 12582912.0), (1.0, -12582912.0), "nearly cancel"),
        ("float32", (3e38, 0.0), (1e-30, 0.0), "scale is"),
    ],
)
def test_scales_that_round_truncate_or_overflow_stay_apart(tmp_path, dtype, first, second, cause):
    result = optimise(tmp_path, [scale("x", "a", *first), scale("a", "y", *second)], (X * 3).astype(dtype))
    assert result.ops == ["scale", "scale"]
    assert cause in result.refusals


@pytest.mark.parametrize(
    ("name", "x", "constant"),
    [
        ("div", np.arange(0, 4100, 41, dtype="float32"), number(41)),
        ("mul", X, number(1, shape=(1, 1, 1, 1))),
        ("add", normal(1, 4), number(0, shape=(3, 4))),
        ("mul", X.astype("float64"), number(0.1, "float64")),
    ],
)
def test_arithmetic_that_is_not_exactly_a_scale_stays(tmp_path, name, x, constant):
    result = optimise(tmp_path, [binary(name, "x", "k", "y")], x, {"k": constant}, pir=False)
    assert result.ops == [f"elementwise_{name}"]


def test_a_product_keeps_the_sign_of_zero(tmp_path):
    ops = [op("relu", "x", "r"), binary("mul", "r", "k", "n"), op("reciprocal", "n", "y")]
    assert optimise(tmp_path, ops, X, {"k": number(-2)}).ops == ["relu", "elementwise_mul", "reciprocal"]


@pytest.mark.parametrize("name", ["add", "mul"])
@pytest.mark.parametrize(("shape", "count"), [((3, 4), 1), ((4,), 2)])
def test_constants_merge_unless_they_would_grow(tmp_path, name, shape, count):
    ops = [binary(name, "x", "j", "a", axis=1), binary(name, "k", "a", "y")]
    assert len(optimise(tmp_path, ops, X, {"j": normal(3), "k": normal(*shape)}).ops) == count


@pytest.mark.parametrize(
    "identity",
    [
        op("dropout", "a", "b", is_test=True, dropout_implementation="upscale_in_train", dropout_prob=1.0),
        op("dropout", "a", "b", is_test=True, dropout_prob=0.0),
        op("assign", "a", "b"),
        scale("a", "b", 1.0, after=False),
        binary("sub", "a", "zero", "b"),
        op("pow", "a", "b", factor=1.0),
        op("cast", "a", "b", in_dtype=5, out_dtype=5),
        op("transpose2", "a", "b", axis=[0, 1, 2]),
        op("concat", ["a"], "b", axis=1),
        op("sum", ["a"], "b"),
        op("expand_v2", "a", "b", shape=[-1, 3, -1]),
        op("tile", "a", "b", repeat_times=[1, 1]),
        op("pad", "a", "b", paddings=[0] * 6),
        op("slice", {"Input": "a"}, "b", axes=[0, 2], starts=[0, 0], ends=[2**31 - 1, 4]),
        op("relu", "a", "b"),
    ],
    ids=lambda spec: spec.type,
)
def test_identities_go(tmp_path, identity):
    ops = [op("relu", "x", "a"), identity, op("tanh", "b", "y")]
    assert optimise(tmp_path, ops, X, {"zero": number(0)}).ops == ["relu", "tanh"]


@pytest.mark.parametrize(
    "lookalike",
    [
        op("dropout", "x", "y", is_test=False, dropout_prob=1.0, dropout_implementation="upscale_in_train"),
        op("expand_v2", "x", "y", shape=[2, 3, 4]),
        op("tile", "x", "y", repeat_times=[1, 1, 1, 1]),
        op("slice", {"Input": "x"}, "y", axes=[2], starts=[0], ends=[-1]),
        op("slice", {"Input": "x"}, "y", axes=[0], starts=[0], ends=[1], decrease_axis=[0]),
    ],
    ids=lambda spec: spec.type,
)
def test_lookalikes_stay(tmp_path, lookalike):
    assert optimise(tmp_path, [lookalike], X[:1]).ops == [lookalike.type]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dropout_that_downgrades_becomes_a_scale(tmp_path, dtype):
    ops = [op("dropout", "x", "y", is_test=True, dropout_prob=0.1)]
    assert optimise(tmp_path, ops, X.astype(dtype)).ops == ["scale"]


def test_a_dropout_rate_that_arrives_at_run_time_is_refused(tmp_path):
    ops = [op("dropout", "x", "y", is_test=True, dropout_prob=Var("p"))]
    assert "dropout_prob" in optimise(tmp_path, ops, {"x": X, "p": number(0.25)}, dynamic=()).refusals


@pytest.mark.parametrize(
    ("dtype", "start", "middle", "casts"),
    [("float32", 5, 6, 0), ("int32", 2, 6, 0), ("float32", 5, 4, 2), ("int32", 2, 5, 2), ("int64", 3, 6, 2)],
)
def test_only_a_lossless_round_trip_of_casts_goes(tmp_path, dtype, start, middle, casts):
    ops = [
        op("cast", "x", "a", in_dtype=start, out_dtype=middle),
        op("cast", "a", "b", in_dtype=middle, out_dtype=start),
        op("abs", "b", "y"),
    ]
    assert optimise(tmp_path, ops, (X * 1000).astype(dtype)).ops.count("cast") == casts


def test_a_copy_still_shields_its_source_from_an_update_in_place(tmp_path):
    ops = [
        op("relu", "x", "a"),
        op("assign", "a", "b"),
        op("increment", "b", "b"),
        binary("mul", "a", "b", "y"),
    ]
    assert optimise(tmp_path, ops, number(3), dynamic=()).ops[-2:] == ["increment", "elementwise_mul"]
