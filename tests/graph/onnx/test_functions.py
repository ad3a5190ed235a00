"""Local functions: their bodies in the IR, and inlining their calls."""

import numpy as np
import onnx
import onnx.inliner
import pytest

import opdef
from opdef.errors import UnsupportedError
from opdef.graph.conformance import is_random
from support.onnx_models import in_onnxruntime, parse

X = {"x": np.float32([-2, 0.5, 3])}
HEAD = '<domain: "l", opset_import: ["": 17, "l": 1]>'


def with_functions(body, *functions):
    text = f"g (float[3] x) => (float[3] y) {{ {body} }}" + "".join(f"\n{HEAD} {f}" for f in functions)
    proto = parse(text, domains=', "l": 1')
    proto.ir_version = 10
    return proto


LEAKY = "F <slope: float = 0.25> (a) => (c) { b = Identity(a)  c = LeakyRelu<alpha: float = @slope>(b) }"
CASES = {
    "attributes and defaults": ("t = l.F<slope = 0.5>(x)  y = l.F(t)", LEAKY),
    "an attribute passed on": (
        "t = l.G<s = 3.0>(x)  y = l.F(t)",
        LEAKY,
        "G <s> (a) => (c) { c = l.F<slope: float = @s>(a) }",
    ),
    "an attribute left out": ("y = l.F(x)", "F <s> (a) => (c) { c = LeakyRelu<alpha: float = @s>(a) }"),
    "an input left out": (
        "k = Constant<value = float {1}>()  y = l.F(x, , k)",
        "F (a, low, high) => (c) { c = Clip(a, low, high) }",
    ),
    "an output left out": ("y = l.F(x)", "F (a) => (c, d) { c = Neg(a)  d = Abs(a) }"),
    "names that clash": ("t = Neg(x)  y = l.F(t, x)", "F (x, y) => (t) { u = Sub(x, y)  t = Exp(u) }"),
    "a branch": (
        "y = l.F<s = 2.0>(x)",
        """F <s> (a) => (c) { k = Constant<value = bool {1}>()
            c = If(k)<then_branch = t () => (p) { p = Elu<alpha: float = @s>(a) },
                      else_branch = e () => (q) { q = Neg(a) }> }""",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_inlined_model_computes_the_same(case):
    proto = with_functions(*CASES[case])
    model = opdef.load(proto)
    flat = model.inlined().to_proto()
    onnx.checker.check_model(flat, full_check=True)
    assert not flat.functions
    assert all(node.op for node in model.inlined().graph.walk())
    reference = onnx.inliner.inline_local_functions(proto) if "output left" in case else proto
    np.testing.assert_array_equal(in_onnxruntime(flat, X)[0], in_onnxruntime(reference, X)[0])
    assert model.to_proto().functions == proto.functions


def test_inlining_shows_a_random_op():
    model = opdef.load(
        with_functions("y = l.F(x)", "F (a) => (c) { n = RandomNormalLike(a)  c = Add(a, n) }")
    )
    assert [node.type for node in model.inlined().graph if is_random(node)] == ["RandomNormalLike"]


def test_an_edited_body_is_saved_with_its_references():
    proto = with_functions(
        "t = l.F<slope = 0.5>(x)  y = l.F(t)",
        """F <slope: float = 0.25> (a) => (c) { b = Identity(a)  one = Constant<value = float {1}>()
            two = Add(one, one)  d = Mul(b, two)  e = LeakyRelu<alpha: float = @slope>(d)
            c = Identity(e) }""",
    )
    model = opdef.load(proto)
    ((key, body),) = model.functions.items()
    model.functions[key] = opdef.optimize(body, verify=False).model
    saved = model.to_proto()
    onnx.checker.check_model(saved, full_check=True)
    assert [node.op_type for node in saved.functions[0].node] == ["Constant", "Mul", "LeakyRelu"]
    np.testing.assert_array_equal(in_onnxruntime(saved, X)[0], in_onnxruntime(proto, X)[0])


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (["F0 (a) => (c) { c = l.F0(a) }"], "calls itself"),
        (
            [f"F{i} (a) => (c) {{ b = l.F{i + 1}(a)  c = l.F{i + 1}(b) }}" for i in range(40)],
            "expand to more",
        ),
    ],
)
def test_inlining_without_end_is_refused(functions, cause):
    with pytest.raises(UnsupportedError, match=cause):
        opdef.load(with_functions("y = l.F0(x)", *functions)).inlined()
