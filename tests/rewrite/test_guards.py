import shutil

import numpy as np
import onnx
import pytest

from opdef.graph import MetaTensor, Node, Value
from opdef.registry import current_registry, use_registry
from opdef.rewrite import (
    ABSENT,
    ANY,
    DEFAULT,
    FLOATS,
    KNOWN,
    PRIVATE,
    UNUSED,
    Const,
    Each,
    Filled,
    GuardError,
    IsType,
    Matches,
    Near,
    Number,
    OneOf,
    OpCompat,
    Pass,
    Rule,
    Satisfies,
    Tensor,
    apply_passes,
    kept,
    rule,
)
from support.shared import ROOT
from support.text_models import model

CONV = OpCompat(
    "conv2d",
    inputs={"Input": Tensor(), "Filter": Tensor()},
    attrs=kept("strides", "paddings", "padding_algorithm", "dilations", "groups", "data_format"),
    outputs={"Output": ANY},
)
CLIP = OpCompat("Clip", inputs={"input": ANY, "min": ANY, "max": ANY}, outputs={"output": ANY})


def conv(version=None, inputs=(), **attrs):
    slots = {name: (Value(name),) for name in ("Input", "Filter", *inputs)}
    return Node("paddle", "conv2d", slots, {"Output": (Value("y"),)}, attrs, name="c1", version=version)


def test_an_incomplete_guard_names_every_item_that_it_leaves_out():
    guard = OpCompat("conv2d").add_input("Input").add_attr("strides").add_attr("groups").add_output("Output")
    for use in (lambda: rule(guard)(lambda m, new: None), lambda: guard.judge(conv())):
        with pytest.raises(GuardError) as caught:
            use()
        names = (
            "Filter",
            "paddings",
            "padding_algorithm",
            "dilations",
            "data_format",
            "strides",
            "use_cudnn",
        )
        assert [name in str(caught.value) for name in names] == [True] * 5 + [False] * 2


def test_every_guard_of_a_pattern_must_be_complete():
    inner = OpCompat("LeakyRelu", inputs={"X": ANY}, outputs={"Y": ANY})
    outer = OpCompat("Relu", inputs={"X": Tensor() & (inner["Y"] | ANY)}, outputs={"Y": ANY})
    with pytest.raises(GuardError, match="attribute alpha of LeakyRelu"):
        rule(outer)(lambda m, new: None)


def test_there_is_no_rule_without_a_guard():
    def body(m, new):
        return None

    for attempt in (lambda: rule(body), lambda: Rule("r", None, body), lambda: Pass("p", [body])):
        with pytest.raises(GuardError):
            attempt()


def test_a_new_def_item_breaks_rules_that_already_exist(tmp_path):
    guarded = rule(CLIP)(lambda m, new: None)
    path = tmp_path / "Clip.pbtxt"
    shutil.copy(ROOT / "compat/onnx/Clip.pbtxt", path)
    path.write_text(path.read_text().replace("def {", 'def { attrs { name: "slack" type: FLOAT }', 1))
    clip = model("(float[2] x) => (float[2] y) { y = Clip(x) }")
    with use_registry(current_registry().layered([tmp_path])), pytest.raises(GuardError, match="slack"):
        apply_passes(clip, [guarded])


def test_a_misspelt_item_or_a_bare_value_fails_at_once():
    with pytest.raises(GuardError, match="did you mean strides"):
        CONV.add_attr("stride")
    with pytest.raises(GuardError, match="OneOf"):
        CONV.add_attr("data_format", "NCHW")


def test_deriving_leaves_the_original_alone():
    assert not CONV.add_attr("groups", OneOf(1)).judge(conv(groups=2))
    assert CONV.judge(conv(groups=2))


def test_a_refusal_names_the_node_item_value_and_rule():
    verdict = CONV.add_attr("data_format", OneOf("NCHW")).judge(conv(data_format="NHWC"))
    assert str(verdict) == 'conv2d \'c1\': data_format is "NHWC"; the guard accepts "NCHW"'


