"""Proofs, open regions and counterexamples, through `verify`."""

import json

import numpy as np
import onnx
import pytest

import opdef
from opdef.equivalence.search import aimed_inputs
from support.shared import SHARED, needs_shared
from support.text_models import cli, model, proto
from support.versions import skip_if_unparsable

ROWS = "(float[N, 4] x) => (float[N, 4] y)"
# Equal, but by no rule that the prover has.
UNPROVED = "a = Sin(x) b = Cos(x) c = Mul(a, b) y = Add(c, c)", "d = Add(x, x) y = Sin(d)"


def pair(signature, before, after):
    return model(f"{signature} {{ {before} }}"), model(f"{signature} {{ {after} }}")


def differs_in_onnxruntime(models, inputs):
    first, second = (opdef.run(one, inputs, engine="onnxruntime") for one in models)
    return any(
        first[name].shape != second[name].shape or not np.allclose(first[name], second[name], 1e-4, 0, True)
        for name in first
    )


def faults(kind):
    return sorted(path.name for path in (SHARED / "faults" / kind).glob("*"))


def files(kind, name):
    paths = [next((SHARED / "faults" / kind / name).glob(f"{side}.*")) for side in ("before", "after")]
    skip_if_unparsable(*paths)
    return paths


@needs_shared
@pytest.mark.parametrize("name", faults("different"))
def test_different_models_never_agree(name):
    status = opdef.verify(*files("different", name)).status
    assert status == ("inconclusive" if name == "before_plugin" else "differ")
    if (inputs := SHARED / "faults/different" / name / "inputs.npz").exists():
        assert opdef.verify(*files("different", name), inputs, only_inputs=True).status == "differ"


@needs_shared
@pytest.mark.parametrize("name", faults("equal"))
def test_equal_models_never_differ(name):
    assert opdef.verify(*files("equal", name)).status != "differ"


def test_a_proof_takes_one_run_and_says_what_it_shows():
    result = opdef.verify(*pair(ROWS, "a = Identity(x) y = Relu(a)", "y = Relu(x)"), require_proof=True)
    assert (result.proved, result.basis, result.input_sets, result.regions) == (True, "identical", 1, [])
    assert str(result) == (
        "the models agree: proved identical for all inputs and sizes; both ran on 1 set of inputs (N 2)"
    )


def test_a_tested_result_names_its_region_and_never_says_proved():
    result = opdef.verify(*pair(ROWS, *UNPROVED))
    assert (result.ok, result.proved, result.basis) == (True, False, "tested")
    assert [(region.outputs, region.status) for region in result.regions] == [(("y",), "passed")]
    assert "Sin 'y'" in str(result)
    assert "proved" not in str(result)
    assert opdef.verify(*pair(ROWS, *UNPROVED), require_proof=True).status == "inconclusive"


@pytest.mark.parametrize(
    ("signature", "body", "old", "new"),
    [
        pytest.param(
            "(float[1] x) => (float[1] y) <float far = {-12345}, float a = {0.25}, float b = {0.26}>",
            "l = Add(x, far) s = Sigmoid(l) k = Greater(s, {}) y = Cast<to = 1>(k)",
            "a",
            "b",
            id="a narrow band far from the usual inputs",
        ),
        pytest.param(
            "(float[1, T] x) => (float[1] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] cut = {1500},"
            " int64[1] all = {9223372036854775807}>",
            "r = Relu(x) s = Slice(r, zero, {}, one) y = ReduceMean<axes = [1], keepdims = 0>(s)",
            "all",
            "cut",
            id="a cut after a long sequence",
        ),
        pytest.param(
            "(float[4] x, int64 mode) => (float[4] y) <int64 rare = {44100}>",
            "t = {}(x) k = Equal(mode, rare) y = Where(k, t, x)",
            "Sin",
            "Cos",
            id="a gate after the region",
        ),
        pytest.param(
            "(float[3] x) => (float[3] y) <float two = {2}, float top = {510}>",
            "d = Mul(x, two) k = {}(d, top) y = Cast<to = 1>(k)",
            "Greater",
            "GreaterOrEqual",
            id="a tie after arithmetic",
        ),
        pytest.param(
            ROWS + " <float low = {1e9}, float high = {1.1e9}, float o = {0}>",
            "e = Exp(x) g = Greater(e, low) l = Less(e, high) k = And(g, l) w = Where(k, o, x) y = Sin({})",
            "x",
            "w",
            id="a window that the region's own arithmetic hides",
        ),
    ],
)
def test_a_counterexample_is_found_and_reproduces(signature, body, old, new):
    models = pair(signature, body.format(old), body.format(new))
    result = opdef.verify(*models)
    assert result.status == "differ"
    assert differs_in_onnxruntime(models, result.inputs)


