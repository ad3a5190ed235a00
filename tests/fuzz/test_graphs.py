"""The starting graphs, and the variations made of them."""

import pytest

from opdef.fuzz.bench import Bench
from opdef.fuzz.case import Case, Mode, Variation
from opdef.fuzz.job import Job
from opdef.fuzz.seeds import sketches
from opdef.fuzz.seeds.sketch import build
from opdef.passes import builtin_passes
from opdef.rewrite import apply_passes

ONNX = Mode("onnx")


@pytest.fixture(scope="module")
def bench():
    return Bench(Job("opdef", use_paddle=False))


@pytest.mark.parametrize("dialect", ["onnx", "paddle"])
def test_every_built_in_rule_fires_on_a_starting_graph(dialect):
    models = [build(sketch, dialect) for sketch in sketches(dialect).values()]
    types = [{node.type for node in model.graph.walk()} for model in models]
    idle = []
    for rule in (rule for one in builtin_passes(dialect) for rule in one.rules):
        roots = {op.type for op in rule.root.ops}
        likely = (model for model, held in zip(models, types, strict=True) if not roots or roots & held)
        if not any(apply_passes(model, [rule]).rewrites for model in likely):
            idle.append(rule.name)
    # This one mends graphs that break the standard, on which a finding in another tool would be false.
    assert set(idle) <= {"make_range_bounds_scalar"}, "add a graph for each in opdef/fuzz/seeds"


@pytest.mark.parametrize("format", ["onnx", "pdmodel"])
def test_every_starting_graph_is_valid_and_our_passes_keep_its_result(bench, format):
    mode = Mode(format)
    trials = {name: bench.trial(Case(name, mode)) for name in sketches(mode.dialect)}
    assert {name: trial.message for name, trial in trials.items() if trial.status != "passed"} == {}


def test_each_def_item_of_a_convolution_has_a_valid_variation(bench):
    start = Case("conv_bn", ONNX)
    survey = bench.survey(start)
    varied = set()
    for variation in survey.variations:
        item = f"{variation.op}.{variation.item}"
        if variation.op == "Conv" and item not in varied:
            varied |= {item} if bench.trial(start.plus(variation)).status == "passed" else set()
    assert {item for item in survey.items if item.startswith("Conv.")} - varied == set()


@pytest.mark.parametrize(
    ("variation", "shapes"),
    [
        (Variation("set to", 2, "conv", "Conv", "attrs", "group"), {"w": (4, 2, 3, 3)}),
        (Variation("given the shape", (2, 5, 4), "conv", "Conv", "inputs", "X"), {"w": (4, 5, 3)}),
        (
            Variation("given the shape", (6, 4, 3, 3), "conv", "Conv", "inputs", "W"),
            {"w_2": (6,), "w_6": (6,)},
        ),
    ],
)
def test_constants_are_reshaped_to_fit(bench, variation, shapes):
    subject = bench.subject(Case("conv_bn", ONNX, (variation,)))
    found = {tensor.name: tuple(tensor.dims) for tensor in subject.stored.proto().graph.initializer}
    assert shapes.items() <= found.items()


def test_an_older_opset_turns_inputs_into_attributes(bench):
    proto = bench.subject(Case("relu_clip", ONNX, (Variation("at opset", 9),))).stored.proto()
    clip = proto.graph.node[-1]
    assert (proto.opset_import[0].version, len(clip.input)) == (9, 1)
    assert {attribute.name: attribute.f for attribute in clip.attribute} == {"min": -0.5, "max": 1.0}
