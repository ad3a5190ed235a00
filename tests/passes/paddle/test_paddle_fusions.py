import pytest

from support.paddle_models import op, to_pir
from support.paddle_rewrites import binary, normal, number, optimise, optimise_file

X = normal(4, 4, 4) * 4
NUMBERS = {"one": 1, "two": 2, "three": 3, "four": 4, "six": 6, "sixth": 1 / 6, "half": 0.5, "eps": 1e-4}
WEIGHTS = {name: number(value) for name, value in NUMBERS.items()}
WEIGHTS |= {"gamma": normal(4), "beta": normal(4, seed=1), "plane": normal(4, 4), "column": normal(4, 1)}


def mean(x, out, *dim, **attrs):
    return op("reduce_mean", x, out, **{"dim": list(dim or [-1]), "keep_dim": True} | attrs)


def layer_norm(**changes):
    steps = {
        "mean": [mean("x", "m")],
        "centre": [binary("sub", "x", "m", "c")],
        "square": [op("square", "c", "s")],
        "variance": [mean("s", "v")],
        "epsilon": [op("scale", "v", "e", bias=1e-4)],
        "divide": [op("sqrt", "e", "d"), binary("div", "c", "d", "n")],
        "affine": [binary("mul", "n", "gamma", "g"), binary("add", "g", "beta", "y")],
    }
    return [spec for step in (steps | changes).values() for spec in step]


@pytest.mark.parametrize(
    "spelling",
    [
        {"affine": []},
        {"square": [op("pow", "c", "s", factor=2.0)], "affine": [binary("add", "beta", "n", "y")]},
        {"square": [binary("pow", "c", "two", "s")], "epsilon": [binary("add", "eps", "v", "e")]},
        {"square": [binary("sub", "x", "m", "again"), binary("mul", "c", "again", "s")]},
        {"divide": [op("rsqrt", "e", "r"), binary("mul", "r", "c", "n")]},
        {
            "divide": [
                binary("pow", "e", "half", "d"),
                binary("div", "one", "d", "r"),
                binary("mul", "c", "r", "n"),
            ]
        },
        {"divide": [binary("mul", "gamma", "c", "w"), op("sqrt", "e", "d"), binary("div", "w", "d", "n")]},
    ],
)
def test_each_spelling_of_layer_norm_is_fused(tmp_path, spelling):
    assert optimise(tmp_path, layer_norm(**spelling), X, WEIGHTS).ops == ["layer_norm"]


def test_layer_norm_over_two_axes_is_fused_only_in_the_legacy_format(tmp_path):
    ops = layer_norm(mean=[mean("x", "m", 1, 2)], variance=[mean("s", "v", -1, -2)])
    assert optimise(tmp_path, ops, X, WEIGHTS, pir=False).ops == ["layer_norm"]
    assert "oneDNN" in optimise_file(to_pir(tmp_path / "model.pdmodel"), {"x": X}).refusals


def test_layer_norm_in_float64(tmp_path):
    weights = {name: array.astype("float64") for name, array in WEIGHTS.items()}
    assert optimise(tmp_path, layer_norm(), X.astype("float64"), weights).ops == ["layer_norm"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"square": [binary("pow", "c", "four", "s")]}, "factor is 4.0"),
        ({"mean": [mean("x", "m", 1)], "variance": [mean("s", "v", 1)]}, "last axes"),
        ({"variance": [mean("s", "v", 1, 2)]}, "last axes"),
        ({"mean": [mean("x", "m", 0, 1, 2)], "variance": [mean("s", "v", 0, 1, 2)]}, "last axes"),
        ({"mean": [mean("x", "m", keep_dim=False)]}, "keep_dim"),
        ({"variance": [mean("s", "v", reduce_all=True)]}, "reduce_all"),
        ({"epsilon": [op("scale", "v", "e", bias=0.01)]}, "bias is 0.01"),
        ({"epsilon": [op("scale", "v", "e", scale=4 / 3, bias=1e-4)]}, "scale is"),
        (
            {
                "divide": [
                    binary("mul", "column", "c", "w"),
                    op("sqrt", "e", "d"),
                    binary("div", "w", "d", "n"),
                ]
            },
            "normalised axes",
        ),
    ],
)
def test_near_misses_of_layer_norm_are_refused(tmp_path, change, cause):
    result = optimise(tmp_path, layer_norm(**change), X, WEIGHTS, pir=False)
    assert "layer_norm" not in result.ops
    assert cause in result.refusals


