"""The options of `optimize` that change a model's interface, its size limit, and folders of models."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import opdef
from support.paddle_models import legacy_model, op
from support.paddle_oracle import run_in_paddle
from support.shared import ROOT
from support.text_models import cli, model, ops, proto

FLATTEN = """(float[batch, seq, 4] x, float[batch, seq, 4] mask) => (float[?, ?] y, float[?, ?, ?] z)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4}> {
    s = Shape(x) b = Slice(s, zero, one) n = Slice(s, one, two) width = Mul(n, four)
    shape = Concat<axis = 0>(b, width) hidden = Tanh(x) y = Reshape(hidden, shape) z = Mul(hidden, mask) }"""
LISTED = "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { a = Neg(w) y = Add(x, a) }"
TILED = """(float[200, 200] x) => (float[200, 200] y) <float[1, 2] w = {1, 2}, int64[2] r = {200, 100}>
    { t = Tile(w, r) y = Mul(x, t) }"""
PADDLE = ROOT / "tests/data/paddle_formats"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto(FLATTEN), "m.onnx")


def optimized(*options, source="m.onnx"):
    run = cli("optimize", source, "-o", "o.onnx", "--format", "json", *options)
    assert run.exit_code == 0, run.output
    return onnx.load("o.onnx"), json.loads(run.stdout)


def dims(infos):
    return {i.name: [d.dim_param or d.dim_value for d in i.type.tensor_type.shape.dim] for i in infos}


def run(path, **feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)


@pytest.mark.parametrize(
    "options", [["--set-shape", "x=2,3,4"], ["--set-dim", "batch=2", "--set-dim", "seq=3"]]
)
def test_fixed_sizes_reach_every_input_and_output_and_what_follows_folds(options):
    result, said = optimized(*options, "--require-proof")
    assert dims(result.graph.input) == {"x": [2, 3, 4], "mask": [2, 3, 4]}
    assert dims(result.graph.output) == {"y": [2, 12], "z": [2, 3, 4]}
    assert sorted(node.op_type for node in result.graph.node) == ["Mul", "Reshape", "Tanh"]
    assert said["verification"]["proved"]
    x = np.arange(24, dtype="float32").reshape(2, 3, 4) / 9
    np.testing.assert_allclose(run("o.onnx", x=x, mask=x)[0], np.tanh(x).reshape(2, 12), atol=1e-6)


def test_one_size_may_stay_dynamic():
    assert dims(optimized("--set-dim", "seq=3")[0].graph.output)["y"] == ["batch", 12]


@pytest.mark.parametrize("folder", ["conv_bn_nhwc.legacy", "conv_bn_nhwc.pir"])
def test_a_paddle_input_is_fixed_too(folder):
    ((name, array),) = np.load(PADDLE / folder / "inputs.npz").items()
    result = opdef.optimize(PADDLE / folder, set_shape={name: array.shape}, output="fixed/")
    assert result.verification.proved
    assert opdef.load("fixed").graph.inputs[0].meta.shape == array.shape


def test_shape_says_that_it_fixes_nothing():
    result, said = optimized("--shape", "x=2,3,4")
    assert dims(result.graph.input)["x"] == ["batch", "seq", 4]
    assert "--set-shape" in said["notes"][0]


def test_freezing_lets_a_listed_weight_fold():
    onnx.save(proto(LISTED), "listed.onnx")
    assert len(optimized(source="listed.onnx")[0].graph.node) == 2
    result, _ = optimized("--freeze", source="listed.onnx")
    assert (list(dims(result.graph.input)), len(result.graph.node)) == (["x"], 1)
    assert run("o.onnx", x=np.float32([5, 5]))[0].tolist() == [4, 3]


@pytest.mark.parametrize(
    ("names", "inputs", "nodes"), [("z", ["x", "mask"], ["Tanh", "Mul"]), ("hidden", ["x"], ["Tanh"])]
)
def test_outputs_keeps_or_cuts(names, inputs, nodes):
    np.savez("in.npz", x=np.ones((1, 2, 4), "float32"), mask=np.ones((1, 2, 4), "float32"))
    result, _ = optimized("--outputs", names, "--inputs", "in.npz")
    onnx.checker.check_model(result, full_check=True)
    assert (list(dims(result.graph.input)), list(dims(result.graph.output))) == (inputs, [names])
    assert [node.op_type for node in result.graph.node] == nodes


def test_skip_leaves_out_a_pass_or_a_rule():
    graph = model(
        "(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { u = Abs(x) a = Neg(w) y = Add(x, a) }"
    )
    assert ops(opdef.optimize(graph, skip="remove_dead_code", verify=False).model) == ["Abs", "Add"]
    assert ops(opdef.optimize(graph, skip=["dead_code", "fold_constants"], verify=False).model) == ops(graph)


def test_exact_keeps_every_bit():
    source = ROOT / "examples/two_branches.onnxtxt"
    assert "fold_conv_bn" in {one.rule for one in opdef.optimize(source, verify=False).rewrites}
    result = opdef.optimize(source, "exact")
    assert [one.rule for one in result.rewrites] == ["drop_dropout"]
    assert result.verification.basis == "identical"


@pytest.mark.parametrize(
    ("limit", "folds"), [(None, False), ("100kB", False), ("0.5 MiB", True), (10**6, True)]
)
def test_the_weights_grow_only_as_far_as_allowed(limit, folds):
    result = opdef.optimize(model(TILED), "fold_constants", max_growth=limit, verify=False)
    assert ops(result.model) == (["Mul"] if folds else ["Tile", "Mul"])


def test_a_size_name_that_the_inputs_contradict_is_not_relied_on():
    graph = """(float[n] a, float[n] b) => (float[?] p, float[?] q)
        { sa = Shape(a) sb = Shape(b) p = ConstantOfShape(sa) q = ConstantOfShape(sb) }"""
    feeds = {"a": np.zeros(2, "float32"), "b": np.zeros(3, "float32")}
    result = opdef.optimize(model(graph), inputs=feeds, output="o.onnx")
    assert [one.shape for one in run("o.onnx", **feeds)] == [(2,), (3,)]
    assert "'n'" in result.notes[0]


def test_each_model_of_a_folder_keeps_its_name(tmp_path):
    (tmp_path / "parts").mkdir()
    shutil.copy("m.onnx", "parts/encoder.onnx")
    onnx.save(proto(LISTED), "parts/decoder.onnx")
    done = cli("optimize", "parts", "-o", "small", "--set-dim", "seq=3", "--format", "json")
    assert (done.exit_code, len(json.loads(done.stdout)["models"])) == (0, 2)
    assert sorted(path.name for path in (tmp_path / "small").iterdir()) == ["decoder.onnx", "encoder.onnx"]
    assert dims(onnx.load("small/encoder.onnx").graph.input)["x"] == ["batch", 3, 4]
    assert "they have batch, seq" in cli("optimize", "parts", "-o", "small", "--set-dim", "len=3").stderr
    assert "must name a folder" in cli("optimize", "parts", "-o", "one.onnx").stderr


def test_latency_is_measured_on_request():
    assert optimized()[1]["latency"] is None
    assert all(seconds > 0 for seconds in optimized("--latency")[1]["latency"].values())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set-shape", "x=2,3,5"], "does not fit input 'x', which is float32[batch, seq, 4]"),
        (["--set-shape", "x=2,3,4", "--set-dim", "seq=5"], "does not fit input 'x'"),
        (["--set-shape", "x=2,3,4", "--set-shape", "mask=2,5,4"], "cannot take x float32[2, 3, 4]"),
        (["--set-shape", "image=1"], "no input 'image'; it has x, mask"),
        (["--set-dim", "time=1"], "no named size 'time'; it has batch, seq"),
        (["--outputs", "hiden"], "it has y, z; did you mean 'hidden'?"),
        (["--skip", "cs"], "the passes are "),
        (["--max-growth", "lots"], "such as 500000, 10MB"),
    ],
)
def test_bad_options_get_one_message_with_the_choices(options, cause, tmp_path):
    done = cli("optimize", "m.onnx", "-o", "o.onnx", *options)
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_repeated_outputs_and_passes_add_up():
    result, said = optimized("--outputs", "z", "--outputs", "hidden", "--passes", "noop", "--passes", "cse")
    assert [output.name for output in result.graph.output] == ["z", "hidden"]
    assert said["verification"]["proved"]


@pytest.mark.parametrize(
    "options", [["--set-dim=seq=1", "--set-dim=seq=2"], ["--set-shape=x=1,1,4", "--set-shape=x=2,1,4"]]
)
def test_two_sizes_for_one_name_are_refused(options):
    done = cli("optimize", "m.onnx", "-o", "o.onnx", *options)
    assert (done.exit_code, "given twice" in done.stderr) == (2, True)


def test_a_shape_may_name_an_input_that_the_cut_removes():
    result, _ = optimized("--outputs", "y", "--set-shape", "mask=2,3,4")
    assert dims(result.graph.input) == {"x": [2, 3, 4]}


def test_a_sequence_has_no_shape_to_fix():
    source = proto("(seq(float[2]) x) => (float[?] y) { y = ConcatFromSequence<axis = 0>(x) }")
    with pytest.raises(opdef.InputError, match="'x' is not a tensor"):
        opdef.optimize(source, set_shape={"x": [2]})


def test_sizes_that_only_a_run_refuses_are_refused(tmp_path):
    source = proto("(float[N] x) => (float[1] y) <int64[1] at = {5}> { y = Gather(x, at) }")
    with pytest.raises(opdef.InputError, match=r"cannot take x float32\[2\]: .*Gather"):
        opdef.optimize(source, set_dim={"N": 2}, output="o.onnx")
    assert not (tmp_path / "o.onnx").exists()
    assert opdef.optimize(source, set_dim={"N": 6}).verification.proved


def test_an_output_declares_a_fixed_size_behind_a_computed_reshape():
    onnx.save(proto(FLATTEN.replace("Concat<axis = 0>(b, width)", "Concat<axis = 0>(n, b, four)")
                    .replace("float[?, ?] y", "float[seq, batch, 4] y")), "m.onnx")  # fmt: skip
    assert dims(optimized("--set-dim", "batch=2")[0].graph.output)["y"] == ["seq", 2, 4]


def with_example_sizes(path):
    """Old Paddle models declare input sizes, but mark them as unchecked."""
    loaded = opdef.load(path)
    loaded.graph.inputs[0].origin.need_check_feed = False
    return opdef.save(loaded, "old.pdmodel")


@pytest.fixture
def old_conv(tmp_path):
    conv = op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "c"})
    weights = {"w": np.ones((2, 3, 1, 1), "float32"), "b": np.float32([1, 2])}
    layers = [conv, op("elementwise_add", {"X": "c", "Y": "b"}, "y", axis=1)]
    return with_example_sizes(legacy_model(tmp_path, layers, {"x": ((-1, 3, 4, 4), "float32")}, weights))


def test_sizes_that_are_only_an_example_may_be_fixed_at_others(old_conv):
    result = opdef.optimize(old_conv, set_shape={"x": (1, 3, 5, 6)}, output="fixed.pdmodel")
    assert result.verification.proved
    y = run_in_paddle(result.path, {"x": np.ones((1, 3, 5, 6), "float32")})["y"]
    np.testing.assert_array_equal(y, np.broadcast_to(np.float32([4, 5]).reshape(2, 1, 1), (1, 2, 5, 6)))


def test_pir_loses_example_sizes_but_keeps_the_channels_that_paddle_fuses_by(old_conv):
    converted = opdef.load(opdef.save(opdef.load(old_conv), "new.json"))
    (conv,) = [node for node in converted.graph if node.type == "conv2d"]
    assert conv.output_values[0].meta.shape == (None, 2, None, None)


def test_a_folder_that_stands_for_one_model_names_its_others(tmp_path):
    (tmp_path / "both").mkdir()
    for name in ("model.onnx", "model_quantized.onnx"):
        shutil.copy("m.onnx", tmp_path / "both" / name)
    assert "also holds model_quantized.onnx" in optimized(source="both")[1]["notes"][0]
