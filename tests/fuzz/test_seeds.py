"""Finding faults with no hand-written graph: from guards, onnxscript patterns, real models and new ops."""

import json
import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import opdef
from opdef.cli.main import main
from opdef.errors import InputError
from opdef.fuzz import probe, read_findings
from opdef.rewrite import ANY, Const, Number, OneOf, OpCompat, Tensor, rule
from support import faulty_passes
from support.shared import ROOT

HEAD = '<ir_version: 8, opset_import: ["" : 18]>'


@pytest.mark.parametrize("number", range(3))
def test_a_faulty_rule_is_caught_from_its_guards_alone(number):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/probe_guards.py"))
    faulty, _ = list(benchmark["RULES"].values())[number]
    [finding] = benchmark["run"](faulty, 300).findings
    assert finding.verdict == "wrong" and finding.graph.startswith("pattern ")


def test_a_drawn_graph_has_unequal_constants_where_the_rule_allows(tmp_path):
    def upper(data):
        inputs = {"input": data, "k": Const(rank=0)}
        return OpCompat("Trilu", inputs=inputs, attrs={"upper": OneOf(1)}, outputs={"output": ANY})

    first = upper(Tensor())

    @rule(upper(first["output"]))
    def keep_the_lesser(m, new):
        k = np.minimum(m[first].const("k"), m.root.const("k"))
        return new.op("Trilu", {"input": m[first].input("input"), "k": np.asarray(k)})

    [finding] = probe(keep_the_lesser, tmp_path, cases=1, workers=1).findings
    assert (finding.verdict, finding.variations) == ("wrong", [])


def test_a_fault_that_a_seed_and_a_mutation_both_show_is_one_finding(tmp_path):
    @rule(OpCompat("Div", inputs={"A": Tensor(), "B": Const(rank=0) & Number(above=0)}, outputs={"C": ANY}))
    def divides_integers_too(m, new):
        divisor = m.root.const("B")
        return new.op("Mul", {"A": m.root.input("A"), "B": np.asarray(1 / divisor, divisor.dtype)})

    [finding] = probe(divides_integers_too, tmp_path, cases=60, workers=1).findings
    assert finding.verdict == "wrong" and "int" in finding.listing


