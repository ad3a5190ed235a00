"""The inputs of a region: cutting it out along them, and making values for them."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from opdef.difftest.compare import TOLERANCE
from opdef.equivalence.aims import Aims
from opdef.equivalence.proof import Boundary, Region
from opdef.equivalence.trials import TrialInputs
from opdef.equivalence.variants import varied
from opdef.errors import UnsupportedError
from opdef.graph import MetaTensor, Model, Value
from opdef.graph.ir import reads
from opdef.infermeta.polynomial import Atom, as_atom, evaluate, symbols
from opdef.runtime.extract import extract

MAX_ELEMENTS = 1 << 24  # in one input
_USUAL_SIZE = 4


class RegionInputs:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.unmade: list[int] = []  # sizes that matter to the region, but were too large to try
        # By the name that both sides give the input. Boundaries that share a value are one input.
        self.groups: dict[str, list[Boundary]] = {}
        names: dict[tuple[int, Value], str] = {}
        for boundary in (*region.inputs, *_read_only_before(region)):
            keys = (0, boundary.before), (1, boundary.after)
            name = names.get(keys[0]) or names.get(keys[1]) or f"region input {len(self.groups)}"
            names |= dict.fromkeys(keys, name)
            self.groups.setdefault(name, []).append(boundary)

    @property
    def sources(self) -> dict[str, Value]:
        """The first model's value for each input, if a run of the whole model can give them."""
        return {} if self.region.path else {name: group[0].before for name, group in self.groups.items()}

    @cached_property
    def sizes(self) -> list[Atom]:
        """The dynamic sizes that the inputs depend on."""
        parts = (part or () for one in self.region.inputs for part in (one.shape, one.contents))
        found = symbols(*(size for part in parts for size in part))
        return sorted((atom for atom in found if atom.is_size), key=lambda atom: atom.serial)

    def cut(self, model: Model, is_after: bool, like: Mapping[str, Any]) -> Model:
        """One side as a model, whose inputs and outputs have the same names as the other side's."""
        region = self.region
        names = {
            one.after if is_after else one.before: name
            for name, group in self.groups.items()
            for one in group
        }
        metas = {value: _any_size(like[name], value) for value, name in names.items()}
        outputs = [pair.after if is_after else pair.before for pair in region.outputs]
        cut = extract(model, region.after if is_after else region.before, outputs, metas)
        if len(cut.graph.inputs) > len(names):
            raise UnsupportedError(f"it reads '{cut.graph.inputs[-1].name}', which the other model lacks")
        kept: dict[str, Value] = {}
        for twin, name in zip(cut.graph.inputs, names.values(), strict=True):
            twin.name = name
            if kept.setdefault(name, twin) is not twin:
                twin.replace_uses(kept[name])
        cut.graph.inputs = [twin for twin in kept.values() if twin.users]
        cut.output_names = [f"region output {number}" for number in range(len(outputs))]
        return cut

    def free(self, base: Mapping[str, Any]) -> list[str]:
        """The inputs that may hold any values: all but those that are computed from sizes."""
        nodes = self.region.nodes
        relates_sizes = len(self.groups) > 1 and any(node.has("reads_shape") for node in nodes)

        def is_data(boundary: Boundary, array: Any) -> bool:
            if not isinstance(array, np.ndarray):
                return False
            if relates_sizes and boundary.before.producer and array.dtype.kind == "i" and array.ndim == 1:
                return False  # it may well be the shape of another input
            atoms = map(as_atom, boundary.contents or ())
            is_flag = array.dtype.kind == "b"
            return all(
                one and not one.function and (is_flag or one.low < 0 or not one.is_size) for one in atoms
            )

        return [name for name, group in self.groups.items() if is_data(group[0], base[name])]

    def sets(self, base: TrialInputs, aims: Aims, random: np.random.Generator) -> Iterator[TrialInputs]:
        yield base
        arrays, free = base.arrays, self.free(base.arrays)
        floats = {name: arrays[name] for name in free if arrays[name].dtype.name in TOLERANCE}
        for title, least in (("random inputs", -np.inf), ("positive inputs", 0)) if floats else ():
            drawn = {name: np.asarray(random.standard_normal(one.shape)) for name, one in floats.items()}
            signed = {name: np.where(one < least, -one, one) for name, one in drawn.items()}
            yield TrialInputs(
                title, {**arrays, **{n: one.astype(floats[n].dtype) for n, one in signed.items()}}
            )
        unequal = {atom: 3 + 2 * (number % 3) for number, atom in enumerate(self.sizes)}
        if unequal and self.region.path and (made := self.made(random, unequal)):
            yield TrialInputs("inputs of unequal sizes", made)
        yield from self._past_ends(aims.sizes, random)
        if any(node.has("step") for node in self.region.nodes):
            yield from self._past_ends([0, *(size - 1 for size in aims.sizes)], random)  # for `== size`
        yield from varied(arrays, free, aims, random)

    def _past_ends(self, ends: Collection[int], random: np.random.Generator) -> Iterator[TrialInputs]:
        """Sizes just past the region's own integers, such as the end of a slice."""
        sizes, nodes = self.sizes, self.region.nodes
        is_known = all(one.shape is not None and one.dtype is not None for one in self.region.inputs)
        for end in ends if sizes and is_known else ():
            made_any = False
            for chosen in [sizes, *([one] for one in sizes[:4] if len(sizes) > 1)]:
                if made := self.made(random, dict.fromkeys(sizes, 1) | dict.fromkeys(chosen, end + 1)):
                    made_any = True
                    yield TrialInputs(f"a size of {end + 1}", made)
            if not made_any and any(node.has("layout") for node in nodes):
                self.unmade.append(end + 1)

    def made(
        self, random: np.random.Generator, sizes: Mapping[Atom, int] | None = None
    ) -> dict[str, Any] | None:
        """Inputs from the symbolic shapes alone. None if one is unknown, or they would be too large."""
        made: dict[str, Any] = {}
        known: dict[Atom, int] = {}
        for name, (boundary, *_) in self.groups.items():
            meta, dims = boundary.before.meta, boundary.shape
            dtype = meta.dtype if boundary.dtype is None else boundary.dtype
            if dims is None and meta.shape is not None:
                dims = tuple(dim if isinstance(dim, int) else _USUAL_SIZE for dim in meta.shape)
            if dtype is None or dims is None:
                return None
            for atom in symbols(*dims, *(boundary.contents or ())):
                wanted = (sizes or {}).get(atom, _USUAL_SIZE if atom.is_size else 1)
                known.setdefault(atom, min(max(wanted, atom.low), atom.high))
            shape = tuple(max(evaluate(size, known), 0) for size in dims)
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


def _read_only_before(region: Region) -> list[Boundary]:
    """What the first side reads, that the second model has no match for. It is free like any other input."""
    known = {one.before for one in region.inputs} | {v for node in region.before for v in node.output_values}
    read = dict.fromkeys(value for node in region.before for value in reads(node))
    others = (value for value in read if value not in known and not value.is_const)
    return [Boundary(value, Value(value.name), value.meta.dtype, None) for value in others]


def _any_size(array: Any, value: Value) -> MetaTensor:
    return MetaTensor((None,) * array.ndim, array.dtype) if isinstance(array, np.ndarray) else value.meta
