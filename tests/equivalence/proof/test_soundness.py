"""A quick slice of benchmarks/soundness.py, and the check that each rule answers for its op."""

import random

import pytest

import opdef
from opdef.equivalence.proof import onnx, paddle, prove
from opdef.registry import current_registry
from support.mutants import refutation, trials
from support.random_programs import random_program
from support.text_models import model


@pytest.mark.parametrize("seed", range(24))
def test_no_run_refutes_a_proof_or_parts_values_with_one_term(seed):
    rng = random.Random(seed)
    for index, (before, after, proof) in enumerate(trials(rng, opdef.load(random_program(rng)), 8)):
        assert "could not follow" not in str([region.reason for region in proof.regions])
        assert not proof.proved or refutation(before, after, proof, seed, inner=not index) is None


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("y = Neg(x)", "against"),
        ("s = Constant<value_ints = [0, -1]>() y = Reshape(x, s)", "fails on {'x': (0, 2)}"),
    ],
)
def test_the_judge_can_refute(body, found):
    before, after = (
        model(f"(float[n,2] x) => (float[n,2] y) {{ {one} }}") for one in ("y = Identity(x)", body)
    )
    assert found in refutation(before, after, prove(before, before), 0)


@pytest.mark.parametrize("part", [onnx, paddle])
def test_each_rule_answers_for_every_def_item_of_its_op(part):
    left_out = {
        name: rule.unanswered(current_registry().op(*name)) for name, rule in part.RULES.table.items()
    }
    assert {name: items for name, items in left_out.items() if items} == {}
