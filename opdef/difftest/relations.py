"""The free sizes of a model's inputs, the relations between them, and the memory that a run takes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from opdef.difftest.solver import Assignment, Solver
from opdef.errors import InputError, UnsupportedError
from opdef.graph import MetaTensor, Model, Node, Value
from opdef.graph.dialect import dialect_of
from opdef.infermeta.polynomial import Atom, Size, as_atom, atoms, evaluate, symbol, symbols, terms_of, total
from opdef.infermeta.sizes import Assume, Demand, Sizes, Symbolic
from opdef.infermeta.support import sizes_are_hints
from opdef.infermeta.symbolic import MAX_ELEMENTS, Declared, Dims


class FreeSize(NamedTuple):
    """A dynamic size, with the first place where an input has it."""

    name: str  # its own, or "input.axis"
    named: bool
    axis: int
    rank: int
    is_batch: bool


class Relations:
    def __init__(self, model: Model, shapes: Mapping[str, Sequence[int]]) -> None:
        self.model = model
        rules = dialect_of(model).part("sizes")
        declared = getattr(rules, "declared", lambda value: Declared(value.meta))
        self.declared: dict[Value, Declared] = {value: declared(value) for value in model.graph.inputs}
        self.free: dict[Atom, FreeSize] = {}
        self.shapes: dict[Value, Dims] = {}
        self.elements: dict[Value, list[Atom]] = {}  # of small integer inputs, which may hold sizes
        self._named = _named_sizes(self.declared, shapes)
        inputs = {value.name: self._input(value, shapes.get(value.name)) for value in model.graph.inputs}
        self.sizes = Sizes(model, Assume(names=True, small=True), inputs)
        known = {*self.free, *(atom for each in self.elements.values() for atom in each)}
        demands = [d for d in self.sizes.demands() if d.when != 0 and symbols(d.left, d.right) <= known]
        self._tensors = Counter(self._bytes())
        distinct = {size: None for shape, _ in self._tensors for size in shape if not isinstance(size, int)}
        lengths = [size for size in distinct if symbols(size) <= known]
        self.data_dependent = any(not symbols(*shape) <= known for shape, _ in self._tensors)
        # The symbols that decide a size. The other elements of integer inputs are only data.
        self.steering = symbols(*lengths, *(side for d in demands for side in (d.left, d.right)))
        self.summed = {
            atom for size in lengths if sum(map(len, terms_of(size))) == len(atoms(size)) > 1
            for atom in atoms(size)
        }  # fmt: skip
        # One that fails whatever the sizes is left for the engine to report.
        demands = [demand for demand in demands if symbols(demand.left, demand.right)]
        needed = [demand for demand in demands if symbols(demand.when) <= known]
        possible = [demand._replace(when=1) for demand in demands if not symbols(demand.when) <= known]
        natural = [*self._spelt_out(), *filter(_is_usually_equal, demands)]
        natural = [demand._replace(relation="equal", when=1) for demand in natural]
        roomy = [Demand("at most", 2, size, model.graph.result) for size in lengths if _shrinks(size)]
        self.bare = Solver(needed)
        self.plain = Solver(needed, possible + natural)
        self.roomy = Solver(needed, possible + natural + roomy)

    def _input(self, value: Value, given: Sequence[int] | None) -> Symbolic:
        meta, containers = self.declared[value].meta, self.declared[value].containers
        if value.weight is not None:
            return Symbolic.of(value.weight.array)
        if given is None and meta.shape is None and not containers:
            raise UnsupportedError(f"input '{value.name}' declares no shape")
        dims = range(len(meta.shape) if meta.shape is not None else 1)
        shape = tuple(self._size(value, axis) for axis in dims) if given is None else tuple(map(int, given))
        self.shapes[value] = shape
        tensor = Symbolic(shape, meta.dtype)
        if containers:
            return Symbolic(each=tensor) if "sequence" in containers else tensor
        count = tensor.meta.size
        if meta.dtype is None or meta.dtype.kind not in "biu" or count is None or count > MAX_ELEMENTS:
            return tensor
        high = min(1 if meta.dtype.kind == "b" else int(np.iinfo(meta.dtype).max), 1 << 56)
        values = tuple(symbol((value.name, "element", at), 0, high) for at in range(count))
        self.elements[value] = [atom for each in values for atom in atoms(each)]
        return Symbolic(shape, meta.dtype, values)

    def _size(self, value: Value, axis: int) -> Size:
        shape = self.declared[value].meta.shape or (None,)
        dim = shape[axis]
        if isinstance(dim, int) and dim >= 0:
            return dim
        if isinstance(dim, str) and dim in self._named:
            return self._named[dim]
        name = dim if isinstance(dim, str) else f"{value.name}.{axis}"
        size = symbol(name)
        is_batch = axis == 0 and (len(shape) > 1 or len(self.declared) > 1)
        self.free.setdefault(atoms(size)[0], FreeSize(name, name == dim, axis, len(shape), is_batch))
        return size

    def find(self, key: str | tuple[str, int]) -> Size:
        """A size by its name, or by its input and axis."""
        sizes: dict[object, Size] = dict(self._by_name().items())
        known = ", ".join(map(str, sizes))
        for value, shape in self.shapes.items():
            for axis, size in enumerate(shape):
                sizes[value.name, axis] = sizes[f"{value.name}.{axis}"] = size
        if key not in sizes:
            choices = f"its dynamic sizes are: {known}" if known else "it has no dynamic size"
            raise InputError(f"the model has no size named {key!r}; {choices}")
        return sizes[key]

    def _by_name(self) -> dict[str, Size]:
        return {**self._named, **{free.name: symbol(free.name) for free in self.free.values()}}

    def _spelt_out(self) -> Iterator[Demand]:
        """Exporters name some sizes by a sum, such as "past_length + 1"."""
        sizes = self._by_name()
        for name in sizes:
            words = re.split(r"\s*\+\s*", name.strip())
            terms = [int(word) if word.isdecimal() and len(word) < 9 else sizes.get(word) for word in words]
            if len(terms) > 1 and None not in terms:
                yield Demand("equal", sizes[name], total(filter(None, terms)), self.model.graph.result)

    def _bytes(self) -> Iterator[tuple[Dims, int]]:
        for node in self.model.graph.walk():
            for tensor in map(self.sizes.__getitem__, node.output_values):
                if tensor.shape is not None:
                    yield tensor.shape, 4 if tensor.dtype is None else tensor.dtype.itemsize

    def memory(self, assignment: Assignment) -> tuple[int, int]:
        """The bytes of the largest tensor that a run computes, and of them all, as far as sizes tell."""
        known, largest, together = dict(assignment), 0, 0
        inputs = [((shape, 4), 1) for shape in self.shapes.values()]
        for (shape, size), count in [*self._tensors.items(), *inputs]:
            for dim in shape:
                size *= evaluate(dim, known) if symbols(dim) <= assignment.keys() else 1
            largest, together = max(largest, size), together + size * count
        return largest, together

    def makes_sizes(self, node: Node) -> bool:
        """Whether the shape of the node's result depends on data in a way that no rule follows."""
        before = [self.sizes[value] for value in node.input_values]
        old = symbols(*(size for each in before for size in (*(each.shape or ()), *(each.values or ()))))
        after = [self.sizes[value].shape for value in node.output_values if value.users]
        is_ranked = all(each.shape is not None for each in before)
        return is_ranked and any(shape is None or not symbols(*shape) <= old for shape in after)


