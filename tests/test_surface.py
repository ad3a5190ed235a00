"""What a program written for release 0.1.0 relies on. `support/surface.py` printed the file from it."""

import json
import subprocess
import sys

import onnx
import pytest

import opdef
from opdef.passes import find_passes
from support import surface
from support.shared import ROOT

RELEASED = json.loads((ROOT / "tests/data/surface_v1.json").read_text("utf-8"))


def accepts_old_calls(old, new):
    if old is None:
        return True
    old_positional, new_positional = ([p.rstrip("=") for p in one if p[0] != "*"] for one in (old, new))
    old_names, new_names = ({p.strip("*="): p.endswith("=") or "..." in p for p in one} for one in (old, new))
    return (
        new_positional[: len(old_positional)] == old_positional
        and all(name in new_names and new_names[name] >= optional for name, optional in old_names.items())
        and all(optional for name, optional in new_names.items() if name not in old_names)
    )


@pytest.mark.parametrize(
    ("new", "fits"),
    [(["a", "b=", "c=", "*d="], True), (["a=", "b="], True), (["b=", "a"], False), (["a", "b"], False),
     (["a", "*b="], False), (["a", "b=", "*c"], False), (["a"], False)],
)  # fmt: skip
def test_a_changed_signature_is_noticed(new, fits):
    assert accepts_old_calls(["a", "b="], new) == fits


def test_every_name_takes_the_calls_that_it_took():
    now = surface.names()
    assert [name for name in RELEASED["names"] if name not in now] == []
    changed = {
        name: now[name] for name, old in RELEASED["names"].items() if not accepts_old_calls(old, now[name])
    }
    assert changed == {}


def test_every_flag_takes_the_values_that_it_took():
    now = surface.flags()
    assert [flag for flag in RELEASED["flags"] if flag not in now] == []
    assert [flag for flag, old in RELEASED["flags"].items() if now[flag] and set(old) - set(now[flag])] == []


@pytest.mark.parametrize("command", RELEASED["json"])
def test_json_keeps_its_keys(command):
    assert set(RELEASED["json"][command]) - set(surface.json_keys(command)) == set()


@pytest.mark.parametrize("dialect", RELEASED["passes"])
def test_passes_and_rules_keep_their_names(dialect):
    for name in RELEASED["passes"][dialect]:
        (found, *_) = find_passes(name, dialect)
        assert name in (found.name, *(rule.name for rule in found.rules))


def test_a_saved_script_still_shows_its_finding():
    script = ROOT / "tests/data/reproducer_v1/reproduce.txt"
    run = subprocess.run([sys.executable, script], cwd=script.parent, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (1, "Wrong: the output is off by 0.0199.\n")


def test_a_result_gives_a_model_proto():
    result = opdef.optimize(ROOT / "examples/two_branches.onnxtxt", verify=False)
    assert isinstance(result, opdef.Result)
    onnx.checker.check_model(result.model.to_proto(), full_check=True)
