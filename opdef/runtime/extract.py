"""A part of a model as a model of its own, and a model that also returns some inner values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from opdef.errors import InputError
from opdef.graph.ir import Graph, Model, Node, Value, reads
from opdef.graph.meta import MetaTensor


def extract(
    model: Model,
    nodes: Iterable[Node],
    outputs: Sequence[Value],
    inputs: Mapping[Value, MetaTensor] | None = None,
) -> Model:
    """These nodes, from any graph of the model and in running order, as a model. Values keep their names.

    `inputs` gives the shape and dtype of some inputs, and may turn a constant into one. Other constants stay
    weights, and any other value that the nodes read becomes an input.
    """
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
        twin = graph.add(node.rewired(operands, results, blocks))
        twins.update(zip(node.output_values, twin.output_values, strict=True))
    graph.outputs = [declare(value) for value in outputs]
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
