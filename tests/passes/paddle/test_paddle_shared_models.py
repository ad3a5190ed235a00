import shutil
from importlib.resources import files

import numpy as np
import pytest

import opdef
from opdef.passes import builtin_passes, find_passes
from opdef.registry import current_registry, use_registry
from opdef.rewrite import GuardError, apply_passes
from support.paddle_oracle import run_in_paddle
from support.shared import SHARED, needs_shared

FOLDERS = sorted(path.parent for path in SHARED.glob("paddle/*/*/outputs.npz"))
BATCH_NORMS = {"ocr_cls.legacy": 35, "ocr_det.legacy": 49}


@needs_shared
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_an_optimised_model_is_right_in_paddle_and_final(tmp_path, folder):
    passes = builtin_passes("paddle")
    outcome = apply_passes(opdef.load(folder), passes)
    path = opdef.save(
        outcome.model, tmp_path / ("model.json" if folder.suffix == ".pir" else "model.pdmodel")
    )
    outputs = run_in_paddle(path, dict(np.load(folder / "inputs.npz")))
    for name, wanted in np.load(folder / "outputs.npz").items():
        np.testing.assert_allclose(outputs[name], wanted, rtol=0, atol=1e-4, strict=True)
    assert apply_passes(outcome.model, passes).rewrites == []
    assert apply_passes(opdef.load(path), passes).rewrites == []
    if folder.name in BATCH_NORMS:
        assert sum(rewrite.rule == "fold_conv_bn" for rewrite in outcome.rewrites) == BATCH_NORMS[folder.name]
        assert "batch_norm" not in outcome.model.op_counts()


def test_a_new_def_attribute_of_batch_norm_fails_the_folds_guard(tmp_path):
    path = shutil.copy(files("opdef.compat") / "paddle" / "batch_norm.pbtxt", tmp_path)
    text = (tmp_path / "batch_norm.pbtxt").read_text()
    (tmp_path / path).write_text(text.replace("def {", 'def {\n  attrs { name: "clip_at" type: FLOAT }', 1))
    (fold,) = find_passes("fold_conv_bn", "paddle")[0].rules
    with (
        use_registry(current_registry().layered(opdefs=[tmp_path])),
        pytest.raises(GuardError, match="clip_at"),
    ):
        fold.check()
