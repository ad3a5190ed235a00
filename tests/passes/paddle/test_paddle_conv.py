import numpy as np
import pytest

import opdef
from opdef.passes import builtin_passes, find_passes
from opdef.rewrite import apply_passes
from opdef.runtime.paddle.native import PaddleSession
from support.paddle_models import legacy_model, op, to_pir, while_
from support.paddle_oracle import run_in_paddle
from support.paddle_rewrites import batch_norm, binary, normal, number, optimise, optimise_file, statistics

# Every axis has the same size, so a fold along the wrong one still runs.
X = normal(4, 4, 4, 4)
WEIGHTS = {"w": normal(4, 4, 3, 3), "b": normal(4)} | statistics(4)


def conv(x="x", out="c", type="conv2d", **attrs):
    return op(type, {"Input": x, "Filter": "w"}, {"Output": out}, **{"paddings": [1, 1]} | attrs)


@pytest.mark.parametrize(
    ("type", "filter", "attrs"),
    [
        ("conv2d", (6, 4, 3, 3), {"strides": [2, 1], "dilations": [1, 2], "padding_algorithm": "SAME"}),
        ("conv2d", (6, 2, 3, 3), {"groups": 2, "data_format": "NHWC"}),
        ("conv2d", (6, 4, 1, 1), {"data_format": "AnyLayout"}),
        ("depthwise_conv2d", (8, 1, 3, 3), {"groups": 4}),
        ("conv2d_transpose", (4, 3, 2, 2), {"groups": 2, "strides": [2, 2], "output_padding": [1, 1]}),
        ("conv2d_transpose", (4, 4, 3, 3), {"data_format": "NHWC"}),
        ("depthwise_conv2d_transpose", (4, 1, 3, 3), {"groups": 4}),
        ("conv3d", (4, 4, 1, 3, 3), {"data_format": "NDHWC", "paddings": [0, 1, 1]}),
        ("conv3d_transpose", (4, 2, 1, 3, 3), {"groups": 2, "paddings": [0, 1, 1]}),
    ],
)
def test_bias_and_batch_norm_fold_into_each_convolution(tmp_path, type, filter, attrs):
    last = attrs.get("data_format", "").endswith("C")
    channels = filter[1] * attrs.get("groups", 1) if "transpose" in type else filter[0]
    ops = [
        conv(type=type, **attrs),
        binary("add", "c", "b", "d", axis=-1 if last else 1),
        batch_norm("d", "y", data_layout="NHWC" if last else "NCHW", epsilon=9e-4),
    ]
    weights = {"w": normal(*filter), "b": normal(channels)} | statistics(channels)
    assert optimise(tmp_path, ops, normal(*[4] * len(filter)), weights).ops == [type, "elementwise_add"]


@pytest.mark.parametrize("is_test", [False, True])
@pytest.mark.parametrize("use_global_stats", [False, True])
@pytest.mark.parametrize("trainable_statistics", [False, True])
def test_only_stored_statistics_fold(tmp_path, is_test, use_global_stats, trainable_statistics):
    flags = {"use_global_stats": use_global_stats, "trainable_statistics": trainable_statistics}
    result = optimise(tmp_path, [conv(), batch_norm("c", "y", is_test=is_test, **flags)], X, WEIGHTS)
    stored = use_global_stats or (is_test and not trainable_statistics)
    assert ("batch_norm" not in result.ops) == stored
    assert ("each batch's own statistics" not in result.refusals) == stored


@pytest.mark.parametrize(
    ("shape", "layout", "axis", "folds"),
    [
        ((4, 4, 1, 4), "NCHW", -2, True),
        ((4, 1, 4, 4), "NHWC", 1, True),
        ((1, 4, 4, 4), "NCHW", 0, False),
    ],
)
def test_folding_passes_a_squeeze_that_leaves_the_channels_in_place(tmp_path, shape, layout, axis, folds):
    ops = [
        conv(data_format=layout),
        binary("add", "c", "b", "d", axis=layout.index("C")),
        op("squeeze2", "d", "s", axes=[axis]),
        batch_norm("s", "y", data_layout=layout),
    ]
    result = optimise(tmp_path, ops, normal(*shape), WEIGHTS, dynamic=())
    assert ("batch_norm" not in result.ops) == folds


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("pir", [False, True])
def test_paddles_default_passes_run_the_folded_model(tmp_path, layout, pir):
    ops = [
        conv(data_format=layout),
        batch_norm("c", "d", data_layout=layout),
        op("relu", "d", "r"),
        binary("mul", "r", "r", "s"),
        binary("add", "s", "k", "y"),
    ]
    inputs = {"x": normal(2, 4, 5, 7) if layout == "NCHW" else normal(2, 5, 7, 4)}
    path = legacy_model(tmp_path, ops, inputs, WEIGHTS | {"k": number(0.3)})
    path = to_pir(path) if pir else path
    model = apply_passes(opdef.load(path), find_passes("default,onednn", "paddle")).model
    session = PaddleSession(opdef.save(model, path.with_stem("folded")), None, onednn=True)
    np.testing.assert_allclose(session.run(inputs)["y"], PaddleSession(path).run(inputs)["y"], atol=1e-2)
    bias = (1, 4, 1, 1) if pir and layout == "NCHW" else (4,)
    assert bias in [weight.meta.shape for weight in model.graph.weights]


