"""Starting graphs written as expressions, such as `op.Relu(x(2, 3) + w(3))`, and turned into the IR."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opdef.graph import Graph, MetaTensor, Model, Node, Value, Weight
from opdef.graph.meta import Array
from opdef.registry import ONNX, PADDLE, Schema, current_registry

DEFAULT_OPSET = 18

# The ops that both dialects have, under their ONNX and Paddle names.
ARITHMETIC = {
    "Add": "elementwise_add",
    "Sub": "elementwise_sub",
    "Mul": "elementwise_mul",
    "Div": "elementwise_div",
    "Pow": "elementwise_pow",
}


def _operator(type: str, reflected: bool = False) -> Callable[[Term, Any], Call]:
    return lambda left, right: Call(type, (right, left) if reflected else (left, right))


class Term:
    """A tensor. A term that is used twice is one tensor with two users."""

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __pow__ = _operator("Pow")


@dataclass(eq=False)
class Leaf(Term):
    """An input or a constant. With no `data`, it gets numbers drawn from its name."""

    shape: tuple[int | str, ...]
    dtype: str = "float32"
    is_input: bool = False
    positive: bool = False
    data: Array | None = None


@dataclass(eq=False)
class Call(Term):
    """An op. `named` holds attributes and inputs alike, and `outputs` counts a variadic result."""

    type: str
    operands: tuple[Any, ...]
    named: Mapping[str, Any] = field(default_factory=dict)
    outputs: int = 1

    def parts(self, count: int) -> list[Term]:
        self.outputs = count
        return [Part(self, index) for index in range(count)]


@dataclass(eq=False)
class Part(Term):
    call: Call
    index: int


class Body(NamedTuple):
    """A nested graph. The terms in `outer` are computed outside it."""

    outputs: tuple[Term, ...]
    inputs: tuple[Leaf, ...] = ()
    outer: tuple[Term, ...] = ()


class AtOpset(NamedTuple):
    opset: int
    output: Term


class WithUnused(NamedTuple):
    output: Term
    unused: Term


Sketch = Term | list[Term] | AtOpset | WithUnused


class _Ops:
    def __getattr__(self, type: str) -> Callable[..., Call]:
        return lambda *operands, **named: Call(type, operands, named)


op = _Ops()


def x(*shape: int | str, dtype: str = "float32") -> Leaf:
    return Leaf(shape, dtype, is_input=True)


def w(*shape: int, positive: bool = False) -> Leaf:
    return Leaf(shape, positive=positive)


def const(data: Any, dtype: str | None = None) -> Leaf:
    array = np.array(data, dtype)
    if dtype is None and array.dtype == np.float64:
        array = array.astype(np.float32)
    return Leaf(array.shape, array.dtype.name, data=array)


def arbitrary(name: str, shape: tuple[int, ...], dtype: Any = np.float32, positive: bool = False) -> Array:
    """Numbers that depend on `name` alone, and are neither zero nor large."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    kind = np.dtype(dtype).kind
    signs = random.choice([-1, 1], math.prod(shape))
    if kind == "b":
        return np.reshape(signs > 0, shape)
    sizes = random.integers(1, 5, signs.size) if kind in "iu" else random.integers(17, 128, signs.size) / 64
    return np.reshape(sizes if positive or kind == "u" else sizes * signs, shape).astype(dtype)


def default_attrs(domain: str, type: str) -> dict[str, Any]:
    """What a new node starts with. Paddle's files spell out every default, and its passes rely on that."""
    found = current_registry().op(domain, type)
    if found is None or domain != PADDLE:
        return {}
    items = [item for item in found.schemas[-1].items.values() if item.key in found.def_items]
    return {item.name: item.default for item in items if item.kind == "attrs" and item.default is not None}


