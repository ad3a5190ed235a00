import pytest

import opdef
from support.onnx_rewrites import Optimised, graph, weights


@pytest.mark.parametrize(
    ("x", "b", "fused"),
    [("N,3", "2", True), ("N,3", "N,1", True), ("N,3", "3,2", False), ("N,3", "M,2", False),
     ("?,3", "?,2", False), ("3,3", "1,1,2", False), ("3,3,3", "2", False), ("0,3", "2", True)],
)  # fmt: skip
def test_gemm_is_made_only_if_the_addend_is_sure_not_to_grow_the_product(x, b, fused):
    model = graph(f"float[{x}] x, float[{b}] b", "t = MatMul(x, w) y = Add(b, t)", w=weights(3, 2))
    assert (Optimised(model).ops == ["Gemm"]) == fused


@pytest.mark.parametrize("opset", [7, 9, 11, 21])
def test_both_transpositions_and_the_addend_end_in_one_gemm(opset):
    body = "a = Transpose(x) b = Transpose<perm = [1, 0]>(z) t = MatMul(a, b) y = Add(t, c)"
    assert Optimised(graph("float[3,2] x, float[4,3] z", body, opset=opset, c=weights(4))).ops == ["Gemm"]


def test_a_transposition_cancels_the_flag():
    model = graph("float[2,3] x, float[3,4] z", "a = Transpose(x) y = Gemm<transA = 1, alpha = 2.0>(a, z)")
    assert Optimised(model).ops == ["Gemm"]


def test_one_transposition_on_both_sides():
    assert "Gemm" in Optimised(graph("float[3,3] x", "a = Transpose(x) y = MatMul(a, a)")).ops


@pytest.mark.parametrize(("dtype", "opset"), [("int64", 17), ("float", 9)])
def test_no_gemm_is_made_that_cannot_run(dtype, opset):
    model = graph(f"{dtype}[3,3] x", "a = Transpose(x) y = MatMul(a, x)", opset=opset)
    assert Optimised(model).ops == ["Transpose", "MatMul"]


def test_a_product_added_to_itself_is_computed_once():
    assert Optimised(graph("float[3,3] x", "t = MatMul(x, x) y = Add(t, t)")).ops == ["MatMul", "Add"]


@pytest.mark.parametrize(
    "body", ["t = Transpose(x) y = Gemm(t, w)", "t = Gemm(x, w) y = BatchNormalization(t, s, s, s, s)"]
)
def test_gemm_takes_any_rank_from_opset_29(body):
    model = graph("float[3,3,3] x", body, opset=29, w=weights(3, 3), s=weights(3))
    result = opdef.optimize(model, verify=False)
    assert (result.rewrites, len(result.refusals)) == ([], 1)


def test_a_gemm_newer_than_onnxruntime_can_still_be_verified():
    model = graph("float[2,3] x", "t = MatMul(x, w) y = Add(t, b)", opset=29, w=weights(3, 3), b=weights(3))
    result = opdef.optimize(model)
    assert (result.model.op_counts(), result.verification.ok) == ({"Gemm": 1}, True)
