"""What is read is written back, and whatever a pass may leave in the IR is written as a valid model."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import opdef
from opdef.errors import UnsupportedError
from opdef.graph import MetaTensor, Node, Value, Weight, node_from_proto
from opdef.graph.onnx import to_proto
from opdef.graph.onnx.attributes import constant_of
from opdef.graph.onnx.tensors import DTYPES, PACKED_BITS
from opdef.graph.onnx.text import prints_rounded
from support.onnx_models import in_onnxruntime, parse, ramp
from support.shared import ROOT

CASES = sorted((ROOT / "tests" / "data" / "onnx_cases").glob("*.onnxtxt"))
BRANCHES = """g (bool c, float[2] x) => (float[2] y, float[2] z) {
    y, z = If<then_branch = a () => (float[2] p, float[2] q) { p = Neg(x)  q = Abs(x) },
              else_branch = b () => (float[2] p, float[2] q) { p = Exp(x)  q = Relu(x) }>(c) }"""
X = np.float32([-1, 2])


def written(model):
    proto = to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    return proto


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt"])
def test_every_case_survives(tmp_path, suffix):
    assert len(CASES) == 75
    if suffix == ".onnxtxt" and prints_rounded():
        pytest.skip("this onnx cannot print floats exactly")
    for case in CASES:
        original = onnx.parser.parse_model(case.read_text())
        result = written(opdef.load(opdef.save(opdef.load(case), tmp_path / f"out{suffix}")))
        assert (result.graph.input, result.graph.output) == (original.graph.input, original.graph.output)
        assert result.opset_import == original.opset_import
        assert [(n.op_type, n.output) for n in result.graph.node] == [
            (n.op_type, n.output) for n in original.graph.node
        ]
        for before, after in zip(original.graph.initializer, result.graph.initializer, strict=True):
            np.testing.assert_array_equal(
                numpy_helper.to_array(after), numpy_helper.to_array(before), strict=True
            )


def test_what_the_ir_does_not_model_is_kept():
    proto = parse(
        """g (float[N, 2] x, seq(float[2]) s) => (float[N, 2] y, optional(float[2]) o) <float[N, 2] t> {
            t = LeakyRelu<alpha = 0.5>(x)
            y = my.Op<n = 1, f = [1.0], s = ["a"]>(t, "", w)
            o = Optional<type = float[2]>() }""",
        ir_version=10,
        domains=', "my": 3',
    )
    graph = proto.graph
    graph.initializer.extend(numpy_helper.from_array(X, name) for name in ("w", "scale"))
    graph.quantization_annotation.add(tensor_name="t").quant_parameter_tensor_names.add(
        key="S", value="scale"
    )
    graph.node[0].ClearField("domain"), graph.node[2].ClearField("domain")
    graph.node[1].name = "custom"
    graph.node[1].attribute.add(name="empty", type=onnx.AttributeProto.FLOATS)
    graph.node[1].attribute.append(helper.make_attribute("binary", b"\xff\0"))
    graph.node[1].attribute.append(helper.make_attribute("tensors", [numpy_helper.from_array(X)]))
    body = helper.make_graph(
        [helper.make_node("Neg", ["t"], ["n"])], "b", [], [onnx.ValueInfoProto(name="n")]
    )
    graph.node[1].attribute.append(helper.make_attribute("bodies", [body]))
    for part in (proto, graph, graph.node[0], graph.input[0], graph.initializer[0], graph.value_info[0]):
        part.doc_string = "说明"
        part.metadata_props.add(key="k", value="v")
    graph.node[0].attribute[0].doc_string = "slope"
    proto.producer_name, proto.model_version = "someone", 7
    assert to_proto(opdef.load(proto)) == proto


@pytest.mark.parametrize("code", sorted(helper.get_all_tensor_dtypes()), ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("shape", [(), (0, 3), (70, 71)], ids=str)
def test_tensors_of_every_type_survive(tmp_path, code, shape):
    dtype, size = DTYPES[code], int(np.prod(shape))
    if code == TensorProto.STRING:
        array = np.array([("é", "", 'a"b\\')[index % 3] for index in range(size)], object)
    elif dtype.itemsize == 1:
        top = 2 ** PACKED_BITS.get(code, 1 if dtype.kind == "b" else 8)
        array = np.random.default_rng(code).integers(0, top, size, np.uint8).view(dtype)
    else:
        array = (np.arange(size) / 3).astype(dtype)
    tensor = numpy_helper.from_array(array.reshape(shape), "w")
    graph = helper.make_graph([], "g", [], [helper.make_tensor_value_info("w", code, shape)], [tensor])
    model = opdef.load(helper.make_model(graph))
    assert to_proto(opdef.load(opdef.save(model, tmp_path / "m.onnx"))).graph.initializer[0] == tensor
    try:
        onnx.parser.parse_graph(onnx.printer.to_text(graph))
    except onnx.parser.ParseError:
        with pytest.raises(UnsupportedError, match=r"onnx cannot .*write it as \.onnx"):
            opdef.save(model, tmp_path / "m.onnxtxt")
    else:
        if prints_rounded() and size > 1 and dtype in (np.float32, np.float64):
            with pytest.raises(UnsupportedError, match="rounds numbers in text"):
                opdef.save(model, tmp_path / "m.onnxtxt")
            return
        assert to_proto(opdef.load(opdef.save(model, tmp_path / "m.onnxtxt"))).graph.initializer[0] == tensor


@pytest.mark.skipif(not hasattr(onnx, "ShardingSpecProto"), reason="this onnx has no sharding")
def test_a_sharding_spec_follows_its_tensor():
    proto = parse("g (float[2] x) => (float[2] y) { t = Identity(x)  u = Relu(t)  y = Identity(u) }")
    specs = proto.graph.node[1].device_configurations.add(configuration_id="c").sharding_spec
    specs.add(tensor_name="t"), specs.add(tensor_name="u")
    (relu,) = opdef.optimize(proto, verify=False).model.to_proto().graph.node
    assert [spec.tensor_name for spec in relu.device_configurations[0].sharding_spec] == ["x", "y"]


@pytest.mark.parametrize("other", ["Add(x, k)", "Neg(x)"])
def test_an_initializer_that_hides_an_outer_one_means_what_it_meant(other):
    proto = parse(f"""g (float[2] x, bool c) => (float[2] y) <float[2] k = {{1, 2}}> {{ y = If(c)<
        then_branch = a () => (float[2] o) <float[2] k = {{5, 6}}> {{ n = Neg(k)  o = Mul(x, n) }},
        else_branch = b () => (float[2] o) {{ o = {other} }}> }}""")
    result = opdef.optimize(proto, verify=False).model.to_proto()
    for feeds in ({"x": X, "c": np.array(flag)} for flag in (True, False)):
        np.testing.assert_array_equal(in_onnxruntime(result, feeds), in_onnxruntime(proto, feeds))


def test_a_sparse_constant_has_its_dense_data():
    values, places = numpy_helper.from_array(X, "v"), numpy_helper.from_array(np.int64([0, 3]))
    sparse = helper.make_sparse_tensor(values, places, [2, 2])
    node = node_from_proto(helper.make_node("Constant", [], ["y"], sparse_value=sparse))
    assert constant_of(node).tolist() == [[-1, 0], [0, 2]]


def test_slots_follow_the_opset():
    old = node_from_proto(helper.make_node("Clip", ["x"], ["y"], min=0.0), 10)
    new = node_from_proto(helper.make_node("Clip", ["x", "", "top"], ["y"]), 13)
    assert (list(old.inputs), old.attrs, old.version) == (["input"], {"min": 0.0}, 10)
    assert {slot: values[0].name for slot, values in new.inputs.items()} == {"input": "x", "max": "top"}
    assert (
        len(node_from_proto(helper.make_node("Concat", ["a", "b", "a"], ["y"], axis=0)).inputs["inputs"]) == 3
    )
    assert list(node_from_proto(helper.make_node("Gelu", ["x"], ["y"], domain="com.microsoft")).inputs) == [
        "X"
    ]
    assert list(node_from_proto(helper.make_node("Op", ["a", "", "b"], ["y"], domain="my")).inputs) == [
        "0",
        "2",
    ]


def test_a_new_node_gets_its_attribute_types_from_the_schema():
    model = opdef.load(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    result = Value("r")
    model.graph.add(Node("ai.onnx", "LeakyRelu", {"X": model.graph.outputs}, {"Y": (result,)}, {"alpha": 2}))
    model.graph.outputs = [result]
    proto = written(model)
    assert proto.graph.output[0].name == "y"
    assert in_onnxruntime(proto, {"x": X})[0].tolist() == [1, -4]


def test_outputs_may_become_inputs_weights_and_repeats():
    model = opdef.load(parse("""g (float[2] x) => (float[2] a, float[2] b, float[2] c, float[2] d)
        <float[2] w = {5, 6}> { a = Neg(x)  b = Neg(x)  c = Neg(x)  d = Abs(x) }"""))  # fmt: skip
    graph = model.graph
    graph.outputs = [graph.inputs[0], *graph.weights, graph.outputs[3], graph.outputs[3]]
    proto = written(model)
    assert [info.name for info in proto.graph.output] == ["a", "b", "c", "d"]
    assert [y.tolist() for y in in_onnxruntime(proto, {"x": X})] == [[-1, 2], [5, 6], [1, 2], [1, 2]]


@pytest.mark.parametrize("ir_version", [3, 8])
def test_a_branch_may_return_an_outer_value_or_a_weight_twice(ir_version):
    model = opdef.load(parse(BRANCHES, ir_version=ir_version, opset=8))
    first, second = next(iter(model.graph)).blocks.values()
    weight = Value("w", MetaTensor.of(X), Weight(X * 3))
    second.weights[weight] = None
    first.outputs, second.outputs = [model.graph.inputs[1], first.outputs[1]], [weight, weight]
    proto = written(model)
    for c, expected in ((True, [[-1, 2], [1, 2]]), (False, [[-3, 6], [-3, 6]])):
        assert [y.tolist() for y in in_onnxruntime(proto, {"c": np.array(c), "x": X})] == expected


def test_sibling_graphs_get_distinct_names():
    names = [value.name for value in opdef.load(parse(BRANCHES)).graph.values()]
    assert len(set(names)) == len(names) == 8


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["x"]), (4, ["x", "w"])])
def test_a_listed_initializer_is_overridable_from_ir_version_4(ir_version, inputs):
    proto = parse(
        "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }",
        ir_version=ir_version,
        opset=8,
    )
    model = opdef.load(proto)
    assert [value.name for value in model.graph.inputs] == inputs
    assert next(iter(model.graph.weights)).is_const == (ir_version == 3)
    assert written(model).graph.input == proto.graph.input


def test_a_local_function_is_not_taken_for_the_op_that_it_shadows():
    proto = parse(
        """g (float[2] x) => (float[2] y) { a = com.microsoft.Gelu(x)  y = my.F:second(a) }
        <domain: "com.microsoft", opset_import: ["": 17]> Gelu (v) => (r) { r = Neg(v) }
        <domain: "my", overload: "first", opset_import: ["": 17]> F (v) => (r) { r = Exp(v) }
        <domain: "my", overload: "second", opset_import: ["": 17]> F (v) => (r) { r = Relu(v) }""",
        ir_version=10,
        domains=', "com.microsoft": 1, "my": 1',
    )
    model = opdef.load(proto)
    assert [node.op for node in model.graph] == [None, None]
    result = written(opdef.optimize(model, verify=False).model)
    assert result.functions == proto.functions
    assert [(node.domain, node.overload) for node in result.graph.node] == [
        ("com.microsoft", ""),
        ("my", "second"),
    ]


def test_a_sparse_initializer_stays_sparse(tmp_path):
    proto = parse("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values, indices = (
        numpy_helper.from_array(np.float32([7]), "w"),
        numpy_helper.from_array(np.int64([[1, 0]])),
    )
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    model = opdef.load(proto)
    assert next(iter(model.graph.weights)).const.tolist() == [[0, 0], [7, 0]]
    assert to_proto(model).graph.sparse_initializer == proto.graph.sparse_initializer
    with pytest.raises(UnsupportedError, match="sparse"):
        opdef.save(model, tmp_path / "m.onnxtxt")


def test_a_weight_that_training_updates_is_not_folded():
    proto = parse("g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { y = Mul(x, w) }")
    training = proto.training_info.add(
        algorithm=onnx.parser.parse_graph("t () => (float[2] n) { n = Neg(w) }")
    )
    training.update_binding.add(key="w", value="n")
    result = to_proto(opdef.optimize(proto, verify=False).model)
    assert [node.op_type for node in result.graph.node] == ["Mul"]
    assert result.training_info == proto.training_info


def test_nodes_out_of_order_are_sorted():
    text = BRANCHES.replace("float[2] x", "float[2] u").replace(">(c) }", ">(c)  x = Add(t, t)  t = Neg(u) }")
    proto = written(opdef.load(parse(text)))
    assert [node.op_type for node in proto.graph.node] == ["Neg", "Add", "If"]


def test_a_loaded_model_is_independent_of_its_proto():
    proto = parse("g (float[2048] x) => (float[2048] y) { y = Add(x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(ramp(2048), "w"))
    model, before = opdef.load(proto), to_proto(opdef.load(proto))
    proto.graph.initializer[0].raw_data = bytes(8192)
    proto.graph.input[0].type.Clear()
    assert to_proto(model) == before
    np.testing.assert_array_equal(numpy_helper.to_array(before.graph.initializer[0]), ramp(2048))
