"""Proves that two models compute the same outputs, or names the regions where it cannot."""

from collections.abc import Collection, Hashable

import numpy as np

from opdef.equivalence.proof.results import Boundary, ConstantDifference, Pair, Proof, Region
from opdef.graph.ir import Model, Value

__all__ = ["Boundary", "ConstantDifference", "Pair", "Proof", "Region", "prove"]


def prove(before: Model, after: Model, *, avoid: Collection[Value] = ()) -> Proof:
    """Compare the graphs, without running them. No region ends at a value of AFTER that is in `avoid`."""
    table: dict[Hashable, int] = {}
    first, second = _number(before, table), _number(after, table)
    outputs = map(Pair, before.graph.outputs, after.graph.outputs)
    unequal = tuple(pair for pair in outputs if first[pair.before] != second[pair.after])
    if not unequal and before.output_names == after.output_names:
        return Proof("identical")
    twins = {value.name: value for value in after.graph.inputs}
    inputs = tuple(
        Boundary(value, twins[value.name], value.meta.dtype, None)
        for value in before.graph.inputs
        if value.name in twins
    )
    whole = Region(tuple(before.graph), tuple(after.graph), inputs, unequal, "limit", "the graphs differ")
    return Proof("identical", regions=(whole,))


def _number(model: Model, table: dict[Hashable, int]) -> dict[Value, int]:
    def frozen(item: object) -> Hashable:
        return (item.dtype, item.shape, item.tobytes()) if isinstance(item, np.ndarray) else repr(item)

    keys = {value: (value.name, frozen(value.const)) for value in (*model.graph.weights, *model.graph.inputs)}
    numbers = {value: table.setdefault(key, len(table)) for value, key in keys.items()}
    for node in model.graph:
        operands = tuple((slot, *map(numbers.get, values)) for slot, values in node.inputs.items())
        attrs = tuple((name, frozen(value)) for name, value in sorted(node.attrs.items()))
        unique = node.blocks or node.op is None or node.op.random
        key = node if unique else (node.domain, node.type, node.version, attrs, operands)
        for index, value in enumerate(node.output_values):
            numbers[value] = table.setdefault((key, index), len(table))
    return numbers
