"""Rules with several roots, and the manual's three example rules."""

import numpy as np
import onnx
import onnxruntime
import pytest

import opdef
from opdef.graph.onnx import to_proto
from opdef.passes import find_passes
from opdef.rewrite import ANY, GuardError, OpCompat, PassError, Refuse, Same, Tensor, apply_passes, rule
from support.shared import ROOT
from support.text_models import model, ops

X = np.float32([[1, -2], [0.5, 3]])
WEIGHTS = "<float[2, 1] a = {1, 2}, float[2, 2] b = {3, 4, 5, 6}, float[2, 1] c = {7, -8}>"


def example(name):
    (found,) = find_passes(f"{ROOT}/examples/rules/{name}")
    return found


def rewritten(graph, passes, opset=17, x=X):
    before = model(graph, opset)
    outcome = apply_passes(before, [passes])
    onnx.checker.check_model(to_proto(outcome.model), full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    old, new = (
        onnxruntime.InferenceSession(to_proto(one).SerializeToString(), options).run(None, {"x": x})
        for one in (before, outcome.model)
    )
    for expected, actual in zip(old, new, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
    return outcome


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_three_products_merge_though_one_is_used_before_the_next_runs(opset):
    outcome = rewritten(
        f"(float[2, 2] x) => (float[2, 1] p, float[2, 2] k, float[2, 1] v) {WEIGHTS}"
        " { q = MatMul(x, a) p = Neg(q) k = MatMul(x, b) v = MatMul(x, c) }",
        example("merge_qkv.py:merge_qkv"),
        opset,
    )
    assert (ops(outcome.model), len(outcome.model.graph.weights)) == (
        ["MatMul", "Split", "Neg"],
        1 + (opset > 11),
    )


def test_products_of_other_tensors_are_no_siblings():
    outcome = rewritten(
        f"(float[2, 2] x) => (float[2, 1] q, float[2, 1] v) {WEIGHTS}"
        " { q = MatMul(x, a) k = MatMul(x, b) v = MatMul(k, c) }",
        example("merge_qkv.py:merge_qkv"),
    )
    assert outcome.rewrites == []


x = Same("x")
neg = OpCompat("Neg", inputs={"X": x}, outputs={"Y": ANY})
exp = OpCompat("Exp", inputs={"input": x}, outputs={"output": ANY})
add = OpCompat("Add", inputs={"A": exp["output"], "B": Tensor()}, outputs={"C": ANY})


@rule(add, neg)
def as_subtractions(m, new):
    opposite = new.op("Sub", {"A": np.float32(0), "B": m[x]})
    return new.op("Sum", {"data_0": [m[exp].output(), m[add].input("B")]}), opposite


def test_a_deeper_root_is_found_and_its_operands_move_ahead():
    outcome = rewritten(
        "(float[2, 2] x) => (float[2, 2] y, float[2, 2] z)"
        " { n = Neg(x) y = Tanh(n) e = Exp(x) s = Sin(x) z = Add(e, s) }",
        as_subtractions,
    )
    assert ops(outcome.model) == ["Exp", "Sin", "Sub", "Sum", "Tanh"]


def test_a_root_that_needs_another_roots_result_is_refused():
    graph = "(float[2, 2] x) => (float[2, 2] z) { n = Neg(x) s = Sin(n) e = Exp(x) z = Add(e, s) }"
    outcome = rewritten(graph, as_subtractions)
    assert ops(outcome.model) == ["Neg", "Sin", "Exp", "Add"]
    assert "before it is computed" in str(outcome.refusals[0])


def test_a_refusal_leaves_the_order_as_it_was():
    def never(m, new):
        raise Refuse("no")

    graph = "(float[2, 2] x) => (float[2, 2] y, float[2, 2] z) { n = Neg(x) y = Tanh(n) e = Exp(x) s = Sin(x) z = Add(e, s) }"  # noqa: E501
    assert ops(rewritten(graph, rule(add, neg)(never)).model) == ["Neg", "Tanh", "Exp", "Sin", "Add"]
    with pytest.raises(PassError, match="2 roots returns as many values, not 1"):
        rewritten(graph, rule(add, neg)(lambda m, new: m[x]))
    with pytest.raises(PassError, match="a Value for 'n', not NoneType"):
        rewritten(graph, rule(add, neg)(lambda m, new: [m[x], None]))
    with pytest.raises(PassError, match="a key of the dict is a tensor"):
        rewritten(graph, rule(add, neg)(lambda m, new: {add: m[x], neg: m[x]}))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (neg, "a guard object of its own"),
        (OpCompat("Abs", inputs={"X": Tensor()}, outputs={"Y": ANY}), "must share a tensor"),
        ("Abs", "guards and Where objects"),
        (OpCompat("Elu", inputs={"X": x}, outputs={"Y": ANY}), "alpha of Elu"),
    ],
)
def test_roots_that_cannot_match_do_not_load(more, cause):
    with pytest.raises(GuardError, match=cause):
        rule(neg, more)(lambda m, new: None)


@pytest.mark.parametrize(("power", "fused"), [(2, True), (4, False)])
def test_the_rms_norm_example(power, fused):
    outcome = rewritten(
        f"(float[2, 2] x) => (float[2, 2] y) <float p = {{{power}}}, float e = {{0.5}},"
        " int64[1] last = {-1}, float[2] w = {2, 3}> { s = Pow(x, p) m = ReduceMean(s, last) a = Add(e, m)"
        " r = Sqrt(a) d = Div(x, r) y = Mul(w, d) }",
        example("rms_norm.py:fuse_rms_norm"),
        opset=23,
    )
    assert (ops(outcome.model) == ["RMSNormalization"]) == fused


@pytest.mark.parametrize(("zero", "dropped"), [(3, True), (128, False)])
def test_the_requantize_example(zero, dropped):
    outcome = rewritten(
        f"(uint8[256] x) => (uint8[256] y) <float s = {{0.1}}, uint8 z = {{3}}, uint8 w = {{{zero}}}>"
        " { f = DequantizeLinear(x, s, z) y = QuantizeLinear(f, s, w) }",
        example("drop_requantize.py:drop_requantize"),
        x=np.arange(256, dtype=np.uint8),
    )
    assert (ops(outcome.model) == ["Identity"]) == dropped


def test_a_rule_that_rounds_is_refused_before_a_step_or_a_pole():
    rounding = rule(neg, rounds=True)(lambda m, new: new.op("Sub", {"A": np.float32(0), "B": m[x]}))
    for tail, fires in (("Floor", False), ("Log", False), ("Reciprocal", False), ("Softmax", True)):
        graph = (
            f"(float[2, 2] x) => (float[2, 2] y) {{ n = Neg(x) t = Transpose(n) a = Abs(t) y = {tail}(a) }}"
        )
        outcome = opdef.optimize(model(graph), rounding, verify=False)
        assert bool(outcome.rewrites) == fires
        assert fires or f"which the {tail} that follows" in str(outcome.refusals[0])
