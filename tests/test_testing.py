import re
import runpy
from pathlib import Path

import onnx
import pytest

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


def test_a_sound_closure_passes():
    result = assert_sound(lambda model: faulty_passes.right(model), cases=60, **LEAK)
    assert result.fired > 10


def test_a_target_that_never_fires_fails():
    with pytest.raises(AssertionError, match="never fired"):
        assert_sound(lambda model: model, cases=5, **LEAK)
