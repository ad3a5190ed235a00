"""A quick slice of benchmarks/soundness.py, and the check that each rule answers for its op."""

import random
from functools import reduce

import pytest

import opdef
from opdef.equivalence.proof import onnx, paddle, prove
from opdef.registry import current_registry
from support.mutants import refutation, trials
from support.random_programs import END, random_program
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


@pytest.mark.parametrize("seed", range(4))
def test_slices_of_slices_are_proved_equal_only_if_python_agrees(seed):
    rng = random.Random(seed)

    def sliced(spans):
        steps = "".join(
            f"a{i} = Constant<value_ints = [{start}]>() b{i} = Constant<value_ints = [{end}]>() "
            f"c{i} = Constant<value_ints = [{step}]>() v{i + 1} = Slice(v{i}, a{i}, b{i}, , c{i}) "
            for i, (start, end, step) in enumerate(spans)
        )
        return model(f"(float[n] v0) => (float[m] y) {{ {steps} y = Identity(v{len(spans)}) }}")

    def picks(spans):
        return [list(reduce(lambda x, span: x[slice(*span)], spans, range(size))) for size in range(12)]

    proved = 0
    for _ in range(25):
        first, second = (
            (rng.choice([0, 1, 2, -2]), rng.choice([-1, 3, END]), rng.choice([1, 1, 2])) for _ in "ab"
        )
        end = rng.choice([first[1], second[1], min(first[0] + second[1], END), -2])
        merged = [(first[0] + second[0], end, first[2] * second[2])]
        if prove(sliced([first, second]), sliced(merged), regions=False).proved:
            proved += 1
            assert picks([first, second]) == picks(merged)
    assert proved
