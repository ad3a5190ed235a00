import shutil

import pytest

from support.shared import ROOT


@pytest.fixture
def sample(tmp_path):
    """Copy one of the small exported models, and return its graph file."""

    def copy(name):
        folder = shutil.copytree(ROOT / "tests/data/paddle_formats" / name, tmp_path / name)
        return folder / ("model.json" if name.endswith(".pir") else "model.pdmodel")

    return copy
