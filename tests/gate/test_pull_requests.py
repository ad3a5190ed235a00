import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import yaml

from opdef.gate import validate
from support.cpp_passes import RELU, conv_pass, legacy_pass
from support.opdef_files import COMPAT, DATA, bundled_text, write
from support.shared import ROOT
from support.text_models import cli

GROUPS = '  attrs {\n    name: "groups"\n    type: INT\n  }\n'
SETTINGS = '[tool.opdef]\npaths = ["compat"]\nagainst = "yaml"\nguards = ["passes"]\n'


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *map(str, arguments)], check=True, capture_output=True)


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def opdef(*arguments, status=0):
    run = cli("validate", *arguments)
    assert run.exit_code == status, run.output
    return run


def found(*arguments, status=0):
    findings = json.loads(opdef(*arguments, "--format", "json", status=status).stdout)["findings"]
    return [(finding["rule"], finding["path"], finding["item"]) for finding in findings]


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A small, clean framework with one commit."""
    root = tmp_path / "my framework"
    shutil.copytree(DATA / "paddle_yaml", root / "yaml")
    for op in ("conv2d", "relu"):
        write(root / "compat", f"{op}.pbtxt", bundled_text(op))
    for name in ("a", "b"):
        write(root / "passes", f"{name}.cc", conv_pass(f"{name}_pass"))
    write(root / "passes", "c.cc", legacy_pass("relu", RELU))
    write(root, "pyproject.toml", SETTINGS + 'ignore = ["stale-extra"]\n')
    monkeypatch.chdir(root)
    for command in ("init -b main", "add .", "commit -m first"):
        git(*command.split())
    return root


def test_a_new_attribute_annotates_its_file_and_every_guard_until_they_are_mended(repo, monkeypatch):
    assert opdef("--base", "main", "--strict").stdout == ""
    replace(repo / "yaml/ops.yaml", "int groups=1", "int groups=1, float gain=1.0f")
    monkeypatch.chdir(repo / "passes")
    lines = opdef("--base", "main", "--format", "github", status=1).stdout.splitlines()
    places = [re.match(r"::error file=(.*),line=(\d+),.*::\1:\2: .*'gain'", line)[1] for line in lines[:-1]]
    assert places == ["compat/conv2d.pbtxt", "passes/a.cc", "passes/b.cc"]
    assert re.match(r"::notice .*'gain' added.*passes/a\.cc:2: a_pass.*passes/b\.cc:2: b_pass", lines[-1])
    (run,) = json.loads(opdef("--format", "sarif", status=1).stdout)["runs"]
    assert [
        r["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for r in run["results"]
    ] == places
    assert all(rule["help"]["text"] for rule in run["tool"]["driver"]["rules"])

    opdef("--fix", status=1)
    for name in ("a", "b"):
        write(repo / "passes", f"{name}.cc", conv_pass(f"{name}_pass", "gain"))
    opdef("--base", "main", "--strict")


def test_moving_an_item_to_extra_warns_and_lists_the_passes(repo):
    write(
        repo / "compat",
        "conv2d.pbtxt",
        bundled_text("conv2d").replace(GROUPS, "") + f"extra {{\n{GROUPS}}}\n",
    )
    assert found("--strict") == []
    (finding,) = validate("compat/conv2d.pbtxt", guards="passes", base="HEAD")
    assert (finding.rule, finding.severity, finding.item) == ("def-to-extra", "warning", "groups")
    assert '"groups"' in (repo / finding.path).read_text().splitlines()[finding.line - 1]
    assert finding.message.endswith("a_pass, b_pass")
    replace(repo / "pyproject.toml", "guards", 'base = "main"\nguards')
    assert "  passes/b.cc:2: b_pass (guard)\n" in opdef("--strict", status=1).stdout


def test_a_changed_default_warns_with_or_without_a_file(repo):
    replace(repo / "yaml/ops.yaml", "int groups=1", "int groups=2")
    replace(repo / "yaml/ops.yaml", "align_corners=true", "align_corners=false")
    assert found("--base", "main") == [
        ("changed-default", "compat/conv2d.pbtxt", "groups"),
        ("changed-default", "yaml/ops.yaml", "align_corners"),
    ]


def test_a_missing_revision_says_how_to_fetch_it(repo, tmp_path, monkeypatch):
    assert "git fetch origin dev:refs/remotes/origin/dev" in opdef("--base", "origin/dev", status=2).stderr
    assert "no revision" in opdef("--base=--output=x", status=2).stderr
    git("commit", "--allow-empty", "-m", "second")
    git("clone", "--depth", "1", repo.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    assert re.search(
        "shallow.*git fetch --unshallow.*fetch-depth: 0", opdef("--base", "HEAD~1", status=2).stderr
    )
    shutil.rmtree(".git")
    assert "not in a git repository" in opdef("--base", "main", status=2).stderr


def test_a_baseline_holds_back_old_findings_while_lines_move(repo, monkeypatch):
    faulty = conv_pass("a_pass").replace('.AddAttr("groups").End()', "")
    write(repo / "passes", "a.cc", faulty)
    replace(repo / "pyproject.toml", "guards", 'require-all = true\nbaseline = "known.json"\nguards')
    assert "--update-baseline" in opdef(status=2).stderr
    assert "recorded" in opdef("--baseline", "known.json").stderr
    assert json.loads((repo / "known.json").read_text())["version"] == 1

    write(repo / "passes", "a.cc", "// moved\n\n" + faulty)
    monkeypatch.chdir(repo / "compat")
    assert found("--fix") == []
    assert len(list((repo / "compat").iterdir())) == 2
    monkeypatch.chdir(repo)
    write(repo / "passes", "b.cc", faulty)
    assert found(status=1) == [("guard-missing-item", "passes/b.cc", "groups")]
    opdef("--update-baseline")
    write(repo / "passes", "b.cc", faulty * 2)
    assert len(found(status=1)) == 2


def test_a_baseline_follows_a_renamed_file_but_not_a_copy(repo):
    replace(repo / "passes/a.cc", '.AddAttr("groups").End()', "")
    opdef("--baseline", "known.json")
    (repo / "passes/a.cc").rename(repo / "passes/卷积 pass.cc")
    assert found("--baseline", "known.json") == []
    shutil.copy(repo / "passes/卷积 pass.cc", repo / "passes/copy.cc")
    assert len(found("--baseline", "known.json", status=1)) == 1
    opdef("--baseline", "known.json", "--update-baseline")
    text = (repo / "known.json").read_text(encoding="utf-8")
    assert "passes/卷积 pass.cc" in text
    assert "a.cc" not in text


def test_updating_a_baseline_from_some_files_keeps_what_it_says_of_the_rest(repo):
    for name in ("a", "b"):
        replace(repo / f"passes/{name}.cc", '.AddAttr("groups").End()', "")
    opdef("--baseline", "known.json", "--require-all")
    write(repo / "passes", "a.cc", conv_pass("a_pass"))
    opdef("--baseline", "known.json", "--update-baseline", "--guards", "passes/a.cc")
    assert list(json.loads((repo / "known.json").read_text())["files"]) == ["(no file)", "passes/b.cc"]


def test_the_base_revision_is_read_from_where_the_files_then_stood(repo):
    moved = bundled_text("conv2d").replace(GROUPS, "") + f"extra {{\n{GROUPS}}}\n"
    write(repo / "compat", "conv2d.pbtxt", moved)
    git("commit", "-am", "second")
    (repo / "compat").rename(repo / "算子 defs")
    git("mv", "yaml", "schemas")
    replace(repo / "schemas/ops.yaml", "align_corners=true", "align_corners=false")
    assert found("算子 defs", "--against", "schemas", "--base", "HEAD") == [
        ("changed-default", "schemas/ops.yaml", "align_corners")
    ]


def test_the_base_revision_of_a_renamed_snapshot_is_read_in_a_worktree(repo, tmp_path, monkeypatch):
    assert cli("snapshot", "yaml", "-o", "old.json").exit_code == 0
    for command in ("add .", "commit -m second", "worktree add ../other"):
        git(*command.split())
    monkeypatch.chdir(tmp_path / "other")
    git("mv", "old.json", "new.json")
    replace(
        tmp_path / "other/new.json", '"groups","type":"INT","default":1', '"groups","type":"INT","default":2'
    )
    assert ("changed-default", "compat/conv2d.pbtxt", "groups") in found(
        "--against", "new.json", "--base", "main"
    )


@pytest.mark.parametrize("path", ["acme.json", "known.json", "pyproject.toml", "compat/facts.toml"])
def test_the_hook_fires_on_every_file_that_the_findings_depend_on(repo, path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    write(repo, "acme.json", '{"format": "opdef-snapshot", "version": 1, "ops": []}')
    write(repo / "compat", "facts.toml", "version = 1")
    replace(repo / "pyproject.toml", "guards", 'schemas = ["acme.json"]\nbaseline = "known.json"\nguards')
    opdef("--update-baseline")
    replace(repo / "passes/a.cc", '.AddAttr("groups").End()', "")
    assert re.search(hook["files"], path)
    assert found("--changed", "package.json") == []
    assert found("--changed", path, status=1) == [("guard-missing-item", "passes/a.cc", "groups")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a baseline"),
        ('{"format": "opdef-baseline", "version": 2}', "version 2 is unknown"),
        ('{"format": "opdef-baseline", "version": 1, "files": {"a": [1]}}', "list of strings"),
    ],
)
def test_a_bad_baseline_is_refused_and_kept(repo, text, cause):
    path = write(repo, "known.json", text)
    assert cause in opdef("--baseline", path, "--update-baseline", status=2).stderr
    assert path.read_text() == text


def test_a_version_1_baseline_opens(tmp_path):
    text = '{"format": "opdef-baseline", "version": 1, '
    text += '"files": {"ops/relu.pbtxt": ["missing-item relu inputs:X"]}}'
    write(tmp_path / "ops", "relu.pbtxt", 'type: "relu" def {}')
    assert [f.item for f in validate(tmp_path / "ops", baseline=write(tmp_path, "b.json", text))] == ["Out"]


@pytest.mark.parametrize("configured", [True, False])
def test_the_hook_fires_on_yaml_and_passes_but_not_on_other_files(repo, configured):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert hook["entry"] == "opdef validate --changed"
    if not configured:
        write(repo, "pyproject.toml", '[tool.opdef]\nignore = ["stale-extra"]')
    write(repo / "models", "config.pbtxt", 'name: "resnet"\ninput [ { name: "x" } ]')
    write(repo, "main.cc", "int main() {}")
    git("add", ".")
    replace(repo / "yaml/ops.yaml", "(Tensor x)", "(Tensor x, float cap = 6.0f)")
    replace(repo / "passes/a.cc", '.AddAttr("groups").End()', "")
    replace(repo / "compat/conv2d.pbtxt", '"Filter"', '"Filters"')
    assert found("--changed", "models/config.pbtxt", "main.cc") == []
    for path, finding in {
        "yaml/ops.yaml": ("missing-item", "compat/relu.pbtxt", "cap"),
        "passes/a.cc": ("guard-missing-item", "passes/a.cc", "groups"),
        "compat/conv2d.pbtxt": ("missing-item", "compat/conv2d.pbtxt", "Filter"),
    }.items():
        assert re.search(hook["files"], path)
        findings = found("--changed", path, "models/config.pbtxt", status=1)
        assert finding in findings
        assert not any("config" in place for _, place, _ in findings)


def protoc(text):
    """The bytes that C++ protobuf reads from OpDef text, or None if it refuses."""
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", "--encode=opdef.v1.OpDef"]
    run = subprocess.run([*command, "op_def.proto"], input=text, capture_output=True, check=False)
    return None if run.returncode or run.stderr else run.stdout


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("  ", "\u3000"),
        lambda text: text.replace("name: ", "name:\xa0"),
        lambda text: text.replace("def {\n", "def { # 说明\n").replace("\n", "\r"),
    ],
    ids=["mark", "ideographic space", "no-break space", "CR"],
)
def test_text_that_cpp_protobuf_misreads_is_a_warning_that_fix_mends(tmp_path, spoil):
    clean = "# 全角\u3000空格\n" + bundled_text("relu")
    path = write(tmp_path, "relu.pbtxt", spoil(clean))
    assert protoc(path.read_bytes()) is None
    assert [(f.rule, f.severity) for f in validate(path)] == [("unportable-text", "warning")]
    assert validate(path, fix=True) == []
    assert "全角\u3000空格" in path.read_text("utf-8")
    assert protoc(path.read_bytes()) == protoc(clean.encode()) != None  # noqa: E711
    assert validate(write(tmp_path, "Relu.pbtxt", spoil(bundled_text("Relu", "onnx")))) == []


def test_a_comment_must_not_end_the_raw_string_that_paddle_pastes_it_into(tmp_path):
    path = write(tmp_path, "relu.pbtxt", '# "max(x, 0)"\n' + bundled_text("relu"))
    assert [(f.rule, f.line, f.column) for f in validate(path)] == [("unportable-text", 1, 12)]
    assert validate(path, fix=True) == []


def test_cpp_protobuf_reads_every_bundled_paddle_file(tmp_path):
    schema = 'syntax = "proto2"; import "op_def.proto"; message All { repeated opdef.v1.OpDef op = 1; }'
    write(tmp_path, "all.proto", schema)
    text = b"".join(b"op {\n%s}\n" % path.read_bytes() for path in (COMPAT / "paddle").iterdir())
    command = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        f"-I{ROOT / 'proto'}",
        f"-I{tmp_path}",
        "--encode=All",
    ]
    run = subprocess.run([*command, "all.proto"], input=text, capture_output=True, check=True)
    assert run.stderr == b""
    assert b"conv2d" in run.stdout


@pytest.mark.parametrize("call", ["fsync", "link", "replace"])
@pytest.mark.parametrize("turn", [1, 2, 3])
def test_ctrl_c_during_fix_leaves_all_files_old_or_all_new(tmp_path, monkeypatch, call, turn):
    old = {f"{op}.pbtxt": f'type: "{op}"\ndef {{\n}}\n' for op in ("abs", "exp", "tanh")}
    for name, text in old.items():
        write(tmp_path, name, text)
    real, turns = getattr(os, call), iter(range(1, 100))

    def interrupted(*arguments, **options):
        real(*arguments, **options)
        if next(turns) == turn:
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(os, call, interrupted)
            opdef(tmp_path, "--fix", status=130)
    finally:
        signal.signal(signal.SIGINT, previous)
    now = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert now.keys() == old.keys()
    assert now == old or validate(tmp_path) == []
