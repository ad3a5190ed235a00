import re
import runpy
from pathlib import Path

import onnx
import pytest

from opdef.rewrite import ANY, Number, OpCompat, Tensor, rule
from opdef.testing import assert_sound
from support import faulty_passes

LEAK = {"graphs": [onnx.parser.parse_model(faulty_passes.LEAK)], "builtin_graphs": False}


def test_the_documented_example_fails_with_the_shrunk_graph(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/probing.md").read_text("utf-8")
    example = tmp_path / "test_example.py"
    example.write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(
        AssertionError, match=r"(?s)Dropout\.(training_mode|mask).* = Dropout\(.*reproduce\.py"
    ):
        runpy.run_path(str(example))["test_drop_dropout"]()


def dropping_threshold(limit):
    """No built-in graph has this pair. Softsign stays above -1, so a threshold of -1 or less does nothing."""
    softsign = OpCompat("Softsign", inputs={"input": Tensor()}, outputs={"output": ANY})
    threshold = OpCompat(
        "ThresholdedRelu",
        inputs={"X": softsign["output"]},
        attrs={"alpha": Number(at_most=limit)},
        outputs={"Y": ANY},
    )

    @rule(threshold)
    def drop_threshold(m, new):
        return m[softsign].output()

    return drop_threshold


def test_a_rule_is_probed_on_graphs_drawn_from_its_guards():
    assert assert_sound(dropping_threshold(-1.0), cases=60).fired > 5
    with pytest.raises(AssertionError, match=r"ThresholdedRelu\.alpha"):
        assert_sound(dropping_threshold(0.5), cases=100)


def test_a_sound_closure_passes():
    result = assert_sound(lambda model: faulty_passes.right(model), cases=40, **LEAK)
    assert result.fired > 10


def test_a_target_that_never_fires_fails():
    with pytest.raises(AssertionError, match="never fired"):
        assert_sound(lambda model: model, cases=5, **LEAK)
