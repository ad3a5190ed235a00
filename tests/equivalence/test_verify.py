import csv
import importlib

import numpy as np
import onnx
import pytest

import opdef
from opdef.rewrite import ANY, OpCompat, rule
from support.shared import ROOT, SHARED, needs_shared
from support.text_models import model

CASES = ROOT / "tests/data/onnx_cases"
VECTOR = "(float[64] x) => (float[64] y)"


def verified(signature, before, after, **options):
    return opdef.verify(model(f"{signature} {{ {before} }}"), model(f"{signature} {{ {after} }}"), **options)


def test_the_first_tensor_that_differs_is_named():
    tail = "c = Sin(b) y = Cos(c)"
    result = verified(VECTOR, f"a = Neg(x) b = Relu(a) {tail}", f"a = Neg(x) b = Abs(a) {tail}")
    assert (result.status, result.tensor, result.ok) == ("differ", "b", False)


def test_an_inner_difference_that_cannot_reach_an_output_is_no_fault():
    graph = "a = HardSigmoid<alpha = {}>(x) b = Greater(a, low) y = Cast<to = 1>(b)"
    result = verified(VECTOR + " <float low = {-1}>", graph.format(0.2), graph.format(0.18))
    assert result.status != "differ"


def test_a_name_given_to_another_tensor_is_no_fault():
    constants = " <float two = {2}, float three = {3}>"
    before, after = (
        "t = Mul(x, two) r = Relu(t) y = Mul(r, three)",
        "t = Mul(x, three) r = Relu(t) y = Mul(r, two)",
    )
    assert verified(VECTOR + constants, before, after).ok


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "y = LayerNormalization<epsilon = 1e-5>(x, ones)",
            "y = LayerNormalization<epsilon = 1e-6>(x, ones)",
        ),
        ("y = Min(x, twelve)", "y = Identity(x)"),
        ("r = Relu(x) t = Add(r, tiny) y = Log(t)", "t = Relu(x) y = Log(t)"),
        ("r = Relu(x) t = Add(r, tiny) y = Sign(t)", "t = Relu(x) y = Sign(t)"),
        ("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", "y = Identity(x)"),
    ],
)
def test_faults_that_show_only_at_some_scales(before, after):
    ones = ", ".join(["1"] * 64)
    signature = f"{VECTOR} <float[64] ones = {{{ones}}}, float twelve = {{12}}, float tiny = {{1e-8}}>"
    assert verified(signature, before, after).status == "differ"


@pytest.mark.parametrize(
    ("signature", "before", "after"),
    [
        ("(float[2] x) => (float[2] y) <float k = {100}>", "y = Min(x, k)", "y = Identity(x)"),
        ("(int32[2, 2] x) => (int32[2, 2] y)", "a = Cast<to = 3>(x) y = Cast<to = 6>(a)", "y = Identity(x)"),
        ("(int64[4, 4] x) => (int64[4, 4] y)", "a = Cast<to = 1>(x) y = Cast<to = 7>(a)", "y = Identity(x)"),
        ("(float[30] x) => (bool[30] y) <float k = {0}>", "y = GreaterOrEqual(x, k)", "y = Greater(x, k)"),
        ("(float[8, 8] x) => (int64[1, 8] y)", "y = ArgMax(x)", "y = ArgMax<select_last_index = 1>(x)"),
    ],
)
def test_faults_that_show_only_on_large_values_or_ties(signature, before, after):
    assert verified(signature, before, after).status == "differ"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)",
            "MaxPool<kernel_shape = [2], strides = [2]>(x)",
        ),
        ("Reshape(x, free)", "Reshape(x, frozen)"),
    ],
)
def test_faults_that_show_only_at_other_sizes(before, after):
    signature = (
        "(float[N, 1, L] x) => (float[?, ?, ?] y) <int64[3] free = {-1, 1, 0}, int64[3] frozen = {-1, 1, 8}>"
    )
    assert verified(signature, f"y = {before}", f"y = {after}", shapes={"x": (2, 1, 8)}).status != "differ"
    assert verified(signature, f"y = {before}", f"y = {after}").status == "differ"


