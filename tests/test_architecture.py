import ast
import importlib
import subprocess
import sys
from collections import Counter

import pytest

import opdef
from support.shared import ROOT

LAYERS = [
    "errors", "files", "usercode", "proto", "compat", "kernels", "registry", "gate", "graph", "infermeta",
    "runtime", "dialects", "nn", "rewrite", "passes", "difftest", "equivalence", "fuzz", "audit", "validator",
    "optimizer", "report", "testing", "cli",
]  # fmt: skip


def sources():
    for folder in ("opdef", "proto", "compat", "kernels", "passes"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            parts = path.relative_to(ROOT).with_suffix("").parts
            layer = parts[1] if folder == "opdef" else folder
            if layer != "__init__":
                yield layer, path


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for layer, path in sources():
        for name in imports(path):
            top, _, rest = name.partition(".")
            target = rest.partition(".")[0]
            # The package's own names come from every layer, so only the last may use them.
            rank = LAYERS.index(target) if target in LAYERS else len(LAYERS) - 1
            if top == "opdef" and rank > LAYERS.index(layer):
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert wrong == []


def test_built_in_passes_use_the_public_rewriter_only():
    public = {f"opdef.rewrite.{name}" for name in importlib.import_module("opdef.rewrite").__all__}
    used = {name for layer, path in sources() if layer == "passes" for name in imports(path)}
    assert {name for name in used if name.startswith("opdef.rewrite")} <= public


def test_every_public_name_resolves():
    assert [getattr(opdef, name).__name__ for name in opdef.__all__] == opdef.__all__


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "onnx", "rich", "yaml", "jinja2"}),
        (
            ["validate", "compat/paddle/relu.pbtxt", "--against", "paddle"],
            {"numpy", "onnx", "yaml", "paddle"},
        ),
        (["passes", "--dialect", "paddle"], {"onnx", "onnxruntime", "paddle", "numba", "matplotlib"}),
    ],
)
def test_commands_import_only_what_they_need(arguments, unwanted):
    script = (
        "import sys; from opdef.cli.main import main; "
        f"main({arguments!r}, standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    loaded = set(run.stderr.split())
    assert "click" in loaded
    assert loaded & unwanted == set()


def comparisons(path):
    """What each comparison or `match` in a file tests against, with its line."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Compare | ast.MatchValue):
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node.value]
            yield node.lineno, [part for side in sides for part in getattr(side, "elts", [side])]
        elif isinstance(node, ast.Dict):
            yield node.lineno, node.keys if len(node.keys) > 1 else []


def test_only_a_dialects_own_code_compares_its_name():
    names = {"onnx", "paddle", "pdmodel", "pir"}
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for layer, path in sources()
        # The registry and the gate name sources of schemas, and know nothing of models.
        if layer not in ("dialects", "registry", "gate") and names.isdisjoint(path.relative_to(ROOT).parts)
        for line, parts in comparisons(path)
        if any(isinstance(part, ast.Constant) and part.value in names for part in parts)
    ]
    assert found == []


def test_one_place_starts_onnxruntime():
    calls = [
        path.name
        for _, path in sources()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("InferenceSession")
    ]
    assert len(calls) == 1


def test_the_testers_share_no_class_name():
    classes = Counter(
        node.name
        for layer, path in sources()
        if layer in ("difftest", "equivalence", "fuzz")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in classes.items() if count > 1] == []


def test_the_prover_shares_no_rewriting_logic():
    used = {name for _, path in sources() if "proof" in path.parts for name in imports(path)}
    assert used
    assert [name for name in used if name.startswith(("opdef.passes", "opdef.rewrite"))] == []
