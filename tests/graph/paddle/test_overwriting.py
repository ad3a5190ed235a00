"""Legacy variables and PIR's in-place ops are overwritten; the IR's values are not."""

import random

import numpy as np
import pytest

from opdef.errors import UnsupportedError
from opdef.graph import MetaTensor, Node, Value, Weight, load, save
from support.paddle_models import legacy_model, op, to_pir, when, while_
from support.paddle_oracle import paddle_runner, run_in_paddle
from support.paddle_programs import INPUTS, edit_at_random, interpret, random_program

X = {"x": np.array([1.0, 2.0], "float32")}


def assert_agree(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-4, err_msg=name)


def fill(name, value, dtype=5):
    return op("fill_constant", {}, name, shape=[1], value=float(value), dtype=dtype)


def repeat(times, body):
    test = op("less_than", {"X": "i", "Y": "n"}, "go")
    return [
        fill("i", 0, 3),
        fill("n", times, 3),
        test,
        while_("go", [*body, op("increment", "i", "i"), test]),
    ]


@pytest.mark.parametrize("seed", range(18))
def test_any_edit_of_a_legacy_program_is_written_faithfully(tmp_path, seed):
    rng, state = random.Random(seed), seed % 3 == 0
    path = random_program(tmp_path, rng, state=state)
    model = load(path)
    assert save(model, tmp_path / "same").read_bytes() == path.read_bytes()
    assert_agree(interpret(model), run_in_paddle(path, INPUTS))
    edit_at_random(model, rng)
    for name in ("edited.pdmodel",) if state else ("edited.pdmodel", "converted.json"):
        assert_agree(run_in_paddle(save(model, tmp_path / name), INPUTS), interpret(model))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 8, 19, 22, 47, 64])
def test_any_edit_of_a_pir_program_is_written_faithfully(tmp_path, seed):
    rng = random.Random(seed)
    path = to_pir(random_program(tmp_path, rng, state=seed % 3 == 0))
    model = load(path)
    assert_agree(interpret(model), run_in_paddle(path, INPUTS))
    edit_at_random(model, rng)
    assert_agree(run_in_paddle(save(model, tmp_path / "edited"), INPUTS), interpret(model))


@pytest.mark.parametrize("seed", [24, 61, 106])
def test_a_pir_program_whose_result_turns_on_shared_memory_is_refused(tmp_path, seed):
    path = to_pir(random_program(tmp_path, random.Random(seed), state=seed % 3 == 0))
    with pytest.raises(UnsupportedError, match="memory"):
        load(path)


@pytest.mark.parametrize("is_test", [True, False])
def test_shared_statistics_are_constant_only_at_inference(tmp_path, is_test):
    weights = {name: np.array([1.0, 2.0], "float32") for name in ("Scale", "Bias", "Mean", "Variance")}
    inputs = {"x": np.arange(6, dtype="float32").reshape(3, 2)}
    slots = {name: name for name in weights}
    ops = [
        op("batch_norm", slots | {"X": x}, {"Y": y, "ReserveSpace": f"{y}_"}, is_test=is_test)
        for x, y in ("xy", "yz")
    ]
    legacy = legacy_model(tmp_path, ops, inputs, weights)
    for path in (legacy, to_pir(legacy)):
        model = load(path)
        assert [node.inputs["Mean"][0].is_const for node in model.graph] == [is_test] * 2
        model.graph.outputs[0].meta = MetaTensor((None, 2), "float32")
        assert_agree(run_in_paddle(save(model, tmp_path / model.format), inputs), run_in_paddle(path, inputs))


@pytest.mark.parametrize("format", ["pdmodel", "pir"])
def test_an_overwritten_weight_carries_over_to_the_next_run(tmp_path, format):
    ops = [op("scale", "w", "w", bias=1.0), op("elementwise_add", {"X": "x", "Y": "w"}, "y")]
    path = legacy_model(tmp_path, ops, X, {"w": np.zeros(2, "float32")})
    model = load(to_pir(path) if format == "pir" else path)
    (weight,) = model.graph.weights
    assert not weight.is_const
    # Also return the weight as it was before the op overwrote it.
    old = Value("old", weight.meta)
    model.graph.add(Node("paddle", "scale", {"X": (weight,)}, {"Out": (old,)}))
    model.graph.outputs, model.output_names = [*model.graph.outputs, old], ["y", "old"]
    run = paddle_runner(save(model, tmp_path / "out"))
    for count in range(3):
        assert_agree(run(X), {"y": X["x"] + count + 1, "old": [count] * 2})


@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
def test_a_loop_does_not_overwrite_the_weights_that_start_it(tmp_path, suffix):
    ops = [op("assign", "x", "y"), *repeat(3, [op("scale", "y", "y", scale=2.0)])]
    model = load(legacy_model(tmp_path, ops, X, outputs=["y"]))
    nodes = list(model.graph)
    for node, array in ((nodes[1], np.array([0])), (nodes[3], np.array([True]))):
        folded = Value(f"folded_{node.type}", MetaTensor.of(array), Weight(array))
        model.graph.weights[folded] = None
        node.output_values[0].replace_uses(folded)
        model.graph.remove(node)
    run = paddle_runner(save(model, tmp_path / f"out{suffix}"))
    for _ in range(2):
        assert_agree(run(X), {"y": X["x"] * 8})


def test_a_variable_first_written_in_a_loop_is_carried_out(tmp_path):
    never = [
        fill("a", 0),
        op("less_than", {"X": "a", "Y": "a"}, "no"),
        when("no", [op("assign", "x", "y")], "y"),
    ]
    path = legacy_model(tmp_path, [*never, *repeat(2, [op("scale", "x", "y", scale=3.0)])], X, outputs=["y"])
    model = load(path)
    assert model.graph.outputs[0].producer.type == "while"
    assert save(model, tmp_path / "out").read_bytes() == path.read_bytes()


def test_writing_to_a_tensor_array_uses_its_earlier_contents(tmp_path):
    append = op("write_to_array", {"X": "x", "I": "i"}, "array")
    ops = [fill("i", 0, 3), append, *repeat(3, [append]), op("lod_array_length", "array", "length")]
    path = legacy_model(tmp_path, ops, X)
    model = load(path)
    loop = next(node for node in model.graph if node.type == "while")
    body = loop.blocks["sub_block"]
    assert next(iter(body)).inputs["@array"][0] in body.inputs
    assert save(model, tmp_path / "out").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
def test_an_output_may_be_an_input_a_weight_or_a_repeat(tmp_path, suffix):
    weights = {"w": np.array([5.0, 6.0], "float32")}
    model = load(legacy_model(tmp_path, [op("elementwise_add", {"X": "x", "Y": "w"}, "y")], X, weights))
    (x,), (w,), (y,) = model.graph.inputs, model.graph.weights, model.graph.outputs
    model.graph.outputs, model.output_names = [x, w, w, y, y], ["a", "w", "b", "c", "y"]
    total = X["x"] + weights["w"]
    expected = {"a": X["x"], "w": weights["w"], "b": weights["w"], "c": total, "y": total}
    assert_agree(run_in_paddle(save(model, tmp_path / f"out{suffix}"), X), expected)