def test_rounding_that_the_model_itself_amplifies_is_no_fault():
    signature = VECTOR + " <float three = {3}, float third = {0.33333334}, float far = {2000}>"
    tail = "b = Mul(a, far) y = Sin(b)"
    inputs = {"x": np.linspace(5, 50, 64, dtype="float32")}
    result = verified(signature, f"a = Div(x, three) {tail}", f"a = Mul(x, third) {tail}", inputs=inputs)
    assert result.ok
    assert max(tensor.error for tensor in result.tensors) > 1e-4
    assert "on the given inputs, output 'y' is out of tolerance" in result.notes[0]


def test_rounding_in_a_bias_is_no_fault():
    bias = np.linspace(1.1, 1.9, 64, dtype="float32")
    graph = (
        VECTOR
        + " <float[64] b = {{{}}}, float far = {{2000}}> {{ a = Add(x, b) c = Mul(a, far) y = Sin(c) }}"
    )
    before, after = (model(graph.format(", ".join(map(str, b)))) for b in (bias, np.nextafter(bias, 2)))
    assert opdef.verify(before, after).ok


def test_a_few_steps_flipped_by_rounding_are_no_fault():
    signature = "(float[40000] x) => (float[40000] y) <float three = {0.003}, float third = {333.33334}>"
    tail = "b = Floor(a) y = Cos(b)"
    before, after = (model(f"{signature} {{ a = {a} {tail} }}") for a in ("Div(x, three)", "Mul(x, third)"))
    inputs = {"x": np.random.default_rng(0).normal(0, 8, 40000).astype("float32")}
    assert not np.allclose(opdef.run(before, inputs)["y"], opdef.run(after, inputs)["y"])
    result = opdef.verify(before, after, inputs, only_inputs=True)
    assert (result.ok, "rounding alone" in result.notes[0]) == (True, True)
    # But at 0.003 itself every element flips.
    assert opdef.verify(before, after).status == "differ"


@pytest.mark.parametrize(
    ("after", "status"),
    [
        ("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)", "agree"),
        ("p = RandomNormalLike(x) q = RandomNormalLike(x) y = Sub(p, q)", "agree"),
        ("a = RandomNormalLike(x) y = Sub(a, a)", "differ"),
        ("a = RandomNormalLike(x) b = RandomNormalLike<scale = 2.0>(x) y = Sub(a, b)", "differ"),
        ("a = RandomNormalLike(x) b = RandomUniformLike(x) y = Sub(a, b)", "differ"),
    ],
)
def test_random_ops(after, status):
    assert (
        verified(VECTOR, "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)", after).status
        == status
    )


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("y = RandomUniformLike(x)", "y = RandomUniformLike(x)", "agree"),
        ("r = RandomUniformLike(x) y = Identity(r)", "y = RandomUniformLike(x)", "agree"),
        ("y = RandomUniformLike(x)", "r = RandomUniformLike(x) y = Mul(r, half)", "differ"),
        (
            "r = RandomUniformLike(x) y = Add(r, x)",
            "s = ReduceSum(x) r = RandomUniformLike(s) y = Add(r, x)",
            "differ",
        ),
        ("n = Identity(x) y = Dropout(n, half, on)", "y = Dropout(x, half, on)", "agree"),
        ("y = Dropout(x, half, on)", "n = Neg(x) y = Dropout(n, half, on)", "differ"),
        ("c = Constant<value_float = 0.1>() y = Dropout(x, c, on)", "y = Dropout(x, half, on)", "differ"),
        (
            "q = RandomNormalLike(x) dead = Neg(q) r = RandomNormalLike(x) y = Neg(r)",
            "p = RandomNormalLike(x) y = Neg(p)",
            "agree",
        ),
        (
            "q = RandomNormalLike<scale = 3.0>(x) r = RandomNormalLike(x) y = Sub(q, r)",
            "a = RandomNormalLike(x) b = RandomNormalLike<scale = 3.0>(x) y = Sub(b, a)",
            "agree",
        ),
    ],
)
def test_what_a_random_op_reads_and_gives_is_compared(before, after, status):
    assert verified(VECTOR + " <float half = {0.5}, bool on = {1}>", before, after).status == status


@pytest.mark.parametrize(("factor", "status"), [(1 / 3, "agree"), (0.35, "differ")])
def test_float16_arithmetic_keeps_its_tolerance_once_cast_to_float32(factor, status):
    three, other = np.float16([3, factor]).view("u2")
    signature = f"{VECTOR} <float16 three = {{{three}}}, float16 other = {{{other}}}>"
    graph = "h = Cast<to = 10>(x) d = {} e = Tanh(d) y = Cast<to = 1>(e)"
    assert verified(signature, graph.format("Div(h, three)"), graph.format("Mul(h, other)")).status == status


