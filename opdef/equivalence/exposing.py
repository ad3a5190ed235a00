"""Edits, made alike to copies of both models, that bring out what a plain run would hide."""

from collections.abc import Mapping

from opdef.equivalence.pairing import draws
from opdef.graph import Model, Node, Value
from opdef.registry import ONNX, PADDLE

# Each dialect's domain and op, with its input and output slots.
_COPY = {"paddle": (PADDLE, "assign", "X", "Out"), "onnx": (ONNX, "Identity", "input", "output")}
_NOT = {"paddle": (PADDLE, "logical_not", "X", "Out"), "onnx": (ONNX, "Not", "X", "Y")}

_CONDITION_SLOTS = {"If": "cond", "if": "cond", "conditional_block": "Cond"}


def copy_random_operands(model: Model) -> None:
    """Give each operand of a random op a node of its own: its draws cannot be compared, so these must be."""
    for node in [node for node in model.graph if draws(node) and not node.type.endswith("Like")]:
        for value in node.input_values:
            value.users.pop(node, None)
        for slot, values in node.inputs.items():
            names = (f"{slot}[{i}] of {node.output_values[0].name}" for i in range(len(values)))
            copies = node.inputs[slot] = tuple(map(Value, names, (value.meta for value in values)))
            for value, copy in zip(values, copies, strict=True):
                insert_op(model, _COPY[model.dialect], value, copy, before=node)
                copy.users[node] = None


def with_other_branches(
    before: Model, after: Model, partners: Mapping[Value, Value]
) -> tuple[Model, Model] | None:
    """Both models with their computed conditions negated, if they branch on the same ones."""
    olds, news = _conditions(before), _conditions(after)
    if not olds or {partners.get(old) for old in olds} != news:
        return None
    return _negated(before, olds), _negated(after, news)


def _conditions(model: Model) -> set[Value]:
    conditions = set()
    for node in model.graph:
        for value in node.inputs.get(_CONDITION_SLOTS.get(node.type, ""), ()):
            # A .pdmodel spells `else` as a second block, on the negated condition.
            while value.producer and value.producer.type in ("logical_not", "Not"):
                value = value.producer.input_values[0]
            if value.producer:
                conditions.add(value)
    return conditions


def _negated(model: Model, conditions: set[Value]) -> Model:
    names = {value.name for value in conditions}
    model = model.copy()
    outputs = model.graph.outputs
    for node in list(model.graph):
        for value in node.output_values:
            if value.name in names:
                opposite = Value(f"not {value.name}", value.meta)
                value.replace_uses(opposite)
                insert_op(model, _NOT[model.dialect], value, opposite, before=node.next)
    model.graph.outputs = outputs
    return model


def insert_op(
    model: Model, op: tuple[str, str, str, str], source: Value, result: Value, before: Node
) -> None:
    domain, type, operand, output = op
    node = Node(domain, type, {operand: (source,)}, {output: (result,)}, version=model.versions.get(domain))
    model.graph.add(node, before=before)