def build(sketch: Sketch, dialect: str) -> Model:
    opset, terms = sketch if isinstance(sketch, AtOpset) else (DEFAULT_OPSET, sketch)
    builder = _Builder(*((ONNX, opset) if dialect == "onnx" else (PADDLE, None)))
    graph = builder.root
    if isinstance(terms, WithUnused):
        builder.value(terms.unused, graph)
        terms = terms.output
    graph.outputs = [builder.value(term, graph) for term in (terms if isinstance(terms, list) else [terms])]
    names = [value.name for value in graph.outputs]
    return Model(graph, "onnx", names, {ONNX: opset}) if dialect == "onnx" else Model(graph, "pdmodel", names)


class _Builder:
    def __init__(self, domain: str, version: int | None) -> None:
        self.domain, self.version = domain, version
        self.root = Graph()
        self.built: dict[Term, list[Value]] = {}
        self.names: set[str] = set()

    def value(self, term: Any, graph: Graph) -> Value:
        if not isinstance(term, Term):
            # Paddle's exporters write a number as a tensor of one element.
            term = const([term] if self.domain == PADDLE and np.isscalar(term) else term)
        term, index = (term.call, term.index) if isinstance(term, Part) else (term, 0)
        if term not in self.built:
            self.built[term] = self._call(term, graph) if isinstance(term, Call) else [self._leaf(term)]
        return self.built[term][index]

    def _name(self, stem: str) -> str:
        name = fresh_name(stem, self.names)
        self.names.add(name)
        return name

    def _leaf(self, leaf: Leaf) -> Value:
        value = Value(self._name("x" if leaf.is_input else "w"), MetaTensor(leaf.shape, leaf.dtype))
        if leaf.is_input:
            self.root.inputs.append(value)
            return value
        shape = tuple(map(int, leaf.shape))
        data = arbitrary(value.name, shape, positive=leaf.positive) if leaf.data is None else leaf.data
        value.weight = Weight(data)
        self.root.weights[value] = None
        return value

    def _call(self, call: Call, graph: Graph) -> list[Value]:
        type = ARITHMETIC.get(call.type, call.type) if self.domain == PADDLE else call.type
        found = current_registry().op(self.domain, type)
        schema = found.schema(self.version) if found else None
        assert schema is not None, f"the registry has no {type}"
        node = Node(self.domain, type, {}, {}, default_attrs(self.domain, type), version=self.version)
        for name, given in (*_positional(call, schema), *call.named.items()):
            if isinstance(given, Body):
                node.blocks[name] = self._body(given, graph)
            elif ("inputs", name) in schema.items:
                terms = given if schema.items["inputs", name].variadic else [given]
                node.inputs[name] = tuple(self.value(term, graph) for term in terms)
            else:
                node.attrs[name] = given
        for index, name in enumerate(schema.names("outputs")):
            item = schema.items["outputs", name]
            if index == 0 or not item.optional:
                stem = type.lower() if index == 0 else name.lower()
                count = call.outputs if item.variadic else 1
                node.outputs[name] = tuple(Value(self._name(stem)) for _ in range(count))
        return graph.add(node).output_values

    def _body(self, body: Body, outer: Graph) -> Graph:
        for term in body.outer:
            self.value(term, outer)
        graph = Graph(Value(self._name("arg"), MetaTensor(leaf.shape, leaf.dtype)) for leaf in body.inputs)
        self.built.update({leaf: [value] for leaf, value in zip(body.inputs, graph.inputs, strict=True)})
        graph.outputs = [self.value(term, graph) for term in body.outputs]
        return graph


def _positional(call: Call, schema: Schema) -> Iterator[tuple[str, Any]]:
    for index, name in enumerate(schema.names("inputs")[: len(call.operands)]):
        if schema.items["inputs", name].variadic:
            yield name, call.operands[index:]
            return
        if call.operands[index] is not None:
            yield name, call.operands[index]


def fresh_name(stem: str, taken: set[str]) -> str:
    name, count = stem, 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    return name
