"""What holds whatever a rule does, shown with rules that are careless on purpose."""

import numpy as np
import onnx
import pytest

import opdef
from opdef.graph.onnx import to_proto
from opdef.rewrite import (
    ANY,
    PRIVATE,
    Const,
    Filled,
    OpCompat,
    PassError,
    Same,
    Trigger,
    Where,
    apply_passes,
    kept,
    rule,
)
from support.text_models import model, ops


def unary(op, source=ANY, result=ANY):
    return OpCompat(op, inputs={"X": source}, outputs={"Y": result})


def binary(op, a=ANY, b=ANY, **options):
    return OpCompat(op, inputs={"A": a, "B": b}, outputs={"C": ANY}, **options)


NEG = unary("Neg")
DOUBLE_NEGATION = rule(unary("Neg", NEG["Y"]))(lambda m, new: m[NEG].input("X"))
ABS_OF_NEG = "(float[2, 3] x) => (float[2, 3] y) { t = Neg(x) y = Abs(t) }"


def rewritten(graph, *rules, opset=17):
    before = model(graph, opset)
    saved = to_proto(before).SerializeToString()
    outcome = apply_passes(before, rules)
    assert to_proto(before).SerializeToString() == saved
    onnx.checker.check_model(to_proto(outcome.model), full_check=True)
    assert opdef.verify(before, outcome.model).ok
    if not outcome.rewrites:
        assert ops(outcome.model) == ops(before)
        assert len(outcome.model.graph.weights) == len(before.graph.weights)
    return outcome


def test_matched_nodes_go_once_unused():
    outcome = rewritten("(float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) y = Exp(b) }", DOUBLE_NEGATION)
    assert ops(outcome.model) == ["Exp"]
    assert [step.op for step in outcome.rewrites[0].removed] == ["Neg", "Neg"]


@pytest.mark.parametrize(
    ("signature", "more"),
    [
        ("(float[2] x) => (float[2] y, float[2] a)", ""),
        ("(float[2] x) => (float[2] y, float[2] z)", "z = Abs(a)"),
        (
            "(float[2] x, bool c) => (float[2] y, float[2] z)",
            "z = If<then_branch = t () => (float[2] p) { p = Abs(a) },"
            " else_branch = e () => (float[2] q) { q = Abs(x) }>(c)",
        ),
    ],
)
def test_a_value_that_is_fetched_used_or_captured_stays(signature, more):
    graph = f"{signature} {{ a = Neg(x) b = Neg(a) y = Exp(b) {more} }}"
    assert ops(rewritten(graph, DOUBLE_NEGATION).model).count("Neg") == 1
    private = unary("Neg", result=PRIVATE)
    strict = rule(unary("Neg", private["Y"]))(lambda m, new: m[private].input("X"))
    assert rewritten(graph, strict).refusals[0].reason.item == "Y"


def test_an_output_keeps_its_name_and_a_node():
    outcome = rewritten("(float[2] x) => (float[2] y) { a = Neg(x) y = Neg(a) }", DOUBLE_NEGATION)
    assert [(node.op_type, *node.input, *node.output) for node in to_proto(outcome.model).graph.node] == [
        ("Identity", "x", "y")
    ]


def test_rules_reach_into_subgraphs_but_patterns_do_not_cross_them():
    outcome = rewritten(
        """(float[2] x, bool c) => (float[2] y) {
            a = Neg(x)
            y = If<then_branch = t () => (float[2] p) { u = Neg(x) v = Neg(u) p = Exp(v) },
                   else_branch = e () => (float[2] q) { q = Neg(a) }>(c) }""",
        DOUBLE_NEGATION,
    )
    assert sorted(ops(outcome.model)) == ["Exp", "If", "Neg", "Neg"]


def test_commuted_inputs_and_triggers():
    times_one = binary("Mul", b=Trigger(Filled(1)), commutes=("A", "B"))
    outcome = rewritten(
        "(float[2] x) => (float[2] y) <float one = {1}, float two = {2}>"
        " { a = Mul(one, x) b = Mul(a, one) y = Mul(b, two) }",
        rule(times_one)(lambda m, new: m[times_one].input("A")),
    )
    assert (ops(outcome.model), outcome.refusals) == (["Mul"], [])
    assert [value.name for value in outcome.model.graph.weights] == ["two"]


def test_same_ties_two_inputs_together():
    x = Same("x")
    doubling = rule(binary("Add", x, x))(lambda m, new: new.op("Mul", {"A": m[x], "B": np.float32(2)}))
    outcome = rewritten("(float[2] x, float[2] z) => (float[2] y) { a = Add(x, x) y = Add(a, z) }", doubling)
    assert ops(outcome.model) == ["Mul", "Add"]