def test_one_row_of_a_large_table_is_named_and_reached():
    table = np.random.default_rng(0).standard_normal((30_000, 2)).astype("float32")
    graph = proto("(int64[1, 3] ids) => (float[1, 3, 2] y) { e = Gather(table, ids) y = Tanh(e) }")
    models = []
    for value in (0.5, 0.75):
        table[12_345, 1] = value
        del graph.graph.initializer[:]
        graph.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        models.append(opdef.load(onnx.ModelProto.FromString(graph.SerializeToString())))
    result = opdef.verify(*models)
    assert (result.status, result.tensor) == ("differ", "e")
    assert "'table'[12345, 1] is 0.5 before and 0.75 after" in result.reason
    assert 12_345 in result.inputs["ids"]


def test_a_difference_that_no_input_reaches_is_inconclusive_and_names_its_constant():
    signature = ROWS + " <float a = {5}, float b = {6}>"
    result = opdef.verify(*pair(signature, "s = Sin(x) y = Min(s, a)", "s = Sin(x) y = Min(s, b)"))
    assert (result.status, result.regions[0].status) == ("inconclusive", "differs")
    assert "5.0 before and 6.0 after" in result.reason


def test_a_condition_that_no_test_meets_is_inconclusive():
    signature = "(int64[4] x) => (int64[4] y) <int64 k = {7919}, int64 rare = {62710561}, int64 m = {100003}>"
    hidden = "p = Mul(x, x) q = Mod(p, m) r = Mul(q, k) e = Equal(r, rare) y = Where(e, k, x)"
    result = opdef.verify(*pair(signature, "y = Identity(x)", hidden))
    assert (result.status, "no test made 'e' true" in result.reason) == ("inconclusive", True)


LOOP = (
    "y = Loop(n, go, x) <body = b (int64 i, bool c, float[4] v) => (bool on, float[4] w) {{ w = Neg(v) {} }}>"
)
BRANCH = (
    "y = If(c) <then_branch = t () => (float[N, 4] p) {{ {} }},"
    " else_branch = e () => (float[N, 4] q) {{ q = Neg(x) }}>"
)


