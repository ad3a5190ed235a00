"""Mutations of the wiring: who else uses a tensor, and which op stands where."""

from functools import cache

import numpy as np

from opdef.fuzz.adapter import Adapter
from opdef.fuzz.case import Edit, Rejected
from opdef.fuzz.mutant import Mutant, Site, operands, result, schema_of, wire
from opdef.fuzz.mutations.mutator import mutator, when
from opdef.graph import Node, Value
from opdef.registry import Op, Registry, current_registry


def is_inner(site: Site) -> bool:
    value = site.value
    is_result = site.mutant.adapter.side_outputs or value is result(site.node)
    return value is not None and not value.is_output and is_result


def _adds(mutant: Mutant) -> bool:
    return "+" in mutant.adapter.arithmetic


@mutator(Edit.FETCH, "outputs", when(is_inner), nested=False)
def _fetch(site: Site, _: None) -> None:
    site.mutant.fetch(site.tensor())


@mutator(Edit.SECOND_USER, "outputs", when(lambda site: is_inner(site) and _adds(site.mutant)), nested=False)
@mutator(
    Edit.SHARE,
    "inputs",
    when(lambda site: site.value and site.value.is_const and _adds(site.mutant)),
    nested=False,
)
def _share(site: Site, _: None) -> None:
    site.mutant.fetch(site.mutant.add_sum(site.tensor()))


@mutator(Edit.SURROUND, "graph", when(_adds))
def _surround(mutant: Mutant, _: None) -> None:
    graph = mutant.model.graph
    graph.outputs = [mutant.add_sum(value) for value in graph.outputs]
    for value in [value for value in graph.inputs if value.name not in mutant.held]:
        if value.meta.dtype is not None and value.meta.dtype.kind == "f":
            stand_in = Value("")
            value.replace_uses(stand_in)
            stand_in.replace_uses(mutant.add_sum(value, before=next(iter(graph))))


def _twin(
    mutant: Mutant, node: Node, inputs: dict[str, tuple[Value, ...]], before: Node | None = None
) -> Node:
    outputs = {
        slot: tuple(mutant.new_value(f"{value.name}_twin") for value in values)
        for slot, values in node.outputs.items()
    }
    twin = Node(node.domain, node.type, inputs, outputs, dict(node.attrs), version=node.version)
    return node.graph.add(twin, before)


def _has_leaves(site: Site) -> bool:
    return not site.node.blocks and any(value.producer is None for value in site.node.input_values)


@mutator(Edit.REPEAT, "node", when(_has_leaves, "inputs", "its weights", "all weights"), nested=False)
def _repeat(site: Site, shared: str) -> None:
    mutant, graph = site.mutant, site.graph
    twins: dict[Value, Value] = {}

    def operand(value: Value, node: Node) -> Value:
        if value in twins:
            return twins[value]
        is_shared = shared == "all weights" or (shared != "inputs" and node is site.node)
        if value.const is None:
            return mutant.input_like(value) if node is site.node and shared != "inputs" else value
        if value.const.dtype.kind != "f" or is_shared:
            return value
        return mutant.add_const(value.name, np.asarray(value.const * 0.5, value.const.dtype))

    for node in list(graph):
        if node is site.node or (not node.blocks and any(value in twins for value in node.input_values)):
            inputs = {slot: tuple(operand(v, node) for v in values) for slot, values in node.inputs.items()}
            twins |= zip(node.output_values, _twin(mutant, node, inputs).output_values, strict=True)
    mutant.fetch(*(twins[value] for value in graph.outputs if value in twins))


def _can_follow_itself(site: Site) -> bool:
    first, out = site.operand, result(site.node)
    is_alike = first is not None and (first.meta.rank, first.meta.dtype) == (out.meta.rank, out.meta.dtype)
    return is_alike and not site.node.blocks


@mutator(Edit.TWICE, "node", when(_can_follow_itself))
def _apply_twice(site: Site, _: None) -> None:
    node, first, out, stand_in = site.node, site.operand, result(site.node), Value("")
    out.replace_uses(stand_in)
    inputs = {slot: tuple(out if v is first else v for v in values) for slot, values in node.inputs.items()}
    stand_in.replace_uses(result(_twin(site.mutant, node, inputs, node.next)))


def _is_reused(site: Site) -> bool:
    value = site.value
    return value is not None and sum(user.input_values.count(value) for user in value.users) > 1


@mutator(Edit.SEPARATE, "inputs", when(_is_reused))
def _separate(site: Site, _: None) -> None:
    site.replace(site.mutant.input_like(site.tensor()))


def _starts_a_list(site: Site) -> bool:
    return site.value is not None and site.at == 0 and bool(site.item and site.item.variadic)


