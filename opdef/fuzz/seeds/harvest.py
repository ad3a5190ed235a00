"""Seeds from a whole model: each kind of region that the target changes, cut out and made small."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeGuard

import numpy as np

from opdef.difftest.inputs import InputGenerator
from opdef.errors import InputError, OpdefError
from opdef.fuzz.adapter import Adapter
from opdef.fuzz.case import Recipe, Seed
from opdef.fuzz.mutant import Mutant, sizes
from opdef.fuzz.mutations.repair import repair_graph
from opdef.fuzz.seeds.scout import Scout, Source
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets.base import Target
from opdef.graph import MetaTensor, Model, Node, Value
from opdef.graph.ir import reads
from opdef.graph.meta import Array
from opdef.infermeta import infer_model
from opdef.runtime.extract import extract

MAX_SEED_NODES, MAX_SEED_BYTES = 500, 16 << 20
MAX_MODEL_NODES, MAX_MODEL_BYTES = 20_000, 512 << 20
MAX_THINNED_NODES = 60  # a larger region keeps the nodes that it does not need
SMALL_SIZE = 8
WHOLE_MODEL_SECONDS = 600.0


def weight_bytes(model: Model) -> int:
    return sum(value.weight.nbytes for value in model.graph.values() if value.weight)


@dataclass(frozen=True)
class FromFiles:
    """A graph as its files. Without `examples`, its inputs are generated."""

    stored: Stored
    examples: Sequence[Array] | None = None  # in order, as a format may keep no names
    held: Sequence[bool] = ()

    @classmethod
    def of(cls, mutant: Mutant, format: str) -> "FromFiles":
        names = [value.name for value in mutant.model.graph.inputs]
        stored = mutant.adapter.store(mutant.finished(), format)
        return cls(stored, [mutant.examples[name] for name in names], [name in mutant.held for name in names])

    def build(self, adapter: Adapter, target: Target) -> Mutant:
        model = self.stored.load().inlined()
        names = [value.name for value in model.graph.inputs]
        if self.examples is None:
            defaults = {value.name: value.weight.array for value in model.graph.inputs if value.weight}
            examples = {**next(InputGenerator(model).sets()).arrays, **defaults}
            if odd := [name for name in names if not isinstance(examples.get(name), np.ndarray)]:
                raise InputError(f"its input {odd[0]!r} is not a tensor")
            return Mutant.of(adapter, model, examples)
        mutant = Mutant.of(adapter, model, dict(zip(names, self.examples, strict=True)))
        mutant.held = {name for name, held in zip(names, self.held, strict=True) if held}
        return mutant


@dataclass(frozen=True)
class FromModel(Source):
    name: str
    recipe: Recipe
    is_users: bool = False

    def seeds(self, scout: Scout) -> Iterator[Seed]:
        if not self.is_users:
            yield Seed(self.name, self.recipe)
            if scout.target.is_slow:
                return
        scout.seconds = WHOLE_MODEL_SECONDS if self.is_users else scout.seconds
        whole = self.recipe.build(scout.adapter, scout.target)
        if not (wanted := scout.features(whole)):
            return
        cutter = _Cutter(whole, scout)
        regions: dict[str, Mutant] = {}
        covered: set[str] = set()
        for feature in sorted(wanted):
            has = partial(_has, scout, feature)
            if feature in covered or (region := cutter.smallest(has)) is None:
                continue
            region = _shrunk(region, scout, has)
            is_small = region.model.op_counts().total() <= MAX_SEED_NODES
            if is_small and weight_bytes(region.model) <= MAX_SEED_BYTES:
                covered |= scout.features(region)
                regions[feature] = region
        if self.is_users and not regions:
            raise InputError("no region that the target changes could be cut out and made small enough")
        for feature, region in regions.items():
            yield Seed(f"{self.name} around {feature}", FromFiles.of(region, scout.mode.format))


def _has(scout: Scout, feature: str, make: Callable[[], Mutant]) -> bool:
    try:
        return feature in scout.features(make())
    except OpdefError:
        return False


class _Cutter:
    """It cuts runs of nodes out of a model, with the data that one run of the whole gave them."""

    def __init__(self, whole: Mutant, scout: Scout) -> None:
        self.adapter, self.model = whole.adapter, whole.finished()
        infer_model(self.model)
        nodes = list(self.model.graph)
        read = [v for node in nodes for v in node.output_values if v.users and v.meta.dtype is not None]
        scout.step()
        with self.adapter.oracle.load(self.model, values=[value.name for value in read]) as session:
            self.data = {**whole.examples, **session.run(whole.examples)}
        self.held = whole.held
        self.constants: set[Value] = set()
        for node in nodes:
            if all(value.is_const or value in self.constants for value in reads(node)):
                self.constants.update(node.output_values)
        self.nodes = [node for node in nodes if not (node.has("constant") and not node.inputs)]

    def cut(self, nodes: Sequence[Node]) -> Mutant:
        inside = set(nodes)
        outputs = [v for node in nodes for v in node.output_values if not inside.issuperset(v.users)]
        model = extract(self.model, nodes, outputs)
        graph, constants = model.graph, {value.name for value in self.constants}
        if not outputs or not all(isinstance(self.data.get(v.name), np.ndarray) for v in graph.inputs):
            raise InputError("the cut crosses a value that is not a tensor")
        mutant = Mutant.of(self.adapter, model, {value.name: self.data[value.name] for value in graph.inputs})
        for value in list(graph.inputs):
            data = mutant.examples[value.name]
            if value.name in constants:
                value.replace_uses(mutant.add_const(value.name, data))
            # Arbitrary numbers would be no mask, and no variance.
            elif value.name in self.held or (data.dtype.kind == "f" and _is_special(data, value)):
                mutant.held.add(value.name)
        mutant.prune()
        return mutant

    def smallest(self, has: Callable[[Callable[[], Mutant]], bool]) -> Mutant | None:
        """The first run of nodes that has the feature, less each node that it can do without."""
        nodes, count = self.nodes, len(self.nodes)

        def holds(some: Sequence[Node]) -> bool:
            return has(partial(self.cut, some))

        # Doubling first keeps the graphs small, as most features show in a model's first layers.
        bound = next((size for size in _doublings(count) if holds(nodes[:size])), None)
        if bound is None:
            return None
        end = bisect_left(range(bound), True, bound // 2, key=lambda size: holds(nodes[:size]))
        reach = next(size for size in _doublings(end) if size == end or holds(nodes[end - size : end]))
        reach = bisect_left(range(reach), True, reach // 2, key=lambda size: holds(nodes[end - size : end]))
        kept = nodes[end - reach : end]
        for node in reversed(kept[:-1]) if len(kept) <= MAX_THINNED_NODES else ():
            if holds(fewer := [one for one in kept if one is not node]):
                kept = fewer
        return self.cut(kept) if holds(kept) else None


def _is_special(data: Array, value: Value) -> bool:
    is_singular = any(value in user.operands("singular") for user in value.users)
    return is_singular or data.size == 1 or not np.abs(data).max(initial=0) < 1e3


def _doublings(limit: int) -> list[int]:
    return [*(1 << power for power in range(1, max(limit - 1, 0).bit_length())), limit]


def _shrunk(region: Mutant, scout: Scout, has: Callable[[Callable[[], Mutant]], bool]) -> Mutant:
    """With sizes divided, or cut down, for as long as the graph runs and the target still fires."""
    failed: set[tuple[tuple[int, int], ...]] = set()
    while True:
        for change in _size_changes(region):
            if (key := tuple(change.items())) not in failed:
                smaller = scout.valid(partial(_resized, region, change))
                if smaller and has(smaller.mutant.copy):
                    region = smaller.mutant
                    break
                failed.add(key)
        else:
            return region


def _size_changes(mutant: Mutant) -> Iterator[dict[int, int]]:
    """Sizes are often products of others, as 384 is of 12 heads of 32, so a size goes with its multiples."""
    leaves = [value for value in mutant.model.graph.values() if value.producer is None]
    present = {size for value in leaves for size in sizes(value)}
    present |= {
        int(size) for data in filter(_is_list, (value.const for value in leaves)) for size in data.flat
    }
    large = sorted((size for size in present if SMALL_SIZE < size < 1 << 29), reverse=True)
    for size in large:
        for goal in (SMALL_SIZE // 2, SMALL_SIZE, size // 2, size // 3):
            if goal > 1 and not size % goal:
                yield {one: one // (size // goal) for one in large if not one % size}
        yield {size: SMALL_SIZE}


def _is_list(data: Array | None) -> TypeGuard[Array]:
    return data is not None and data.dtype in ("int32", "int64") and data.ndim < 2 and data.size <= SMALL_SIZE


def _resized(parent: Mutant, change: Mapping[int, int]) -> Mutant:
    mutant = parent.copy()
    for value in list(mutant.model.graph.values()):
        if (data := mutant.data(value)) is None:
            value.meta = MetaTensor(None, value.meta.dtype) if value.producer else value.meta
            continue
        data = np.array(data[tuple(slice(change.get(size, size)) for size in data.shape)], data.dtype)
        if any(value in user.operands("indices") for user in value.users):
            data = np.where(data >= min(change.values()), data % min(change.values()), data)
        elif _is_list(data):
            data = np.array([change.get(one, one) for one in data.flat], data.dtype).reshape(data.shape)
        mutant.set_data(value, data)
    for node in mutant.model.graph.walk():
        for name, setting in node.attrs.items():
            if isinstance(setting, list):
                node.attrs[name] = [change.get(one, one) if type(one) is int else one for one in setting]
            elif type(setting) is int and name not in mutant.adapter.dtype_attributes:
                node.attrs[name] = change.get(setting, setting)
    repair_graph(mutant)
    return mutant