@pytest.mark.parametrize(
    ("signature", "before", "after"),
    [
        pytest.param(
            ROWS + " <float far = {100000}>",
            "t = Tanh(x) y = Add(t, far)",
            "t = Sigmoid(x) y = Add(t, far)",
            id="behind a large offset",
        ),
        pytest.param(
            "(float[N, 4] x, bool c) => (float[N, 4] y) <float low = {3}, float high = {3.001}>",
            BRANCH.format("p = Relu(x)"),
            BRANCH.format(
                "m = ReduceMean<keepdims = 0>(x) u = Mul(m, m) g = Greater(u, low) l = Less(u, high)"
                " k = And(g, l) r = Relu(x) p = Where(k, x, r)"
            ),
            id="a rare condition inside a branch",
        ),
        pytest.param(
            "(float[N, 4] x) => (float[N, 4] y, float[N, 4] z)",
            "y = RandomNormalLike(x) z = Identity(y)",
            "y = RandomNormalLike(x) z = RandomNormalLike(x)",
            id="one draw becomes two",
        ),
        pytest.param(
            "(int64[N, 4] x) => (int64[N, 4] y)",
            "y = Identity(x)",
            "d = Cast<to = 11>(x) y = Cast<to = 7>(d)",
            id="integers that pass through float64",
        ),
        pytest.param(
            "(float[256] x) => (float[256] y) <float zero = {0}, float one = {1}, float rare = {77}>",
            "y = Relu(x)",
            "g = Greater(x, zero) c = Cast<to = 1>(g) s = ReduceSum(c) d = Sub(s, rare) e = Abs(d)"
            " f = Min(e, one) r = Relu(x) y = Mul(r, f)",
            id="a gate made of a clamp",
        ),
        pytest.param(
            "(int64[4] x) => (int64[4] y, int64[4] a, int64[4] b)"
            " <int64 m = {1000003}, int64 top = {1000001}>",
            "p = Mul(x, x) a = Mod(p, m) q = Sub(top, a) b = Add(a, q) y = Identity(a)",
            "p = Mul(x, x) a = Mod(p, m) q = Sub(top, a) b = Add(a, q) y = Min(a, b)",
            id="a clamp between inputs that depend on each other",
        ),
        pytest.param(
            ROWS + " <int64 rare = {1000000}>",
            "y = Relu(x)",
            "n = Size(x) q = Mul(n, n) c = Equal(q, rare) r = Relu(x) y = Where(c, x, r)",
            id="a rare condition on a size",
        ),
        pytest.param(
            ROWS,
            "n = Size(x) f = Cast<to = 1>(n) y = Mul(x, f)",
            "n = Size(x) h = Cast<to = 5>(n) f = Cast<to = 1>(h) y = Mul(x, f)",
            id="a size that passes through int16",
        ),
        pytest.param(
            "(float[4] x, int64 n, bool go) => (float[4] y) <int64 far = {9000000}>",
            LOOP.format("on = Identity(c)"),
            LOOP.format("j = Mul(i, i) on = Less(j, far)"),
            id="a loop that stops after many turns",
        ),
        pytest.param(
            ROWS + " <float tiny = {1e-12}>",
            "s = Sigmoid(x) y = Add(s, tiny)",
            "y = Sigmoid(x)",
            id="a tiny difference that float64 has too",
        ),
    ],
)
def test_a_difference_that_tests_hardly_reach_never_agrees(signature, before, after):
    assert not opdef.verify(*pair(signature, before, after)).ok


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = Sigmoid(x)", "n = Neg(x) e = Exp(n) a = Add(e, one) y = Div(one, a)"),
        ("y = Tanh(x)", "d = Add(x, x) s = Sigmoid(d) t = Add(s, s) y = Sub(t, one)"),
        ("y = LogSoftmax(x)", "l = ReduceLogSumExp<axes = [1]>(x) y = Sub(x, l)"),
    ],
)
def test_an_approximate_kernel_agrees_with_its_formula(before, after):
    assert opdef.verify(*pair(ROWS + " <float one = {1}>", before, after)).ok


def test_a_region_whose_inputs_depend_on_each_other_is_tested_with_what_ties_them():
    signature = (
        "(float[3, 8] x, int64[1] n) => (int64[1] y, float[3, M] padded)"
        " <int64[1] own = {8}, int64[3] zeros = {0, 0, 0}, int64[1] last = {1}>"
    )
    pad = (
        "most = Max(own, n) more = Sub(most, own) pads = Concat<axis = 0>(zeros, more) padded = Pad(x, pads)"
    )
    measured = "s = Shape(padded) l = Gather(s, last) y = Sub(l, n)"
    assert opdef.verify(*pair(signature, f"{pad} {measured}", f"{pad} y = Sub(most, n)")).ok


def test_a_default_that_moves_a_little_is_another_default():
    models = (
        model(f"(float[2] x, float k) => (float[2] y) <float k = {{{k}}}> {{ y = Mul(x, k) }}")
        for k in (1, 1.0001)
    )
    assert "another default" in opdef.verify(*models).reason


def test_sizes_that_cannot_be_run_are_not_ignored_in_silence():
    wide, inputs = model(ROWS + " { y = Relu(x) }"), {"x": np.ones((2, 4), "float32")}
    assert "no effect" in opdef.verify(wide, wide, inputs, dims={"N": 70}, atol=0.1).notes[0]
    narrow = model("(float[3, 4] x) => (float[3, 4] y) { y = Relu(x) }")
    assert opdef.verify(wide, narrow, dims={"N": 3}, allow_narrowing=True).proved
    with pytest.raises(opdef.InputError, match="fixes size 'N' at 3"):
        opdef.verify(wide, narrow, dims={"N": 5}, allow_narrowing=True)


def test_a_few_flips_of_bit_equal_operands_are_a_difference():
    signature = "(float[5000] x) => (bool[5000] y) <float two = {2}, float top = {510}>"
    models = pair(signature, *(f"d = Mul(x, two) y = {op}(d, top)" for op in ("Greater", "GreaterOrEqual")))
    inputs = {"x": np.float32([255] + [1] * 4999)}
    assert opdef.verify(*models, inputs, only_inputs=True).status == "differ"


