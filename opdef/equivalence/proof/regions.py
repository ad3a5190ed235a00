"""The nodes behind each pair of values that was not proved equal, back to the values that were."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdef.equivalence.proof.attempt import Attempt
from opdef.equivalence.proof.builder import EFFECT
from opdef.equivalence.proof.numbering import Numbering
from opdef.equivalence.proof.results import Boundary, Cause, ConstantDifference, Pair, Region
from opdef.equivalence.proof.rounding import carries_elements, sharp_operands
from opdef.equivalence.proof.terms import CHUNK, Tensor, bits, dtype_name, is_float
from opdef.equivalence.walks import blocks_around, with_inner
from opdef.graph.ir import Node, Value, reads
from opdef.registry.text import first_few

_WIDENINGS = 6  # how often an input that only one side reads is traced further back
_NEAR = 3  # how many nodes behind one input another is looked for
_MAX_PAIRS = 1 << 16  # of constants, among which those that differ are looked for

Twins = dict[Hashable, list[Value]]


class Regions:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.sides = attempt.before, attempt.after
        self.order = {value: index for side in self.sides for index, value in enumerate(side.tensors)}
        self.twins: tuple[Twins, Twins] = {}, {}
        for side, twins in zip(self.sides, self.twins, strict=True):
            for value, tensor in side.tensors.items():
                if not tensor.is_const or (value.producer is None and value.weight is None):
                    twins.setdefault(attempt.key(tensor), []).append(value)

    def all(self) -> list[Region]:
        attempt = self.attempt
        pairs = [Pair(attempt.cuts[value], value) for value in attempt.made]
        ends: dict[Hashable, list[Pair]] = {}
        for pair in dict.fromkeys([*pairs, *attempt.unequal()]):
            together = pair.before.producer, pair.after.producer, pair.after in attempt.made
            ends.setdefault(together if all(together[:2]) else pair, []).append(pair)
        regions = [self._behind(outputs) for outputs in ends.values()]
        regions.sort(key=lambda region: max(self.order[pair.after] for pair in region.outputs))
        inside = {node for region in regions for node in with_inner(region.nodes)}
        regions = [r for r in regions if not (r.path and r.path[-1][0] in inside)]
        for side, needs in enumerate(attempt.unmet()):
            for need in needs:
                if need.node not in inside:
                    inside.add(need.node)
                    regions.append(self._failure(side, need.node, need.condition[0] == EFFECT))
        return regions

    def _failure(self, side: int, node: Node, is_effect: bool) -> Region:
        risk = "has a side effect that was not matched" if is_effect else "might fail where BEFORE runs"
        reason = f"{node.type} {node.label!r} {risk}"
        if side == 0:
            return Region((node,), (), (), (), "failure", reason)
        return Region((), (node,), (), (), "failure", reason, path=blocks_around(node))

    def _behind(self, outputs: Sequence[Pair]) -> Region:
        # A cut is assumed only after the region that ends there, so no later value can be an input.
        cut = [self.order[pair.after] for pair in outputs if pair.after in self.attempt.made]
        limit = min(cut, default=len(self.order))
        passed: set[Hashable] = set()
        best, most = None, 0.0  # a wider region is better only if it has no more inputs than this
        for _ in range(_WIDENINGS):
            walks = [self._walk(side, [pair[side] for pair in outputs], limit, passed) for side in (0, 1)]
            inputs = walks[0].inputs | walks[1].inputs
            lone = walks[0].inputs.keys() ^ walks[1].inputs.keys()
            # What is computed from a lone input is not free beside it, so such a region must grow.
            tied = [
                key for key, pair in inputs.items() if lone and not lone.isdisjoint(self._just_behind(pair))
            ]
            if best is None or (not lone and len(inputs) <= most):
                best, most = walks, math.inf if tied else len(inputs)
            computed = [key for key in (*lone, *tied) if all(value.producer for value in inputs[key])]
            if not computed:
                break
            passed.add(max(computed, key=lambda key: self.order[inputs[key].before]))
        assert best is not None
        first, second = best
        boundary = first.inputs | second.inputs
        boundary |= {
            key: Pair(first.inputs[key].before, second.inputs[key].after)
            for key in first.inputs
            if key in second.inputs
        }
        # Two values of one side can have the same term. Each is an input, paired like the first.
        pairs = [*boundary.values()]
        pairs += [Pair(value, boundary[key].after) for value, key in first.stops.items()]
        pairs += [Pair(boundary[key].before, value) for value, key in second.stops.items()]
        nodes = [
            tuple(sorted(walk.nodes, key=lambda node: self.order[node.output_values[0]])) for walk in best
        ]
        constants = tuple(self._constants(first, second))
        cause, reason = self._cause(nodes, constants, first, second)
        path = blocks_around(outputs[0].after.producer)
        inputs_ = tuple(map(self._boundary, dict.fromkeys(pairs)))
        region = Region(nodes[0], nodes[1], inputs_, tuple(outputs), cause, reason, constants, path)
        if first.unbound or second.unbound:
            name = (first.unbound + second.unbound)[0].name
            return replace(
                region, cause="failure", reason=f"the other model has nothing that matches {name!r}"
            )
        return region

    def _just_behind(self, pair: Pair) -> Iterator[Hashable]:
        """The keys of the values that a pair is computed from, by a few nodes in either model."""
        for side, end in zip(self.sides, pair, strict=True):
            values = {end}
            for _ in range(_NEAR):
                values = {one for value in values if value.producer for one in reads(value.producer)}
                keys = (self.attempt.key(side.tensors[value]) for value in values if value in side.tensors)
                yield from (key for key in keys if key != self.attempt.key(side.tensors[end]))

    def _walk(self, side: int, ends: list[Value], limit: int, passed: set[Hashable]) -> _Walk:
        """Ahead of a step or singular op, an input must also be rounded alike in both models."""
        own, other, reals = self.sides[side], self.sides[1 - side], self.attempt.reals
        walk, seen = _Walk(), set()
        waiting = [(value, False, side == 0 or value not in self.attempt.made) for value in ends]
        while waiting:
            value, strict, may_stop = waiting.pop()
            if (value, strict) in seen or value not in own.tensors:
                continue
            seen.add((value, strict))
            tensor, node = own.tensors[value], value.producer
            key = self.attempt.key(tensor)
            if may_stop and key not in passed and (side == 0 or self.order[value] < limit):
                twins = self.twins[1 - side].get(key, [])[:16]
                twins = alike = [one for one in twins if side == 1 or self.order[one] < limit]
                if strict and twins:
                    rounding = reals.rounding(tensor.term)
                    alike = [one for one in twins if reals.rounding(other.tensors[one].term) == rounding]
                walk.rounded |= bool(twins) and not alike
                if alike or (twins and node is None):
                    twin = (alike or twins)[0]
                    walk.inputs.setdefault(key, Pair(value, twin) if side == 0 else Pair(twin, value))
                    walk.stops[value] = key
                    continue
            if node is None:
                if value.weight is None and tensor.term.op != "weight":
                    walk.unbound.append(value)
                continue
            walk.nodes[node] = None
            walk.stops.pop(value, None)
            singular = sharp_operands(own, node)
            steps = node.has("step") or (node.has("cast", "picks") and not is_float(tensor.dtype))
            carries = strict and carries_elements(own, node)
            waiting += [(one, steps or carries or one in singular, True) for one in reads(node)]
        walk.stops = {value: key for value, key in walk.stops.items() if value.producer not in walk.nodes}
        walk.inputs = {key: pair for key, pair in walk.inputs.items() if key in walk.stops.values()}
        for value, key in reversed(walk.stops.items()):
            walk.inputs[key] = walk.inputs[key]._replace(**{Pair._fields[side]: value})
        walk.constants = _constants_read(own, walk.nodes, ends)
        return walk

    def _boundary(self, pair: Pair) -> Boundary:
        tensor = self.sides[0].tensors[pair.before]
        contents = tuple(tensor.array.flat) if tensor.is_known else None
        return Boundary(*pair, tensor.dtype, tensor.shape, contents)

    def _constants(self, first: _Walk, second: _Walk) -> Iterator[ConstantDifference]:
        """Constants that only one side has, paired by name, or else by the op and slot that read them."""
        if len(first.constants) * len(second.constants) >= _MAX_PAIRS:
            return
        olds, news = ({tensor.term for _, tensor in walk.constants.values()} for walk in (first, second))
        for value, (use, own) in first.constants.items():
            fitting = []
            for other, (their_use, theirs) in second.constants.items():
                same_use = their_use == use and own.term not in news and theirs.term not in olds
                same_type = (theirs.shape, dtype_name(theirs.dtype)) == (own.shape, dtype_name(own.dtype))
                if (other.name == value.name or same_use) and same_type and theirs.term is not own.term:
                    fitting.append((other.name, theirs))
            if fitting:
                name, theirs = min(fitting, key=lambda choice: choice[0] != value.name)
                yield ConstantDifference(value.name, name, *_largest_gap(own.array, theirs.array))

    def _cause(
        self, nodes: list[tuple[Node, ...]], constants: Sequence[ConstantDifference], *walks: _Walk
    ) -> tuple[Cause, str]:
        if any(walk.rounded for walk in walks):
            return "rounding", "it is rounded in another way ahead of a step or singular op"
        ops = [
            [node.type for node in side if not all(own.tensors[v].is_const for v in node.output_values)]
            for side, own in zip(nodes, self.sides, strict=True)
        ]
        folded = {
            value.name
            for walk in walks
            for value, (_, x) in walk.constants.items()
            if value.producer and x.term in self.attempt.workspace.terms.rounded
        }
        if constants and all(
            folded & {one.before_name, one.after_name} and _is_near(one) for one in constants
        ):
            return "rounding", f"a constant is computed with other rounding: {constants[0]}"
        if constants and ops[0] == ops[1]:
            return "constant", str(constants[0])
        if ops[0] == ops[1]:
            return "structure", "the ops are the same, but their attributes or operands are not"
        old, new = (first_few(types, 6) or "no op" for types in ops)
        return "structure", f"no rule relates {old} to {new}"


class _Walk:
    """What lies between one model's ends of a region and the values that match again."""

    def __init__(self) -> None:
        self.nodes: dict[Node, None] = {}
        self.inputs: dict[Hashable, Pair] = {}
        self.stops: dict[Value, Hashable] = {}
        self.unbound: list[Value] = []  # inputs of the model, or of a loop, that the other side lacks
        self.constants: dict[Value, tuple[Hashable, Tensor]] = {}
        self.rounded = False


