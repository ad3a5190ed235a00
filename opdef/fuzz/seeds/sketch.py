"""Graphs written as expressions, such as `op.Relu(x(2, 3) + w(3))`, and turned into the IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opdef.fuzz.mutant import Mutant, arbitrary, fresh_name
from opdef.graph import Graph, MetaTensor, Value, Weight
from opdef.graph.meta import Array
from opdef.registry import Schema, current_registry

if TYPE_CHECKING:
    from opdef.fuzz.adapter import Adapter

DYNAMIC_SIZE = 2  # that a named dimension has in the example


def _operator(sign: str, reflected: bool = False) -> Callable[[Expr, Any], Call]:
    return lambda left, right: Call(sign, (right, left) if reflected else (left, right))


class Expr:
    """A tensor. An expression that is used twice is one tensor with two users."""

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __pow__ = _operator("**")


@dataclass(eq=False)
class Atom(Expr):
    """An input or a constant. With no `data`, it gets numbers drawn from its name."""

    shape: tuple[int | str, ...]
    dtype: str = "float32"
    is_input: bool = False
    positive: bool = False
    data: Array | None = None


@dataclass(eq=False)
class Call(Expr):
    """An op. `named` holds attributes and inputs alike."""

    type: str
    operands: tuple[Any, ...]
    named: Mapping[str, Any] = field(default_factory=dict)
    outputs: int = 1

    def parts(self, count: int) -> list[Expr]:
        """Its first outputs."""
        self.outputs = count
        return [NthOutput(self, index) for index in range(count)]


@dataclass(eq=False)
class NthOutput(Expr):
    call: Call
    index: int


class Body(NamedTuple):
    """A nested graph. The expressions in `outer` are computed outside it."""

    outputs: tuple[Expr, ...]
    inputs: tuple[Atom, ...] = ()
    outer: tuple[Expr, ...] = ()


class AtOpset(NamedTuple):
    opset: int
    output: Expr | list[Expr]


class WithUnused(NamedTuple):
    output: Expr
    unused: Expr


Sketch = Expr | list[Expr] | AtOpset | WithUnused
Sketches = Iterator[tuple[str, Sketch]]


class Ops:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getattr__(self, type: str) -> Callable[..., Call]:
        return lambda *operands, **named: Call(self._prefix + type, operands, named)


op = Ops()


def x(*shape: int | str, dtype: str = "float32") -> Atom:
    return Atom(shape, dtype, is_input=True)


def w(*shape: int, dtype: str = "float32", positive: bool = False) -> Atom:
    return Atom(shape, dtype, positive=positive)


def const(data: Any, dtype: str | None = None) -> Atom:
    array = np.array(data, dtype)
    if dtype is None and array.dtype == np.float64:
        array = array.astype(np.float32)
    return Atom(array.shape, array.dtype.name, data=array)


def fed(data: Any, dtype: str, *shape: int | str) -> Atom:
    """An input that is always fed this data, such as indices or a mask."""
    array = np.array(data, dtype)
    return Atom(shape or array.shape, dtype, is_input=True, data=array)


def build(sketch: Sketch, adapter: Adapter) -> Mutant:
    opset, outputs = sketch if isinstance(sketch, AtOpset) else (None, sketch)
    builder = _Assembler(Mutant(adapter, adapter.new_model(opset)))
    graph = builder.mutant.model.graph
    if isinstance(outputs, WithUnused):
        builder.value(outputs.unused, graph)
        outputs = outputs.output
    graph.outputs = [
        builder.value(one, graph) for one in (outputs if isinstance(outputs, list) else [outputs])
    ]
    return builder.mutant


class _Assembler:
    def __init__(self, mutant: Mutant) -> None:
        self.mutant, self.adapter = mutant, mutant.adapter
        self.built: dict[Expr, list[Value]] = {}
        self.names: set[str] = set()

    def value(self, expr: Any, graph: Graph) -> Value:
        if not isinstance(expr, Expr):
            expr = const(np.full(self.adapter.number_shape, expr) if np.isscalar(expr) else expr)
        expr, index = (expr.call, expr.index) if isinstance(expr, NthOutput) else (expr, 0)
        if expr not in self.built:
            self.built[expr] = self._call(expr, graph) if isinstance(expr, Call) else [self._atom(expr)]
        return self.built[expr][index]

    def _name(self, stem: str) -> str:
        name = fresh_name(stem, self.names)
        self.names.add(name)
        return name

    def _atom(self, atom: Atom) -> Value:
        name, mutant = self._name("x" if atom.is_input else "w"), self.mutant
        shape = [dim if isinstance(dim, int) else DYNAMIC_SIZE for dim in atom.shape]
        data = arbitrary(name, shape, atom.dtype, atom.positive) if atom.data is None else atom.data
        value = Value(name, MetaTensor.of(data), None if atom.is_input else Weight(data))
        if not atom.is_input:
            mutant.model.graph.weights[value] = None
            return value
        mutant.model.graph.inputs.append(value)
        mutant.examples[name] = data
        if atom.shape != data.shape:
            mutant.declared[name] = atom.shape
        if atom.data is not None:
            mutant.held.add(name)
        return value

    def _call(self, call: Call, graph: Graph) -> list[Value]:
        type, registry = self.adapter.arithmetic.get(call.type, call.type), current_registry()
        found = registry.op(self.adapter.domain, type) or registry.find(type)
        node = self.mutant.new_node(found)
        schema = found.schema(node.version)
        assert schema is not None, f"that opset has no {type}"
        for name, given in (*_positional(call, schema), *call.named.items()):
            if isinstance(given, Body):
                node.blocks[name] = self._body(given, graph)
            elif ("inputs", name) in schema.items:
                exprs = given if schema.items["inputs", name].variadic else [given]
                node.inputs[name] = tuple(self.value(expr, graph) for expr in exprs)
            else:
                node.attrs[name] = given
        for index, name in enumerate(schema.names("outputs")):
            item = schema.items["outputs", name]
            if index < call.outputs or not item.optional:
                stem = found.type.lower() if index == 0 else name.lower()
                count = call.outputs if item.variadic else 1
                node.outputs[name] = tuple(Value(self._name(stem)) for _ in range(count))
        return graph.add(node).output_values

    def _body(self, body: Body, outer: Graph) -> Graph:
        for expr in body.outer:
            self.value(expr, outer)
        graph = Graph(Value(self._name("arg"), MetaTensor(atom.shape, atom.dtype)) for atom in body.inputs)
        self.built.update({atom: [value] for atom, value in zip(body.inputs, graph.inputs, strict=True)})
        graph.outputs = [self.value(expr, graph) for expr in body.outputs]
        return graph


def _positional(call: Call, schema: Schema) -> Iterator[tuple[str, Any]]:
    for index, name in enumerate(schema.names("inputs")[: len(call.operands)]):
        if schema.items["inputs", name].variadic:
            yield name, call.operands[index:]
            return
        if call.operands[index] is not None:
            yield name, call.operands[index]


def op_types(sketch: Any, adapter: Adapter) -> set[tuple[str, ...]]:
    """Each op type in a sketch, and each pair of them in a row."""
    found: set[tuple[str, ...]] = set()
    seen: set[int] = set()

    def visit(part: Any, user: str | None) -> None:
        if isinstance(part, NthOutput):
            visit(part.call, user)
        elif isinstance(part, Call):
            type = adapter.arithmetic.get(part.type, part.type).rpartition("::")[2]
            found.update([(type,), (type, user)] if user else [(type,)])
            if id(part) not in seen:
                seen.add(id(part))
                visit((*part.operands, *part.named.values()), type)
        elif isinstance(part, list | tuple):
            for one in part:
                visit(one, user)

    visit(sketch, None)
    return found
