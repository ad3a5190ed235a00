"""What is called a fault, and what must not be."""

import onnx
import pytest

import opdef
from opdef.fuzz.case import GraphCase, Mode, Seed
from opdef.fuzz.harness import Harness
from opdef.fuzz.job import RunSettings
from opdef.fuzz.oracle import Baseline
from opdef.fuzz.seeds.harvest import FromFiles
from opdef.fuzz.stored import Stored


def model(body, head="(float[8,8] x) => (float[8,8] y)"):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {head} {body}')


def verdict(before, after):
    seed = Seed("g", FromFiles(Stored.of(opdef.load(before))))
    trial = Harness(RunSettings(lambda _: after)).trial(GraphCase(seed, Mode("onnx")))
    assert trial.valid, trial.message
    return trial.symptom.verdict if trial.symptom else "passed"


NORM = (
    "<float eps = {1e-12}> { m = ReduceMean(x) c = Sub(x, m) q = Mul(c, c) v = ReduceMean(q) e = Add(v, eps) "
    "s = Sqrt(v) y = Div(c, s) }"
)
SEEDED = "{ y = RandomUniformLike<seed = 1.0, high = 3.0>(x) }"
RANDOM = "{ a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b) }"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(
            "<float c = {1e6}> { a = Add(x, c) y = Sub(a, c) }", "{ y = Identity(x) }", id="cancellation"
        ),
        pytest.param(
            "<float c = {3.0}, float k = {1e5}> { a = Div(x, c) b = Mul(a, k) y = Sin(b) }",
            "<float k = {33333.333}> { b = Mul(x, k) y = Sin(b) }",
            id="ill-conditioned",
        ),
        pytest.param(
            "<float k = {200.0}> { a = Mul(x, k) s = Softmax(a) y = Log(s) }",
            "<float k = {200.0}> { a = Mul(x, k) y = LogSoftmax(a) }",
            id="underflow",
        ),
        pytest.param(RANDOM, RANDOM.replace("(a, b)", "(b, a)"), id="other draws"),
        pytest.param(SEEDED, SEEDED.replace("{ y", "{ a").replace("}", "y = Abs(a) }"), id="the same seed"),
    ],
)
def test_rounding_and_randomness_are_not_faults(before, after):
    assert verdict(model(before), model(after)) == "passed"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("{ y = Relu(x) }", "{ y = LeakyRelu(x) }", "wrong"),
        ("{ y = Identity(x) }", "<float top = {6.0}> { y = Min(x, top) }", "wrong"),
        ("{ y = Abs(x) }", "{ s = Sqrt(x) y = Mul(s, s) }", "wrong"),
        ("<float k = {1e-4}> { y = Mul(x, k) }", "<float k = {-1e-4}> { y = Mul(x, k) }", "wrong"),
        ("<float k = {1e-9}> { y = Add(x, k) }", "{ y = Identity(x) }", "wrong"),
        ("<float top = {5e4}> { y = Min(x, top) }", "{ y = Identity(x) }", "wrong"),
        (NORM.replace("Sqrt(v)", "Sqrt(e)"), NORM, "wrong"),
        (SEEDED, SEEDED.replace(", high = 3.0", ""), "wrong"),
        (RANDOM, "{ a = RandomUniformLike(x) y = Sub(a, a) }", "wrong"),
        ("{ y = Relu(x) }", "{ y = Relu(gone) }", "invalid"),
        ("{ y = Relu(x) }", "{ y = Gelu(x) }", "invalid"),
    ],
)
def test_faults(before, after, expected):
    assert verdict(model(before), model(after)) == expected


def test_integers_that_overflow_in_a_sum_are_not_judged():
    head = "(int32[8,8] x) => (int32[8] y)"
    before = model("<int64 k = {0}, int64 i = {-1}> { s = CumSum(x, k) y = Gather(s, i) }", head)
    after = "<int64[1] k = {0}> { y = ReduceSum<keepdims = 0>(x, k) }"
    assert verdict(before, model(after, head)) == "passed"
    assert verdict(before, model(after.replace("Sum", "Max"), head)) == "wrong"


def test_integers_that_overflow_in_a_power_are_not_judged():
    head = "(int32[8,8] x) => (int32[8,8] y)"
    before = model("<int32 k = {2}> { y = Pow(x, k) }", head)
    assert verdict(before, model("{ y = Mul(x, x) }", head)) == "passed"
    assert verdict(before, model("{ y = Add(x, x) }", head)) == "wrong"


def test_no_extreme_number_is_aimed_at_an_input_that_may_be_a_size(monkeypatch):
    fed = set()
    run = Baseline.run
    monkeypatch.setattr(Baseline, "run", lambda self, feeds: fed.add(int(feeds["n"])) or run(self, feeds))
    head = "(int32 n) => (int32 y)"
    before = model("<int32 top = {50000}> { y = Min(n, top) }", head)
    assert verdict(before, model("<int32 top = {50000}> { a = Neg(top) y = Max(n, a) }", head)) == "passed"
    assert len(fed) == 1


def test_a_renamed_output_is_invalid():
    renamed = model("{ z = Relu(x) }", "(float[8,8] x) => (float[8,8] z)")
    assert verdict(model("{ y = Relu(x) }"), renamed) == "invalid"


def test_an_overridable_initializer_may_be_frozen_only_by_dropping_its_input():
    head = "(float[8,8] x, float k) => (float[8,8] y)"
    before = model("<float k = {1.0}> { y = Mul(x, k) }", head)
    assert verdict(before, model("<float k = {1.0}> { y = Identity(x) }", head)) == "wrong"
    assert verdict(before, model("{ y = Identity(x) }")) == "passed"