def test_a_failed_relation_is_reported_once_in_its_own_words():
    never = rule(unary("Abs"), Where("pigs fly", lambda m: False))(lambda m, new: m.root.input("X"))
    outcome = rewritten(
        "(float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) y = Abs(b) }", never, DOUBLE_NEGATION
    )
    assert [str(one) for one in outcome.refusals] == [
        "<lambda> skipped Abs 'y': the guard requires that pigs fly"
    ]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda m, new: new.op("Transpose", {"data": m.root.input("X")}), "float32[3, 2], not float32[2, 3]"),
        (lambda m, new: new.op("Cast", {"input": m.root.input("X")}, {"to": 11}), "float64"),
        (lambda m, new: new.op("Relu", {"X": m.root.input("X")}, {"slope": 1.0}), "declares no slope"),
        (lambda m, new: new.op("Add", {"A": m.root.input("X")}), "'B' is required"),
        (lambda m, new: new.op("Add", {"A": m.root.input("X"), "B": np.ones(5, "f")}), "ill-formed"),
        (lambda m, new: new.op("Gelu", {"X": m.root.input("X")}), "opset has no Gelu"),
        (lambda m, new: new.op("com.microsoft::Gelu", {"X": m.root.input("X")}), "opset has no Gelu"),
        (lambda m, new: new.op("relu", {"X": m.root.input("X")}), "opset has no relu"),
        (lambda m, new: new.op("Relu", {"X": m.root.output()}), "before it is computed"),
        (lambda m, new: m.root.output(), "not computed before"),
        (lambda m, new: {m.root.input("X"): new.const(np.ones((2, 3), "f"))}, "outputs is in use"),
        (lambda m, new: new.const(m.root.const("X")), "not a constant"),
    ],
)
def test_an_unsafe_rewrite_is_undone_and_reported(body, cause):
    outcome = rewritten(ABS_OF_NEG, rule(unary("Abs"))(body))
    assert outcome.rewrites == []
    assert cause in str(outcome.refusals[0])


def test_a_second_output_in_use_is_not_lost():
    split = OpCompat(
        "TopK", inputs={"X": ANY, "K": ANY}, attrs=dict.fromkeys(("axis", "largest", "sorted"), ANY),
        outputs={"Values": ANY, "Indices": ANY},
    )  # fmt: skip
    graph = "(float[2] x) => (float[2] y, int64[2] i) <int64[1] k = {2}> { y, i = TopK(x, k) }"
    outcome = rewritten(graph, rule(split)(lambda m, new: m.root.input("X")))
    assert "another of its outputs" in str(outcome.refusals[0])


def test_a_kept_item_must_be_carried_over():
    leaky = OpCompat("LeakyRelu", inputs={"X": ANY}, attrs=kept("alpha"), outputs={"Y": ANY})
    forgetful = rule(leaky)(lambda m, new: new.op("Relu", {"X": m.root.input("X")}))
    outcome = rewritten("(float[2] x) => (float[2] y) { y = LeakyRelu(x) }", forgetful)
    assert "keeps alpha" in str(outcome.refusals[0])


def test_a_weight_cannot_be_changed_in_place():
    @rule(binary("Mul", b=Const()))
    def vandal(m, new):
        m.root.const("B")[0] = 0

    with pytest.raises(PassError, match=r"vandal failed on Mul 'y'.*read-only"):
        apply_passes(model("(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"), [vandal])


@pytest.mark.parametrize(("opset", "inputs"), [(9, 1), (17, 2)])
def test_the_builder_places_an_item_as_the_opset_wants(opset, inputs):
    to_clip = rule(unary("Relu"))(lambda m, new: new.op("Clip", {"input": m.root.input("X")}, {"min": 0}))
    outcome = rewritten("(float[2] x) => (float[2] y) { y = Relu(x) }", to_clip, opset=opset)
    assert len(to_proto(outcome.model).graph.node[0].input) == inputs


def test_rules_that_never_stop_are_stopped():
    with pytest.raises(PassError, match="never stop"):
        apply_passes(model(ABS_OF_NEG), [rule(NEG)(lambda m, new: new.clone(m.root))])


def test_limit_replays_the_first_rewrites():
    chain = model("(float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) c = Neg(b) d = Neg(c) y = Exp(d) }")
    counts = [len(ops(apply_passes(chain, [DOUBLE_NEGATION], limit=n).model)) for n in range(4)]
    assert counts == [5, 3, 1, 1]
