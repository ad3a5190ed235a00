"""The one interface to the engines: choosing one, its passes, and what it can tell of a model."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import opdef
from opdef.errors import InputError, UnsupportedError
from opdef.graph import MetaTensor
from opdef.infermeta import infer_model
from opdef.runtime import dispatch, has_kernel, kernel, latency
from opdef.runtime.engine import choose_engine, find_engine, guilty_pass
from opdef.runtime.errors import Aborted
from opdef.runtime.extract import extract
from opdef.runtime.onnx import install
from support.onnx_models import in_onnxruntime, one_node, parse
from support.paddle_models import legacy_model, op, to_pir, when
from support.shared import ROOT
from support.text_models import cli

X = np.float32([[1, -2, 3]])
LOOP = """{y} = Loop<body = b{y} (int64 i{y}, bool go{y}, float v{y}) => (bool on{y}, float next{y}) {{
    on{y} = Identity(go{y})  {step} }}>(n, "", {start})"""
INNER = LOOP.format(y="z", step="nextz = Add(vz, vz)", start="{start}").replace("z = Loop", "{y} = Loop")


@pytest.fixture(autouse=True)
def forget_kernels(monkeypatch):
    monkeypatch.setattr(dispatch, "_REGISTERED", {})


def onnxruntime(**options):
    return find_engine("onnx", "onnxruntime", **options)


def inner(y, start):
    return INNER.replace("{y}", y).replace("{start}", start)


@pytest.mark.parametrize(
    ("step", "functions"),
    [
        (inner("nexty", "vy"), ""),
        (
            f"""nexty = If<then_branch = t () => (float a) {{ {inner("a", "vy")} }},
                           else_branch = e () => (float b) {{ b = Identity(vy) }}>(goy)""",
            "",
        ),
        (
            f"""once = Constant<value = float[1] {{0}}>()
            nexty = Scan<num_scan_inputs = 1,
                body = s (float a, float b) => (float c) {{ {inner("c", "a")} }}>(
                vy, once)""",
            "",
        ),
        (
            "nexty = my.F(vy, n)",
            f'<domain: "my", opset_import: ["": 17]> F (a, n) => (r) {{ {inner("r", "a")} }}',
        ),
    ],
    ids=["loop", "if", "scan", "function"],
)
def test_nested_loops_are_limited_in_total(tmp_path, step, functions):
    text = f"g (float x, int64 n) => (float y) {{ {LOOP.format(y='y', step=step, start='x')} }} {functions}"
    onnx.save(parse(text, domains=', "my": 1'), path := tmp_path / "m.onnx")
    feeds = {"x": np.float32(1), "n": np.int64(3)}
    assert onnxruntime().load(path, max_iterations=3 + 9).run(feeds) == {"y": 2**9}
    with pytest.raises(Aborted, match=r"m\.onnx: stopped at the limit of 11 loop") as caught:
        onnxruntime().load(path, max_iterations=11).run(feeds)
    assert caught.value.cause == "loop limit"


def test_a_file_is_loaded_from_its_own_bytes(tmp_path):
    proto = parse("g (float x) => (float y) { [twin] a = Neg(x)  [twin] y = Neg(a) }")
    onnx.save(proto, path := tmp_path / "m.onnx")
    assert onnxruntime().load(opdef.load(path)).run({"x": np.float32(2)}) == {
        "y": 2
    }  # the writer renames one
    (text := tmp_path / "m.onnxtxt").write_text(onnx.printer.to_text(proto))
    for file in path, text:
        with pytest.raises(InputError, match="same node name"):
            onnxruntime().load(file, values=["a"])


@pytest.mark.parametrize("isolated", [False, True])
def test_a_users_onnx_kernel_runs_everywhere(isolated):
    text = f"""g (float x, int64 n) => (y, r, s) {{
        a = Neg(x)  b = LeakyRelu(a)  r = my.F(b)  s = Abs(r)
        {
        LOOP.format(
            y="y",
            start="x",
            step='''nexty = If<
            then_branch = t () => (float c) { c = LeakyRelu<alpha = 2.0>(vy) },
            else_branch = e () => (float d) { d = Neg(vy) }>(goy)''',
        )
    } }}
        <domain: "my", opset_import: ["": 17]> F (p) => (q) {{ q = LeakyRelu<alpha = -20.0>(p) }}"""
    kernel("LeakyRelu", domain="ai.onnx")(lambda X, alpha: X + np.float32(alpha))
    session = find_engine("onnx", isolated=isolated).load(opdef.load(parse(text, domains=', "my": 1')))
    results = session.run({"x": np.float32(1), "n": np.int64(3)})
    assert results == pytest.approx({"y": 7, "r": -20.99, "s": 20.99})


def test_an_onnx_kernel_is_bound_to_the_def_items_of_the_models_opset():
    with pytest.raises(InputError, match="leaves out def attribute axis"):
        kernel("Softmax", domain="ai.onnx")(lambda x: x)
    kernel("Softmax", domain="ai.onnx")(lambda x, axis, op_version: np.float32([axis, op_version]))
    for opset, axis in ((11, 1), (13, -1)):
        model = opdef.load(one_node("Softmax", [X], opset=opset))
        assert opdef.run(model)["o0"].tolist() == [axis, opset]


def test_each_built_in_onnx_kernel_answers_for_its_def_items():
    find_engine("onnx")
    ours = {name: entry for name, entry in dispatch.BUILT_IN.items() if name[0] == "ai.onnx"}
    assert len(ours) == 6
    for name, entry in ours.items():
        known = opdef.registry.current_registry().op(*name)
        assert {dispatch.mismatch(entry, dispatch.at_version(known, s.since)) for s in known.schemas} == {""}


def test_strict_float16_shows_the_overflow_that_onnxruntime_hides():
    proto = parse("g (float16[1] x) => (float16[1] y) { a = Mul(x, x)  y = Sqrt(a) }")
    feeds = {"x": np.float16([300])}
    assert in_onnxruntime(proto, feeds)[0] == 300
    results = onnxruntime(strict_float16=True).load(opdef.load(proto), values=["a"]).run(feeds)
    assert results == {"y": np.inf, "a": np.inf}


def test_the_guilty_pass_of_an_engine_is_named():
    model = opdef.load(parse("""g (float[1, 3] x) => (float[1, 3] y) <float lo = {-1}, float hi = {2}> {
        a = Identity(x)  b = Relu(a)  y = Clip(b, lo, hi) }"""))  # fmt: skip
    engine = onnxruntime(optimize=True)
    session = engine.load(model)
    assert session.run({"x": X})["y"].tolist() == [[1, 0, 2]]
    assert session.fired == ("Level1_RuleBasedTransformer",) and "FuseReluClip" in session.passes

    def changes_it(skip):
        return bool(engine.configured(skip=skip).load(model).fired)

    assert guilty_pass(session.passes, changes_it) == "EliminateIdentity"
    assert guilty_pass(session.passes, lambda skip: True) is None


def test_unknown_names_list_the_known_ones(monkeypatch):
    assert onnxruntime(provider="cpu").provider == "CPUExecutionProvider"
    with pytest.raises(InputError, match=r"unknown provider 'abacus'.*CPUExecutionProvider$"):
        onnxruntime(provider="abacus")
    with pytest.raises(InputError, match="Paddle has cpu, onednn"):
        find_engine("paddle", "paddle", provider="abacus")
    with pytest.raises(InputError, match="for ONNX models it must be 'opdef' or 'onnxruntime'"):
        find_engine("onnx", "paddle")
    monkeypatch.setattr(install, "_builds", lambda: ["onnxruntime", "onnxruntime-gpu"])
    with pytest.raises(
        InputError, match="uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
    ):
        onnxruntime(provider="abacus")


@pytest.mark.parametrize(
    ("op_type", "dtype", "expected"),
    [
        ("Gemm", np.float32, True),
        ("Gemm", np.float16, True),
        ("Gemm", np.int32, False),
        ("Gemm", np.bool_, False),
        ("Identity", np.int8, True),
        ("Identity", ml_dtypes.float4_e2m1fn, False),
    ],
)
def test_whether_onnxruntime_has_a_kernel(op_type, dtype, expected):
    operands = [np.zeros((2, 2), dtype)] * (2 if op_type == "Gemm" else 1)
    model = opdef.load(one_node(op_type, operands, opset=23))
    assert has_kernel(next(iter(model.graph)), model) is expected


def test_a_larger_product_has_the_greater_latency():
    model = opdef.load(parse("g (float[N, N] x) => (y) { y = MatMul(x, x) }"))
    small, large = (latency(model, {"x": np.ones((n, n), np.float32)}, seconds=0) for n in (1, 800))
    assert 0 < small < large


def test_nested_onnx_nodes_run_as_a_model_of_their_own():
    step = "a = Mul(vy, w)  b = Add(a, x)  nexty = Neg(b)"
    text = f"g (float x, int64 n) => (y) <float w = {{3}}> {{ {LOOP.format(y='y', step=step, start='x')} }}"
    model = opdef.load(parse(text))
    infer_model(model)
    _, _, mul, add, _ = model.graph.walk()
    part = extract(model, [mul, add], add.output_values)
    assert onnxruntime().load(part).run({"vy": np.float32(2), "x": np.float32(1)}) == {"b": 7}
    freed = extract(
        model, [mul], mul.output_values, inputs={mul.input_values[1]: MetaTensor((None,), "float32")}
    )
    assert opdef.run(freed, {"vy": np.float32(2), "w": X[0]})["a"].tolist() == [2, -4, 6]


@pytest.mark.parametrize("engine", ["opdef", "paddle"])
def test_nested_paddle_nodes_run_as_a_model_of_their_own(tmp_path, engine):
    pytest.importorskip("paddle")
    body = [op("elementwise_mul", {"X": "y", "Y": "w"}, "a"), op("abs", "a", "y")]
    inputs = {"x": X, "go": np.array([True])}
    legacy = legacy_model(tmp_path, [op("relu", "x", "y"), when("go", body, "a")], inputs, {"w": X}, ["y"])
    for path in (legacy, ROOT / "tests/data/paddle_formats/while_loop.pir"):
        model = opdef.load(path)
        infer_model(model)
        node = next(
            one
            for one in model.graph.walk()
            if one.graph.parent and one.has("elementwise") and one.input_values
        )
        part = extract(model, [node], node.output_values)
        feeds = {v.name: np.full([d or 2 for d in v.meta.shape], 2, v.meta.dtype) for v in part.graph.inputs}
        (result,) = opdef.run(part, feeds, engine=engine).values()
        assert not MetaTensor.of(result).conflicts(node.output_values[0].meta)
        assert path != legacy or result.tolist() == [[2, -4, 6]]


def test_paddle_runs_what_we_have_no_kernel_for(tmp_path, capfd):
    pytest.importorskip("paddle")
    feeds = {"x": np.float32([1, 2, 5])}
    legacy = legacy_model(tmp_path, [op("abs", "x", "a"), op("lgamma", "a", "y")], feeds)
    paths = [legacy, to_pir(legacy)]
    capfd.readouterr()
    for model in map(opdef.load, paths):
        assert choose_engine(model).name == "paddle"
        middle = next(iter(model.graph)).output_values[0].name
        result, inner_value = opdef.run(model, feeds, values=[middle]).values()
        np.testing.assert_allclose(result, np.log([1, 1, 24]), atol=1e-6)
        assert inner_value.tolist() == [1, 2, 5]
        with pytest.raises(UnsupportedError, match="no kernel for lgamma"):
            opdef.run(model, feeds, engine="opdef")
    assert capfd.readouterr() == ("", "")
    np.savez(tmp_path / "in.npz", **feeds)
    run = cli(
        "run", legacy, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--provider", "onednn"
    )
    assert (run.exit_code, run.stdout.split()) == (0, ["y", "float32[3]"])
    variants = choose_engine(opdef.load(legacy), optimize=True).variants()
    without, with_onednn = (set(engine.load(paths[1]).passes) for engine in variants)
    assert "constant_folding_pass" in without and "onednn_placement_pass" in with_onednn - without
