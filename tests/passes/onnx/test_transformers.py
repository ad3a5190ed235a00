"""Tied weights, joined projections, and what onnxruntime's transformer optimiser needs."""

import numpy as np
import pytest

from support.onnx_rewrites import Optimised, graph, weights

TABLE = weights(300, 64)


def stored(result):
    return [tuple(one.dims) for one in result.proto.graph.initializer if len(one.dims) == 2]


@pytest.mark.parametrize("ids", ["bool i", "bool[N] i", "bool[N,2] i"])
def test_an_embedding_that_is_stored_again_transposed_is_stored_once(ids):
    body = "n = Cast<to = 7>(i) e = Gather(table, n) y = MatMul(e, head)"
    result = Optimised(graph(ids, body, table=TABLE, head=TABLE.T.copy()), passes="exact", tolerance=None)
    assert stored(result) == [(64, 300)]


def test_a_matrix_that_differs_in_one_element_is_no_transpose():
    head = TABLE.T.copy()
    head[-1, -1] += 1
    body = "n = Cast<to = 7>(i) e = Gather(table, n) y = MatMul(e, head)"
    assert len(stored(Optimised(graph("bool[N] i", body, table=TABLE, head=head)))) == 2


def test_a_decoder_shares_the_matrix_of_its_encoder():
    body = "h = Gemm(x, w) r = Relu(h) y = Gemm(r, back)"
    assert len(stored(Optimised(graph("float[N,300] x", body, w=TABLE / 9, back=TABLE.T / 9)))) == 1


def projections(widths, biased, rows="B,T", depth=128):
    body, constants = "", {}
    for n, width in enumerate(widths):
        constants |= {f"w{n}": (weights(depth, width) + n) / depth, f"b{n}": weights(width) - n}
        body += f"p{n} = MatMul(x, w{n}) " + (f"s{n} = Add(b{n}, p{n}) " if n in biased else "")
        body += f"y{n} = Tanh({'s' if n in biased else 'p'}{n}) "
    return graph(f"float[{rows},{depth}] x", body, **constants)


@pytest.mark.parametrize(("biased", "adds"), [((), 0), ((0, 1, 2), 1), ((0, 2), 2)])
def test_query_key_and_value_become_one_product(biased, adds):
    ops = Optimised(projections([4, 2, 3], biased), {"x": np.zeros((0, 2, 128), "float32")}).ops
    assert [ops.count(op) for op in ("MatMul", "Add", "Split")] == [1, adds, 1]


@pytest.mark.parametrize(("rows", "products"), [("B,T", 3), ("8,1024", 3), ("1,8", 1)])
def test_short_rows_are_joined_only_if_they_are_few(rows, products):
    assert Optimised(projections([4, 2, 3], (), rows, depth=4)).ops.count("MatMul") == products


def test_a_joined_product_is_not_joined_again():
    assert Optimised(projections([2] * 7, ())).ops.count("Split") == 2


@pytest.mark.parametrize(("target", "ops"), [("b, t, n", ["MatMul", "Add"]), ("t, b, n", None)])
def test_a_gemm_between_reshapes_needs_none_if_the_rows_come_back(target, ops):
    body = f"""b = Shape<end = 1>(x) t = Shape<start = 1, end = 2>(x) k = Concat<axis = 0>({target})
        f = Reshape(x, flat) g = Gemm(f, w, c) y = Reshape<allowzero = 1>(g, k)"""
    model = graph("float[B,T,4] x", body, flat=[-1, 4], n=[3], w=weights(4, 3), c=weights(3))
    result = Optimised(model, {"x": np.zeros((2, 0, 4), "float32")}, sizes={"B": 2})
    assert result.ops == ops if ops else "Gemm" in result.ops


def test_a_dequantised_product_keeps_its_matmul():
    body = "w = DequantizeLinear(q, s) t = MatMul(x, w) y = Add(t, b)"
    model = graph("float[2,4] x", body, q=np.ones((4, 3), "int8"), s=0.5, b=weights(3))
    assert "MatMul" in Optimised(model).ops


def test_the_fusable_passes_leave_each_reshape_the_sizes_that_an_exporter_gave_it():
    size = "s{0} = Shape(x) g{0} = Gather(s{0}, zero) u{0} = Unsqueeze(g{0}, first) "
    heads = "k{0} = Concat<axis = 0>(u{0}, rest) y{0} = Reshape(x, k{0}) "
    body = "".join((size + heads).format(n) for n in range(2))
    model = graph("float[B,6] x", body, zero=0, first=[0], rest=[2, 3])
    assert Optimised(model, passes="fusable").ops == [node.op_type for node in model.graph.node]
