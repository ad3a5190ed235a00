"""Testing one unproved region alone, with its inputs free."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from opdef.difftest.compare import TOLERANCE, compare
from opdef.difftest.noise import Outcome
from opdef.equivalence.aims import aims_of, varied
from opdef.equivalence.proof import Boundary, ConstantDifference, Region
from opdef.equivalence.results import OpenRegion, RegionStatus
from opdef.equivalence.side import Runner
from opdef.equivalence.trials import InputSet, Tester, Trial, says_something
from opdef.errors import OpdefError, UnsupportedError
from opdef.graph import MetaTensor, Model, Node, Value
from opdef.graph.ir import reads
from opdef.graph.sensitivity import jumps
from opdef.infermeta.polynomial import Atom, as_atom, evaluate, symbols
from opdef.rewrite.transaction import Step
from opdef.runtime.errors import Aborted
from opdef.runtime.extract import extract

# Past this share of a tensor's elements, flips are no longer put down to rounding.
MAX_FLIPS = 0.01
MAX_ELEMENTS = 1 << 24  # in one set of a region's inputs, and roughly in all of its sets together
MIN_SETS = 12
_ENDLESS = (1 << 31) - 1


class RegionTest:
    def __init__(self, region: Region, first: Runner, second: Runner) -> None:
        self.region, self._runners, self.aims = region, (first, second), aims_of(region)
        self.status: RegionStatus = "skipped"
        self.finding = ""
        self.witness: Trial | None = None  # on which it differs
        self._unmade: list[int] = []  # sizes that matter to it, but are too large to try
        self._open: list[Runner] = []
        # Boundaries that share a value are one input.
        self.inputs: dict[str, list[Boundary]] = {}
        names: dict[tuple[int, Value], str] = {}
        for boundary in (*region.inputs, *_read_only_before(region)):
            keys = (0, boundary.before), (1, boundary.after)
            name = names.get(keys[0]) or names.get(keys[1]) or f"region input {len(self.inputs)}"
            names |= dict.fromkeys(keys, name)
            self.inputs.setdefault(name, []).append(boundary)

    @property
    def stands_alone(self) -> bool:
        """Whether it can be cut out. The others are tested by running the whole models."""
        return self.region.cause not in ("empty", "limit") and bool(self.region.outputs)

    @property
    def sources(self) -> list[Value]:
        """The first model's values that it reads, if a run of the whole model can give them."""
        return [] if self.region.path else [group[0].before for group in self.inputs.values()]

    def described(self) -> OpenRegion:
        region = self.region
        before, after = (tuple(map(_step, nodes)) for nodes in (region.before, region.after))
        outputs = tuple(pair.before.name for pair in region.outputs)
        return OpenRegion(before, after, outputs, region.reason, region.constants, self.status, self.finding)

    def run(self, real: Mapping[Value, Any] | None, random: np.random.Generator, limit: int) -> None:
        """Set `status`. `real` holds what the region reads in a run of the whole model, if there was one."""
        base = self._feeds(real) if real is not None else self._made(lambda _: 4, random)
        if base is None:
            return self._conclude("untestable", "the shape or dtype of one of its inputs is not known")
        elements = sum(getattr(array, "size", 1) for array in base.values())
        limit = min(limit, max(MIN_SETS, MAX_ELEMENTS // max(elements, 1)))
        results: list[list[Any]] = []
        try:
            tester = self._tester(base)
            for trial in tester.trials(self._sets(base, real is not None, random), limit):
                if isinstance(trial.failure, Aborted | UnsupportedError):
                    raise trial.failure
                if self.is_fault(trial):
                    self.witness = trial
                    return self._conclude("differs", f"on {trial.inputs.title}, {self._cause(trial)}")
                results = _distinct(results, [trial.expected[name] for name in tester.outputs])
        except OpdefError as error:
            return self._conclude("untestable", str(error))
        finally:
            self._close()
        if not results:
            return self._conclude("untestable", str(tester.refusal))
        return self._conclude(*self._after_passing(results, tester, base))

    def replay(self, real: Mapping[Value, Any], like: InputSet) -> Trial | None:
        """Both runners on exactly the values that the first model computes. None if they cannot be run."""
        feeds = self._feeds(real)
        try:
            kind: Any = "edge" if like.kind == "edge" else "ordinary"
            return next(
                self._tester(feeds, finite_only=False).trials([InputSet(like.title, feeds, kind)]), None
            )
        except OpdefError:
            return None
        finally:
            self._close()

    def is_fault(self, trial: Trial) -> bool:
        if trial.failure or not (worst := trial.worst):
            return trial.failure is not None and not isinstance(trial.failure, Aborted | UnsupportedError)
        outcome, difference, _ = worst[1]
        # Rounding that changes much of a result is a fault too, but on edge inputs only if it flips steps.
        counts = trial.inputs.kind != "edge" or self._jumps
        is_wide = outcome is Outcome.NOISY and counts and difference.share > MAX_FLIPS
        return outcome is Outcome.DIFFERENT or is_wide

    def faulty_value(self, trial: Trial) -> Value:
        """The first model's output of the region that differs in a faulty trial."""
        return self.region.outputs[list(trial.expected).index(trial.worst[0]) if trial.worst else 0].before

    @property
    def changed_constant(self) -> ConstantDifference | None:
        """A constant that differs by more than rounding, and so may matter on inputs that no test has."""
        dtypes = {value.meta.dtype for node in self.region.before for value in node.input_values}
        formats = {dtype.name for dtype in dtypes if dtype is not None} | {"float32"}
        tolerance = max(TOLERANCE.get(name, 0) for name in formats)
        for one in self.region.constants if self.region.cause == "constant" else ():
            left, right = np.asarray(one.before), np.asarray(one.after)
            if left.dtype.kind in "iu" and right.dtype.kind in "iu":
                if min(abs(int(left)), abs(int(right))) < _ENDLESS:
                    return one
            elif left.dtype.kind in "OSUb" or not np.isclose(left, right, tolerance, 0):
                return one
        return None

    def _after_passing(
        self, results: list[list[Any]], tester: Tester, base: Mapping[str, Any]
    ) -> tuple[RegionStatus, str]:
        if tester.random:
            return "untestable", "it holds a random op, so only the spread of its results was compared"
        can_vary = any(base[name].size for name in self._free(base)) or bool(self._symbols)
        for pair, *values in zip(self.region.outputs, *results, strict=True):
            if can_vary and not any(map(says_something, values)):
                return "untestable", f"'{pair.before.name}' was always empty or not finite"
        has_step = any(node.has("step") for node in self.region.before)
        if len(results) == 1 and has_step and can_vary:
            return "untestable", f"'{self.region.outputs[0].before.name}' never changed"
        if self._unmade:
            return "untestable", f"a size of {self._unmade[0]:,} is too large to try"
        return "passed", ""

    def _conclude(self, status: RegionStatus, finding: str = "") -> None:
        self.status, self.finding = status, finding

    def _cause(self, trial: Trial) -> str:
        if not trial.worst:
            return f"only the first runs: {trial.failure}"
        return f"in '{self.faulty_value(trial).name}' {trial.worst[1].difference.cause}"

    @cached_property
    def _jumps(self) -> bool:
        return any(map(jumps, self.region.before))

    @cached_property
    def _symbols(self) -> list[Atom]:
        """The dynamic sizes that its inputs depend on."""
        parts = (part or () for one in self.region.inputs for part in (one.shape, one.contents))
        found = symbols(*(size for part in parts for size in part))
        return sorted((atom for atom in found if atom.is_size), key=lambda atom: atom.serial)

    def _tester(self, like: Mapping[str, Any], finite_only: bool = True) -> Tester:
        runners = [
            runner.on(self._cut(index, runner.side.inferred, like))
            for index, runner in enumerate(self._runners)
        ]
        self._open = runners
        for runner in runners:
            runner.open()
        return Tester(*runners, finite_only=finite_only)  # type: ignore[arg-type]

    def _close(self) -> None:
        for runner in self._open:
            runner.sessions.close(runner)

    def _cut(self, index: int, model: Model, like: Mapping[str, Any]) -> Model:
        """One side as a model, whose inputs and outputs have the same names as the other side's."""
        region = self.region
        names = {one[index]: name for name, group in self.inputs.items() for one in group}
        metas = {value: _any_size(like[name], value) for value, name in names.items()}
        nodes = (region.before, region.after)[index]
        cut = extract(model, nodes, [pair[index] for pair in region.outputs], metas)  # type: ignore[arg-type]
        if len(cut.graph.inputs) > len(names):
            raise UnsupportedError(f"it reads '{cut.graph.inputs[-1].name}', which the other model lacks")
        kept: dict[str, Value] = {}
        for twin, name in zip(cut.graph.inputs, names.values(), strict=True):
            twin.name = name
            if kept.setdefault(name, twin) is not twin:
                twin.replace_uses(kept[name])
        cut.graph.inputs = [twin for twin in kept.values() if twin.users]
        cut.output_names = [f"region output {number}" for number in range(len(region.outputs))]
        return cut

    def _feeds(self, real: Mapping[Value, Any]) -> dict[str, Any]:
        return {name: real[group[0].before] for name, group in self.inputs.items()}

    def _sets(self, base: dict[str, Any], is_real: bool, random: np.random.Generator) -> Iterator[InputSet]:
        free = self._free(base)
        yield InputSet("the values that the model gives it" if is_real else "random inputs", base, "ordinary")
        floats = [name for name in free if base[name].dtype.name in TOLERANCE]
        for title, shaped in (("random inputs", np.asarray), ("positive inputs", np.abs)) if floats else ():
            drawn = {name: shaped(random.standard_normal(base[name].shape)) for name in floats}
            yield InputSet(
                title, base | {name: np.asarray(one, base[name].dtype) for name, one in drawn.items()}
            )
        yield from self._sized(is_real, random)
        yield from varied(base, free, self.aims, random)

    def _sized(self, is_real: bool, random: np.random.Generator) -> Iterator[InputSet]:
        """Sizes just past the region's own integers, such as the end of a slice."""
        boundaries = [group[0] for group in self.inputs.values()]
        sizes = self._symbols
        if sizes and not is_real and (made := self._made(lambda atom: 3 + 2 * (atom.serial % 3), random)):
            yield InputSet("inputs of unequal sizes", made)
        is_known = all(one.shape is not None and one.dtype is not None for one in boundaries)
        for end in self.aims.sizes if sizes and is_known else ():
            made_any = False
            for chosen in [sizes, *([one] for one in sizes[:4] if len(sizes) > 1)]:
                if made := self._made(lambda atom, c=chosen, n=end: n + 1 if atom in c else 1, random):  # type: ignore[misc]
                    made_any = True
                    yield InputSet(f"a size of {end + 1}", made)
            if not made_any and any(node.has("layout") for node in (*self.region.before, *self.region.after)):
                self._unmade.append(end + 1)

    def _made(self, size_of: Any, random: np.random.Generator) -> dict[str, Any] | None:
        """Inputs from the symbolic shapes alone. None if one is unknown, or they would be too large."""
        made: dict[str, Any] = {}
        known: dict[Atom, int] = {}
        for name, (boundary, *_) in self.inputs.items():
            meta = boundary.before.meta
            dtype = meta.dtype if boundary.dtype is None else boundary.dtype
            sizes = boundary.shape
            if sizes is None and meta.shape is not None:
                sizes = tuple(dim if isinstance(dim, int) else 4 for dim in meta.shape)
            if dtype is None or sizes is None:
                return None
            for atom in symbols(*sizes, *(boundary.contents or ())):
                known.setdefault(atom, min(max(size_of(atom) if atom.is_size else 1, atom.low), atom.high))
            shape = tuple(max(evaluate(size, known), 0) for size in sizes)
            if math.prod(shape) > MAX_ELEMENTS:
                return None
            if boundary.contents is not None:
                values = np.array([evaluate(size, known) for size in boundary.contents]).reshape(shape)
            elif dtype.name in TOLERANCE:
                values = random.standard_normal(shape)
            else:
                values = random.choice(np.array(["a", "b"] if dtype.kind in "OSU" else [0, 1]), shape)
            made[name] = np.asarray(values).astype(dtype)
        return made

    def _free(self, base: Mapping[str, Any]) -> list[str]:
        """The inputs that may hold any values: all but those that are computed from sizes."""
        nodes = (*self.region.before, *self.region.after)
        relates_sizes = len(self.inputs) > 1 and any(node.has("reads_shape") for node in nodes)

        def is_data(boundary: Boundary) -> bool:
            atoms = list(map(as_atom, boundary.contents or ()))
            is_list = (
                boundary.dtype is not None and boundary.dtype.kind == "i" and len(boundary.shape or ()) == 1
            )
            if is_list and boundary.before.producer and relates_sizes:
                return False  # it may well be the shape of another input
            is_flag = boundary.dtype is not None and boundary.dtype.kind == "b"
            return all(
                atom and not atom.function and (is_flag or atom.low < 0 or not atom.is_size) for atom in atoms
            )

        names = (name for name, group in self.inputs.items() if is_data(group[0]))
        return [name for name in names if isinstance(base[name], np.ndarray)]


def _read_only_before(region: Region) -> list[Boundary]:
    """What the first side reads, that the second model has no match for. It is free like any other input."""
    known = {one.before for one in region.inputs} | {v for node in region.before for v in node.output_values}
    read = dict.fromkeys(value for node in region.before for value in reads(node))
    others = (value for value in read if value not in known and not value.is_const)
    return [Boundary(value, Value(value.name), value.meta.dtype, None) for value in others]


def _any_size(array: Any, value: Value) -> MetaTensor:
    return MetaTensor((None,) * array.ndim, array.dtype) if isinstance(array, np.ndarray) else value.meta


def _distinct(results: list[list[Any]], new: Sequence[Any]) -> list[list[Any]]:
    """Enough results to tell whether the outputs ever change, and whether each ever says something."""
    if not results or (len(results) == 1 and not compare(results[0], list(new)).ok):
        return [*results, list(new)]
    silent = [not any(map(says_something, values)) for values in zip(*results, strict=True)]
    tells_more = any(was and says_something(now) for was, now in zip(silent, new, strict=True))
    return [*results, list(new)] if tells_more else results


def _step(node: Node) -> Step:
    inputs, outputs = node.input_values, [value for value in node.output_values if value.users]
    return Step(node.type, tuple(value.name for value in inputs), tuple(value.name for value in outputs))
