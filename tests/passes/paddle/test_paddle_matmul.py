import pytest

from support.paddle_models import op
from support.paddle_rewrites import batch_norm, binary, normal, optimise, statistics

FLAGS = {"matmul_v2": ("trans_x", "trans_y"), "matmul": ("transpose_X", "transpose_Y")}
WEIGHTS = {"w": normal(4, 4, seed=1), "b": normal(4, seed=1), "stack": normal(4, 4, 4, seed=1)} | statistics(
    4
)


def matmul(x, y, out, type="matmul_v2", flags=(False, False), **attrs):
    return op(type, {"X": x, "Y": y}, out, **dict(zip(FLAGS[type], flags, strict=True)), **attrs)


def swap(x, out, axis=(0, 2, 1)):
    return op("transpose2", x, out, axis=list(axis))


@pytest.mark.parametrize(
    ("product", "rank"),
    [
        (matmul("x", "w", "p"), 2),
        (matmul("x", "w", "p", flags=(True, True)), 3),
        (matmul("x", "w", "p", "matmul", (False, True), alpha=0.5), 2),
        (op("mul", {"X": "x", "Y": "w"}, "p", x_num_col_dims=2), 3),
    ],
)
def test_affine_ops_fold_into_the_columns(tmp_path, product, rank):
    ops = [
        product,
        binary("add", "p", "b", "q"),
        op("scale", "q", "r", scale=3.0, bias=1.0, bias_after_scale=False),
        batch_norm("r", "y", data_layout="NHWC"),
    ]
    result = optimise(tmp_path, ops, normal(*[4] * rank), WEIGHTS, pir=product.type == "matmul_v2")
    assert result.ops == [product.type, "elementwise_add"]


def test_a_batch_norm_over_the_rows_stays(tmp_path):
    result = optimise(tmp_path, [matmul("x", "w", "p"), batch_norm("p", "y")], normal(4, 4, 4), WEIGHTS)
    assert "data_layout" in result.refusals


@pytest.mark.parametrize(("left", "right"), [("s", "w"), ("w", "s"), ("s", "b"), ("b", "s"), ("s", "stack")])
@pytest.mark.parametrize("rank", [1, 3])
def test_a_gain_on_either_side_goes_into_the_constant(tmp_path, left, right, rank):
    ops = [op("scale", "x", "s", scale=3.0), matmul(left, right, "p"), op("scale", "p", "y", scale=-0.5)]
    assert optimise(tmp_path, ops, normal(*[4] * rank), WEIGHTS).ops == ["matmul_v2"]


@pytest.mark.parametrize(
    ("type", "left"), [("matmul", ["matmul"]), ("matmul_v2", ["scale", "matmul_v2", "scale"])]
)
def test_without_a_constant_only_alpha_can_take_a_gain(tmp_path, type, left):
    ops = [op("scale", "x", "s", scale=3.0), matmul("s", "z", "p", type), op("scale", "p", "y", scale=0.3)]
    inputs = {"x": normal(2, 4, 4), "z": normal(2, 4, 4, seed=1)}
    assert optimise(tmp_path, ops, inputs, pir=type != "matmul").ops == left


def test_a_scale_with_a_bias_before_stays(tmp_path):
    ops = [op("scale", "x", "s", scale=3.0, bias=1.0), matmul("s", "w", "y")]
    assert "bias is 1.0" in optimise(tmp_path, ops, normal(2, 4), WEIGHTS).refusals


def test_integers_keep_their_truncated_scale(tmp_path):
    ops = [matmul("x", "w", "p"), op("scale", "p", "y", scale=2.5)]
    x, w = (normal(2, 4, 4) * 5).astype("int32")
    assert optimise(tmp_path, ops, x, {"w": w}).ops == ["matmul_v2", "scale"]


@pytest.mark.parametrize("type", FLAGS)
@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True)])
def test_transposes_on_every_side_become_flags(tmp_path, type, flags):
    ops = [swap("x", "a"), swap("z", "b", (1, 0)), matmul("a", "b", "p", type, flags), swap("p", "y")]
    inputs = {"x": normal(2, 4, 4), "z": normal(4, 4)}
    assert optimise(tmp_path, ops, inputs, pir=type != "matmul").ops == [type]


@pytest.mark.parametrize(("axis", "right"), [((1, 0, 2), "w"), ((2, 1, 0), "w"), ((0, 2, 1), "b")])
def test_other_transposes_stay(tmp_path, axis, right):
    ops = [swap("x", "a", axis), matmul("a", right, "y")]
    assert optimise(tmp_path, ops, normal(4, 4, 4), WEIGHTS).ops == ["transpose2", "matmul_v2"]
