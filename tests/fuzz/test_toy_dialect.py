"""A dialect from outside the package is guarded, optimised, verified and probed.

It runs in a process of its own, since a dialect stays registered.
"""

import json
import os
import subprocess
import sys

from support.shared import ROOT

SCRIPT = """
import json
from pathlib import Path

import numpy as np
import toy

import opdef
from opdef.registry import use_registry
from opdef.rewrite import ANY, GuardError, OneOf, OpCompat, Tensor, rule
from opdef.validator.probe import probe


def guard(op, **attrs):
    return OpCompat(op, inputs={"x": Tensor()}, attrs=attrs, outputs={"y": ANY})


def drop(m, new):
    return m.root.input("x")


def save(name, factor):
    nodes = [["dead", "at_least", "x", {}], ["a", "times", "x", {}], ["y", "times", "a", {"factor": factor}]]
    Path(name).write_text(json.dumps({"inputs": {"x": ["n", 2]}, "nodes": nodes, "outputs": {"y": "y"}}))
    return name


seen = {}
with use_registry(toy.REGISTRY):
    try:
        rule(guard("times"))(drop)
    except GuardError as error:
        seen["incomplete"] = str(error)
    right, wrong = (rule(guard("times", factor=answer))(drop) for answer in (OneOf(1.0), ANY))
    result = opdef.optimize(save("m.toy", 3.0), ["default", right], output="small.toy")
    seen["optimised"] = [result.verification.status, dict(opdef.load("small.toy").op_counts())]
    seen["ran"] = opdef.run(result.model, {"x": np.float32([[1, -2]])})["y"].tolist()
    seen["same"] = opdef.verify("m.toy", "m.toy").basis
    seen["other"] = opdef.verify("m.toy", save("other.toy", 4.0)).status
    try:
        opdef.optimize("m.toy", wrong)
    except opdef.VerificationError as error:
        seen["blamed"] = error.result.culprit.node
    found = [probe(one, f"findings{n}", cases=60, workers=1) for n, one in enumerate((right, wrong))]
    seen["probed"] = [[one.fired > 0, [finding.item for finding in one.findings]] for one in found]
print(json.dumps(seen))
"""


def test_a_dialect_of_three_ops_needs_no_change_to_opdef(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "examples/toy")}
    command = [sys.executable, "-c", SCRIPT]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == {
        "incomplete": "drop: the guard does not answer for these def items: attribute factor of times",
        "optimised": ["agree", {"times": 1}],
        "ran": [[3, -6]],
        "same": "identical",
        "other": "differ",
        "blamed": "y",
        "probed": [[True, []], [True, ["factor"]]],
    }