def _is_usually_equal(demand: Demand) -> bool:
    """A mask may broadcast, or be longer than the tokens that index it, but is meant to fit."""
    if demand.relation == "at most":
        return isinstance(demand.left, int) is isinstance(demand.right, int) and demand.node.has("indices")
    return demand.relation == "broadcasts"


def _shrinks(size: Size) -> bool:
    """Whether it is what a stride or a cut leaves of the inputs' sizes, which a small input would use up."""
    atom = as_atom(size)
    return any(each.function for each in atoms(size)) and not (atom and atom.high < 2)


def _named_sizes(inputs: Mapping[Value, Declared], shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Check the caller's shapes, and give the sizes that they fix for named dimensions."""
    by_name = {value.name: value for value in inputs}
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in by_name:
            raise InputError(f"a shape is given for '{name}', but the inputs are: {', '.join(by_name)}")
        if not isinstance(shape, Sequence | np.ndarray) or not all(isinstance(n, Integral) for n in shape):
            raise InputError(f"the shape of '{name}' is {shape!r}; it must be a list of sizes")
        meta = inputs[by_name[name]].meta
        misfit = meta.conflicts(MetaTensor(tuple(shape))) and not sizes_are_hints(by_name[name])
        if misfit or min(shape, default=0) < 0:
            raise InputError(f"the shape {list(shape)} does not fit input '{name}', which is {meta}")
        pairs = zip(meta.shape or (), shape, strict=False)
        sizes |= {dim: int(size) for dim, size in pairs if isinstance(dim, str)}
    return sizes
