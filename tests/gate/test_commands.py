import json
import re
import subprocess
import sys

import onnx
import pytest
import yaml
from click.testing import CliRunner

from opdef.cli.main import main
from opdef.gate import validate
from opdef.gate.findings import RULES
from support.opdef_files import COMPAT, OWN_OPS, bundled_text, meaning, write
from support.shared import ROOT

LOST_BIAS = bundled_text("scale").replace('  attrs {\n    name: "bias"\n    type: FLOAT\n  }\n', "")
NEW_ITEM = 'def {\n  attrs {\n    name: "gain"\n    type: FLOAT\n  }\n'


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opdef(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(*arguments, status=0):
    return json.loads(opdef(*arguments, "--format", "json", status=status).stdout)


def test_each_format_gives_the_librarys_finding(tmp_path):
    write(tmp_path / "my ops, v2", "scale.pbtxt", LOST_BIAS)
    (finding,) = validate("my ops, v2")
    assert opdef("validate", "my ops, v2", status=1).stdout == f"{finding}\n"
    assert str(finding).startswith("my ops, v2/scale.pbtxt:2:1: error[missing-item] attribute 'bias'")
    assert report("validate", "my ops, v2", status=1) == {"findings": [finding._asdict()]}
    assert opdef("validate", "my ops, v2", "--format", "github", status=1).stdout == (
        f"::error file=my ops%2C v2/scale.pbtxt,line=2,col=1,title=opdef missing-item::"
        f"my ops, v2/scale.pbtxt:2: {finding.message}\n"
    )
    sarif = json.loads(opdef("validate", tmp_path / "my ops, v2", "--format", "sarif", status=1).stdout)
    ((result,), driver) = sarif["runs"][0]["results"], sarif["runs"][0]["tool"]["driver"]
    assert driver["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "missing-item"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20ops%2C%20v2/scale.pbtxt"},
        "region": {"startLine": 2, "startColumn": 1},
    }


@pytest.mark.parametrize("format_", ["text", "github"])
def test_names_stay_text(tmp_path, format_):
    write(tmp_path, "a\n::error::\x1b[31m.pbtxt", r'type: "b\n::stop-commands::\033[2J" def {}')
    lines = opdef("validate", ".", "--format", format_, status=1).stdout.splitlines()
    assert len(lines) == 2
    assert "\x1b" not in "".join(lines)


def test_settings_come_from_pyproject_and_flags_override_them(tmp_path, monkeypatch):
    write(tmp_path / "ops", "relu.pbtxt", bundled_text("relu") + 'extra { attrs { name: "old" type: INT } }')
    write(tmp_path, "pyproject.toml", '[tool.opdef]\npaths = ["ops"]\nagainst = "paddle"\nstrict = true')
    monkeypatch.chdir(tmp_path / "ops")
    assert "warning[stale-extra]" in opdef("validate", status=1).stdout
    opdef("validate", "--no-strict")
    write(tmp_path, "pyproject.toml", "[tool.opdef]\nstrikt = true")
    assert "did you mean 'strict'" in opdef("validate", status=2).stderr


def test_the_gate_imports_nothing_heavy():
    code = "import sys, opdef.cli.validate, opdef.gate; opdef.gate.validate(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", code, COMPAT / "paddle/relu.pbtxt"]
    loaded = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert not {"numpy", "onnx", "rich", "yaml", "paddle"} & set(loaded)


def test_scaffold_puts_every_item_in_def_and_never_overwrites(tmp_path):
    mine = write(tmp_path / "out", "relu.pbtxt", "mine")
    assert "already exists" in opdef("scaffold", "relu", "while", "--out", "out", status=1).stderr
    assert mine.read_text() == "mine"
    base = meaning(tmp_path / "out/while.pbtxt")
    assert [a.name for a in getattr(base, "def").attrs][:3] == ["sub_block", "is_test", "op_role"]
    assert [len(base.extra.inputs), base.extra.inputs[0].name] == [1, ""]
    opdef("validate", "out/while.pbtxt", "--fix", "--strict")
    assert "did you mean 'pool2d'" in opdef("scaffold", "abs", "pol2d", "--out", "out", status=2).stderr
    assert not (tmp_path / "out/abs.pbtxt").exists()


