"""`opdef run`, as a user calls it."""

import json

import numpy as np
import pytest

from opdef.runtime import dispatch, read_arrays
from support.paddle_models import legacy_model, op
from support.shared import ROOT
from support.text_models import cli

LOOP = ROOT / "tests/data/paddle_formats/while_loop.pir"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dispatch, "_REGISTERED", {})


def test_outputs_are_written_by_name():
    run = cli("run", LOOP, "--inputs", LOOP / "inputs.npz", "-o", "new folder/out.npz", "--format", "json")
    found, expected = read_arrays("new folder/out.npz"), read_arrays(LOOP / "outputs.npz")
    assert [output["name"] for output in json.loads(run.stdout)["outputs"]] == list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "input 'x' is missing"),
        (["--inputs", "absent.npz"], "absent.npz: cannot read"),
        (["--inputs", LOOP / "model.json"], "not a usable .npz file"),
        (["--inputs", "pickled.npz"], "pickled.npz: array 'x': not a usable"),
        (["--inputs", "out.npz"], "also the file of inputs"),
        (["--inputs", LOOP / "inputs.npz", "--max-iterations", 1], "; raise it with --max-iterations"),
        (["--kernels", "absent"], "cannot import absent: ModuleNotFoundError"),
    ],
)
def test_unusable_input_writes_nothing(tmp_path, arguments, message):
    np.savez("pickled.npz", x=np.array([{}]))
    run = cli("run", LOOP, "-o", "out.npz", *arguments)
    assert run.exit_code == 2
    assert message in " ".join(run.stderr.split())
    assert not (tmp_path / "out.npz").exists()


def test_a_kernel_for_an_op_of_ones_own(tmp_path):
    path = legacy_model(tmp_path, [op("shift", "x", "y", by=2)], {"x": np.float32([1, 2])})
    attrs = [{"name": "by", "type": "INT"}]
    schema = {"since": 0, "inputs": [{"name": "X"}], "outputs": [{"name": "Out"}], "attrs": attrs}
    ops = [{"domain": "paddle", "type": "shift", "newest": 0, "schemas": [schema]}]
    snapshot = {"format": "opdef-snapshot", "version": 1, "source": "mine", "ops": ops}
    (tmp_path / "ops.json").write_text(json.dumps(snapshot))
    (tmp_path / "mine.py").write_text(
        "from opdef.runtime import kernel\nkernel('shift')(lambda x, by: x + by)"
    )
    np.savez("in.npz", x=np.float32([1, 2]))
    arguments = "run", path, "--inputs", "in.npz", "-o", "out.npz", "--schemas", "ops.json"
    assert "no kernel for shift" in cli(*arguments).stderr
    assert cli(*arguments, "--kernels", "mine.py").exit_code == 0
    assert read_arrays("out.npz")["y"].tolist() == [3, 4]
