import runpy
from pathlib import Path

import numpy as np
import pytest

from support.onnx_rewrites import feeds, graph, session, weights

SPATIAL = [0, 0, 1, 2, 0, 0, 0, 1]


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[3] / "examples" / "onnxscript_guard.py"))


def test_the_example_folds_one_pad_and_says_why_not_the_other(example, capsys):
    example["main"]()
    assert capsys.readouterr().out.splitlines() == [
        'left Pad alone: mode is "reflect"; the guard accepts "constant"',
        "onnxscript: Conv Pad Conv Mul",
        "agrees: True",
        "opdef: Conv Pad Conv",
    ]


@pytest.mark.parametrize(
    ("pad", "pads", "attrs", "cause"),
    [
        ("x, p, zero", SPATIAL, "<strides = [2, 1]>", None),
        ("x, p, one", SPATIAL, "", "constant_value is 1.0"),
        ('x, p, "", axes', SPATIAL, "", "axes is present"),
        ('x, p, "", last', [1, 1], "", "axes is present"),
        ("x, p", [1, 0, 0, 0, 0, 0, 0, 0], "", "height and width alone"),
        ("x, p", SPATIAL, '<auto_pad = "SAME_UPPER">', "auto_pad is"),
    ],
)
def test_the_guards_keep_the_naive_rule_right(example, capsys, pad, pads, attrs, cause):
    constants = {
        "p": pads,
        "zero": 0.0,
        "one": 1.0,
        "axes": [0, 1, 3, 2],
        "last": [3],
        "w": weights(1, 1, 2, 2),
    }
    model = graph("float[1,1,4,4] x", f"t = Pad({pad}) y = Conv{attrs}(t, w)", opset=18, **constants)
    rewritten = example["fold_pads"](model)
    assert len(rewritten.graph.node) == (2 if cause else 1)
    assert (cause or "") in capsys.readouterr().out
    for feed in feeds(model):
        np.testing.assert_allclose(
            session(rewritten).run(None, feed), session(model).run(None, feed), atol=1e-5
        )
