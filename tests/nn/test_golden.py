"""Outputs, masks and gradients that Paddle 3.3.1, PyTorch 2.13 and TensorFlow 2.22 gave."""

import json
from pathlib import Path

import numpy as np

from opdef.kernels.windows import pseudo_random_sequence
from opdef.nn import functional as F
from support.backends import assert_same

GOLDEN = Path(__file__).parents[1] / "data" / "golden"


def cases(framework):
    listed = json.loads((GOLDEN / f"{framework}.json").read_text())
    assert listed
    with np.load(GOLDEN / f"{framework}.npz") as arrays:
        for case in listed:
            prefix = case["id"] + "/"
            own = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
            print(case["id"])
            yield case["op"], case["kwargs"], own


def assert_gradient(actual, arrays):
    np.testing.assert_allclose(actual, arrays["x_grad"], rtol=1e-5, atol=1e-5, strict=True)


def check_channels_first(on, framework):
    for op, kwargs, arrays in cases(framework):
        forward, backward, x = getattr(F, op), getattr(F, op + "_grad"), arrays["x"]
        if "samples" in arrays:
            kwargs["random_samples"] = arrays["samples"]
        assert_same(on(forward, x, **kwargs), arrays["out"])
        if op == "pixel_unshuffle":
            assert_gradient(on(backward, arrays["out_grad"], **kwargs), arrays)
            continue
        out, mask = on(forward, x, **kwargs, return_mask=True)
        assert_same(out, arrays["out"])
        assert_same(mask, arrays["mask"])
        assert_gradient(on(backward, x, mask, arrays["out_grad"]), arrays)


def test_paddle(on):
    check_channels_first(on, "paddle")


def test_pytorch(on):
    check_channels_first(on, "torch")


def test_tensorflow(on):
    for _, kwargs, arrays in cases("tf"):
        edges = {"rows": arrays["rows"], "cols": arrays["cols"]}
        results = on(F.fractional_max_pool, arrays["x"], **kwargs, **edges)
        for result, key in zip(results, ("out", "rows", "cols"), strict=True):
            assert_same(result, arrays[key])
        options = {"overlapping": kwargs["overlapping"], **edges}
        assert_gradient(on(F.fractional_max_pool_grad, arrays["x"], arrays["out_grad"], **options), arrays)


def test_tensorflows_pseudo_random_sequences_follow_our_rule():
    for _, kwargs, arrays in cases("tf"):
        for edges in (arrays["rows"], arrays["cols"]) if kwargs["pseudo_random"] else ():
            ours = (pseudo_random_sequence(edges[-1], len(edges) - 1, u) for u in np.arange(0.005, 1, 0.01))
            assert any(np.array_equal(edges, sequence) for sequence in ours)
