"""How often `verify`, given no inputs, finds a counterexample for a mutant of a real architecture.

    python benchmarks/counterexamples.py [--mutants N] [--seed S] MODEL.onnx...

A mutant counts if its outputs move in onnxruntime on the model's own inputs, which are MODEL.npz, or else
the .npz files beside it. A counterexample counts if onnxruntime then shows the difference on it.
"""

import argparse
import copy
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import opdef
from support.mutants import mutant

MOVED = 1e-3  # of an output's largest value


def any_change(model, chance):
    """The prover's mutants: other ops, attributes, constants and operands."""
    model.CopyFrom(mutant(chance, opdef.load(copy.deepcopy(model))).to_proto())


def other_constant(model, chance):
    """One element, one row or all of a tensor changes."""
    graph = model.graph
    tensors = [*graph.initializer, *(a.t for n in graph.node for a in n.attribute if a.type == a.TENSOR)]
    tensor = chance.choice(tensors)
    array = numpy_helper.to_array(tensor).copy()
    place = tuple(map(chance.randrange, array.shape))[: chance.choice([0, 1, array.ndim])]
    change = chance.choice([lambda x: x * 1.02, lambda x: -x, lambda x: x * 0, lambda x: x + 1])
    array[place] = change(array[place].astype(np.float64))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def inserted_clamp(model, chance):
    graph = model.graph
    place, node = chance.choice(
        [one for one in enumerate(graph.node) if one[1].op_type in ("MatMul", "Conv")]
    )
    name, node.output[0] = node.output[0], "unclamped"
    graph.initializer.append(numpy_helper.from_array(np.float32(chance.choice([0.1, 1, 3, 6])), "clamp"))
    graph.node.insert(place + 1, helper.make_node("Min", ["unclamped", "clamp"], [name]))


MUTATIONS = [any_change, any_change, any_change, other_constant, inserted_clamp]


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
        with np.errstate(all="ignore"):
            mutation(after, chance)
        if not moved(expected, outputs(after, sets), MOVED):
            return None
    except Exception:  # the mutation does not apply, or onnxruntime refuses the result
        return None
    result = opdef.verify(before, after)
    if result.status == "differ" and result.inputs is not None and reproduces(before, after, result.inputs):
        return "counterexample"
    print(f"  seed {seed}, {mutation.__name__}: {str(result)[:500]}", flush=True)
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