@pytest.mark.parametrize(
    ("source", "target", "batch", "bias"),
    [
        *[(source, "pdmodel", batch, (4,)) for source in ("pdmodel", "pir") for batch in (1, -1)],
        *[(source, "pir", 1, (1, 4, 1, 1)) for source in ("pdmodel", "pir")],
        *[(source, "pir", batch, None) for source in ("pdmodel", "pir") for batch in (2, -1)],
    ],
)
def test_a_batch_norm_folds_only_into_a_bias_that_is_fast_in_the_saved_format(
    tmp_path, source, target, batch, bias
):
    path = legacy_model(
        tmp_path, [conv(), batch_norm("c", "y")], {"x": ([batch, 4, 4, 4], "float32")}, WEIGHTS
    )
    model = opdef.load(to_pir(path) if source == "pir" else path)
    model = apply_passes(model, builtin_passes("paddle"), format=target).model
    *_, last = model.graph
    assert (last.inputs["Y"][0].meta.shape if bias else last.type) == (bias or "batch_norm")
    saved, inputs = (
        opdef.save(model, tmp_path / ("a.json" if target == "pir" else "a.pdmodel")),
        {"x": X[: abs(batch)]},
    )
    (actual,), (expected,) = (run_in_paddle(one, inputs).values() for one in (saved, path))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("more", [[], [batch_norm("d", "y")]])
@pytest.mark.parametrize("shape", [(4, 1, 1), (1, 4, 1, 1)])
def test_a_bias_keeps_its_shape_in_pir_and_becomes_a_vector_in_a_pdmodel(tmp_path, shape, more):
    ops = [conv(), binary("add", "c", "k", "d"), *more]
    optimise(tmp_path, ops, X, WEIGHTS | {"k": normal(*shape)})
    for name, bias in (("optimised.pdmodel", (4,)), ("optimised.json", shape)):
        *_, last = opdef.load(next(tmp_path.rglob(name))).graph
        assert last.inputs["Y"][0].meta.shape == bias


@pytest.mark.parametrize(
    ("passes", "last"), [("default", "batch_norm"), ("default,onednn", "elementwise_add")]
)
def test_a_bias_that_goes_to_pir_takes_a_form_that_onednn_fuses(tmp_path, passes, last):
    ops = [conv(), binary("add", "c", "b", "d", axis=1), op("scale", "d", "y", scale=3.0)]
    path = legacy_model(tmp_path, ops, {"x": ([-1, 4, 4, 4], "float32")}, WEIGHTS)
    model = apply_passes(opdef.load(path), find_passes(passes, "paddle"), format="pir").model
    assert [node.type for node in model.graph] == ["conv2d", last]
    saved = opdef.save(model, tmp_path / "a.json")
    (actual,), (expected,) = (run_in_paddle(one, {"x": X}).values() for one in (saved, path))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_float64_keeps_its_precision(tmp_path):
    weights = {name: array.astype("float64") for name, array in WEIGHTS.items()}
    result = optimise(tmp_path, [conv(), batch_norm("c", "y")], X.astype("float64"), weights)
    assert result.ops == ["conv2d", "elementwise_add"]


def test_batch_norm_without_scale_or_bias(tmp_path):
    # Only PIR can say this: Paddle crashes on it in the legacy format.
    model = opdef.load(legacy_model(tmp_path, [conv(), batch_norm("c", "y")], {"x": X[:1]}, WEIGHTS))
    *_, norm = model.graph
    for slot in ("Scale", "Bias"):
        del norm.inputs.pop(slot)[0].users[norm]
    result = optimise_file(opdef.save(model, tmp_path / "bare.json"), {"x": X[:1]})
    assert result.ops == ["conv2d", "elementwise_add"]


