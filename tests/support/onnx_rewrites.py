"""Optimise a small ONNX graph, and hold the result to onnx's checker and to onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import opdef
from opdef.graph.onnx import to_proto
from opdef.passes import find_passes
from opdef.rewrite import apply_passes

SIGNS = (lambda x: x, lambda x: -np.abs(x) - 0.1, lambda x: np.abs(x) + 0.1)


def graph(inputs, body, *, opset=17, **constants):
    """A model from ONNX's text syntax. Its outputs are the tensors whose names start with y."""
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"the installed onnx lacks opset {opset}")
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => () {{ {body} }}'
    model = onnx.parser.parse_model(text)
    for name, data in constants.items():
        if not isinstance(data, np.ndarray | np.generic):
            data = np.asarray(
                data, np.float32 if np.asarray(data).dtype.kind == "f" and np.size(data) else None
            )
            data = data if data.size else data.astype(np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data), name))
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    for info in inferred.graph.value_info:
        if info.name.startswith("y"):
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
            model.graph.output.append(info)
    assert model.graph.output
    return model


def weights(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(0.5, 2, shape).astype(dtype)


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def feeds(model, sizes=None):
    """Mixed-sign, all-negative and all-positive inputs. `sizes` gives dimensions by name; others are 3."""
    random = np.random.default_rng(0)
    for sign in SIGNS:
        feed = {}
        for info in model.graph.input:
            tensor = info.type.tensor_type
            shape = [
                dim.dim_value if dim.HasField("dim_value") else (sizes or {}).get(dim.dim_param, 3)
                for dim in tensor.shape.dim
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            data = np.asarray(sign(random.normal(0, 2, shape)))
            feed[info.name] = np.asarray(
                data > 0 if dtype.kind == "b" else data.astype(int if dtype.kind == "u" else dtype), dtype
            )
        yield feed


class Optimised:
    """The result of the passes. Making one fails unless it is valid, agrees, and cannot shrink further.

    With a tolerance of None, it must agree bit for bit, the sign of a zero included.
    """

    def __init__(self, model, *more_feeds, passes="default", sizes=None, tolerance=1e-4):
        chosen = find_passes(passes, "onnx")
        outcome = apply_passes(opdef.load(model), chosen)
        self.proto = to_proto(outcome.model)
        self.ops = [node.op_type for node in self.proto.graph.node]
        self.rules = [rewrite.rule for rewrite in outcome.rewrites]
        self.refusals = "\n".join(map(str, outcome.refusals))
        if all(output.type.tensor_type.HasField("shape") for output in model.graph.output):
            onnx.checker.check_model(self.proto, full_check=True)
        before, after = session(model), session(self.proto)
        for feed in (*feeds(model, sizes), *more_feeds):
            for expected, actual in zip(before.run(None, feed), after.run(None, feed), strict=True):
                if tolerance is None:
                    np.testing.assert_array_equal(actual, expected, strict=True)
                    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()
                elif expected.dtype.kind == "f":
                    np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
                else:
                    np.testing.assert_array_equal(actual, expected, strict=True)
        assert apply_passes(opdef.load(self.proto), chosen).rewrites == []
