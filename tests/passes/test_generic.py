import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opdef
from opdef.graph.onnx import to_proto
from opdef.passes import generic
from support.text_models import model, ops, proto

GENERIC = "dead_code,fold_constants,share_weights,cse"


def optimized(graph, verify=True):
    return opdef.optimize(model(graph), GENERIC, verify=verify)


def test_dead_code_goes_with_its_weights_but_an_unknown_op_stays():
    result = optimized(
        "(float[2] x) => (float[2] y) <float[2] w = {1, 2}, float never = {3}>"
        " { a = Mul(x, w) b = RandomNormalLike(a) c = custom.Log(x) y = Neg(x) }"
    )
    assert (ops(result.model), list(result.model.graph.weights)) == (["Log", "Neg"], [])
    assert result.verification.proved


def test_constants_fold_through_a_chain():
    result = optimized(
        "(float[2] x) => (float[2] y) <float[2] w = {1, 2}>"
        " { k = Constant<value_float = 3.0>() a = Mul(w, k) b = Neg(a) y = Add(x, b) }"
    )
    assert ops(result.model) == ["Add"]
    assert [value.const.tolist() for value in result.model.graph.weights] == [[-3, -6]]


@pytest.mark.parametrize(
    ("signature", "node", "cause"),
    [
        ("<int64[2] s = {100000, 100000}>", "a = ConstantOfShape(s)", "--max-growth"),
        ("<int64[2] s = {1024, 1024}, float k = {2}>", "a = Expand(k, s)", "--max-growth"),
        ("<float[2] k = {1, 2}>", "a = RandomUniformLike(k)", "random"),
    ],
)
def test_what_is_huge_or_random_is_left_unfolded(signature, node, cause):
    result = optimized(f"(float x) => (float[?, ?] y) {signature} {{ {node} y = Add(x, a) }}", verify=False)
    assert result.rewrites == []
    assert cause in str(result.refusals[0])


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2] x, float[2] k) => (float[2] y) <float[2] k = {1, 2}> { a = Neg(k) y = Add(x, a) }",
        "(float[2] x) => (float[2] y) <int8[2] q = {1, 2}, float s = {0.5}>"
        " { a = DequantizeLinear(q, s) y = Add(x, a) }",
    ],
)
def test_overridable_and_quantised_weights_are_left_unfolded(graph):
    assert optimized(graph).rewrites == []


def test_only_weights_with_equal_bits_are_shared():
    first = np.arange(640, dtype="float32")
    late_change, negative_zero = first.copy(), first.copy()
    late_change[-1], negative_zero[0] = 7, -0.0
    arrays = {"a": first, "b": late_change, "c": first.copy(), "d": negative_zero, "e": late_change.copy()}
    source = proto("(float[640] x) => (float[640] y) { y = Sum(x, a, b, c, d, e) }")
    source.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    assert list(to_proto(opdef.optimize(source, GENERIC).model).graph.node[0].input) == list("xabadb")


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("LeakyRelu(x)", "LeakyRelu<alpha = 0.01>(x)", True),
        ("Dropout(x)", "Dropout(x)", True),
        ("LeakyRelu(x)", "LeakyRelu<alpha = 0.5>(x)", False),
        ("Clip(x, k)", 'Clip(x, "", k)', False),
        ("RandomNormalLike(x)", "RandomNormalLike(x)", False),
        ("Dropout(x, k, on)", "Dropout(x, k, on)", False),
    ],
)
def test_cse_merges_equal_deterministic_nodes_only(first, second, merged):
    constants = "<float k = {0.5}, bool on = {1}>"
    result = optimized(
        f"(float[64] x) => (float[64] y) {constants} {{ a = {first} b = {second} y = Sub(a, b) }}"
    )
    assert (len(ops(result.model)), result.verification.ok) == (2 if merged else 3, True)


def test_one_pass_needs_no_list():
    graph = model("(float[2] x) => (float[2] y) { a = Abs(x) y = Neg(x) }")
    assert ops(opdef.optimize(graph, generic.remove_dead_code).model) == ["Neg"]


def test_a_wide_node_follows_each_of_its_inputs_through_several_rewrites():
    chains = " ".join(f"a{i} = Neg(x) b{i} = Identity(a{i})" for i in range(50))
    names = ", ".join(f"b{i}" for i in range(50))
    graph = model(f"(float[2] x) => (float[102] y) {{ {chains} y = Concat<axis = 0>(x, {names}) }}")
    negation, concat = opdef.optimize(graph).model.graph
    assert concat.input_values == negation.input_values + negation.output_values * 50