@mutator(Edit.LENGTHEN, "inputs", when(lambda site: _starts_a_list(site) and not site.node.blocks))
def _lengthen(site: Site, _: None) -> None:
    extra = site.mutant.input_like(site.tensor())
    site.mutant.connect(site.node, site.name, [*site.node.inputs[site.name], extra])


def _is_binary(site: Site) -> bool:
    dtypes = [value.meta.dtype for value in operands(site.node)]
    return len(dtypes) > 1 and dtypes[0] == dtypes[1]


@mutator(Edit.REORDER, "node", when(_is_binary, (1, 0), (0, 0)))
def _reorder(site: Site, order: tuple[int, int]) -> None:
    node, schema, old = site.node, schema_of(site.node), operands(site.node)
    if schema is None or len(old) < 2:
        raise Rejected(f"{node.type} has no two operands")
    new = iter([*(old[at] for at in order), *old[2:]])
    slots = [name for name in schema.names("inputs") if name in node.inputs]
    node.inputs = node.inputs | {slot: tuple(next(new) for _ in node.inputs[slot]) for slot in slots}
    if old[1] not in node.input_values:
        del old[1].users[node]
    site.mutant.prune()


@cache
def _siblings(adapter: Adapter, registry: Registry, op: Op) -> list[str]:
    """Ops that take the same operands and settings, which one pass often treats together."""

    def is_sibling(other: Op) -> bool:
        (*ours, mine), (*theirs, others) = _form(op), _form(other)
        if ours != theirs or ("elementwise" in op.traits) != ("elementwise" in other.traits):
            return False
        same_slots = op.schemas[-1].names("inputs") == other.schemas[-1].names("inputs")
        return "elementwise" in op.traits or (same_slots and 2 * len(mine & others) > len(mine | others))

    return [
        one.type
        for one in _ops(adapter, registry)
        if one.domain == op.domain and one is not op and is_sibling(one)
    ]


@cache
def _form(op: Op) -> tuple[int, bool, set[str]]:
    schema = op.schemas[-1]
    items = [schema.items[key] for key in op.def_items if key in schema.items]
    needed = [item for item in items if item.kind == "inputs" and not item.optional]
    floats = all("float32" in item.dtypes for item in items if item.dtypes and not item.optional)
    attributes = {item.name for item in items if item.kind == "attrs"}
    return sum(1 + item.variadic for item in needed), floats, attributes


@cache
def _ops(adapter: Adapter, registry: Registry) -> list[Op]:
    return adapter.ops()


def _sibling_types(site: Site) -> list[str]:
    op = site.node.op
    return _siblings(site.mutant.adapter, current_registry(), op) if op and not site.node.blocks else []


@mutator(Edit.SWAP_OP, "node", _sibling_types)
def _swap_op(site: Site, type: str) -> None:
    node, values, out = site.node, operands(site.node), result(site.node)
    node.type, node.origin = type, None
    if node.op is None or (schema := schema_of(node)) is None or len(node.output_values) > 1:
        raise Rejected(f"{type} cannot stand there")
    wire(node, values, out)
    for value in set(values).difference(node.input_values):
        del value.users[node]
    kept = {name: value for name, value in node.attrs.items() if ("attrs", name) in schema.items}
    node.attrs = site.mutant.new_node(node.op).attrs | kept


def _has_company(site: Site) -> bool:
    return sum(1 for _ in site.graph) > 1 and site.operand is not None


@mutator(Edit.REMOVE, "node", when(_has_company))
def _bypass(site: Site, _: None) -> None:
    values, out = operands(site.node), result(site.node)
    source = next((value for value in values if value.producer), site.operand)
    if source is None or (source.producer is None and out.is_output):
        raise Rejected("nothing would be left")
    out.replace_uses(source)
    if site.graph is not site.mutant.model.graph and not any(v.users for v in site.node.output_values):
        site.graph.remove(site.node)
    site.mutant.fetch()  # merges outputs that are now one
    site.mutant.prune()


@mutator(Edit.CUT, "outputs", when(lambda site: is_inner(site) and site.value.users), nested=False)
def _cut(site: Site, _: None) -> None:
    site.tensor().replace_uses(site.mutant.input_like(site.tensor()))
    site.mutant.prune()


def _is_one_of_several(site: Site) -> bool:
    return site.value is not None and bool(site.value.users) and site.graph.outputs != (site.value,)


@mutator(Edit.KEEP_ALONE, "outputs", when(_is_one_of_several), nested=False)
def _keep_alone(site: Site, _: None) -> None:
    site.graph.outputs = [site.tensor()]
    site.mutant.prune()


@mutator(
    Edit.UNFETCH,
    "outputs",
    when(lambda site: _is_one_of_several(site) and site.value.is_output),
    nested=False,
)
def _drop_output(site: Site, _: None) -> None:
    site.graph.outputs = [value for value in site.graph.outputs if value is not site.value]
    site.mutant.prune()
