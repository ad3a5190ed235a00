"""Whole models against the outputs that Paddle gives."""

import numpy as np
import pytest

import opdef
from opdef.graph import MetaTensor, Weight
from opdef.infermeta import infer_model
from opdef.runtime import read_arrays
from support.paddle_oracle import run_in_paddle
from support.shared import SHARED, needs_shared

pytestmark = needs_shared
FOLDERS = sorted(path.parent for path in SHARED.glob("paddle/*/*/outputs.npz"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_outputs_and_inferred_shapes(folder):
    model = opdef.load(folder)
    infer_model(model)
    inner = {v.name: v for node in model.graph if not node.blocks for v in node.output_values if v.users}
    results = opdef.run(model, read_arrays(folder / "inputs.npz"), values=inner, engine="opdef")
    for name, want in read_arrays(folder / "outputs.npz").items():
        np.testing.assert_allclose(results[name], want, 1e-4, 1e-4, strict=True)
    assert not [value for name, value in inner.items() if value.meta.conflicts(MetaTensor.of(results[name]))]


@pytest.mark.parametrize("name", ["ocr_v4_rec.pdmodel", "ocr_v5_rec.json", "slanet.pdmodel"])
def test_published_graphs_with_random_weights(name, tmp_path):
    model, rng = opdef.load(SHARED / "paddle/published/graphs" / name), np.random.default_rng(0)
    inputs = {"x": rng.standard_normal((1, 3, 48, 64), np.float32)}
    with pytest.raises(opdef.errors.InputError, match="no weights file"):
        opdef.run(model, inputs, engine="opdef")
    for value in model.missing_weights:
        shape = value.meta.shape
        fan_in = np.prod(shape[1:]) if len(shape) == 4 else shape[0]
        array = (
            rng.standard_normal(shape) / np.sqrt(fan_in) if len(shape) > 1 else rng.uniform(0.5, 1.1, shape)
        )
        value.weight = Weight(array.astype(value.meta.dtype))
    results = opdef.run(model, inputs, engine="opdef")
    for name_, want in run_in_paddle(opdef.save(model, tmp_path / name), inputs).items():
        np.testing.assert_allclose(results[name_], want, 1e-3, 1e-3 * want.std(), strict=True)