def _is_near(constant: ConstantDifference) -> bool:
    return isinstance(constant.before, float) and math.isclose(constant.before, constant.after, rel_tol=2**-7)


def _constants_read(side: Numbering, nodes: dict[Node, None], ends: list[Value]) -> dict[Value, Any]:
    uses: dict[Value, Hashable] = dict.fromkeys(ends, "result")
    for node in with_inner(nodes):
        if not all(value in side.tensors and side.tensors[value].is_const for value in node.output_values):
            uses |= {value: (node.type, slot) for slot, values in node.inputs.items() for value in values}
    tensors = {value: side.tensors[value] for value in uses if value in side.tensors}
    return {value: (uses[value], tensor) for value, tensor in tensors.items() if tensor.is_const}


def _largest_gap(a: Any, b: Any) -> tuple[tuple[int, ...], Any, Any, int]:
    """Where two arrays of one shape differ most, their elements there, and how many elements differ."""
    place, largest, differing = 0, -1.0, 0
    for start in range(0, a.size, CHUNK):
        one, other = a.flat[start : start + CHUNK], b.flat[start : start + CHUNK]
        unequal = np.flatnonzero(bits(one) != bits(other))
        differing += len(unequal)
        gaps = np.ones(len(unequal))
        if a.dtype.kind in "iuf":
            gaps = np.nan_to_num(abs(one[unequal].astype(float) - other[unequal].astype(float)), nan=np.inf)
        if len(gaps) and gaps.max() > largest:
            place, largest = start + int(unequal[gaps.argmax()]), gaps.max()
    index = tuple(map(int, np.unravel_index(place, a.shape)))
    return index, _plain(a[index]), _plain(b[index]), differing


def _plain(element: Any) -> Any:
    """A float as the shortest decimal that names it in its own dtype."""
    return float(str(element)) if isinstance(element, np.floating) else np.asarray(element).item()