def test_a_chain_of_affine_ops_leaves_one_bias(tmp_path):
    ops = [
        conv(),
        op("scale", "c", "d", scale=2.0, bias=1.0, bias_after_scale=False),
        binary("mul", "g", "d", "e"),
        binary("sub", "g", "e", "f"),
        binary("div", "f", "variance", "h", axis=1),
        op("affine_channel", {"X": "h", "Scale": "gamma", "Bias": "beta"}, "y", data_layout="NCHW"),
    ]
    assert optimise(tmp_path, ops, X, WEIGHTS | {"g": normal(4, 1, 1)}).ops == ["conv2d", "elementwise_add"]


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ([batch_norm("c", "y", data_layout="NHWC")], 'data_layout is "NHWC"'),
        ([binary("mul", "c", "b", "y")], "same throughout each channel"),
        ([binary("mul", "c", "b", "y", axis=0)], "shape and dtype"),
        ([binary("add", "c", "b", "d", axis=2), batch_norm("d", "y")], "the bias is the same"),
        ([binary("mul", "c", "tall", "y")], "shape and dtype"),
        ([binary("div", "per_channel", "c", "y")], "divides by the tensor"),
        ([binary("div", "c", "with_zero", "y")], "not be finite"),
        ([op("scale", "c", "d", bias=2.0**23), op("scale", "d", "y", bias=-(2.0**23))], "nearly cancel"),
    ],
)
def test_near_misses_are_refused_with_their_cause(tmp_path, after, cause):
    constants = {"tall": normal(2, 1, 4, 1, 1), "per_channel": normal(4, 1, 1)}
    constants["with_zero"] = np.arange(4, dtype="float32").reshape(4, 1, 1)
    result = optimise(tmp_path, [conv(), *after], X, WEIGHTS | constants)
    assert cause in result.refusals
    assert not any(rule.startswith("fold_conv") for rule in result.rules)


def test_a_fetched_convolution_stays_and_a_shared_filter_is_copied(tmp_path):
    ops = [conv(), batch_norm("c", "y"), conv("y", "d"), batch_norm("d", "z")]
    result = optimise(tmp_path, ops, X, WEIGHTS, outputs=["d", "z"])
    assert result.ops == ["conv2d", "elementwise_add", "conv2d", "batch_norm"]


@pytest.mark.parametrize(
    ("bias", "padding", "folds"),
    [
        (0.0, {}, True),
        (0.5, {"paddings": [0, 0]}, True),
        (0.5, {"padding_algorithm": "VALID"}, True),
        (0.5, {"paddings": [0, 0, 0, 1]}, False),
        (0.5, {"paddings": [0, 0], "padding_algorithm": "SAME"}, False),
    ],
)
def test_a_scale_before_folds_unless_its_bias_meets_padding(tmp_path, bias, padding, folds):
    ops = [op("scale", "x", "s", scale=3.0, bias=bias), conv("s", **padding), batch_norm("c", "y")]
    assert optimise(tmp_path, ops, X, WEIGHTS).ops == ["scale"] * (not folds) + ["conv2d", "elementwise_add"]


def test_folding_reaches_into_a_loop_body(tmp_path):
    more = op("less_than", {"X": "i", "Y": "n"}, "go")
    body = [
        conv("v"),
        batch_norm("c", "d"),
        op("tanh", "d", "t"),
        op("assign", "t", "v"),
        op("increment", "i", "i"),
        more,
    ]
    ops = [op("assign", "x", "v"), op("assign", "zero", "i"), more, while_("go", body), op("relu", "v", "y")]
    weights = WEIGHTS | {"zero": number(0, "int64"), "n": number(2, "int64")}
    result = optimise(tmp_path, ops, X, weights, pir=False)
    assert result.rules["fold_conv_bn"] == 1


@pytest.mark.parametrize(("gamma", "folds"), [(1.0, True), (1e5, False), (1e-7, False)])
def test_float16_folds_only_within_its_range(tmp_path, gamma, folds):
    # Paddle has no float16 convolution on the CPU, so the expected values are arithmetic.
    x, w = normal(2, 4, 3, 3, dtype="float16"), normal(4, 4, 1, 1, dtype="float16")
    stats = statistics(4) | {"gamma": number(gamma, shape=(4,))}
    path = legacy_model(tmp_path, [conv(paddings=[0, 0]), batch_norm("c", "y")], {"x": x}, stats | {"w": w})
    model = apply_passes(opdef.load(path), builtin_passes("paddle")).model
    assert ("batch_norm" not in model.op_counts()) == folds
    if folds:
        product = np.einsum("nchw,oc->nhwo", x.astype(float), w[..., 0, 0].astype(float))
        wanted = (product - stats["mean"]) / np.sqrt(stats["variance"] + 1e-5) + stats["beta"]
        y = opdef.run(model, {"x": x})["y"]
        assert y.dtype == "float16"
        np.testing.assert_allclose(y.transpose(0, 2, 3, 1), wanted, atol=0.02)
