"""A part of a model as a model of its own, and a model that also returns some inner values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from opdef.errors import InputError
from opdef.graph.ir import Graph, Model, Node, Value, reads
from opdef.graph.meta import MetaTensor


def extract(
    model: Model,
    nodes: Iterable[Node],
    outputs: Sequence[Value] | None = None,
    inputs: Mapping[Value, MetaTensor] | None = None,
) -> Model:
    """These nodes, from any graph of the model and in running order, as a model. Values keep their names.

    `outputs` are by default the values that other nodes read. `inputs` gives the shape and dtype of some
    inputs, and may free a constant. Other constants stay weights, and all else that is read becomes an input.
    """
    nodes = list(nodes)
    twins = {value: _input(value, meta) for value, meta in (inputs or {}).items()}
    graph = Graph(twins.values())

    def declare(value: Value) -> Value:
        if value not in twins and value.is_const:
            twins[value] = Value(value.name, value.meta, value.weight)
            graph.weights[twins[value]] = None
        elif value not in twins:
            twins[value] = _input(value, value.meta)
            graph.inputs.append(twins[value])
        return twins[value]

    for node in nodes:
        for value in reads(node):
            declare(value)
        operands = {slot: tuple(twins[value] for value in values) for slot, values in node.inputs.items()}
        blocks = {name: block.copy(twins) for name, block in node.blocks.items()}
        # The sizes that were inferred for the whole model need not hold for other inputs.
        results = {
            slot: tuple(Value(value.name, _any_size(value.meta)) for value in values)
            for slot, values in node.outputs.items()
        }
        twin = Node(node.domain, node.type, operands, results, dict(node.attrs), blocks=blocks)
        twin.name, twin.version, twin.origin = node.name, node.version, node.origin
        for value, result in zip(node.output_values, graph.add(twin).output_values, strict=True):
            twins[value] = result
    graph.outputs = [declare(value) for value in (_read_outside(nodes) if outputs is None else outputs)]
    return replace(model, graph=graph, output_names=[value.name for value in graph.outputs], path=None)


def with_outputs(model: Model, names: Iterable[str]) -> Model:
    """The model with these values of its root graph as further outputs. A copy, if that adds any."""
    extra = [name for name in dict.fromkeys(names) if name not in model.output_names]
    if extra:
        model = model.copy()
        model.graph.outputs = [*model.graph.outputs, *find_values(model.graph, extra)]
        model.output_names += extra
    return model


def find_values(graph: Graph, names: Sequence[str]) -> list[Value]:
    if not names:
        return []
    defined = [*graph.inputs, *graph.weights, *(value for node in graph for value in node.output_values)]
    by_name = {value.name: value for value in defined}
    if missing := [name for name in names if name not in by_name]:
        raise InputError(f"the graph has no value named {', '.join(map(repr, missing))}")
    return [by_name[name] for name in names]


def _input(value: Value, meta: MetaTensor) -> Value:
    # With no dtype it may be a sequence, whose type only the file's own declaration gives.
    return Value(value.name, meta, origin=value.origin if meta.dtype is None else None)


def _any_size(meta: MetaTensor) -> MetaTensor:
    return MetaTensor(None if meta.rank is None else (None,) * meta.rank, meta.dtype)


def _read_outside(nodes: list[Node]) -> list[Value]:
    inside = set(nodes)
    for node in nodes:
        for block in node.blocks.values():
            inside.update(block.walk(), (graph.result for graph in block.graphs()))
    return [value for node in nodes for value in node.output_values if not inside.issuperset(value.users)]