@pytest.mark.parametrize(
    ("name", "constraint", "inside", "outside"),
    [
        ("groups", OneOf(2, 3), 3, 4),
        ("groups", Number(above=2), 3, 2),
        ("groups", Number(at_least=2), 2, 1),
        ("groups", Number(below=2), 1, 2),
        ("groups", Number(at_most=2), 2, 3),
        ("groups", Number(above=1) & Number(below=3) | OneOf(7), 7, 3),
        ("groups", IsType(int) & DEFAULT, 1, 2),
        ("groups", Satisfies("an even number", lambda n: n % 2 == 0), 2, 3),
        ("strides", OneOf([2, 2]), [2, 2], [2, 1]),
        ("strides", Each(Number(at_most=2)), [1, 2], [2, 3]),
        ("data_format", Matches("NC.*"), "NCHW", "NHWC"),
        ("use_cudnn", OneOf(False), False, True),
        ("op_device", DEFAULT, "", "gpu"),
    ],
)
def test_value_constraints(name, constraint, inside, outside):
    guard = CONV.add_attr(name, constraint)
    assert guard.judge(conv(**{name: inside})).ok
    assert [reason.item for reason in guard.judge(conv(**{name: outside})).reasons] == [name]


def test_boundaries_lie_on_both_sides():
    for constraint in (OneOf(2), Number(above=2), Number(at_least=2, below=5)):
        guard = CONV.add_attr("groups", constraint)
        assert {guard.judge(conv(groups=value)).ok for value in constraint.boundary()} == {True, False}


def test_an_omitted_attribute_is_judged_at_its_default():
    assert CONV.add_attr("groups", OneOf(1)).judge(conv())
    assert CONV.add_attr("groups", OneOf(2)).judge(conv()).reasons[0].value == "1"


@pytest.mark.parametrize(
    ("node", "item"),
    [
        (conv(mystery=1), "mystery"),
        (conv(fuse_relu=True), "fuse_relu"),
        (conv(inputs=["ResidualData"]), "ResidualData"),
        (conv(version=99), "its version"),
        (conv(groups="two"), "groups"),
        (conv(data_format="CHWN"), "data_format"),
    ],
)
def test_every_guard_refuses_what_the_registry_does_not_understand(node, item):
    assert [reason.item for reason in CONV.judge(node).reasons] == [item]


def test_hints_are_no_cause_to_refuse():
    assert CONV.judge(conv(use_mkldnn=True, op_role=0, fuse_relu=False, workspace_size_MB=64))


@pytest.mark.parametrize("key", ["add_input", "add_attr"])
def test_an_item_looks_the_same_as_attribute_and_as_input(key):
    guard = getattr(CLIP, key)("min", OneOf(0.1) & Const(dtype=FLOATS))
    old = model("(float[2] x) => (float[2] y) { y = Clip<min = 0.1>(x) }", opset=9)
    new = model("(float[2] x) => (float[2] y) <float k = {0.1}> { y = Clip(x, k) }")
    other = model("(float[2] x) => (float[2] y) <float k = {0.2}> { y = Clip(x, k) }")
    assert [guard.judge(next(iter(one.graph))).ok for one in (old, new, other)] == [True, True, False]


@pytest.mark.parametrize("constraint", [Const(), OneOf(1.0), Near(1.0), Filled(1), KNOWN, ABSENT | Const()])
def test_an_overridable_initializer_is_no_constant(constraint):
    clip = model("(float[2] x, float k) => (float[2] y) <float k = {1}> { y = Clip(x, k) }")
    (reason,) = CLIP.add_input("min", constraint).judge(next(iter(clip.graph))).reasons
    assert "override" in reason.value


def test_a_bare_onnx_node_is_judged_on_what_the_caller_knows():
    node = onnx.helper.make_node("Clip", ["x", "k"], ["y"])
    guard = CLIP.add_input("input", Tensor(rank=2)).add_input("min", OneOf(0))
    known = {"x": MetaTensor((2, 3), "float32"), "k": np.float32(0).reshape(())}
    assert guard.judge(node, version=13, known={**known, "k": np.asarray(known["k"])})
    assert [reason.item for reason in guard.judge(node, version=13).reasons] == ["input", "min"]
    # Nothing says who else reads its output.
    assert not CLIP.add_output("output", PRIVATE).judge(node)
    assert not CLIP.add_output("output", UNUSED).judge(node)
    assert not CLIP.judge(onnx.helper.make_node("Relu", ["x"], ["y"]))


def test_a_bare_paddle_op_is_judged():
    from support.paddle_oracle import import_paddle

    desc = import_paddle().base.proto.framework_pb2.OpDesc(type="conv2d")
    desc.inputs.add(parameter="Input", arguments=["x"])
    desc.inputs.add(parameter="Filter", arguments=["w"])
    desc.outputs.add(parameter="Output", arguments=["y"])
    desc.attrs.add(name="groups", type=0, i=4)
    assert CONV.judge(desc)
    assert CONV.add_attr("groups", DEFAULT).judge(desc).reasons[0].cause == "groups is 4; the guard accepts 1"
