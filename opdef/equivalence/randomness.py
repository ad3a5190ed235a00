"""Random ops: handing one model's draws to the other, and comparing outputs that still vary by chance."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from opdef.equivalence.proof import Pair, Proof
from opdef.equivalence.walks import named_outputs, with_inner
from opdef.graph import MetaTensor, Model, Node, Value
from opdef.graph.conformance import is_random
from opdef.graph.ir import reads
from opdef.graph.meta import Array

SAMPLES = 24  # runs of each model
# Two samples of one distribution have a t-statistic beyond this less than once in a million times.
_SIGNIFICANT = 8
_MAX_ELEMENTS = 1 << 16


def draws(node: Node) -> bool:
    """Whether the node, or one inside it, is known to be random."""
    return any(one.op is not None and one.op.random and is_random(one) for one in with_inner([node]))


def random_outputs(model: Model) -> set[str]:
    reached: set[Value] = set()
    for node in model.graph:
        if draws(node) or (reached and not reached.isdisjoint(reads(node))):
            reached.update(node.output_values)
    return {name for name, value in named_outputs(model).items() if value in reached}


def shared_draws(proof: Proof) -> list[Pair]:
    """The results of random ops that the prover found in both models."""
    unproved = {node for region in proof.regions for node in region.before}
    return [
        pair for pair in proof.matched if all(map(_is_draw, pair)) and pair.before.producer not in unproved
    ]


def alike_draws(before: Model, after: Model) -> list[Pair]:
    """With no proof to go by: the results of random ops of the same settings, paired in order.

    An op that reads floats is left out, since a shared draw would hide every error in them. The models'
    dtypes must have been inferred.
    """

    def by_settings(model: Model) -> dict[str, list[Value]]:
        found = defaultdict(list)
        for node in model.graph:
            for value in filter(_is_draw, node.output_values):
                if node.op and all(_gives_only_sizes(one, node) for one in node.input_values):
                    names = sorted(name for kind, name in node.op.def_items if kind == "attrs")
                    settings = [node.attrs.get(name) for name in names if name != "dtype"]
                    found[repr((node.type, settings, value.meta.rank))].append(value)
        return found

    olds, news = by_settings(before), by_settings(after)
    groups = [map(Pair, olds[key], news[key]) for key in olds if len(olds[key]) == len(news[key])]
    pairs = chain.from_iterable(groups)
    return [pair for pair in pairs if not MetaTensor(pair.before.meta.shape).conflicts(pair.after.meta)]


def _is_draw(value: Value) -> bool:
    node = value.producer
    return bool(value.users and value.meta.dtype is not None and node and not node.blocks and draws(node))


def _gives_only_sizes(operand: Value, node: Node) -> bool:
    dtype = operand.meta.dtype
    return operand in node.operands("reads_shape") or (dtype is not None and dtype.kind == "i")


def stand_in(number: int) -> str:
    return f"random draw {number}"


def with_stand_ins(model: Model, drawn: Sequence[Value]) -> Model:
    """A copy that reads each of these values from a new input."""
    numbers = {value.name: number for number, value in enumerate(drawn)}
    model = model.copy()
    for value in [value for node in model.graph for value in node.output_values if value.name in numbers]:
        shape = None if value.meta.rank is None else (None,) * value.meta.rank
        model.graph.inputs.append(Value(stand_in(numbers[value.name]), MetaTensor(shape, value.meta.dtype)))
        value.replace_uses(model.graph.inputs[-1])
    return model


def distributions_differ(firsts: Sequence[Any], seconds: Sequence[Any]) -> bool:
    """Whether an output's values in many runs of each model clearly come from different distributions."""
    if not all(isinstance(one, np.ndarray) and one.dtype.kind not in "OSUc" for one in (*firsts, *seconds)):
        return False
    shapes = [{one.shape for one in runs} for runs in (firsts, seconds)]
    if len(shapes[0] | shapes[1]) > 1:
        return len(shapes[0]) == len(shapes[1]) == 1
    if not firsts[0].size:
        return False
    olds, news = (np.array([_finite(one) for one in runs]) for runs in (firsts, seconds))
    if np.ptp(olds, axis=0).any() != np.ptp(news, axis=0).any():
        return True  # only one of them is random
    # The first run only gives a direction, along which a change of sign or of order shows.
    left, right = (_summaries(runs[1:], np.sign(olds[0])) for runs in (olds, news))
    spread = np.sqrt(left.var(1, ddof=1) / left.shape[1] + right.var(1, ddof=1) / right.shape[1])
    least = 1e-3 * np.abs(left).max(1)
    return bool((np.abs(left.mean(1) - right.mean(1)) > _SIGNIFICANT * spread + least).any())


def _summaries(runs: Array, direction: Array) -> Array:
    """A few statistics of each run, one to a row."""
    by_chance = runs - runs.mean(0)
    return np.array([runs.mean(1), np.abs(runs).mean(1), by_chance.std(1), (runs * direction).mean(1)])


def _finite(array: Array) -> Array:
    """Flat, and with no more elements than the statistics need."""
    flat = array.reshape(-1)[:: array.size // _MAX_ELEMENTS + 1]
    return np.nan_to_num(flat.astype(np.float64), nan=0, posinf=0, neginf=0)
