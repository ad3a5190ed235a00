"""Single ops whose two formats differ in more than names, and nodes as passes make them."""

import json

import numpy as np
import pytest

from opdef.errors import UnsupportedError
from opdef.graph import MetaTensor, Node, Value, load, node_from_proto, save
from opdef.graph.paddle.pir.signatures import WITHOUT, signature
from opdef.proto.program_pb2 import ProgramDesc
from opdef.registry import current_registry
from support.op_cases import case, f
from support.paddle_models import legacy_model, op, to_pir
from support.paddle_oracle import import_paddle, run_in_paddle
from support.shared import ROOT


def ints(*values):
    return np.array(values, "int32")


SLICE = {"axes": [1], "starts": [1], "ends": [3], "steps": [1], "dtype": 5}
UNKNOWN_BOUNDS = {"axes": [0], "starts": [-1], "ends": [-1], "infer_flags": [-1]}
CASES = [
    case("elementwise_sub", {"X": f(2, 3, 3), "Y": f(3)}, axis=1),
    case("elementwise_mul", {"X": f(3), "Y": f(3, 3, 3)}, axis=0),
    case("scale", {"X": f(3), "ScaleTensor": f(1)}, scale=9.0, bias=2.0, bias_after_scale=False),
    case("scale", f(3, dtype="float64"), scale=0.1),
    case("reduce_sum", f(2, 3), dim=[1], reduce_all=True),
    case("reduce_prod", f(2, 3), dim=[1], reduce_all=True),
    case("reshape2", {"X": f(2, 3), "ShapeTensor": [ints(3), ints(2)]}, shape=[-1, -1]),
    case("reshape2", {"X": f(2, 3), "Shape": ints(6)}, shape=[2, 3]),
    case("clip", {"X": f(9), "Min": np.float32([-0.5])}, min=0.0, max=1.0),
    case("cast", f(3), in_dtype=5, out_dtype=3),
    case("split", f(2, 4), {"Out": 2}, num=2, axis=1),
    case("split", {"X": f(3), "SectionsTensorList": [ints(2), ints(1)]}, {"Out": 2}, sections=[-1, -1]),
    case("concat", {"X": [f(1, 2)]}, axis=1),
    case("fill_constant", {"ShapeTensor": ints(2, 1)}, str_value="-inf", value=0.0, dtype=5),
    case("set_value", {"Input": f(2, 4)}, values=[7.0], shape=[1], **SLICE),
    case("set_value", {"Input": f(2, 4), "ValueTensor": f(2, 2)}, **SLICE),
    case("strided_slice", {"Input": f(5)}, axes=[0], starts=[1], ends=[5], strides=[2], infer_flags=[1]),
    case("slice", {"Input": f(5), "StartsTensor": ints(1), "EndsTensorList": [ints(3)]}, **UNKNOWN_BOUNDS),
    case("isclose", {"Input": f(9), "Other": f(9)}, rtol="0.5", atol="1"),
    case("tril_triu", f(3, 3), lower=False),
    case("one_hot_v2", ints(0, 2), depth=3),
    case("range", {"Start": ints(1), "End": ints(9), "Step": ints(3)}),
    case("dropout", f(2, 2), is_test=True, dropout_prob=np.float32([0.25])),
    case("matmul", {"X": f(3, 2), "Y": f(3, 2)}, transpose_X=True, alpha=0.5),
    case(
        "deformable_conv_v1",
        {"Input": f(1, 1, 3, 3), "Offset": f(1, 8, 2, 2), "Filter": f(1, 1, 2, 2)},
        "Output",
    ),
]


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6, strict=True)


def as_new_nodes(model):
    """Strip what a pass would leave out: origins, default attributes, unused outputs."""
    for node in model.graph:
        items = node.op.schemas[-1].items
        defaults = {name: item.default for (kind, name), item in items.items() if kind == "attrs"}
        node.attrs = {name: value for name, value in node.attrs.items() if defaults.get(name) != value}
        node.outputs = {slot: values for slot, values in node.outputs.items() if values[0].users}
        node.origin = None
        for value in node.output_values:
            value.origin = None
    return model


@pytest.mark.parametrize("given", CASES, ids=lambda given: given.type)
def test_an_op_means_the_same_in_both_formats(tmp_path, given):
    spec, inputs, outputs = given.spec("")
    path = legacy_model(tmp_path, [spec], inputs, outputs=outputs)
    expected = run_in_paddle(path, inputs)
    pir = save(load(path), tmp_path / "converted.json")
    assert_same(run_in_paddle(pir, inputs), expected)
    assert_same(run_in_paddle(save(as_new_nodes(load(pir)), tmp_path / "back.pdmodel"), inputs), expected)


@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
def test_new_nodes_get_the_attributes_and_outputs_that_paddle_needs(tmp_path, suffix):
    weights = {name: np.float32([1, 2]) for name in ("Scale", "Bias", "Mean", "Variance")}
    ops = [
        op("batch_norm", {name: name for name in weights} | {"X": "x"}, {"Y": "a"}, is_test=True),
        op("pool2d", "a", "b", ksize=[2, 2], pooling_type="avg"),
        op("dropout", "b", "c", is_test=True),
        op("transpose2", "c", "d", axis=[0, 2, 3, 1]),
        op("layer_norm", {"X": "d", "Scale": "Scale"}, {"Y": "e"}, begin_norm_axis=3),
        op("unsqueeze2", "e", "f", axes=[0]),
        op("flatten_contiguous_range", "f", "g", start_axis=1, stop_axis=3),
    ]
    inputs = {"x": f(1, 2, 3, 3)}
    path = legacy_model(tmp_path, ops, inputs, weights)
    written = save(as_new_nodes(load(path)), tmp_path / f"out{suffix}")
    assert_same(run_in_paddle(written, inputs), run_in_paddle(path, inputs))


