"""How often `verify`, given no inputs, finds a counterexample for a mutant of a real architecture.

    python benchmarks/counterexamples.py [--mutants N] [--seed S] MODEL.onnx...

A mutant counts if its outputs move in onnxruntime on the model's own inputs, which are MODEL.npz, or else
the .npz files beside it. A counterexample counts if onnxruntime then shows the difference on it.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import opdef

MOVED = 1e-3  # of an output's largest value
SIBLINGS = [
    ["Add", "Sub", "Mul", "Div", "Max"],
    ["Relu", "Sigmoid", "Tanh", "Erf", "Abs", "Neg", "Sqrt", "Sin", "Cos"],
    ["Softmax", "LogSoftmax"], ["ReduceMean", "ReduceMax"], ["Less", "LessOrEqual", "Greater", "Equal"],
    ["And", "Or"], ["GlobalAveragePool", "GlobalMaxPool"],
]  # fmt: skip


def other_op(graph, chance):
    node, family = chance.choice([(n, one) for n in graph.node for one in SIBLINGS if n.op_type in one])
    node.op_type = chance.choice([op for op in family if op != node.op_type])
    return node.output[0]


def swapped_operands(graph, chance):
    node = chance.choice([n for n in graph.node if n.op_type in ("Sub", "Div", "Concat", "Where", "MatMul")])
    node.input[-2:] = node.input[-2:][::-1]
    return node.output[0]


def skipped_node(graph, chance):
    node = chance.choice([node for node in graph.node if node.input and len(node.output) == 1])
    node.CopyFrom(helper.make_node("Identity", [chance.choice(node.input)], node.output[:], node.name))
    return node.output[0]


def other_attribute(graph, chance):
    numeric = [(n, a) for n in graph.node for a in n.attribute if a.type in (a.FLOAT, a.INT, a.INTS)]
    node, attribute = chance.choice(numeric)
    if attribute.type == attribute.FLOAT:
        attribute.f *= chance.choice([0, 0.9, 10, 1000])
    elif attribute.type == attribute.INT:
        attribute.i += chance.choice([-1, 1])
    else:
        attribute.ints[:] = chance.sample(attribute.ints[:], len(attribute.ints))
    return node.output[0]


def other_constant(graph, chance):
    """One element, one row or all of a tensor changes."""
    tensors = [*graph.initializer, *(a.t for n in graph.node for a in n.attribute if a.type == a.TENSOR)]
    tensor = chance.choice(tensors)
    array = numpy_helper.to_array(tensor).copy()
    place = tuple(map(chance.randrange, array.shape))[: chance.choice([0, 1, array.ndim])]
    change = chance.choice([lambda x: x * 1.02, lambda x: -x, lambda x: x * 0, lambda x: x + 1])
    array[place] = change(array[place].astype(np.float64))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return f"{tensor.name}{list(place)}"


def inserted_clamp(graph, chance):
    place, node = chance.choice(
        [one for one in enumerate(graph.node) if one[1].op_type in ("MatMul", "Conv")]
    )
    name, node.output[0] = node.output[0], "unclamped"
    graph.initializer.append(numpy_helper.from_array(np.float32(chance.choice([0.1, 1, 3, 6])), "clamp"))
    graph.node.insert(place + 1, helper.make_node("Min", ["unclamped", "clamp"], [name]))
    return name


MUTATIONS = [
    other_op,
    swapped_operands,
    skipped_node,
    other_attribute,
    other_constant,
    other_constant,
    inserted_clamp,
]


def outputs(model, sets):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [array for inputs in sets for array in session.run(None, inputs)]


def moved(olds, news, share):
    def far(old, new):
        most = np.abs(old[np.isfinite(old)]).max(initial=0)
        return old.shape != new.shape or not np.allclose(old, new, 0, share * most, equal_nan=True)

    return any(map(far, olds, news))


def reproduces(before, after, inputs):
    olds = outputs(before, [inputs])
    try:
        return moved(olds, outputs(after, [inputs]), 1e-7)
    except Exception:  # only the original runs
        return True


def trial(before, sets, expected, seed):
    """What came of one mutant, or None if its outputs do not move."""
    chance, after = random.Random(seed), onnx.ModelProto()
    after.CopyFrom(before)
    mutation = chance.choice(MUTATIONS)
    try:
        place = mutation(after.graph, chance)
        if not moved(expected, outputs(after, sets), MOVED):
            return None
    except Exception:  # the mutation does not apply, or onnxruntime refuses the result
        return None
    result = opdef.verify(before, after)
    if result.status == "differ" and result.inputs is not None and reproduces(before, after, result.inputs):
        return "counterexample"
    print(f"  seed {seed}, {mutation.__name__} at {place}: {str(result)[:500]}", flush=True)
    return result.status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--mutants", type=int, default=100, help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    arguments, total = parser.parse_args(), Counter()
    for path in arguments.models:
        before, own = onnx.load(path), path.with_suffix(".npz")
        files = [own] if own.exists() else sorted(path.parent.glob("*.npz"))
        sets = [dict(np.load(file)) for file in files if file.stem != "outputs"]
        expected, counts, seed = outputs(before, sets), Counter(), arguments.seed << 20
        while counts.total() < arguments.mutants:
            counts.update(filter(None, [trial(before, sets, expected, seed := seed + 1)]))
        print(path, dict(counts), flush=True)
        total += counts
    print(f"{total.total()} mutants: {total['counterexample']} got a counterexample, {total['agree']} agree")
    raise SystemExit(bool(total["agree"]))


if __name__ == "__main__":
    main()
