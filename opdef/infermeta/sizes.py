"""Symbolic sizes, for the passes, the prover and the input generator.

    sizes = Sizes(model, Assume(names=True))
    sizes[logits].shape  # (batch, past + tokens, 50257)
    sizes[target].values  # (batch*tokens, -1), the contents of a small integer tensor

What it says of a value holds in every legal run that computes the value, with empty tensors too. A size that
no rule gives gets a symbol of its own. A dialect's rules are in the module `dialect.part("sizes")`, whose
`infer(call)` gives a node's outputs. Ops without a rule get their plain inference.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdef.errors import InputError
from opdef.graph.dialect import dialect_of
from opdef.graph.ir import Graph, Model, Node, Value, Weight, reads
from opdef.graph.meta import UNKNOWN, Dim, MetaTensor
from opdef.infermeta.arithmetic import at_most, differ, wrapped
from opdef.infermeta.polynomial import Size, atoms, depth, product, symbol, terms_of
from opdef.infermeta.support import sizes_are_hints
from opdef.infermeta.symbolic import MAX_ELEMENTS, Assume, Call, Demand, Symbolic, Unknown

__all__ = ["Assume", "Demand", "Size", "Sizes", "Symbolic", "at_most", "differ"]

# A larger polynomial is replaced by a fresh symbol, which bounds the time that a hostile model can take.
_MAX_TERMS, _MAX_DEGREE, _MAX_DEPTH, _MAX_FACTOR = 32, 12, 40, 1 << 64
# What a rule raises when handed attributes or operands that make no sense together.
_MALFORMED = (Unknown, ValueError, LookupError, ArithmeticError, TypeError)

Lookup = Callable[[Value], Symbolic]


class Sizes:
    """The symbolic tensor of each value of a model, worked out when it is first asked for.

    The model may be rewritten meanwhile, so long as each value keeps its meaning. `inputs` replaces what the
    model declares for some inputs, by name.
    """

    def __init__(
        self, model: Model, assume: Assume | None = None, inputs: Mapping[str, Symbolic] | None = None
    ) -> None:
        self.model, self.assume = model, assume or Assume()
        self.used_declared = False  # whether it has believed the shape that the file gives a plugin's result
        self._dialect = dialect_of(model)
        self._rules = self._dialect.part("sizes")
        self._known: dict[Value, Symbolic] = {}
        self._demands: dict[Node, list[Demand]] = {}
        for value in model.graph.inputs:
            self._known[value] = (inputs or {}).get(value.name) or self._input(value)

    def __getitem__(self, value: Value) -> Symbolic:
        waiting = [value]
        while waiting:  # not recursive, since a model can be many thousands of nodes deep
            last = waiting[-1]
            if last in self._known:
                waiting.pop()
            elif (node := last.producer or _owner(last)) is None:
                self._known[last] = _stored(last)
            elif missing := [each for each in reads(node) if each not in self._known]:
                waiting += missing
            else:
                self._known.update(zip(node.output_values, self.infer(node), strict=True))
                self._known.setdefault(last, Symbolic(None, last.meta.dtype))
        return self._known[value]

    def infer(self, node: Node, tensor: Lookup | None = None, key: Hashable = None) -> list[Symbolic]:
        """The node's outputs, given by `tensor` what is known of each value that it or its graphs read.

        Fresh symbols are named after `key`, by default the node. Calls with equal keys must be for nodes that
        give equal results. Afterwards, `self[value]` gives the values inside the node's graphs.
        """
        call = Call(node, tensor or self.__getitem__, node if key is None else key, self.assume, self._enter)
        results = self._apply(call)
        self._demands[node] = call.demands
        return results

    def demands(self, node: Node | None = None) -> list[Demand]:
        """The relations that a run must meet at a node that has been inferred, or in the whole model."""
        if node is not None:
            return self._demands.get(node, [])
        found: dict[Hashable, Demand] = {}
        for each in self.model.graph:
            for value in each.output_values:
                self[value]
            for demand in self.demands(each):
                found.setdefault((*demand[:3], demand.when), demand)
        return list(found.values())

    def _input(self, value: Value) -> Symbolic:
        """Symbols are named after the input, so two models with one interface share them."""
        if value.meta.shape is None:
            return Symbolic(None, value.meta.dtype)
        dims: list[Size] = []
        for axis, dim in enumerate(value.meta.shape):
            if isinstance(dim, int) and dim >= 0 and not sizes_are_hints(value):
                dims.append(dim)
                continue
            named = isinstance(dim, str) and self.assume.names
            dims.append(symbol(dim if named else (value.name, axis)))
        return _variable(value, tuple(dims))

    def _enter(self, call: Call, graph: Graph, inputs: Sequence[Symbolic], when: Size) -> list[Symbolic]:
        inner = dict(zip(graph.inputs, inputs, strict=True)) | {v: _stored(v) for v in graph.weights}

        def tensor(value: Value) -> Symbolic:
            return inner[value] if value in inner else call.tensor(value)

        block = next(name for name, block in call.node.blocks.items() if block is graph)
        for position, node in enumerate(graph):
            key = call.key, block, position
            nested = replace(call, node=node, tensor=tensor, key=key, when=call.when * when, count=0)
            inner.update(zip(node.output_values, self._apply(nested), strict=True))
        self._known.update(inner)
        return list(map(tensor, graph.outputs))

    def _apply(self, call: Call) -> list[Symbolic]:
        node, results = call.node, None
        names: dict[Size, str] = {}
        plain = [UNKNOWN] * len(node.output_values) if node.blocks else self._plain(call, names)
        if plain is not None and self._rules is not None:
            before = len(call.demands)
            try:
                results = self._rules.infer(call)
            except _MALFORMED:
                del call.demands[before:]
        if results is None:
            for block in node.blocks.values():
                self._enter(call, block, [Symbolic(None, value.meta.dtype) for value in block.inputs], 1)
        sizes: dict[Dim, Size] = {name: size for size, name in names.items()}
        outputs = []
        for index, value in enumerate(node.output_values):
            meta = plain[index] if plain else UNKNOWN
            result = results[index] if results and index < len(results) else None
            if result is None:
                dims = (
                    d if isinstance(d, int) and d >= 0 else sizes.get(d) or call.fresh()
                    for d in meta.shape or ()
                )
                result = Symbolic(None if meta.shape is None else tuple(dims))
                self.used_declared |= meta.shape is not None and node.op is None
            dtypes = meta.dtype, result.dtype, value.meta.dtype
            outputs.append(_settled(call, result, next((each for each in dtypes if each is not None), None)))
        return outputs

    def _plain(self, call: Call, names: dict[Size, str]) -> list[MetaTensor] | None:
        """The plain inference, with a name for each polynomial. None if the node is illegal."""

        def twin(value: Value) -> Value:
            if value.is_const:
                return value
            known = call.tensor(value)
            dims = [
                d if isinstance(d, int) else names.setdefault(d, f"size{len(names)}")
                for d in known.shape or ()
            ]
            shape = None if known.shape is None else dims
            array = known.array
            weight = None if array is None else Weight(array)
            return Value(value.name, MetaTensor(shape, known.dtype), weight, value.origin)

        node = call.node
        inputs = {slot: tuple(map(twin, values)) for slot, values in node.inputs.items()}
        copy = Node(node.domain, node.type, inputs, node.outputs, node.attrs, version=node.version)
        copy.origin, copy.graph = node.origin, getattr(node, "graph", self.model.graph)
        try:
            return self._dialect.infer_node(copy, self.model)
        except InputError:
            return None


def _owner(value: Value) -> Node | None:
    """The node whose graph has this value as an input."""
    for user in value.users if value.weight is None else ():
        graph = user.graph
        while graph.parent is not None:
            if value in graph.inputs:
                return graph.parent
            graph = graph.parent.graph
    return None


def _stored(value: Value) -> Symbolic:
    meta = value.meta
    if meta.shape is None or meta.size is None:
        return Symbolic(None, meta.dtype)
    if meta.size <= MAX_ELEMENTS and value.const is not None:
        return Symbolic.of(value.const)
    return _variable(value, tuple(dim for dim in meta.shape if isinstance(dim, int)))


def _variable(value: Value, dims: tuple[Size, ...]) -> Symbolic:
    known = Symbolic(dims, value.meta.dtype)
    return _with_elements(known, lambda at, *ends: symbol((value.name, "element", at), *ends))


def _settled(call: Call, result: Symbolic, dtype: np.dtype[Any] | None) -> Symbolic:
    """A rule's result with its dtype, with contents that fit that dtype, and with no runaway polynomial."""
    shape = result.shape and tuple([dim if _is_modest(dim) else call.fresh() for dim in result.shape])
    count, ends = _count(shape), _range(dtype)
    floats = result.floats if dtype is not None and dtype == result.dtype and dtype.kind == "f" else None
    if ends is None or result.items is not None or result.each is not None:
        floats = floats if floats is not None and len(floats) == count else None
        return Symbolic(shape, dtype, floats=floats, items=result.items, each=result.each)
    span = result.span if result.span and all(_is_modest(end) for end in result.span) else None
    span = span if span and all(_fitted(call, end, *ends) == end for end in span) else None
    if result.values is None or len(result.values) != count:
        return _with_elements(
            Symbolic(shape, dtype, span=span, columns=result.columns), lambda _, *ends: call.fresh(*ends)
        )
    values = [_fitted(call, each, *ends) if _is_modest(each) else call.fresh(*ends) for each in result.values]
    return Symbolic(shape, dtype, tuple(values))


