"""Variations of the wiring: who else uses a tensor, which op stands where, and how the file spells it."""

from collections.abc import Sequence

import numpy as np

from opdef.fuzz.case import Variation
from opdef.fuzz.mutations.kind import kind, when
from opdef.fuzz.seeds.sketch import ARITHMETIC, default_attrs
from opdef.fuzz.specimen import Rejected, Site, Specimen, operands, result, schema_of
from opdef.fuzz.spelling import (
    AS_CONSTANT_NODES,
    EMPTY_NAMES,
    IN_A_BRANCH,
    NO_ANNOTATIONS,
    UNKNOWN_RANKS,
)
from opdef.graph import Graph, Node, Value
from opdef.registry import ONNX

# Ops that take the same operands, and that one pass often treats together.
SIBLINGS = (
    ("Add", "Sub", "Mul", "Div", "Max", "Min"),
    ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Elu", "Abs", "Neg", "Exp", "Floor", "Sign", "Softplus"),
    ("Softmax", "LogSoftmax", "Hardmax"),
    ("MaxPool", "AveragePool", "LpPool"),
    ("ArgMax", "ArgMin"),
    ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2",
     "ReduceLogSumExp"),
    (*ARITHMETIC.values(), "elementwise_max"),
    ("relu", "relu6", "leaky_relu", "sigmoid", "tanh", "gelu", "swish", "hard_swish", "hard_sigmoid", "abs"),
    ("reduce_mean", "reduce_sum", "reduce_max"),
)  # fmt: skip


def _tensor(site: Site) -> Value:
    if site.value is None:
        raise Rejected(f"{site.name} is absent")
    return site.value


def _is_inner(site: Site) -> bool:
    """Paddle leaves some side outputs unset at inference, so only its main results count."""
    value = site.value
    return value is not None and not value.is_output and (site.specimen.is_onnx or value is result(site.node))


def _is_weight(site: Site) -> bool:
    return site.value is not None and site.value.is_const


@kind("fetched", "outputs", when(_is_inner))
def _fetch(site: Site, _: None) -> None:
    site.specimen.fetch(_tensor(site))


@kind("given a second user", "outputs", when(_is_inner))
@kind("shared with another op", "inputs", when(_is_weight))
def _share(site: Site, _: None) -> None:
    site.specimen.fetch(site.specimen.add_sum(_tensor(site)))


@kind("used in a subgraph", "outputs", when(lambda site: _is_inner(site) and site.specimen.is_onnx))
def _capture(site: Site, _: None) -> None:
    specimen, value, version = site.specimen, _tensor(site), site.specimen.model.versions.get(ONNX)
    flag, out = specimen.add_input("flag", np.array(True)), specimen.new_value("if")
    branches = {}
    for name, type in (("then_branch", "Neg"), ("else_branch", "Abs")):
        graph = branches[name] = Graph()
        graph.outputs = [specimen.new_value(f"{out.name}_{type.lower()}")]
        graph.add(Node(ONNX, type, {"X": (value,)}, {"Y": graph.outputs}, version=version))
    node = Node(ONNX, "If", {"cond": (flag,)}, {"outputs": (out,)}, blocks=branches, version=version)
    specimen.model.graph.add(node)
    specimen.fetch(out)


@kind("between other ops", "graph", when(bool))
def _surround(specimen: Specimen, _: None) -> None:
    graph = specimen.model.graph
    graph.outputs = [specimen.add_sum(value) for value in graph.outputs]
    for value in [value for value in graph.inputs if value.name not in specimen.held]:
        if value.meta.dtype is not None and value.meta.dtype.kind == "f":
            stand_in = Value("")
            value.replace_uses(stand_in)
            stand_in.replace_uses(specimen.add_sum(value, before=next(iter(graph))))


def _has_weights(site: Site) -> bool:
    return not site.node.blocks and any(value.producer is None for value in site.node.input_values)


@kind(
    "repeated with all that follows, sharing",
    "node",
    when(_has_weights, "inputs", "its weights", "all weights"),
)
def _repeat(site: Site, shared: str) -> None:
    specimen, graph = site.specimen, site.specimen.model.graph
    twins: dict[Value, Value] = {}

    def twin(value: Value, node: Node) -> Value:
        if value in twins:
            return twins[value]
        if value.const is None:
            return specimen.input_like(value) if node is site.node and shared != "inputs" else value
        if (
            value.const.dtype.kind != "f"
            or shared == "all weights"
            or (shared != "inputs" and node is site.node)
        ):
            return value
        return specimen.add_const(value.name, np.asarray(value.const * 0.5, value.const.dtype))

    for node in list(graph):
        if node is site.node or (not node.blocks and any(value in twins for value in node.input_values)):
            inputs = {slot: tuple(twin(v, node) for v in values) for slot, values in node.inputs.items()}
            twins |= {value: specimen.new_value(f"{value.name}_twin") for value in node.output_values}
            outputs = {slot: tuple(twins[v] for v in values) for slot, values in node.outputs.items()}
            graph.add(Node(node.domain, node.type, inputs, outputs, dict(node.attrs), version=node.version))
    graph.outputs = [*graph.outputs, *(twins[value] for value in graph.outputs if value in twins)]