def test_given_inputs_whose_outputs_say_nothing_do_not_agree():
    models = pair(ROWS, "y = Log(x)", "y = Sqrt(x)")
    result = opdef.verify(*models, {"x": -np.ones((2, 4), "float32")}, only_inputs=True)
    assert (result.status, "not finite" in result.reason) == ("inconclusive", True)


def test_a_run_that_never_ends_is_inconclusive():
    body = "b (int64 i, bool go, float[4] p) => (bool on, float[4] q) { on = Identity(go) q = Sin(p) }"
    loop = model(f"(float[4] x, int64 n, bool c) => (float[4] y) {{ y = Loop<body = {body}>(n, c, x) }}")
    result = opdef.verify(
        loop, loop, {"x": np.ones(4, "float32"), "n": np.array(1 << 60), "c": np.array(True)}
    )
    assert (result.status, "loop iterations" in result.reason) == ("inconclusive", True)


def test_inputs_are_aimed_only_at_what_is_unproved():
    signature, like = ROWS + " <float top = {255}>", {"x": np.zeros((2, 4), "float32")}
    before, after = pair(signature, "y = Min(x, top)", "y = Identity(x)")
    assert next(aimed_inputs(before, after, like))["x"].max() > 255
    assert not list(aimed_inputs(before, before, like))


def test_the_command_saves_a_counterexample_and_requires_a_proof(tmp_path):
    paths = [tmp_path / f"{name}.onnx" for name in "abc"]
    for path, body in zip(paths, (*UNPROVED, "y = Sin(x)"), strict=True):
        onnx.save(proto(f"{ROWS} {{ {body} }}"), path)
    run = cli("verify", *paths[:2], "--require-proof", "--format", "json")
    found = json.loads(run.stdout)
    assert (run.exit_code, found["proved"], found["regions"][0]["after"][-1]["op"]) == (3, False, "Sin")
    assert cli("verify", *paths[1:], "--counterexample", tmp_path / "bad.npz").exit_code == 1
    assert differs_in_onnxruntime(map(opdef.load, paths[1:]), dict(np.load(tmp_path / "bad.npz")))
    assert cli("verify", *paths[1:], "--counterexample", paths[0]).exit_code == 2


@pytest.mark.parametrize("again", ["Transpose(t)", "Neg(t)", "Flatten<axis = 0>(t)"])
@pytest.mark.parametrize(("factor", "status"), [("Add(c, c)", "agree"), ("Add(c, b)", "differ")])
def test_a_region_that_reads_one_value_in_two_forms_gets_one_input(again, factor, status):
    """The first model computes from `u`. The second computes from `t`, and reads `u` to no effect."""
    start = f"t = Tanh(x) u = {again} k = Constant<value_float = 0.0>()"
    before = f"{start} a = Sin(u) b = Cos(u) c = Mul(a, b) y = {factor}"
    moved = again.replace("(t)", "(e)")
    after = f"{start} d = Add(t, t) e = Sin(d) f = {moved} z = Mul(u, k) y = Add(f, z)"
    assert opdef.verify(*pair("(float[3, 4] x) => (float[N, M] y)", before, after)).status == status


NOISY = "r = RandomNormalLike(x) y = Add(x, r)"


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (NOISY, "r = RandomNormalLike(x) s = Identity(r) y = Add(x, s)", "agree"),
        (
            NOISY,
            "h = Cast<to = 10>(x) r = RandomNormalLike(h) s = Add(h, r) y = Cast<to = 1>(s)",
            "agree",
        ),
        (NOISY, "r = RandomNormalLike(x) y = Sub(r, x)", "differ"),
        (NOISY, "r = RandomNormalLike<scale = 2.0>(x) y = Add(x, r)", "inconclusive"),
        ("p = Sigmoid(x) y = Bernoulli(p)", "n = Neg(x) p = Sigmoid(n) y = Bernoulli(p)", "inconclusive"),
        ("y = Identity(x)", NOISY, "differ"),
    ],
)
def test_a_tolerance_is_applied_to_the_same_draws(before, after, status):
    assert opdef.verify(*pair(ROWS, before, after), min_cosine=0.999).status == status


@pytest.mark.parametrize(
    ("body", "status"), [(NOISY, "agree"), ("p = Sigmoid(x) y = Bernoulli(p)", "inconclusive")]
)
def test_the_passes_of_the_engine_are_checked_on_the_same_draws(body, status):
    assert opdef.verify(*pair(ROWS, body, body), engine_passes=True).status == status
