"""Graph inference. Each op's own function is checked against Paddle in tests/runtime/paddle."""

import numpy as np
import pytest

import opdef
from opdef.graph import MetaTensor
from opdef.infermeta import infer_model, infer_node
from opdef.infermeta.enforce import InvalidArgument, OutOfRange
from support.paddle_models import legacy_model, op


def loaded(tmp_path, ops, shape, **options):
    return opdef.load(legacy_model(tmp_path, ops, {"x": (shape, "float32")}, **options))


def test_a_named_dimension_survives_a_network(tmp_path):
    ops = [
        op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "c"}, strides=[2, 2]),
        op("reshape2", "c", "r", shape=[-1, 4, 9]),
        op("transpose2", "r", "t", axis=[1, 0, 2]),
        op("reduce_sum", "t", "y", dim=[-1]),
    ]
    model = loaded(tmp_path, ops, (-1, 3, 7, 7), weights={"w": np.ones((4, 3, 3, 3), "float32")})
    model.graph.inputs[0].meta = MetaTensor(("batch", 3, 7, 7), "float32")
    infer_model(model)
    assert model.graph.outputs[0].meta == MetaTensor((4, "batch"), "float32")


def test_declared_shapes_are_replaced(tmp_path):
    model = loaded(tmp_path, [op("relu", "x", "a"), op("digamma", "a", "b")], (-1, 3), outputs=["a", "b"])
    for value in model.graph.outputs:
        value.meta = MetaTensor((1, 3), "float32")
    infer_model(model)
    assert [str(value.meta) for value in model.graph.outputs] == ["float32[?, 3]", "float32[...]"]


def test_nothing_is_inferred_from_a_node_with_an_unknown_attribute(tmp_path):
    model = loaded(tmp_path, [op("relu", "x", "y")], (2, 3))
    node = model.graph.outputs[0].producer
    node.attrs["mystery"] = 1
    assert infer_node(node, model) == [MetaTensor()]


@pytest.mark.parametrize(
    ("spec", "attrs", "error"),
    [
        (op("softmax", "x", "y"), {"axis": 2}, OutOfRange),
        (op("reshape", "x", "y", shape=[6]), {"shape": [4, -1]}, InvalidArgument),
        (op("transpose", "x", "y", axis=[1, 0]), {"axis": [0, 0]}, InvalidArgument),
    ],
)
def test_an_ill_formed_node(tmp_path, spec, attrs, error):
    model = loaded(tmp_path, [spec], (2, 3))
    out = model.graph.outputs[0]
    out.producer.attrs |= attrs
    with pytest.raises(error):
        infer_node(out.producer, model)
    infer_model(model)
    assert out.meta.shape is None