def _is_reused(site: Site) -> bool:
    value = site.value
    uses = 0 if value is None else sum(user.input_values.count(value) for user in value.users)
    return uses > 1


@kind("replaced by another tensor", "inputs", when(_is_reused))
def _separate(site: Site, _: None) -> None:
    site.replace(site.specimen.input_like(_tensor(site)))


def _starts_a_list(site: Site) -> bool:
    return site.value is not None and site.at == 0 and bool(site.item and site.item.variadic)


@kind("given one more tensor", "inputs", when(_starts_a_list))
def _lengthen(site: Site, _: None) -> None:
    values = site.node.inputs[site.name]
    site.specimen.connect(site.node, site.name, [*values, site.specimen.input_like(values[0])])


def _is_binary(site: Site) -> bool:
    dtypes = [value.meta.dtype for value in operands(site.node)]
    return len(dtypes) > 1 and dtypes[0] == dtypes[1]


def _set_operands(site: Site, values: Sequence[Value]) -> None:
    """Fill the node's slots, in order, with as many values each as they have now."""
    node, schema, rest = site.node, schema_of(site.node), list(values)
    keeper = Node("", "", {}, {})  # so that a value on its way to another slot is not forgotten
    for value in values:
        value.users[keeper] = None
    for slot in [name for name in (schema.names("inputs") if schema else ()) if name in node.inputs]:
        count = len(node.inputs[slot])
        site.specimen.connect(node, slot, rest[:count])
        del rest[:count]
    for value in values:
        value.users.pop(keeper, None)


@kind("given the operands", "node", when(_is_binary, (1, 0), (0, 0)))
def _reorder(site: Site, order: tuple[int, int]) -> None:
    values = operands(site.node)
    _set_operands(site, [*(values[at] for at in order), *values[2:]])
    site.specimen.prune()


def _siblings(site: Site) -> list[str]:
    return [type for group in SIBLINGS if site.node.type in group for type in group if type != site.node.type]


@kind("replaced by", "node", _siblings)
def _swap_op(site: Site, type: str) -> None:
    node, values, out = site.node, operands(site.node), result(site.node)
    node.type, node.origin = type, None
    schema = schema_of(node)
    if schema is None or len(node.output_values) > 1:
        raise Rejected(f"{type} cannot stand there")
    slots = schema.names("inputs")
    variadic = schema.items["inputs", slots[0]].variadic
    node.inputs = (
        {slots[0]: tuple(values)} if variadic else {s: (v,) for s, v in zip(slots, values, strict=False)}
    )
    node.outputs = {schema.names("outputs")[0]: (out,)}
    kept = {name: value for name, value in node.attrs.items() if ("attrs", name) in schema.items}
    node.attrs = default_attrs(node.domain, type) | kept


def _has_company(site: Site) -> bool:
    return sum(1 for _ in site.node.graph) > 1


@kind("removed", "node", when(lambda site: _has_company(site) and site.node.inputs))
def _bypass(site: Site, _: None) -> None:
    values = operands(site.node)
    source = next((value for value in values if value.producer), values[0])
    if source.producer is None and result(site.node).is_output:
        raise Rejected("nothing would be left")
    result(site.node).replace_uses(source)
    site.specimen.fetch(site.node.graph.outputs[0])  # merges outputs that are now one
    site.specimen.prune()


@kind("made an input", "outputs", when(lambda site: _is_inner(site) and site.value.users), only_shrinks=True)
def _cut(site: Site, _: None) -> None:
    _tensor(site).replace_uses(site.specimen.input_like(_tensor(site)))
    site.specimen.prune()


def _is_one_of_several(site: Site) -> bool:
    return site.value is not None and bool(site.value.users) and site.node.graph.outputs != (site.value,)


@kind("kept alone", "outputs", when(_is_one_of_several), only_shrinks=True)
def _keep_alone(site: Site, _: None) -> None:
    site.node.graph.outputs = [_tensor(site)]
    site.specimen.prune()


@kind(
    "not fetched",
    "outputs",
    when(lambda site: _is_one_of_several(site) and site.value.is_output),
    only_shrinks=True,
)
def _drop_output(site: Site, _: None) -> None:
    graph = site.node.graph
    graph.outputs = [value for value in graph.outputs if value is not site.value]
    site.specimen.prune()


def _lacks_last_input(site: Site) -> bool:
    schema = schema_of(site.node)
    slots = schema.names("inputs") if schema and site.specimen.is_onnx else []
    return bool(slots) and slots[-1] not in site.node.inputs


@kind(EMPTY_NAMES, "node", when(_lacks_last_input))
def _spell_absent_inputs(site: Site, _: None) -> None:
    site.specimen.spellings.append(Variation(EMPTY_NAMES, node=result(site.node).name))


@kind(
    "written",
    "graph",
    when(lambda specimen: specimen.is_onnx, AS_CONSTANT_NODES, NO_ANNOTATIONS, IN_A_BRANCH, UNKNOWN_RANKS),
)
def _respell(specimen: Specimen, how: str) -> None:
    specimen.spellings.append(Variation(how))