@pytest.mark.parametrize(("op", "status"), [("Sin", "agree"), ("Cos", "differ")])
def test_a_branch_that_no_generated_input_takes_is_compared(op, status):
    signature = "(float[4] x, int64 rate) => (float[4] y) <int64 usual = {16000}>"
    graph = (
        "c = Equal(rate, usual) y = If<then_branch = t () => (float[4] p) {{ p = {}(x) }},"
        " else_branch = e () => (float[4] q) {{ q = Abs(x) }}>(c)"
    )
    assert verified(signature, graph.format("Sin"), graph.format(op)).status == status


@needs_shared
@pytest.mark.parametrize("folder", ["cond.legacy", "cond.pir"])
def test_a_changed_weight_is_found_in_either_branch_of_a_paddle_model(folder):
    before = opdef.load(SHARED / "paddle/models" / folder)
    assert opdef.verify(before, before).ok
    for name in [value.name for value in before.graph.weights]:
        after = before.copy()
        [weight] = [value for value in after.graph.weights if value.name == name]
        weight.weight = opdef.graph.Weight(weight.const + np.float32(0.1))
        assert opdef.verify(before, after).status == "differ"


def test_a_sequence_of_unequal_tensors_can_be_given():
    body = "y = ConcatFromSequence<axis = 0>(x)"
    inputs = {"x": [np.ones(2, "float32"), np.ones(3, "float32")]}
    assert verified("(seq(float[N]) x) => (float[M] y)", body, body, inputs=inputs).ok


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": 3},
        {"dims": [1]},
        {"atol": "1"},
        {"inputs": np.ones(64)},
        {"shapes": [64]},
        {"shapes": {"x": 64}},
        {"seed": -1},
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(options):
    with pytest.raises(opdef.InputError, match="must be"):
        verified(VECTOR, "y = Neg(x)", "y = Neg(x)", **options)


UNRUNNABLE = [
    (VECTOR, "y = custom.Mystery(t)", "Mystery"),
    (
        VECTOR + " <int64[2] s = {100000, 100000}>",
        "c = ConstantOfShape(s) r = ReduceSum<keepdims = 0>(c) y = Add(t, r)",
        "GB",
    ),
    (VECTOR + " <int64[1] far = {99}>", "y = Gather(t, far)", "no generated inputs"),
]


@pytest.mark.parametrize(("signature", "tail", "cause"), UNRUNNABLE)
def test_a_proof_stands_without_a_run_and_says_so(signature, tail, cause):
    result = verified(signature, f"t = Identity(x) {tail}", f"u = Neg(x) t = Neg(u) {tail}")
    assert (result.proved, result.input_sets) == (True, 0)
    assert "neither was run" in str(result)
    assert cause in result.notes[0]


@pytest.mark.parametrize(("signature", "tail", "cause"), UNRUNNABLE)
def test_a_region_that_differs_in_a_model_that_cannot_run_is_inconclusive(signature, tail, cause):
    result = verified(signature, f"t = Sin(x) {tail}", f"t = Cos(x) {tail}")
    assert (result.status, result.ok) == ("inconclusive", False)
    assert "Sin 't' against Cos 't' differs on its own" in result.reason
    assert cause in result.reason


def test_shapes_and_inputs_can_be_given():
    signature, body = "(float[N] x) => (float[7, 11] y) <int64[2] s = {7, 11}>", "y = Reshape(x, s)"
    assert verified(signature, body, body, shapes={"x": (77,)}).sizes == {"N": [77]}
    assert verified(signature, body, body, inputs={"x": np.ones(77, "float32")}).input_sets == 1
    with pytest.raises(opdef.InputError, match="inputs are: x"):
        verified(signature, body, body, shapes={"z": (77,)})


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ("(float[N] x, float k) => (float[N] z) <float k = {1}> { z = Mul(x, k) }", "lost the output 'y'"),
        ("(float[N] x) => (float[N] y) { y = Identity(x) }", "lost the input 'k'"),
        ("(float[N] x, float k) => (float[N] y) <float k = {1}> { y = Identity(x) }", "'y'"),
        ("(float[N] x, float k) => (float[N] y) <float k = {2}> { y = Mul(x, k) }", "another default"),
        ("(float[2] x, float k) => (float[2] y) <float k = {1}> { y = Mul(x, k) }", "input 'x' is"),
    ],
)
def test_the_interface_and_overridable_initializers_must_stay(after, cause):
    before = model("(float[N] x, float k) => (float[N] y) <float k = {1}> { y = Mul(x, k) }")
    result = opdef.verify(before, model(after))
    assert result.status == "differ"
    assert cause in result.reason


