"""The seeds, and the mutations made of them."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import opdef
from opdef.fuzz.adapter import adapter_for
from opdef.fuzz.case import Edit, GraphCase, Mode, Mutation, Seed
from opdef.fuzz.harness import Harness
from opdef.fuzz.job import Discover, RunSettings
from opdef.fuzz.mutations.repair import resize
from opdef.fuzz.seeds import Written
from opdef.fuzz.seeds.harvest import FromFiles
from opdef.fuzz.seeds.search import FromRegistry
from opdef.fuzz.stored import Stored
from opdef.runtime.engine import find_engine
from support.onnx_models import in_onnxruntime

ONNX = Mode("onnx")


@pytest.fixture(scope="module")
def harness():
    """Paddle's graphs run in opdef's executor here, as Paddle takes seconds to import."""
    adapter = adapter_for(Mode("pdmodel"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(adapter), "oracle", find_engine("paddle"))
        for name in ("oracle", "_in_paddle", "_runnable"):
            vars(adapter).pop(name, None)
        yield Harness(RunSettings("opdef"))
        for name in ("_in_paddle", "_runnable"):
            vars(adapter).pop(name, None)


def written(name, *mutations, mode=ONNX):
    return GraphCase(Seed(name, Written(name)), mode, mutations)


def given(text):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> g {text}')
    return GraphCase(Seed(text, FromFiles(Stored.of(opdef.load(model)))), ONNX)


def valid_mutants(harness, case, *edits):
    cases = [case.plus(mutation) for mutation in harness.mutations(case, edits)]
    return [harness.baseline(one) for one in cases if harness.trial(one).valid]


@pytest.mark.parametrize("format", ["onnx", "pdmodel"])
def test_every_written_graph_is_valid_and_our_passes_keep_its_result(harness, format):
    mode = Mode(format)
    adapter = adapter_for(mode)
    trials = {
        name: harness.trial(written(name, mode=mode)) for name in {**adapter.patterns(), **adapter.models()}
    }
    assert {name: trial.message for name, trial in trials.items() if not trial.passed} == {}
    fired = {name for trial in trials.values() if trial.effect for name in trial.effect.passes}
    # The others get seeds from their guards, which costs more.
    assert len(fired) > 0.85 * len(harness.passes(mode))


def test_each_def_item_of_a_convolution_has_a_valid_mutation(harness):
    start = written("conv_bn")
    survey = harness.survey(start, None)
    varied = set()
    for mutation in survey.mutations:
        item = f"{mutation.op}.{mutation.item}"
        if mutation.op == "Conv" and item not in varied:
            varied |= {item} if harness.trial(start.plus(mutation)).passed else set()
    assert {item for item in survey.items if item.startswith("Conv.")} - varied == set()


@pytest.mark.parametrize(
    ("mutation", "shapes"),
    [
        (Mutation(Edit.SET, 2, "conv", "Conv", "attrs", "group"), {"w": (4, 2, 3, 3)}),
        (Mutation(Edit.SHAPE, (2, 5, 4), "conv", "Conv", "inputs", "X"), {"w": (4, 5, 3)}),
        (Mutation(Edit.SHAPE, (6, 4, 3, 3), "conv", "Conv", "inputs", "W"), {"w_2": (6,), "w_6": (6,)}),
    ],
)
def test_constants_are_reshaped_to_fit(harness, mutation, shapes):
    proto = harness.baseline(written("conv_bn", mutation)).stored.proto()
    assert shapes.items() <= {tensor.name: tuple(tensor.dims) for tensor in proto.graph.initializer}.items()


def test_an_older_opset_turns_inputs_into_attributes(harness):
    proto = harness.baseline(written("relu_clip", Mutation(Edit.OPSET, 9))).stored.proto()
    clip = proto.graph.node[-1]
    assert (proto.opset_import[0].version, len(clip.input)) == (9, 1)
    assert {attribute.name: attribute.f for attribute in clip.attribute} == {"min": -0.5, "max": 1.0}


DEQUANTISE = (
    "(uint8[2,3] x) => (float[2,3] y) <float s = {0.5}, uint8 z = {3}> { y = DequantizeLinear(x, s, z) }"
)


def constants(baselines, name):
    return [value.const for one in baselines for value in one.model.graph.weights if value.name == name]


def test_zero_points_and_scales_are_varied(harness):
    start = given(DEQUANTISE)
    assert {0, 128, 255} <= {one.item() for one in constants(valid_mutants(harness, start, Edit.FILL), "z")}
    assert [one.shape for one in constants(valid_mutants(harness, start, Edit.PER_AXIS), "s")] == [(2,), (3,)]
    assert [one.dtype for one in constants(valid_mutants(harness, start, Edit.SIGNEDNESS), "z")] == ["int8"]


def test_scales_are_reshaped_to_fit_a_block_size(harness):
    steps = (Mutation(Edit.OPSET, 21), Mutation(Edit.SET, 2, "y", "DequantizeLinear", "attrs", "block_size"))
    [scale] = constants([harness.baseline(given(DEQUANTISE).plus(*steps))], "s")
    assert scale.shape == (2, 2)


def test_tensors_become_empty_strings_bfloat16_and_nan(harness):
    start = given("(float[2,3] x) => (float[3,2] y) { y = Transpose(x) }")
    retyped = {
        one.mutant.model.graph.result.previous.input_values[0].meta.dtype.name
        for one in valid_mutants(harness, start, Edit.DTYPE)
    }
    assert {"object", "bfloat16"} <= retyped
    assert [one.first.feeds["x"].shape for one in valid_mutants(harness, start, Edit.EMPTY)] == [
        (0, 3),
        (2, 0),
    ]
    [with_nan] = valid_mutants(harness, start, Edit.NAN)
    assert any((run.feeds["x"] != run.feeds["x"]).any() for run in with_nan.runs)


def test_no_mutation_puts_numbers_into_a_tensor_of_strings(harness):
    start = given("(float[2] x) => (float[4] y) <float[2] c = {2, 3}> { y = Concat<axis = 0>(x, c) }")
    strings = start.plus(Mutation(Edit.DTYPE, "object"))
    assert harness.trial(strings).valid
    # Such a pair is left when the reducer drops a mutation, or when two that fired are combined.
    fills = harness.mutations(start, [Edit.FILL])
    assert {harness.trial(strings.plus(fill)).valid for fill in fills} == {False}


def test_an_empty_tensor_of_strings_grows_with_strings(harness):
    start = given("(float[2] x) => (float[2] y) <float[0] c = {}> { y = Concat<axis = 0>(x, c) }")
    empty = harness.mutant(start.plus(Mutation(Edit.DTYPE, "object"))).copy()
    [weight] = empty.model.graph.weights
    resize(empty, weight, (2, 3))
    assert {type(one) for one in weight.const.flat} == {str}


def test_a_loop_body_is_mutated(harness):
    bodies = [
        node.blocks["body"]
        for one in valid_mutants(harness, written("loop"), Edit.REMOVE)
        for node in one.model.graph
        if node.blocks
    ]
    assert any("Tanh" not in {node.type for node in body} for body in bodies)


@pytest.mark.parametrize(
    ("domain", "op", "attribute"),
    [
        ("ai.onnx", "LSTM", "clip"),
        ("ai.onnx", "Squeeze", "axes"),
        ("ai.onnx", "Scatter", "axis"),  # deprecated
        ("com.microsoft", "QuickGelu", "alpha"),
        ("paddle", "cumsum", "axis"),
    ],
)
def test_an_op_gets_seeds_that_spell_out_its_attributes(harness, domain, op, attribute):
    mode = Mode("pdmodel") if domain == "paddle" else ONNX
    seeds = harness.discover(Discover(FromRegistry(domain, op), (mode,)), ())
    nodes = [node for seed in seeds for node in harness.baseline(GraphCase(seed, mode)).model.graph]
    assert any(node.type == op and attribute in node.attrs for node in nodes)


@pytest.mark.parametrize(
    ("op", "attribute"), [("ReduceMax", "noop_with_empty_axes"), ("TopK", "axis"), ("DeformConv", "strides")]
)
def test_losing_an_attribute_changes_the_result_of_some_seed(harness, op, attribute):
    def shows(seed):
        baseline = harness.baseline(GraphCase(seed, ONNX))
        model = baseline.stored.proto()
        for node in model.graph.node:
            for lost in [one for one in node.attribute if one.name == attribute]:
                node.attribute.remove(lost)
        try:
            found = in_onnxruntime(model, baseline.first.feeds)
        except (Fail, InvalidArgument):
            return True
        return not all(map(np.array_equal, found, baseline.first.outputs.values()))

    assert any(map(shows, harness.discover(Discover(FromRegistry("ai.onnx", op), (ONNX,)), ())))
