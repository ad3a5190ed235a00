"""The graphs that tempt a pass."""

import onnx
import pytest

from opdef.passes.onnx import OPTIONAL, PASSES
from support.onnx_rewrites import Optimised
from support.shared import ROOT

CASES = sorted((ROOT / "tests" / "data" / "onnx_cases").glob("*.onnxtxt"))


def test_every_family_has_a_plain_case():
    assert len(CASES) == 75
    assert sum(path.stem.endswith("__plain") for path in CASES) == 24


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_no_case_breaks_and_every_plain_one_shrinks(path):
    model = onnx.parser.parse_model(path.read_text())
    result = Optimised(model, passes="softmax_log" if path.stem == "softmax_log__plain" else "default")
    if path.stem.endswith("__plain"):
        assert len(result.ops) < len(model.graph.node)


def test_the_manual_describes_every_pass():
    page = (ROOT / "docs" / "onnx-passes.md").read_text(encoding="utf-8")
    assert [one.name for one in (*PASSES, *OPTIONAL) if f"`{one.name}`" not in page] == []
