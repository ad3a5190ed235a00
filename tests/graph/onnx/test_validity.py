"""`opdef check` refuses the ONNX files that onnxruntime refuses, and no others."""

import json

import onnx
import onnxruntime as ort
import pytest
from click.testing import CliRunner

from opdef.cli.main import main
from support.onnx_models import parse

IO = "g (float[2] x) => (float[2] y)"


def same_names(proto):
    for node in proto.graph.node:
        node.name = "n"


def untyped(proto):
    proto.graph.input[0].ClearField("type")


def no_element_type(proto):
    proto.graph.input[0].type.tensor_type.elem_type = 0


CASES = [
    (f"{IO} {{ t = Neg(x)  y = Neg(t) }}", None, None),
    (f"{IO} {{ t = Neg(x)  y = Neg(t) }}", same_names, "duplicate-name"),
    (f"{IO} {{ y = Neg(x) }}", untyped, "declared-type"),
    (f"{IO} {{ y = Neg(x) }}", no_element_type, "declared-type"),
    ("g (float[2] x) => (double[2] y) { y = Neg(x) }", None, "declared-type"),
    ("g (float[2] x) => (seq(float[2]) y) { y = Neg(x) }", None, "declared-type"),
    (f"{IO} {{ y = SequenceConstruct(x) }}", None, "declared-type"),
    (f"{IO} <int64[2] t> {{ t = Neg(x)  y = Neg(t) }}", None, "declared-type"),
    (f"{IO} <float[7, 7] t> {{ t = Neg(x)  y = Neg(t) }}", None, None),
    ("g (float[2] x) => (float[3] y) { y = Neg(x) }", None, None),
    (
        "g (float[2] x, double[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Neg(x) }",
        None,
        "declared-type",
    ),
    (
        "g (float[2] x, float[3] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, x) }",
        None,
        "declared-type",
    ),
    (f"{IO} <int64[2] w = {{1, 2}}> {{ y = Add(x, w) }}", None, "wrong-type"),
    (f"{IO} {{ t = Cast<to = 9>(x)  u = Sqrt(t)  y = Cast<to = 1>(u) }}", None, "wrong-type"),
    (f"{IO} <float[2] w = {{1, 2}}> {{ y = SimplifiedLayerNormalization(x, w) }}", None, None),
    (f"{IO} {{ y = NoSuchOp(x) }}", None, "unknown-op"),
    (
        """g (float[2] x, bool c) => (float[2] y) { y = If(c)<
        then_branch = a () => (int64[2] p) { p = Neg(x) }, else_branch = b () => (q) { q = Neg(x) }> }""",
        None,
        "declared-type",
    ),
]


@pytest.mark.parametrize(("text", "damage", "rule"), CASES)
def test_check_agrees_with_onnxruntime(tmp_path, text, damage, rule):
    proto, path, options = parse(text), tmp_path / "m.onnx", ort.SessionOptions()
    if damage:
        damage(proto)
    onnx.save(proto, path)
    options.log_severity_level = 4
    try:
        loads = bool(ort.InferenceSession(path, options))
    except Exception:
        loads = False
    result = CliRunner().invoke(main, ["-q", "check", str(path), "--format", "json"])
    rules = {finding["rule"] for finding in json.loads(result.stdout)["findings"]}
    assert (loads, rules, result.exit_code) == (not rule, {rule} - {None}, int(bool(rule)))
