"""The graphs that tempt a pass, and the real networks that onnx bundles."""

from pathlib import Path

import onnx
import pytest

import opdef
from opdef.passes.onnx import PASSES
from support.onnx_rewrites import Optimised
from support.shared import ROOT

CASES = sorted((ROOT / "tests" / "data" / "onnx_cases").glob("*.onnxtxt"))
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def test_every_family_has_a_plain_case():
    assert len(CASES) == 75
    assert sum(path.stem.endswith("__plain") for path in CASES) == 24


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_no_case_breaks_and_every_plain_one_shrinks(path):
    model = onnx.parser.parse_model(path.read_text())
    result = Optimised(model)
    if path.stem.endswith("__plain"):
        assert len(result.ops) < len(model.graph.node)


@pytest.mark.parametrize(
    ("name", "best_peer"), [("resnet50", 123), ("densenet121", 491), ("shufflenet", 154)]
)
def test_a_real_network_shrinks_as_far_as_with_the_best_peer(name, best_peer):
    result = opdef.optimize(opdef.load(LIGHT / f"light_{name}.onnx"), verify=False)
    assert sum(1 for _ in result.model.graph.walk()) <= best_peer


def test_the_manual_describes_every_pass():
    page = (ROOT / "docs" / "onnx-format.md").read_text(encoding="utf-8")
    assert [one.name for one in PASSES if f"`{one.name}`" not in page] == []
