"""Accuracy mode on converted models: its table against onnxruntime's own figures, and finding a spoilt layer.

    python benchmarks/accuracy.py [--spoilt N] [NAME]...

A layer is spoilt by multiplying the scale of its weights by 3, or the weights themselves in a float16 model.
"""

import argparse
import tempfile
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import opdef

PAIRS = {"minilm_float16": "minilm", "minilm_int8": "minilm", "resnet50_qdq": "resnet50"}


def direct(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0].astype(np.float64)


def table_matches(before, after, inputs):
    want, got = direct(before, inputs), direct(after, inputs)
    gap = np.abs(want - got)
    theirs = (
        gap.max(),
        (gap[want != 0] / np.abs(want[want != 0])).max(),
        np.vdot(want, got) / np.linalg.norm(want) / np.linalg.norm(got),
        (want.argmax(-1) == got.argmax(-1)).mean(),
    )
    ours = opdef.verify(before, after, inputs, min_cosine=0).accuracy.outputs[0][2:]
    print("  opdef      ", *(f"{figure:.8g}" for figure in ours))
    print("  onnxruntime", *(f"{figure:.8g}" for figure in theirs))
    return np.allclose(ours, theirs, 1e-6, 0)


def layers(before, after):
    """Each weighted layer of the original, with the converted model's tensor that sets its scale."""
    converted = {tensor.name for tensor in after.graph.initializer}
    weights = {tensor.name for tensor in before.graph.initializer}
    for node in before.graph.node:
        if node.op_type in ("Conv", "MatMul", "Gemm") and (weight := node.input[1]) in weights:
            yield node.name, next(name for name in (f"{weight}_scale", weight) if name in converted)


def named_first(before, after, tensor_name, inputs):
    model = onnx.load(after)
    [tensor] = [one for one in model.graph.initializer if one.name == tensor_name]
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(array * array.dtype.type(3), tensor_name))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "spoilt.onnx"))
        return opdef.verify(before, path, inputs, min_cosine=0).accuracy.layers[0].node


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PAIRS))
    parser.add_argument("--spoilt", type=int, default=4, help="how many layers to spoil, one at a time")
    arguments = parser.parse_args()
    for name in arguments.names:
        before, after, inputs = models.model(PAIRS[name]), models.model(name), models.inputs(PAIRS[name])
        print(f"{name}: largest absolute and relative error, cosine, top-1")
        print("  the table", "matches" if table_matches(before, after, inputs) else "DOES NOT MATCH")
        found = list(layers(onnx.load(before), onnx.load(after)))
        for place in np.random.default_rng(0).choice(len(found), arguments.spoilt, replace=False):
            layer, tensor = found[place]
            first = named_first(before, after, tensor, inputs)
            print(
                f"  spoilt {layer}:", "named first" if first == layer else f"MISSED, for {first}", flush=True
            )


if __name__ == "__main__":
    main()