@pytest.mark.parametrize("step", [binary("mul", "n", "plane", "y"), binary("add", "n", "gamma", "y", axis=1)])
def test_a_constant_along_another_axis_stays_outside_layer_norm(tmp_path, step):
    assert optimise(tmp_path, layer_norm(affine=[step]), X, WEIGHTS).ops == ["layer_norm", step.type]


def test_a_fetched_mean_stays_beside_layer_norm(tmp_path):
    assert optimise(tmp_path, layer_norm(), X, WEIGHTS, outputs=["y", "m"]).ops == [
        "reduce_mean",
        "layer_norm",
    ]


PLUS_THREE = op("scale", "x", "p", bias=3.0)
RELU6 = op("relu6", "p", "g")
GATED = binary("mul", "x", "g", "h")
OVER_SIX = binary("div", "h", "six", "y")


@pytest.mark.parametrize(
    "ops",
    [
        [PLUS_THREE, RELU6, GATED, op("scale", "h", "y", scale=1 / 6)],
        [binary("add", "x", "three", "p"), op("clip", "p", "g", min=0.0, max=6.0), GATED, OVER_SIX],
        [
            PLUS_THREE,
            op("brelu", "p", "g", t_max=6.0),
            binary("div", "g", "six", "h"),
            binary("mul", "h", "x", "y"),
        ],
        [PLUS_THREE, RELU6, binary("mul", "sixth", "g", "h"), binary("mul", "x", "h", "y")],
        [PLUS_THREE, RELU6, binary("div", "x", "six", "h"), binary("mul", "h", "g", "y")],
        [op("hard_sigmoid", "x", "g", slope=0.1666667), GATED],
        [
            op("scale", "x", "p", scale=1 / 6, bias=3.0, bias_after_scale=False),
            op("clip", "p", "g", min=0.0, max=1.0),
            GATED,
        ],
    ],
)
def test_each_spelling_of_hard_swish_is_fused(tmp_path, ops):
    assert optimise(tmp_path, ops, X, WEIGHTS).ops == ["hard_swish"]


@pytest.mark.parametrize(
    "ops",
    [
        [op("scale", "x", "p", bias=2.0), RELU6, GATED, OVER_SIX],
        [PLUS_THREE, op("clip", "p", "g", min=0.0, max=5.0), GATED, OVER_SIX],
        [PLUS_THREE, RELU6, GATED, op("scale", "h", "y", scale=0.167)],
        [PLUS_THREE, RELU6, GATED, op("scale", "h", "y", scale=1 / 6, bias=1.0)],
        [PLUS_THREE, RELU6, GATED, binary("div", "h", "tall", "y")],
        [PLUS_THREE, RELU6, op("abs", "x", "a"), binary("mul", "a", "g", "h"), OVER_SIX],
        [op("hard_sigmoid", "x", "g", slope=0.2), GATED],
    ],
)
def test_near_misses_of_hard_swish_stay(tmp_path, ops):
    weights = WEIGHTS | {"tall": number(6, shape=(1, 1, 1, 1))}
    assert "hard_swish" not in optimise(tmp_path, ops, X, weights).ops


def test_hard_sigmoid_and_swish_are_fused(tmp_path):
    ops = [op("sigmoid", "x", "s"), binary("mul", "s", "x", "p"), RELU6, binary("div", "g", "six", "y")]
    assert optimise(tmp_path, ops, X, WEIGHTS).ops == ["swish", "hard_sigmoid"]


def test_a_divisor_of_several_sixes_is_a_sixth(tmp_path):
    ops = [op("relu6", "x", "g"), binary("div", "g", "sixes", "y")]
    assert optimise(tmp_path, ops, X, {"sixes": number(6, shape=(4,))}).ops == ["hard_sigmoid"]
