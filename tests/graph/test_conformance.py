import numpy as np
import pytest

from opdef.graph import Node, Value, load
from opdef.graph.conformance import is_random, model_violations, violations
from support.opdef_files import DATA
from support.shared import SHARED, needs_shared
from support.text_models import model

CONV = {"Input": 1, "Filter": 1}


def paddle_node(type, inputs, **attrs):
    slots = {slot: tuple(Value(f"{slot}{i}") for i in range(count)) for slot, count in inputs.items()}
    return Node("paddle", type, slots, {}, attrs)


@pytest.mark.parametrize(
    ("node", "rule", "words"),
    [
        (paddle_node("conv2dd", CONV), "unknown-op", "did you mean 'conv2d'"),
        (paddle_node("conv2d", CONV, stride=[1, 1]), "unknown-attribute", "did you mean 'strides'"),
        (paddle_node("conv2d", CONV | {"ResidualData": 1}), "unknown-input", "ResidualData"),
        (paddle_node("conv2d", CONV, groups=1.0), "wrong-type", "must be INT"),
        (paddle_node("conv2d", CONV, groups=True), "wrong-type", "must be INT"),
        (paddle_node("conv2d", CONV, strides=2), "wrong-type", "must be INTS"),
        (paddle_node("conv2d", CONV, strides=[1, 0]), "illegal-value", "at least 1"),
        (paddle_node("conv2d", CONV, data_format="NCWH"), "illegal-value", "one of 'NCHW'"),
        (paddle_node("conv2d", {"Input": 1}), "missing-input", "'Filter'"),
        (paddle_node("conv2d", CONV | {"Input": 2}), "wrong-count", "has 2"),
        (paddle_node("transpose2", {"X": 1}), "missing-attribute", "'axis'"),
    ],
)
def test_each_fault_of_a_paddle_node(node, rule, words):
    (violation,) = violations(node)
    assert violation.rule == rule
    assert words in violation.message


def test_hints_retired_attributes_and_run_time_attributes_are_known():
    assert violations(paddle_node("conv2d", CONV, use_mkldnn=True, use_addto=False, fuse_brelu=False)) == []
    assert violations(paddle_node("arg_max", {"X": 1, "axis": 1})) == []


@pytest.mark.parametrize(
    ("line", "opset", "rule", "words"),
    [
        ("y = ReduceMean<axes=[0]>(x)", 18, "unknown-attribute", "there it is the input 'axes'"),
        ("y = Gelu(x)", 17, "unknown-version", "only from opset 20, but the model uses 17"),
        ("y = Not(x)", 17, "wrong-type", "float32"),
        ('y = DepthToSpace<blocksize=2, mode="RCD">(x)', 17, "illegal-value", "'RCD'"),
        ("y = Add(x)", 17, "missing-input", "'B'"),
    ],
)
def test_an_onnx_node_is_judged_at_its_opset(line, opset, rule, words):
    (_, violation), *_ = model_violations(model(f"(float[2] x) => (float[2] y) {{ {line} }}", opset))
    assert violation.rule == rule
    assert words in violation.message


def test_a_local_function_is_known_and_its_body_is_checked(tmp_path):
    path = tmp_path / "m.onnxtxt"
    path.write_text("""<ir_version: 10, opset_import: ["": 17, "local": 1]>
        g (float[2] x) => (float[2] y) { y = local.Twice<slope=0.5>(x) }
        <domain: "local", opset_import: ["": 17]>
        Twice <slope> (a) => (c) { b = LeakyRelu<alpha: float = @slope>(a)  c = Relu<cap=6>(b) }""")
    assert [(node.type, v.rule) for node, v in model_violations(load(path))] == [
        ("Relu", "unknown-attribute")
    ]


def test_randomness_follows_the_node():
    assert is_random(paddle_node("dropout", {"X": 1}))
    assert not is_random(paddle_node("dropout", {"X": 1}, is_test=True))
    assert is_random(paddle_node("fractional_max_pool2d", {"x": 1}, random_u=0.0))
    assert not is_random(paddle_node("fractional_max_pool2d", {"x": 1}, random_u=np.float32(0.3)))
    graph = """(float[2] x, bool m) => (float[2] a, float[2] b, float[2] c, float[2] d)
        <bool on = {1}, bool off = {0}> {
        a = Dropout(x)  b = Dropout(x, , off)  c = Dropout(x, , on)  d = Dropout(x, , m) }"""
    assert list(map(is_random, model(graph).graph)) == [False, False, True, True]


def test_no_false_error_in_the_onnx_cases():
    paths = list((DATA / "onnx_cases").glob("*.onnxtxt"))
    assert len(paths) == 75
    assert [violation for path in paths for violation in model_violations(load(path))] == []


@needs_shared
def test_no_false_error_in_paddles_models():
    paths = [*(SHARED / "paddle").rglob("*.pdmodel"), *(SHARED / "paddle").rglob("*.json")]
    assert len(paths) > 50
    assert [violation for path in paths for violation in model_violations(load(path))] == []