def test_a_constant_operand_is_reshaped_rather_than_given_an_op(tmp_path):
    inputs, weights = {"x": f(1, 3, 3)}, {"w": f(3)}
    path = legacy_model(tmp_path, [op("elementwise_add", {"X": "x", "Y": "w"}, "y", axis=1)], inputs, weights)
    written = save(load(path), tmp_path / "out.json")
    model = load(written)
    assert [node.type for node in model.graph] == ["elementwise_add"]
    assert [value.meta.shape for value in model.graph.weights] == [(3, 1)]
    assert_same(run_in_paddle(written, inputs), {"y": inputs["x"] + weights["w"][:, None]})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (op("hard_swish", "x", "y", offset=1.0), "cannot express offset = 1.0"),
        (op("relu", "x", "y", novel=3), "cannot express novel = 3"),
        (op("flatten2", "x", "y", axis=1), "flatten2 'y': PIR has no such op"),
    ],
)
def test_what_pir_cannot_express_is_refused(tmp_path, spec, message):
    model = load(legacy_model(tmp_path, [spec], {"x": f(2, 2)}))
    with pytest.raises(UnsupportedError, match=message):
        save(model, tmp_path / "out.json")
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1.relu"', '"1.ones_like"', "the legacy format has no such op"),
        (
            '"1.relu","A":[',
            '"1.relu","A":[{"N":"novel","AT":{"#":"0.a_i32","D":1}}',
            "cannot express its novel",
        ),
    ],
)
def test_what_the_legacy_format_cannot_express_is_refused(tmp_path, old, new, message):
    path = to_pir(legacy_model(tmp_path, [op("relu", "x", "y")], {"x": f(2)}))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UnsupportedError, match=message):
        save(load(path), tmp_path / "out.pdmodel")


def test_values_by_dtype_are_upgraded_and_written_back_as_they_came(tmp_path):
    inputs = {"x": np.zeros((2, 4), "float32")}
    path = legacy_model(tmp_path, [op("set_value", {"Input": "x"}, "y", shape=[1], **SLICE)], inputs)
    program = ProgramDesc.FromString(path.read_bytes())
    attr = next(attr for attr in program.blocks[0].ops[1].attrs if attr.name == "values")
    attr.CopyFrom(type(attr)(name="fp32_values", type=4, floats=[1.5]))
    next(pair for pair in program.op_version_map.pair if pair.op_name == "set_value").op_version.version = 3
    path.write_bytes(program.SerializeToString())

    model = load(path)
    (node,) = model.graph
    assert (node.attrs["values"], "fp32_values" in node.attrs) == ([1.5], False)
    assert save(model, tmp_path / "same").read_bytes() == path.read_bytes()
    node.attrs["values"] = [2.5]
    for origin in (node.origin, None):
        node.origin = origin
        assert run_in_paddle(save(model, tmp_path / "edited"), inputs)["y"][0].tolist() == [0, 2.5, 2.5, 0]


def test_a_new_value_needs_a_dtype_in_pir(sample, tmp_path):
    model = load(sample("while_loop.pir"))
    inputs, model.graph.outputs = {"X": model.graph.outputs}, [Value("y", MetaTensor())]
    model.graph.add(Node("paddle", "relu", inputs, {"Out": model.graph.outputs}))
    with pytest.raises(UnsupportedError, match="relu 'y': PIR declares each value's dtype"):
        save(model, tmp_path / "out")


def test_a_node_from_either_of_paddles_op_descs(tmp_path):
    path = legacy_model(tmp_path, [op("scale", "x", "y", scale=2.0)], {"x": f(2)})
    paddle = import_paddle()
    program = paddle.base.core.ProgramDesc(path.read_bytes())
    message = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for desc in (program.block(0).op(1), message.blocks[0].ops[1]):
        node = node_from_proto(desc)
        assert (node.type, node.attrs["scale"], node.label) == ("scale", 2.0, "y")
        assert list(node.inputs) == ["X"]


def test_a_new_scale_has_the_float32_bias_that_paddles_own_passes_expect(tmp_path):
    path = legacy_model(tmp_path, [op("scale", "x", "y", scale=2.0, bias=0.1)], {"x": f(2)})
    assert '"0.a_f32","D":0.1' in save(load(path), tmp_path / "out.json").read_text()


@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
def test_an_int_array_that_is_used_as_a_tensor(sample, tmp_path, suffix):
    model, out = load(sample("cond.pir")), Value("y", MetaTensor([2], "int64"))
    model.graph.add(Node("paddle", "full_int_array", {}, {"out": (out,)}, {"value": [3, -1], "dtype": 3}))
    model.graph.outputs, model.output_names = [out], ["y"]
    inputs = dict(np.load(model.path.with_name("inputs.npz")))
    assert run_in_paddle(save(model, tmp_path / f"out{suffix}"), inputs)["y"].tolist() == [3, -1]


def test_an_operand_that_pir_may_omit_is_optional_in_the_legacy_op():
    registry, required = current_registry(), set()
    for name in json.loads((ROOT / "compat/pir.json").read_text())["ops"]:
        found = signature(name)
        for operand, form in found.inputs.items() if found.legacy else ():
            if form.endswith("?"):
                type, slot = found.legacy.type, found.legacy.names[operand]
                item = registry.op("paddle", type).schemas[-1].items.get(("inputs", slot))
                if item and not item.optional and WITHOUT.get(type, [None])[0] != slot:
                    required.add((type, slot))
    # Paddle's kernels refuse to run these two without a scale.
    assert required == {("quantize_linear", "Scale"), ("dequantize_linear", "Scale")}
