"""Models that are meant to be close or narrower, the user's own inputs, and the engine's passes."""

import csv
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import opdef
from support.paddle_oracle import import_paddle
from support.shared import ROOT, SHARED, needs_shared
from support.text_models import cli, model, proto

ROWS = "(float[N, 4] x) => (float[N, 4] y)"
X = np.random.default_rng(0).standard_normal((50, 4)).astype("float32")
CLOSE = {
    "float16": ["--atol", 0.01, "--rtol", 0.01],
    "frozen": ["--allow-narrowing"],
    "pinned": ["--allow-narrowing"],
    "qdq_relu": ["--atol", 0.2],
    "right_padded": ["--only-inputs"],
}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Two models that differ where an input is negative."""
    monkeypatch.chdir(tmp_path)
    for op in ("Relu", "Abs"):
        onnx.save(proto(f"{ROWS} {{ y = {op}(x) }}"), f"{op}.onnx")
    return "Relu.onnx", "Abs.onnx"


@needs_shared
@pytest.mark.parametrize("name", CLOSE)
def test_close_pairs_pass_only_with_their_option(name):
    folder = SHARED / "faults/close" / name
    arguments = [next(folder.glob(f"{side}.*")) for side in ("before", "after")]
    arguments += ["--inputs", folder / "inputs.npz"] * (folder / "inputs.npz").exists()
    assert [cli("verify", *arguments, *options).exit_code for options in ([], CLOSE[name])] == [1, 0]


@pytest.mark.parametrize("bounds", [{"atol": 0.01, "rtol": 0.01}, {"min_cosine": 0.99}])
def test_a_mask_does_not_hide_wrong_logits_from_a_tolerance(bounds):
    head = ROWS + " <float[4] mask = {0, 0, 0, -1e9}>"
    before, after = model(head + " { y = Add(x, mask) }"), model(head + " { y = Sub(mask, x) }")
    assert opdef.verify(before, after, **bounds).status == "differ"


def layers(scales=None):
    """Three layers, each quantised by its scale if there are any. Relu is absorbed, and its name reused."""
    body, weights = "", np.random.default_rng(1).normal(0.4, 0.6, (3, 4, 4)).astype("float32")
    for i, (source, result) in enumerate(zip(["x", "r0", "r1"], ["r0", "r1", "y"], strict=True)):
        if scales is None:
            body += f" [layer{i}] m{i} = MatMul({source}, w{i}) {result} = Relu(m{i})"
        else:
            source, raw = ("x" if i == 0 else f"d{i - 1}"), ("raw" if i == 2 else result)
            body += f" s{i} = Constant<value_float = {scales[i]}>() [layer{i}] {raw} = MatMul({source}, w{i})"
            settled = "y" if i == 2 else f"d{i}"
            body += f" q{i} = QuantizeLinear({raw}, s{i}) {settled} = DequantizeLinear(q{i}, s{i})"
    graph = proto(f"{ROWS} {{ {body} }}")
    graph.graph.initializer.extend(numpy_helper.from_array(one, f"w{i}") for i, one in enumerate(weights))
    return opdef.load(graph)


def test_the_table_holds_the_figures_of_onnxruntime():
    before, after = layers(), layers([0.05, 0.08, 0.1])
    want, got = (opdef.run(one, {"x": X}, engine="onnxruntime")["y"].astype(float) for one in (before, after))
    result = opdef.verify(before, after, {"x": X}, min_cosine=0.9)
    [row] = result.accuracy.outputs
    assert (result.ok, result.proved, result.input_sets) == (True, False, 1)
    assert row.absolute == np.abs(want - got).max()
    assert row.relative == pytest.approx(np.abs(1 - got[want != 0] / want[want != 0]).max())
    assert row.cosine == pytest.approx(np.vdot(want, got) / np.linalg.norm(want) / np.linalg.norm(got))
    assert row.top1 == (want.argmax(1) == got.argmax(1)).mean()
    assert not opdef.verify(before, after, {"x": X}, atol=row.absolute * 0.99)
    assert not opdef.verify(before, after, {"x": X}, min_cosine=row.cosine + 1e-6)


@pytest.mark.parametrize("spoilt", range(3))
def test_the_layer_with_a_spoilt_scale_is_named_first(spoilt):
    scales = [0.05, 0.08, 0.1]
    scales[spoilt] /= 30
    result = opdef.verify(layers(), layers(scales), {"x": X}, atol=0.5)
    assert (result.status, result.accuracy.layers[0].node) == ("differ", f"layer{spoilt}")


def test_a_plain_failure_between_precisions_has_the_table_and_suggests_the_flags():
    result = opdef.verify(layers(), layers([0.05, 0.08, 0.1]), {"x": X})
    assert (result.status, result.accuracy.outputs[0].name) == ("differ", "y")
    assert "--min-cosine" in result.notes[-1]


def test_float16_inputs_are_converted_and_an_overflow_is_named():
    before = model(ROWS + " { s = Mul(x, x) y = Sqrt(s) }")
    after = model(ROWS.replace("float", "float16") + " { s = Mul(x, x) y = Sqrt(s) }")
    assert "float16[N, 4]" in opdef.verify(before, after).reason
    assert opdef.verify(before, after, {"x": X}, rtol=0.02, atol=0.01).accuracy.overflows == ()
    assert opdef.verify(before, after, {"x": X * 400}, rtol=0.01).accuracy.overflows == ("s",)


BOTH = "(float[N] y, float[N] z) <float k = {3}> { y = Mul(x, k) z = Neg(x) }"
ONE = "(float[N] x, float k) => (float[N] z) <float k = {3}> { z = Neg(x) }"


@pytest.mark.parametrize(
    ("after", "status", "narrowed"),
    [
        (f"(float[2] x, float k) => {BOTH}", "agree", "'x' is float32[2]"),
        (f"(float[N] x) => {BOTH}", "agree", "'k' is frozen"),
        (f"(float[N] x) => {BOTH}".replace("3", "4"), "differ", "'k' is frozen"),
        (ONE, "agree", "only 'z' is kept"),
        (ONE.replace("Neg", "Abs"), "differ", "only 'z' is kept"),
    ],
)
def test_narrowing_must_be_allowed_and_is_still_checked(after, status, narrowed):
    before = model(f"(float[N] x, float k) => {BOTH}")
    refused = opdef.verify(before, model(after))
    assert (refused.status, "--allow-narrowing" in refused.notes[0]) == ("differ", True)
    result = opdef.verify(before, model(after), allow_narrowing=True)
    assert (result.status, result.proved, result.narrowed) == (status, status == "agree", [narrowed])


def test_folders_of_inputs_are_run_and_a_failure_says_which_passed(saved, tmp_path):
    for number, sign in ((2, 1), (10, -1)):
        (folder := tmp_path / f"zoo/test_data_set_{number}").mkdir(parents=True)
        onnx.save_tensor(numpy_helper.from_array(sign * np.abs(X)), folder / "input_0.pb")
    (tmp_path / "my inputs").mkdir()
    np.savez("my inputs/a.npz", x=np.abs(X))
    assert cli("verify", *saved, "--inputs", "my inputs", "--only-inputs").exit_code == 0
    found = json.loads(
        cli("verify", *saved, "--inputs", "zoo", "--inputs", "my inputs", "--format", "json").stdout
    )
    assert "test_data_set_10" in found["reason"]
    assert found["passed"] == ["zoo/test_data_set_2", "my inputs/a.npz"]
    assert "they agree on 2 of 3 given sets" in found["notes"][0]


def test_each_value_of_a_named_size_is_run(saved):
    run = cli("verify", saved[0], saved[0], "--dim", "N=0,64", "--format", "json")
    assert json.loads(run.stdout)["sizes"] == {"N": [0, 64]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--inputs", "name.npz"], "name.npz: the model has no input named 'z'"),
        (["--inputs", "shape.npz"], "shape.npz: input 'x' has the wrong shape"),
        (["--inputs", "dtype.npz"], ".astype('float32')"),
        (["--inputs", "objects.npz"], ".astype(str)"),
        (["--inputs", "absent.npz"], "absent.npz: cannot read"),
        (["--inputs", "empty"], "empty: holds no .npz file"),
        (["--inputs", "damaged"], "input_0.pb: not a usable TensorProto"),
        (["--only-inputs"], "none were given"),
        (["--dim", "M=1"], "N"),
        (["--provider", "Abacus"], "CPUExecutionProvider"),
        (["--engine", "abacus"], "'onnxruntime'"),
        (["--atol", "-1"], "atol is -1.0"),
        (["--rtol", "nan"], "rtol is nan"),
        (["--min-cosine", "1.5"], "from 0 to 1"),
        (["--atol", "1", "--require-proof"], "only tested"),
    ],
)
def test_bad_input_gets_one_message(options, cause, saved, tmp_path):
    arrays = {"name": {"z": X}, "shape": {"x": X.T}, "dtype": {"x": X.astype(float)}}
    for name, one in (arrays | {"objects": {"x": np.array(["a"], object)}}).items():
        np.savez(name, **one)
    for folder in ("empty", "damaged"):
        (tmp_path / folder).mkdir()
    (tmp_path / "damaged/input_0.pb").write_bytes(b"\xff\xff")
    run = cli("verify", *saved, *options)
    assert (run.exit_code, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert cause in run.stderr


def test_a_model_that_the_engines_passes_keep_is_only_tested():
    path = ROOT / "tests/data/onnx_cases/layer_norm__plain.onnxtxt"
    result = opdef.verify(path, path, engine_passes=True)
    assert (result.ok, result.proved) == (True, False)


@needs_shared
def test_the_pass_of_onnxruntime_that_breaks_a_model_is_named():
    with (SHARED / "onnx/peers.tsv").open() as stream:
        rows = [row for row in csv.DictReader(stream, delimiter="\t") if row["tool"] == "onnxruntime"]
    assert len(rows) == 4
    for row in rows:
        path = SHARED / f"onnx/cases/{row['case']}.onnxtxt"
        assert opdef.verify(path, path, engine_passes=True).engine_pass in row["pass"].split("+")


@needs_shared
def test_a_pass_of_paddle_that_needs_no_onednn_is_blamed_without_it():
    import_paddle()
    path = SHARED / "paddle/traps/conv_nchw_bn_nhwc.legacy"
    result = opdef.verify(path, path, engine_passes=True)
    assert (result.engine_pass, "with cpu" in result.reason) == ("conv_bn_fuse_pass", True)


def test_a_provider_that_cannot_start_fails_a_proved_pair(monkeypatch):
    import onnxruntime

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this onnxruntime has the provider")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    same = model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    with pytest.raises(opdef.OpdefError, match="could not start CUDAExecutionProvider"):
        opdef.verify(same, same, provider="cuda")
