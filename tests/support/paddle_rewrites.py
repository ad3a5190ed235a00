"""Optimise a small Paddle model in both formats, and let Paddle say whether its results moved."""

from collections import Counter
from typing import NamedTuple

import numpy as np

import opdef
from opdef.passes import builtin_passes
from opdef.rewrite import apply_passes
from support.paddle_models import legacy_model, op, to_pir
from support.paddle_oracle import run_in_paddle


class Optimised(NamedTuple):
    ops: list  # the op types that are left, in running order
    rules: Counter
    refusals: str


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def number(value, dtype="float32", shape=(1,)):
    return np.full(shape, value, dtype)


def binary(name, x, y, out, **attrs):
    return op(f"elementwise_{name}", {"X": x, "Y": y}, out, **attrs)


def batch_norm(x, out, **attrs):
    """Its weights are those of `statistics`."""
    inputs = {"X": x, "Scale": "gamma", "Bias": "beta", "Mean": "mean", "Variance": "variance"}
    return op("batch_norm", inputs, {"Y": out, "ReserveSpace": f"{out}.reserve"}, **{"is_test": True} | attrs)


def statistics(channels, dtype="float32"):
    gamma, beta, mean, root = normal(4, channels, dtype=dtype)
    return {"gamma": gamma, "beta": beta, "mean": mean, "variance": root * root + 0.25}


def optimise(folder, ops, inputs, weights=None, *, outputs=None, dynamic=(0,), pir=True):
    """Check that results stay and that a second round finds nothing. Both formats must end with the same ops.

    `inputs` holds arrays, or is the one called x. The axes in `dynamic` are declared without a size.
    """
    inputs = inputs if isinstance(inputs, dict) else {"x": inputs}
    declared = {
        name: ([-1 if axis in dynamic else size for axis, size in enumerate(array.shape)], array.dtype)
        for name, array in inputs.items()
    }
    path = legacy_model(folder, ops, declared, weights, outputs)
    result = optimise_file(path, inputs)
    if pir:
        other = optimise_file(to_pir(path), inputs)
        # Paddle's translator spells an elementwise axis with ops of its own, and PIR has no fast bias.
        own = {"unsqueeze2", "reshape2"} | (
            {"batch_norm", "scale"} if "as fast as" in other.refusals else set()
        )
        assert not set(other.ops) - own - set(result.ops), (other, result)
    return result


def optimise_file(path, inputs):
    passes = builtin_passes("paddle")
    outcome = apply_passes(opdef.load(path), passes)
    saved = opdef.save(outcome.model, path.with_stem("optimised"))
    before, after = run_in_paddle(path, inputs), run_in_paddle(saved, inputs)
    assert list(after) == list(before)
    for name, wanted in before.items():
        assert (after[name].shape, after[name].dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            tolerance = {2: 2e-3, 4: 1e-5, 8: 1e-12}[wanted.itemsize]
            np.testing.assert_allclose(after[name], wanted, rtol=0, atol=tolerance * size)
        else:
            np.testing.assert_array_equal(after[name], wanted)
    assert apply_passes(opdef.load(saved), passes).rewrites == []
    return Optimised(
        [node.type for node in outcome.model.graph.walk()],
        Counter(rewrite.rule for rewrite in outcome.rewrites),
        "\n".join(map(str, outcome.refusals)),
    )
