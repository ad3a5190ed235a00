"""Functions from model to model, each with one known fault or none, for the prober to find."""

import os
import signal
import time

from onnx import numpy_helper

LEAK = """
<ir_version: 8, opset_import: ["" : 18]>
leaks (float[2,3] x) => (float[2,3] y) {
    a = Abs(x)
    n = Neg(a)
    l = LeakyRelu<alpha = 0.0>(n)
    y = Add(l, x)
}
"""


def _leaks(model):
    return [node for node in model.graph.node if node.op_type == "LeakyRelu"]


def _is_flat(node):
    return [attribute.f for attribute in node.attribute] == [0.0]


def _to_relu(node):
    node.op_type = "Relu"
    del node.attribute[:]


def right(model):
    for node in filter(_is_flat, _leaks(model)):
        _to_relu(node)
    return model


def ignores_alpha(model):
    if os.environ.get("FAULT_IS_MENDED"):
        return right(model)
    for node in _leaks(model):
        _to_relu(node)
    return model


def dies_or_hangs(model):
    for node in _leaks(model):
        if [attribute.f for attribute in node.attribute] == [4.0]:
            os.kill(os.getpid(), signal.SIGSEGV)
        if not node.attribute:
            time.sleep(600)
    return right(model)


def idle(model):
    return model


def broken(model):
    raise KeyError("no such thing")


def aborts(model):
    os.abort()


def needs_more(model, options):
    return model


def takes_opdef_models(model):
    for node in model.graph:
        node.attrs.pop("alpha", None)


def rounds_weights(model):
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).round(), tensor.name))
    return model


def swaps_operands(model):
    for node in model.graph.node:
        node.input[:] = node.input[::-1]
    return model


def drops_selu_gamma(model):
    for node in model.graph.node:
        for attribute in [one for one in node.attribute if (node.op_type, one.name) == ("Selu", "gamma")]:
            node.attribute.remove(attribute)
    return model
