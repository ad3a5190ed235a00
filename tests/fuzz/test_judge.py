"""What is called a fault, and what must not be."""

import onnx
import pytest

import opdef
from opdef.fuzz.bench import Bench
from opdef.fuzz.case import Case, Mode
from opdef.fuzz.job import Job
from opdef.fuzz.stored import Stored


def model(body, head="(float[8,8] x) => (float[8,8] y)"):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {head} {body}')


def verdict(before, after):
    job = Job(lambda _: after, graphs={"g": Stored.of(opdef.load(before))})
    return Bench(job).trial(Case("g", Mode("onnx"))).status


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
        (RANDOM, "{ a = RandomUniformLike(x) y = Sub(a, a) }", "wrong"),
        ("{ y = Relu(x) }", "{ y = Relu(gone) }", "invalid"),
        ("{ y = Relu(x) }", "{ y = Gelu(x) }", "invalid"),
    ],
)
def test_faults(before, after, expected):
    assert verdict(model(before), model(after)) == expected


def test_a_renamed_output_is_invalid():
    renamed = model("{ z = Relu(x) }", "(float[8,8] x) => (float[8,8] z)")
    assert verdict(model("{ y = Relu(x) }"), renamed) == "invalid"


def test_an_overridable_initializer_may_be_frozen_only_by_dropping_its_input():
    head = "(float[8,8] x, float k) => (float[8,8] y)"
    before = model("<float k = {1.0}> { y = Mul(x, k) }", head)
    assert verdict(before, model("<float k = {1.0}> { y = Identity(x) }", head)) == "wrong"
    assert verdict(before, model("{ y = Identity(x) }")) == "passed"
