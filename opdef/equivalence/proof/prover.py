"""The search for a proof: first with no guesses, then case by case, then with cuts around what is left."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import numpy as np

from opdef.equivalence.proof import cuts
from opdef.equivalence.proof.attempt import Attempt, output_pairs
from opdef.equivalence.proof.cases import Case, Reach, StartAgain
from opdef.equivalence.proof.numbering import Prepared, Workspace
from opdef.equivalence.proof.regions import Regions
from opdef.equivalence.proof.results import Basis, Boundary, Cause, Pair, Proof, Region
from opdef.equivalence.walks import with_inner
from opdef.graph.ir import Model, Node, Value

MAX_CASES = 48
_ROUNDS = 4  # how often cuts that nothing bears out are dropped


def prove(before: Model, after: Model, *, avoid: Collection[Value] = (), regions: bool = True) -> Proof:
    """Compare two graphs for all inputs and sizes, without running them.

    No region ends at a value of AFTER that is in `avoid`, unless that is an output. Regions name the nodes
    of `model.inlined()`, which is the model itself unless it has local functions. Without `regions`, what is
    not proved is one region, which takes less time.
    """
    try:
        before, after = before.inlined(), after.inlined()
        if before.dialect != after.dialect or output_pairs(before, after) is None:
            return _open(before, after, "limit", "their outputs do not pair up")
        if any(
            model.callee(node) for model in (before, after) if model.functions for node in model.graph.walk()
        ):
            return _open(before, after, "limit", "a call to a local function could not be inlined")
        with np.errstate(all="ignore"):
            return _Prover(before, after, avoid).proof(regions)
    except Exception as error:  # an odd graph must be tested, not end the check
        reason = f"the prover could not follow the graph ({type(error).__name__}: {error})"
        return _open(before, after, "limit", reason)


class _Prover:
    def __init__(self, before: Model, after: Model, avoid: Collection[Value]) -> None:
        self.models, self.avoid = (before, after), set(avoid)
        self.sides = Prepared(before), Prepared(after)
        self.workspace = Workspace(before, after)

    def attempt(self, case: Case, guesses: Mapping[Value, Value] | None = None) -> Attempt:
        while True:
            with suppress(StartAgain):
                return Attempt(self.workspace, self.sides, case, guesses)

    def proof(self, cut: bool = True) -> Proof:
        attempts = [self.attempt(Case(Reach.NONE))]
        while not _holds(attempts[-1]) and attempts[-1].case.wanted:
            attempts.append(self.attempt(Case(attempts[-1].case.wanted)))
        if _holds(attempts[-1]):
            return self._in_every_case(attempts[-1], [])
        if not cut:
            return _open(*self.models, "structure", "they were not proved equal")
        # Assuming more is worth its cases only if it leaves less open.
        tried = [self._cut(attempt) for attempt in dict.fromkeys([attempts[0], attempts[-1]])]
        return self._in_every_case(*min(tried, key=lambda one: _extent(one[1])))

    def _cut(self, plain: Attempt) -> tuple[Attempt, list[Region]]:
        guesses = cuts.proposed(plain, self.avoid)
        for round_ in range(_ROUNDS):
            attempt = self.attempt(plain.case.again(), guesses) if guesses else plain
            regions = Regions(attempt).all()
            doubtful = _doubtful(attempt, regions)
            if not doubtful or round_ == _ROUNDS - 1:
                break
            guesses = {value: twin for value, twin in guesses.items() if value not in doubtful}
        return attempt, regions

    def _in_every_case(self, main: Attempt, regions: list[Region]) -> Proof:
        """Go through the cases in which a size that the proof took to be positive is 0."""
        made = {value: main.cuts[value] for value in main.made}
        ends = {pair.after for region in regions for pair in region.outputs}
        inside = {node for region in regions for node in with_inner(region.nodes)}
        identical = _is_identical(main, ends)
        waiting, empty = list(main.case.others()), []
        for index, case in enumerate(waiting):
            if index == MAX_CASES:
                empty.append(_whole(*self.models, "limit", f"over {MAX_CASES} cases of empty tensors remain"))
                break
            attempt = self.attempt(case, made)
            if attempt.vacuous or _holds(attempt, ends, inside):
                identical &= attempt.vacuous or _is_identical(attempt, ends)
                waiting += case.others()
                continue
            places = tuple(place for key in case.zero for place in main.places.get(key, ()))
            names = [_size_name(key, key in main.places) for key in case.zero]
            reason = (
                f"they were not shown to be equal when {' and '.join(names)} {'are' if names[1:] else 'is'} 0"
            )
            empty.append(_whole(*self.models, "empty", reason, places))
            if len(empty) == 4:
                break
        basis: Basis = "identical" if identical else "real arithmetic"
        matched = tuple(_matched(main))
        return Proof(basis, tuple(self.workspace.assumptions), (*regions, *empty), matched)


def _is_identical(attempt: Attempt, ends: Collection[Value]) -> bool:
    first, second = attempt.before.tensors, attempt.after.tensors
    return all(first[one] == second[other] for one, other in attempt.outputs if other not in ends)


def _holds(attempt: Attempt, ends: Collection[Value] = (), inside: Collection[Node] = ()) -> bool:
    """Whether all is proved, but for the outputs and nodes of regions."""
    if any(pair.after not in ends for pair in attempt.unequal()):
        return False
    return all(need.node in inside for needs in attempt.unmet() for need in needs)


def _extent(regions: list[Region]) -> int:
    return sum(len(region.nodes) for region in regions)


def _doubtful(attempt: Attempt, regions: list[Region]) -> set[Value]:
    """The cuts after which nothing matches, and the values between them and the end of the next region."""
    holders = {node: region for region in regions if region.outputs for node in region.after}
    ends = {pair.after for region in regions for pair in region.outputs}
    doubtful = set()
    for region in regions:
        for _, value in region.outputs:
            later = [holders.get(user) for user in value.users]
            leads_nowhere = later and all(one is not None and one is not region for one in later)
            if value in attempt.made and leads_nowhere:
                nodes = [node for one in (region, *later) if one for node in one.after]
                doubtful |= {value, *(one for node in nodes for one in node.output_values if one not in ends)}
    return doubtful


def _matched(attempt: Attempt) -> Iterable[Pair]:
    def values(model: Model) -> list[Value]:
        return [*model.graph.inputs, *(value for node in model.graph for value in node.output_values)]

    first, second = attempt.before, attempt.after
    holders = {attempt.key(first.tensors[value]): value for value in values(first.side.model)[::-1]}
    named = {value.name: value for value in values(first.side.model)}
    for value in values(second.side.model):
        tensor, namesake = second.tensors[value], named.get(value.name)
        twin = namesake if namesake and attempt.equal(first.tensors[namesake], tensor) else None
        if tensor.term.op != "unused" and (twin := twin or holders.get(attempt.key(tensor))):
            yield Pair(twin, value)


def _size_name(key: object, is_input: bool) -> str:
    if not is_input:
        return "a size that depends on the data"
    return f"axis {key[1]} of {key[0]!r}" if isinstance(key, tuple) else str(key)


def _open(before: Model, after: Model, cause: Cause, reason: str) -> Proof:
    return Proof("identical", regions=(_whole(before, after, cause, reason),))


def _whole(
    before: Model, after: Model, cause: Cause, reason: str, empty: tuple[tuple[str, int], ...] = ()
) -> Region:
    twins = {value.name: value for value in after.graph.inputs}
    shared = [value for value in before.graph.inputs if value.name in twins]
    inputs = tuple(Boundary(value, twins[value.name], value.meta.dtype, None) for value in shared)
    outputs = tuple(output_pairs(before, after) or ())
    return Region(tuple(before.graph), tuple(after.graph), inputs, outputs, cause, reason, empty=empty)
