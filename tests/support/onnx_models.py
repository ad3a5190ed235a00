"""Small ONNX models, and onnxruntime as the judge of what they compute."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.onnx_rewrites import session


def parse(text, *, opset=17, ir_version=8, domains=""):
    """A model from the text syntax of its graph and functions."""
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]> {text}')


def one_node(op, arrays, *, opset=17, outputs=1, fed=0, **attrs):
    """A node on inputs i0, i1 and so on. The first `fed` are fed, the rest constant; None is absent."""
    names = ["" if array is None else f"i{index}" for index, array in enumerate(arrays)]
    results = [f"o{index}" for index in range(outputs)]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in zip(names[:fed], arrays, strict=False)
    ]
    pairs = zip(names[fed:], arrays[fed:], strict=True)
    constants = [numpy_helper.from_array(np.asarray(array), name) for name, array in pairs if name]
    declared = [onnx.ValueInfoProto(name=name) for name in results]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attrs)], "g", inputs, declared, constants
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def in_onnxruntime(proto, feeds=None):
    return session(proto).run(None, feeds or {})


def ramp(*shape):
    """Distinct float32 values of both signs, in no order."""
    size = int(np.prod(shape))
    return (np.random.default_rng(size).permutation(size) - size / 2).astype(np.float32).reshape(shape)