def _with_elements(tensor: Symbolic, fresh: Callable[..., Size]) -> Symbolic:
    """A symbol for each element of a small tensor of integers."""
    count, ends = _count(tensor.shape), _range(tensor.dtype)
    if count is None or ends is None:
        return tensor
    return replace(tensor, values=tuple([fresh(at, *ends) for at in range(count)]))


def _count(shape: Sequence[Size] | None) -> int | None:
    """How many elements a tensor has, if it is small and its shape is fixed."""
    if shape is None or not all(isinstance(dim, int) and dim <= MAX_ELEMENTS for dim in shape):
        return None
    count = product(shape)
    return count if isinstance(count, int) and count <= MAX_ELEMENTS else None


def _range(dtype: np.dtype[Any] | None) -> tuple[int, int] | None:
    if dtype is None or dtype.kind not in "biu":
        return None
    bits = 8 * dtype.itemsize
    return {"b": (0, 1), "u": (0, (1 << bits) - 1), "i": (-1 << bits - 1, (1 << bits - 1) - 1)}[dtype.kind]


def _fitted(call: Call, number: Size, low: int, high: int) -> Size:
    kept = wrapped(number, low, high)
    if kept == number or not call.assume.small or low > -1 << 31:
        return kept
    is_size = all(atom.is_size for atom in atoms(number))
    if isinstance(number, int) or not is_size or max(map(abs, number.terms.values())) >= 1 << 24:
        return kept
    return number


def _is_modest(size: Size) -> bool:
    if isinstance(size, int):
        return abs(size) <= _MAX_FACTOR
    terms = terms_of(size)
    small = all(len(part) <= _MAX_DEGREE and abs(factor) <= _MAX_FACTOR for part, factor in terms.items())
    small = small and all(len(atom.arguments) <= _MAX_TERMS for atom in atoms(size))
    return small and len(terms) <= _MAX_TERMS and depth(size) <= _MAX_DEPTH
