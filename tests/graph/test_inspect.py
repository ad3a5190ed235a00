"""`opdef inspect`"""

import json

import onnx
from click.testing import CliRunner

from opdef.cli.main import main
from support.onnx_models import parse
from support.shared import ROOT

PADDLE = ROOT / "tests/data/paddle_formats"
TEXT = """g (float[N, 2] x, float[K] b) => (float[N, 2] y) <float[2] b = {1, 2}, int4[3] q = {33, 3}> {
    k = Constant<value = float[2] {3, 4}>()  t = l.F(x)  y = Sum(t, k, b) }
    <domain: "l", opset_import: ["": 21]> F (a) => (c) { c = Relu(a) }"""


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)])


def test_the_facts_of_an_onnx_model(tmp_path):
    onnx.save(parse(TEXT, opset=21, domains=', "l": 1'), path := tmp_path / "m.onnx")
    (facts,) = json.loads(inspect(path, "--format", "json").stdout)["models"]
    assert [(one["name"], one["shape"], one["has_default"]) for one in facts["inputs"]] == [
        ("x", ["N", 2], False),
        ("b", ["K"], True),
    ]
    assert facts["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["N", 2]}]
    assert (facts["ops"], facts["functions"]) == ({"Constant": 1, "F": 1, "Relu": 1, "Sum": 1}, 1)
    assert (facts["parameters_by_dtype"], facts["weight_bytes"]) == ({"float32": 4, "int4": 3}, 18)
    assert (facts["versions"]["ai.onnx"], facts["file_bytes"]) == (21, path.stat().st_size)


def test_two_paddle_models_side_by_side():
    paths = PADDLE / "cond.legacy", PADDLE / "cond.pir"
    rows = [line.split() for line in inspect(*paths).stdout.splitlines()]
    sizes = [sum(file.stat().st_size for file in path.glob("model.*")) for path in paths]
    assert ["file", "bytes", f"{sizes[0]:,}", f"{sizes[1]:,}", f"{sizes[1] - sizes[0]:+,}"] in rows
    assert ["if", "-", "2", "+2"] in rows


def test_names_stay_text(tmp_path):
    proto = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "\x1b[2J[red]"
    onnx.save(proto, tmp_path / "m.onnx")
    assert r"\x1b[2J[red]" in inspect(tmp_path / "m.onnx").stdout


def test_an_absent_model_is_named(tmp_path):
    result = inspect(PADDLE / "cond.pir", tmp_path / "gone.onnx")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "gone.onnx: no such file" in result.stderr