def test_optimize_names_the_guilty_rewrite_among_good_ones():
    leaky = OpCompat("LeakyRelu", inputs={"X": ANY}, attrs={"alpha": ANY}, outputs={"Y": ANY})

    @rule(leaky)
    def ignore_alpha(m, new):
        return new.op("Relu", {"X": m.root.input("X")})

    body = (
        "a = LeakyRelu<alpha = 0.0>(x) b = Sin(a) c = Cos(x) d = LeakyRelu(c) e = LeakyRelu<alpha = 0.0>(x)"
    )
    with pytest.raises(
        opdef.VerificationError, match="pass ignore_alpha, where ignore_alpha rewrote LeakyRelu 'd'"
    ):
        opdef.optimize(model(f"{VECTOR} {{ {body} y = Sum(b, d, e) }}"), [ignore_alpha])


def optimised_by(tool, source):
    if tool == "onnxscript":
        return importlib.import_module("onnxscript.optimizer").optimize(source)
    module = importlib.import_module(tool)
    if tool == "onnxsim":
        return module.simplify(source)[0]
    return module.slim(source) if tool == "onnxslim" else module.optimize(source)


def verdict_on(tool, case):
    text = (CASES / f"{case}.onnxtxt").read_text()
    before, after = onnx.parser.parse_model(text), optimised_by(tool, onnx.parser.parse_model(text))
    return opdef.verify(opdef.load(before), opdef.load(after)).status


@pytest.mark.parametrize("tool", ["onnxoptimizer", "onnxscript", "onnxslim", "onnxsim"])
def test_other_tools_right_results_are_accepted(tool):
    assert [verdict_on(tool, path.stem) for path in CASES.glob("*__plain.onnxtxt")] == ["agree"] * 24


@needs_shared
def test_other_tools_wrong_results_are_rejected():
    with (SHARED / "onnx/peers.tsv").open() as stream:
        rows = [row for row in csv.DictReader(stream, delimiter="\t") if row["verdict"] == "WRONG"]
    verdicts = [verdict_on(row["tool"], row["case"]) for row in rows if row["tool"] != "onnxruntime"]
    assert verdicts == ["differ"] * 17


@needs_shared
@pytest.mark.parametrize("folder", ["textline.pir"])
def test_a_changed_slope_deep_in_a_real_model_is_found(folder, tmp_path):
    before = opdef.load(SHARED / "paddle/published" / folder)
    after = before.copy()
    last = [node for node in after.graph if node.type == "hard_sigmoid"][-1]
    last.attrs["slope"] *= 0.9
    result = opdef.verify(before, opdef.load(opdef.save(after, tmp_path)))
    assert (result.status, result.tensor) == ("differ", last.output_values[0].name)


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ("<int64[1] s = {6}> { y = Reshape(t, s) t = Relu(x) }", "out of order"),
        ("{ s = Constant<value = int64[1] {6}>() t = Relu(x) y = Reshape(t, s) }", "Constant 's'"),
    ],
)
def test_a_breach_of_the_standard_that_the_engine_puts_up_with_is_noted(after, cause):
    head = '<ir_version: 4, opset_import: ["": 7]> g (float[2, 3] x) => (float[6] y) '
    sound = onnx.parser.parse_model(head + "<int64[1] s = {6}> { t = Relu(x) y = Reshape(t, s) }")
    broken = onnx.parser.parse_model(head + after)
    onnx.checker.check_model(sound, full_check=True)
    with pytest.raises((onnx.checker.ValidationError, onnx.shape_inference.InferenceError)):
        onnx.checker.check_model(broken, full_check=True)

    (note,) = opdef.verify(sound, broken).notes
    assert cause in note
    assert not opdef.verify(broken, sound).notes
    assert not opdef.verify(broken, broken).notes