def test_a_rewrite_that_is_always_wrong_is_one_finding(tmp_path):
    def hardens(model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Softmax", "Hardmax")

    bodies = {
        "float[4,4]": "y = Softmax(x)",
        "int64[4,1]": "s = Softmax(x) y = ArgMax<axis = 1>(s)",  # right, until it is mutated
    }
    graphs = [
        onnx.parser.parse_model(f"{HEAD} g (float[4,4] x) => ({type} y) {{ {body} }}")
        for type, body in bodies.items()
    ]
    [finding] = probe(hardens, tmp_path, cases=40, graphs=graphs, builtin_graphs=False, workers=1).findings
    assert finding.variations == [] and finding.cases > 2


def test_an_onnxscript_rule_is_a_target_as_it_stands(tmp_path):
    pytest.importorskip("onnxscript")
    (tmp_path / "rules.py").write_text(
        "from onnxscript.rewriter import pattern\n"
        "def before(op, x):\n"
        "    return op.Abs(op.Elu(op.Mul(x, 3.0)))\n"
        "def after(op, x):\n"
        "    return op.Abs(op.Mul(x, op.Constant(value_float=3.0)))\n"
        "rules = pattern.RewriteRuleSet([pattern.RewriteRule(before, after, name='drop_elu')])\n"
    )
    [finding] = probe(f"{tmp_path / 'rules.py'}:rules", tmp_path / "out", cases=1, workers=1).findings
    assert (finding.pass_name, finding.verdict) == ("drop_elu", "wrong")
    assert "Wrong" in subprocess.run([sys.executable, finding.script], capture_output=True, text=True).stderr


def wide_model():
    """Three layers of 96 channels, of which only the second holds a Selu."""
    model = onnx.parser.parse_model(
        f"{HEAD} g (float[N,96] x) => (float[N,96] y) {{ a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) "
        "d = Selu<gamma = 1.05070102>(c) e = MatMul(d, w) y = Tanh(e) }"
    )
    weight = np.random.default_rng(0).normal(0, 0.1, (96, 96)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def test_a_region_of_a_real_model_is_cut_out_shrunk_and_mutated(tmp_path):
    options = {"builtin_graphs": False, "workers": 1, "cases": 40, "max_findings": 1}
    [finding] = probe(faulty_passes.drops_selu_gamma, tmp_path, from_model=wide_model(), **options).findings
    assert (finding.graph, finding.op, finding.item) == ("model 1 around Selu", "Selu", "gamma")
    assert max(np.load(finding.inputs)["c"].shape) <= 8


def test_a_model_that_the_target_leaves_alone_gets_a_message(tmp_path):
    with pytest.raises(InputError, match="model 1: idle changes nothing in it"):
        probe(faulty_passes.idle, tmp_path, from_model=wide_model(), builtin_graphs=False, workers=1)


def test_a_model_too_large_to_harvest_gets_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr("opdef.fuzz.seeds.harvest.MAX_MODEL_NODES", 5)
    with pytest.raises(InputError, match="model 1: too large to harvest"):
        probe(faulty_passes.idle, tmp_path, from_model=wide_model())


def test_a_layer_reaches_the_workers(tmp_path):
    """Once its OpDef calls alpha extra, a guard need not answer for it."""
    (tmp_path / "defs").mkdir()
    (tmp_path / "defs/Elu.pbtxt").write_text(
        'type: "Elu"\ndef { inputs { name: "X" } outputs { name: "Y" } }\n'
        'extra { attrs { name: "alpha" type: FLOAT } }\n'
    )
    (tmp_path / "mine.py").write_text(
        "from opdef.rewrite import ANY, OpCompat, rule\n"
        "@rule(OpCompat('Elu', inputs={'X': ANY}, outputs={'Y': ANY}))\n"
        "def to_relu(m, new):\n"
        "    return new.op('Relu', {'X': m.root.input('X')})\n"
    )
    arguments = [
        "probe",
        f"{tmp_path / 'mine.py'}:to_relu",
        "--cases",
        "1",
        "--workers",
        "1",
        "--out",
        str(tmp_path),
    ]
    assert "attribute alpha of Elu" in CliRunner().invoke(main, arguments).stderr
    assert CliRunner().invoke(main, [*arguments, "--opdefs", str(tmp_path / "defs")]).exit_code == 1
    script = read_findings(tmp_path).findings[0].script
    assert "Wrong" in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr


def once(function, text, folder, **options):
    graph = onnx.parser.parse_model(f"{HEAD} g {text}")
    return probe(function, folder, cases=1, graphs=[graph], builtin_graphs=False, workers=1, **options)


@pytest.mark.parametrize("function", [faulty_passes.rounds_weights, faulty_passes.swaps_operands])
def test_changing_only_weights_or_wiring_is_firing(function, tmp_path):
    result = once(function, "(float[4] x) => (float[4] y) <float k = {2.0001}> { y = Mul(x, k) }", tmp_path)
    assert (result.fired, result.findings, result.conclusive) == (1, [], False)
    assert "fired on only 1 of 1" in result.gaps()[0]


def test_a_lost_subgraph_is_named_as_the_item_at_fault(tmp_path):
    def drops_a_branch(model):
        del model.graph.node[0].attribute[1:]

    branches = "then_branch = a () => (float[4] p) { p = Neg(x) }, "
    branches += "else_branch = b () => (float[4] q) { q = Abs(x) }"
    text = f"(bool c, float[4] x) => (float[4] y) {{ y = If<{branches}>(c) }}"
    [finding] = once(drops_a_branch, text, tmp_path).findings
    assert (finding.verdict, finding.op) == ("invalid", "If") and finding.item.endswith("_branch")


def test_any_tensor_name_works_and_the_issue_is_fit_to_paste(tmp_path):
    text = "(float[1,4] file) => (float[1,4] y) { y = LeakyRelu<alpha = 0.3>(file) }"
    [finding] = once(faulty_passes.ignores_alpha, text, tmp_path).findings
    assert list(np.load(finding.inputs)) == ["file"] and finding.confirmed
    issue = finding.issue.read_text()
    assert all(
        part in issue
        for part in (f"onnx {onnx.__version__}", "## Expected", "## Actual", "reference evaluator")
    )
    graph = issue.partition("## The graph\n\n```text\n")[2].partition("```")[0]
    assert opdef.load(onnx.parser.parse_model(graph)).op_counts() == {"LeakyRelu": 1}


def test_a_fault_of_the_prober_is_reported_and_is_no_pass(tmp_path):
    def sabotage(model):
        sys.modules["opdef.fuzz.judge"].noise = None  # in the worker's process only
        return faulty_passes.ignores_alpha(model)

    result = once(sabotage, "(float[8] x) => (float[8] y) { y = LeakyRelu<alpha = 0.3>(x) }", tmp_path)
    assert (result.valid, result.internal_errors, result.conclusive) == (0, 1, False)
    assert "opdef itself failed" in result.gaps()[0]
    assert "judge.py" in json.loads((tmp_path / "findings.json").read_text())["tracebacks"][0]
