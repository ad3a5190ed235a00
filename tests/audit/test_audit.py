import json
import re

import pytest
from click.testing import CliRunner

from opdef.cli.main import main
from support.opdef_files import COMPAT, bundled_text, write
from support.shared import SHARED, needs_shared

PLANTED = {
    "batch_norm": "trainable_statistics",  # matters only when is_test is set
    "conv2d": "groups",  # tied to the shapes
    "dropout": "is_test",
    "gaussian_random": "mean",
    "gelu": "approximate",
    "pool2d": "ceil_mode",
    "reshape2": "Shape",  # an optional input
    "scale": "bias",
    "top_k_v2": "largest",
}


def audit(*paths, status):
    result = CliRunner().invoke(main, ["audit", *map(str, paths), "--format", "json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def moved_to_extra(op, item):
    text = bundled_text(op)
    block = re.search(rf'  \w+ \{{\n    name: "{item}"\n(    .*\n)?  \}}\n', text)[0]
    text = text.replace(block, "") + "extra {\n}\n" * ("extra {" not in text)
    return text.replace("extra {\n", "extra {\n" + block)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my ops")
    for op, item in PLANTED.items():
        write(folder, f"{op}.pbtxt", moved_to_extra(op, item))
    for op in ("full_int_array", "save", "sparse_abs", "while"):
        write(folder, f"{op}.pbtxt", bundled_text(op))
    return audit(folder, status=1)


def test_exactly_the_planted_items_are_flagged(planted):
    assert [(finding["op"], finding["item"]) for finding in planted["findings"]] == list(PLANTED.items())


def test_a_finding_gives_the_place_the_values_and_the_distance(planted):
    (finding,) = (finding for finding in planted["findings"] if finding["op"] == "scale")
    before, after = finding["values"]
    assert (finding["kind"], finding["output"]) == ("attrs", "Out")
    assert finding["moved"] == pytest.approx(abs(after - before), rel=1e-4)
    assert moved_to_extra("scale", "bias").splitlines()[finding["line"] - 1] == '    name: "bias"'


def test_what_was_not_exercised_is_listed_and_a_crash_does_not_end_the_run(planted):
    gaps = {(gap["op"], gap["item"]): gap for gap in planted["not_exercised"]}
    assert {name: gap["reason"] for name, gap in gaps.items() if name[1] is None} == {
        ("full_int_array", None): "no valid call found",
        ("save", None): "it has side effects",
        ("sparse_abs", None): "no CPU kernel for dense tensors",
        ("while", None): "no valid call found",
    }
    assert "SIGSEGV" in gaps["full_int_array", None]["detail"]
    assert gaps["reshape2", "XShape"]["reason"] == "a required output"
    assert {"Seed", "fix_seed"} <= set(planted["varied"]["dropout"])


def test_no_bundled_file_lists_an_extra_item_that_matters():
    files = [path for path in sorted(COMPAT.glob("paddle/*.pbtxt")) if "extra {" in path.read_text()]
    result = audit(*files, status=0)
    assert result["findings"] == []
    assert {"batch_norm", "dropout", "fill_constant", "matmul", "reshape2"} <= result["varied"].keys()


@needs_shared
def test_paddles_own_batch_norm_file_is_flagged():
    findings = audit(SHARED / "paddle/compat/batch_norm.pbtxt", status=1)["findings"]
    (finding,) = (finding for finding in findings if finding["item"] == "trainable_statistics")
    assert (finding["output"], finding["setting"]["is_test"]) == ("Y", True)


def test_nothing_exercised_is_inconclusive():
    result = audit(COMPAT / "onnx/Relu.pbtxt", status=3)
    assert [gap["reason"] for gap in result["not_exercised"]] == ["not a Paddle op"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent", "absent: no such file or folder"),
        ("paddle", "paddle: the folder holds no OpDef file"),
        ("bad.pbtxt", "bad.pbtxt:1:1: unknown field"),
        ("relu.pbtxt", "paddle is not installed; run: pip install paddlepaddle"),
    ],
)
def test_bad_input_and_a_missing_paddle_get_one_line(tmp_path, monkeypatch, path, cause):
    write(tmp_path, "relu.pbtxt", bundled_text("relu"))
    write(tmp_path, "bad.pbtxt", "typo: 1")
    write(tmp_path / "paddle", "__init__.py", 'raise ModuleNotFoundError(name="paddle")')
    monkeypatch.syspath_prepend(tmp_path)
    result = CliRunner().invoke(main, ["audit", str(tmp_path / path)], catch_exceptions=False)
    assert result.exit_code == 2
    (line,) = result.output.splitlines()
    assert cause in line