@st.composite
def graphs(draw):
    names, lines = ["x", "k", "same_k"], []
    for number in range(draw(st.integers(1, 12))):
        op, arity = draw(st.sampled_from([("Neg", 1), ("Tanh", 1), ("Identity", 1), ("Add", 2), ("Sub", 2)]))
        lines.append(
            f"v{number} = {op}({', '.join(draw(st.sampled_from(names[-5:])) for _ in range(arity))})"
        )
        names.append(f"v{number}")
    outputs = draw(st.lists(st.sampled_from(names[3:]), min_size=1, max_size=3, unique=True))
    results = ", ".join(f"float[2] {name}" for name in outputs)
    constants = "<float[2] k = {1, 2}, float[2] same_k = {1, 2}>"
    return proto(f"(float[2] x) => ({results}) {constants} {{ {' '.join(lines)} }}")


def in_onnxruntime(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(source.SerializeToString(), options).run(
        None, {"x": np.float32([-1, 3])}
    )


@given(graphs())
def test_any_graph_keeps_its_results_and_settles(source):
    once = to_proto(opdef.optimize(source, verify=False).model)
    onnx.checker.check_model(once, full_check=True)
    np.testing.assert_allclose(in_onnxruntime(once), in_onnxruntime(source), rtol=1e-5, atol=1e-6)
    assert opdef.optimize(once, verify=False).rewrites == []


def test_a_large_tensor_folds_away_with_what_shrinks_it_again():
    result = optimized(
        "(float x) => (float y) <int64[2] s = {500, 500}, float k = {2}>"
        " { a = Expand(k, s) b = ReduceSum<keepdims = 0>(a) y = Add(x, b) }"
    )
    assert [value.const.tolist() for value in result.model.graph.weights] == [500_000]


def test_a_float16_chain_folds_as_a_whole():
    """300 squared overflows float16, but onnxruntime holds it in float32."""
    result = optimized(
        "(float16[2] x) => (float16[2] y) <float16[2] w = {23728, 23728}>"
        " { a = Mul(w, w) r = Sqrt(a) y = Mul(x, r) }"
    )
    assert [value.const.tolist() for value in result.model.graph.weights] == [[300, 300]]


def test_a_tied_weight_is_not_stored_again():
    source = proto(
        "(float[1, 200] x) => (float[1, 200] y) { t = Transpose(w) a = MatMul(x, w) y = MatMul(a, t) }"
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(200, dtype="float32"), "w"))
    assert opdef.optimize(source, GENERIC, verify=False).rewrites == []


def test_each_consumer_keeps_its_own_quantising_pair():
    pairs = " ".join(f"q{i} = QuantizeLinear(x, s) d{i} = DequantizeLinear(q{i}, s)" for i in range(2))
    graph = f"(float[2] x) => (float[2] y) <float s = {{0.5}}> {{ {pairs} y = Mul(d0, d1) }}"
    assert optimized(graph, verify=False).rewrites == []


def test_no_copy_is_written_that_the_opset_or_the_engine_lacks():
    twins = "(seq(float[2]) a, seq(float[2]) b) { a = SequenceConstruct(x) b = SequenceConstruct(x) }"
    packed = "(float[2] y, int4[2] q) <float[2] w = {1, 2}> { y = Neg(x) q = Cast<to = 22>(w) }"
    for graph, opset in ((twins, 13), (packed, 21)):
        result = opdef.optimize(model(f"(float[2] x) => {graph}", opset), verify=False)
        assert "Identity" not in ops(result.model)


def test_a_local_functions_body_is_rewritten():
    source = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18, "l": 1]> g (float[2] x) => (float[2] y) { y = l.F(x) }'
        ' <domain: "l", opset_import: ["": 18]> F (a) => (b)'
        " { c = Cast<to = 1>(a) d = Abs(c) e = Abs(a) unused = Exp(a) b = Add(d, e) }"
    )
    result = opdef.optimize(source).model.to_proto()
    assert [node.op_type for node in result.functions[0].node] == ["Abs", "Add"]
    assert in_onnxruntime(result)[0].tolist() == [2, 6]


def test_exact_does_not_hand_a_product_weights_to_pack():
    graph = model(
        "(float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}>"
        " { t = Transpose(w) y = MatMul(x, t) }"
    )
    assert ops(opdef.optimize(graph, "fold_constants", verify=False).model) == ["MatMul"]
    assert "fold_constants" not in {one.rule for one in opdef.optimize(graph, "exact", verify=False).rewrites}