def test_show_gives_the_partition_defaults_and_passes():
    shown = report("show", "BatchNormalization")
    assert {row["name"]: row["default"] for row in shown["def"]}["training_mode"] == 0
    assert [row["name"] for row in shown["extra"]] == ["consumed_inputs"]
    assert shown["passes"]
    assert re.search(r"data_layout +STRING += 'NCHW'", opdef("show", "batch_norm").stdout)
    assert "did you mean 'conv2d'" in opdef("show", "conv2", status=2).stderr
    assert report("show", "Blur", "--schemas", OWN_OPS)["domain"] == "com.acme"


def test_diff_between_opsets_agrees_with_onnx():
    def items(name, opset):
        schema = onnx.defs.get_schema(name, opset)
        slots = {("inputs", p.name) for p in schema.inputs} | {("outputs", p.name) for p in schema.outputs}
        return slots | {("attrs", name) for name in schema.attributes}

    expected = set()
    for name in {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}:
        if onnx.defs.has(name, 13):
            expected |= {(name, "added", *key) for key in items(name, 21) - items(name, 13)}
            expected |= {(name, "removed", *key) for key in items(name, 13) - items(name, 21)}
        elif onnx.defs.has(name, 21):
            expected.add((name, "added", None, None))
    changes = report("diff", "onnx@13", "onnx@21", status=1)["changes"]
    found = {
        (c["op"], c["change"], c["kind"], c["item"]) for c in changes if c["change"] in ("added", "removed")
    }
    assert found == expected
    assert not any(change["breaks"] for change in changes)
    assert report("diff", "paddle", COMPAT / "paddle") == {"changes": []}


def test_diff_names_the_guards_that_a_new_def_item_breaks(tmp_path):
    text = bundled_text("BatchNormalization", "onnx")
    write(tmp_path / "old", "BatchNormalization.pbtxt", text)
    text = text.replace("def {\n", NEW_ITEM).replace("extra {", 'extra { attrs { name: "note" type: INT }')
    write(tmp_path / "new", "BatchNormalization.pbtxt", text)
    gain, note = report("diff", "old", "new", status=1)["changes"]
    assert (gain["item"], gain["touches_def"], note["item"], note["touches_def"]) == (
        "gain",
        True,
        "note",
        False,
    )
    assert gain["breaks"] == sorted(report("show", "BatchNormalization")["passes"])
    assert note["breaks"] == []


def test_snapshot_follows_a_release_in_one_command(tmp_path):
    opdef("snapshot", OWN_OPS, "-o", "old.json", "--update", "ops")
    assert (tmp_path / "old.json").read_bytes() == OWN_OPS.read_bytes()
    release = OWN_OPS.read_text().replace(
        '"attrs":[{"name":"weights"', '"attrs":[{"name":"gain","type":"INT"},{"name":"weights"'
    )
    opdef("snapshot", write(tmp_path, "release.json", release), "-o", "new.json", "--update", "ops")
    assert [attr.name for attr in getattr(meaning(tmp_path / "ops/mix.pbtxt"), "def").attrs] == [
        "weights",
        "gain",
    ]
    assert "def   attribute 'gain' (INT) added" in opdef("diff", "old.json", "new.json", status=1).stdout


def test_check_groups_the_nodes_of_one_cause_and_takes_layers(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 17, "com.acme": 2]>
        g (float[2] x) => (float[2] z) { y = com.acme.Blur(x)  z = com.acme.Blur(y) }"""
    model = write(tmp_path, "m.onnxtxt", text)
    assert "error[unknown-op] Blur 'y' and 1 more" in opdef("check", model, status=1).stdout
    assert [finding["node"] for finding in report("check", model, status=1)["findings"]] == ["y", "z"]
    opdef("check", model, "--schemas", OWN_OPS)


def test_the_hook_selects_opdef_files_and_near_misses():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    names = ["a/relu.pbtxt", "relu.PBTXT", "relu.pdtxt", "notes.txt", "model.pdmodel"]
    assert [name for name in names if re.search(hook["files"], name)] == names[:3]


def test_the_manual_lists_every_rule():
    text = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [rule for rule in RULES if f"| `{rule}` |" not in text] == []
