"""A model whose inputs or outputs were edited in the IR is saved with that interface, in each format."""

import numpy as np
import onnx
import pytest

from opdef.graph import MetaTensor, Weight, load, save
from opdef.graph.dialect import dialect_of
from opdef.graph.onnx import declare_shapes
from opdef.infermeta import infer_model
from support.onnx_models import in_onnxruntime, parse
from support.paddle_models import legacy_model, op, to_pir
from support.paddle_oracle import run_in_paddle

X, Z, W = np.float32([[1, -2], [-3, 4], [5, 6]]), np.float32([[7, 8]] * 3), np.float32([10, 20])
FORMS = ["onnx", "pdmodel", "pir", "pdmodel to pir", "pir to pdmodel"]


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


@pytest.fixture
def model(form, tmp_path):
    """y = relu(x) * w + z"""
    if form == "onnx":
        text = """g (float[N, 2] x, float[N, 2] z) => (float[N, 2] y) <float[2] w = {10, 20}> {
            a = Relu(x)  b = Mul(a, w)  y = Add(b, z) }"""
        found = load(parse(text))
    else:
        ops = [
            op("relu", "x", "a"),
            op("elementwise_mul", {"X": "a", "Y": "w"}, "b"),
            op("elementwise_add", {"X": "b", "Y": "z"}, "y"),
        ]
        found = load(legacy_model(tmp_path, ops, {"x": X, "z": Z}, {"w": W}))
        for value in found.graph.inputs:
            value.meta = MetaTensor((None, 2), "float32")
        infer_model(found)
        path = save(found, tmp_path / "dynamic")
        found = load(to_pir(path) if form.startswith("pir") else path)
    infer_model(found)
    return found


@pytest.fixture
def saved(form, tmp_path):
    def saved(model, **inputs):
        suffix = {"onnx": "onnx", "pdmodel": "pdmodel", "pir": "json"}[form.split()[-1]]
        if form != "onnx":
            path = save(model, tmp_path / "out" / f"model.{suffix}")
            return load(path), run_in_paddle(path, inputs)
        declare_shapes(model)
        path = save(model, tmp_path / "out.onnx")
        onnx.checker.check_model(path, full_check=True)
        return load(path), dict(zip(model.output_names, in_onnxruntime(onnx.load(path), inputs), strict=True))

    return saved


def test_fixed_sizes(model, saved):
    for value in model.graph.inputs:
        value.meta = MetaTensor.of(X)
    infer_model(model)
    reread, outputs = saved(model, x=X, z=Z)
    assert [value.meta for value in reread.graph.inputs] + reread.declared_outputs() == [MetaTensor.of(X)] * 3
    np.testing.assert_array_equal(outputs[model.output_names[0]], np.maximum(X, 0) * W + Z)


def test_a_cut_at_both_ends(model, saved):
    relu, mul, add = model.graph
    (a,), (b,) = relu.output_values, mul.output_values
    model.graph.inputs, model.graph.outputs, model.output_names = [a], [b], [b.name]
    dialect_of(model).fix_input(a, a.meta)
    for node in (relu, add):
        model.graph.remove(node)
    reread, outputs = saved(model, **{a.name: X})
    assert ([value.name for value in reread.graph.inputs], reread.output_names) == ([a.name], [b.name])
    assert reread.graph.inputs[0].meta.shape[1] == 2
    np.testing.assert_array_equal(outputs[b.name], X * W)


def test_more_outputs_and_another_order_of_inputs(model, saved):
    (a,) = next(iter(model.graph)).output_values
    model.graph.inputs.reverse()
    model.graph.outputs, model.output_names = [a, *model.graph.outputs], [a.name, *model.output_names]
    reread, outputs = saved(model, x=X, z=Z)
    assert ([value.name for value in reread.graph.inputs], list(outputs)) == (["z", "x"], model.output_names)
    np.testing.assert_array_equal(outputs[a.name], np.maximum(X, 0))


def test_an_input_that_became_a_weight(model, saved):
    z = model.graph.inputs.pop()
    z.meta, z.weight, model.graph.weights[z] = MetaTensor.of(Z), Weight(Z), None
    reread, outputs = saved(model, x=X)
    assert [value.name for value in reread.graph.inputs] == ["x"]
    np.testing.assert_array_equal(outputs[model.output_names[0]], np.maximum(X, 0) * W + Z)


def test_a_frozen_default_is_no_longer_an_input():
    model = load(parse("g (float[2] x, float[K] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"))
    w = model.graph.inputs.pop()
    w.overridable, w.meta = False, MetaTensor.of(w.weight.array)
    proto = model.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    assert [info.name for info in proto.graph.input] == ["x"]
    assert in_onnxruntime(proto, {"x": W})[0].tolist() == [11, 22]


def test_declared_shapes_gain_only_what_inference_knows():
    text = """g (float[N, 4] x) => (float[A, B] y, int64[C, D] z, float[5, 5] stale) {
        t = Relu(x)  y = Neg(t)  z = NonZero(x)  stale = Abs(x) }"""
    model = load(parse(text))
    infer_model(model)
    declare_shapes(model)
    proto = model.to_proto()
    assert [meta.shape for meta in load(proto).declared_outputs()] == [("A", 4), (2, "D"), (5, 5)]
    assert [onnx.helper.printable_value_info(info) for info in proto.graph.value_info] == ["%t[FLOAT, Nx4]"]
