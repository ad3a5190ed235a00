import json
import shutil

import numpy as np
import onnx
import pytest

import opdef
from support.shared import ROOT
from support.text_models import cli, ops, proto

EXAMPLE = ROOT / "examples/two_branches.onnxtxt"
PADDLE = ROOT / "tests/data/paddle_formats/conv_bn_nhwc.legacy"
VECTOR = "(float[8] x) => (float[8] y)"

MINE = """
from opdef.rewrite import ANY, OpCompat, rule

@rule(OpCompat("Abs", inputs={"X": ANY}, outputs={"Y": ANY}))
def abs_to_relu(m, new):
    return new.op("Relu", {"X": m.root.input("X")})

@rule(OpCompat("Neg", inputs={"X": ANY}, outputs={"Y": ANY}))
def neg_to_mul(m, new):
    return new.op("Mul", {"A": m.root.input("X"), "B": -1.0})

@rule(OpCompat("Tanh", inputs={"input": ANY}, outputs={"output": ANY}))
def sharpen(m, new):
    return new.op("Sign", {"input": m.root.input("input")})
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_passes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    onnx.save(proto(VECTOR + " { a = Neg(x) y = Abs(a) }"), "m.onnx")


def test_json_lists_rewrites_refusals_and_the_check():
    run = cli("optimize", EXAMPLE, "-o", "a folder/o.onnx", "--format", "json")
    result = json.loads(run.stdout)
    assert (run.exit_code, result["nodes"], result["output"]) == (
        0,
        {"before": 6, "after": 4},
        "a folder/o.onnx",
    )
    assert "fold_conv_bn" in {rewrite["rule"] for rewrite in result["rewrites"]}
    assert {"node": "norm_b", "item": "training_mode", "value": "1"}.items() <= result["refusals"][0].items()
    assert result["verification"]["status"] == "agree"


def test_a_wrong_pass_is_blamed_and_nothing_is_written(tmp_path):
    run = cli("optimize", "m.onnx", "-o", "o.onnx", "--passes", "mine:neg_to_mul,mine:abs_to_relu")
    assert run.exit_code == 1, run.output
    assert "the cause is pass abs_to_relu" in run.stdout
    assert not (tmp_path / "o.onnx").exists()


def test_a_pass_loads_from_an_entry_point(tmp_path, monkeypatch):
    package = tmp_path / "mine-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[opdef.passes]\nmultiply = mine:neg_to_mul\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert cli("optimize", "m.onnx", "-o", "o.onnx", "--passes", "default,multiply").exit_code == 0
    assert ops(opdef.load("o.onnx")) == ["Mul", "Abs"]


def test_an_unchecked_result_is_written_but_never_over_its_original(tmp_path):
    """The rewrite is wrong for some results of the plugin, which nothing can run."""
    onnx.save(proto(VECTOR + " { a = custom.Blur(x) b = Cast<to = 1>(a) y = Tanh(b) }"), "m.onnx")
    original = (tmp_path / "m.onnx").read_bytes()
    assert cli("optimize", "m.onnx", "-o", "o.onnx", "--passes", "mine:sharpen").exit_code == 3
    assert ops(opdef.load("o.onnx")) == ["Blur", "Cast", "Sign"]
    for arguments in (["-o", "m.onnx"], ["-o", "proved.onnx", "--require-proof"]):
        run = cli("optimize", "m.onnx", *arguments, "--passes", "mine:sharpen")
        assert (run.exit_code, "wrote nothing" in run.stdout) == (3, True)
    assert (tmp_path / "m.onnx").read_bytes() == original


def test_a_fault_in_writing_a_paddle_model_is_caught(tmp_path, monkeypatch):
    from opdef.graph.paddle import storage

    def careless(model, path, contents=storage.contents):
        model = model.copy()
        weight = next(iter(model.graph.weights))
        weight.weight = opdef.graph.Weight(weight.const * 2)
        return contents(model, path)

    monkeypatch.setattr(storage, "contents", careless)
    run = cli("optimize", PADDLE, "-o", "o.pdmodel")
    assert (run.exit_code, "once saved" in run.stdout) == (1, True)
    assert not (tmp_path / "o.pdmodel").exists()


@pytest.mark.parametrize("stem", ["model", "inference"])
def test_a_model_is_optimised_in_place_when_asked(stem, tmp_path):
    for file in list(shutil.copytree(PADDLE, tmp_path / "model").glob("model.*")):
        file.rename(file.with_stem(stem))
    assert cli("optimize", "model", "-o", "model").exit_code == 0
    assert len(ops(opdef.load("model"))) < len(ops(opdef.load(PADDLE)))
    assert opdef.verify(PADDLE, "model").ok


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.onnx", "-o", "o.onnx"], "absent.onnx: no such file"),
        (["m.onnx", "-o", "o.pdmodel"], "does not convert"),
        (["m.onnx", "-o", "o.onnx", "--passes", "dead_cod"], "did you mean dead_code?"),
        (["m.onnx", "-o", "o.onnx", "--passes", "mine:other"], "mine defines no 'other'"),
        (["m.onnx", "-o", "o.onnx", "--shape", "x=9"], "does not fit input 'x'"),
        (["m.onnx", "-o", "o.onnx", "--inputs", "wrong.npz"], "'z'"),
        (["m.onnx", "-o", "o.onnx", "--report", "m.onnx"], "must end in .html"),
        (["m.onnx", "-o", "o.onnx", "--report", "mine.py/r.html"], "cannot write"),
    ],
)
def test_bad_input_gets_one_message(arguments, cause, tmp_path):
    np.savez("wrong.npz", z=np.zeros(8, np.float32))
    run = cli("optimize", *arguments)
    assert (run.exit_code, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert cause in run.stderr
    assert not list(tmp_path.glob("o.*"))


def test_a_report_never_replaces_a_model(tmp_path):
    (tmp_path / "link.html").symlink_to("m.onnx")
    assert [
        cli("verify", "m.onnx", "m.onnx", "--report", to).exit_code for to in ("m.onnx", "link.html")
    ] == [2, 2]
    assert ops(opdef.load("m.onnx")) == ["Neg", "Abs"]


def test_saving_a_result_in_place_of_its_model_is_explained():
    with pytest.raises(opdef.InputError, match=r"result\.model"):
        opdef.save(opdef.optimize("m.onnx", verify=False), "o.onnx")


def test_passes_lists_each_guard():
    [listed] = json.loads(cli("passes", "fold_conv_bn", "--dialect", "paddle", "--format", "json").stdout)[
        "passes"
    ]
    [norm] = [guard for guard in listed["rules"][0]["guards"] if guard["ops"] == "batch_norm"]
    assert {"data_layout", "trainable_statistics"} <= {answer["item"] for answer in norm["items"]}


def test_a_new_def_item_fails_the_built_in_guard(tmp_path):
    text = (ROOT / "compat/paddle/batch_norm.pbtxt").read_text("utf-8")
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/batch_norm.pbtxt").write_text(
        text.replace("def {", 'def { attrs { name: "gain" type: FLOAT }', 1)
    )
    run = cli("optimize", PADDLE, "-o", "o.pdmodel", "--opdefs", "ops")
    assert run.exit_code == 2
    assert "attribute gain of batch_norm" in run.stderr
