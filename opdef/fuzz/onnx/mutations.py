"""The mutations that only ONNX has: opsets, defaults, overridable initializers and encodings."""

from functools import partial
from typing import Any

import numpy as np

from opdef.fuzz.case import Edit, Mutation, Rejected
from opdef.fuzz.mutant import Mutant, Site, operands, result, schema_of
from opdef.fuzz.mutations.mutator import Mutators, when
from opdef.fuzz.mutations.structure import is_inner
from opdef.fuzz.mutations.tensors import is_const
from opdef.fuzz.onnx.support import newest_opset
from opdef.graph import Graph, Node, Value
from opdef.registry import KINDS, ONNX, Item, Schema

# Opsets at which exporters and optimisers change their ways, beside those at which a graph's own ops change.
COMMON_OPSETS = (9, 11, 13, 17, 20, 23)
OLDEST_OPSET = 7

MUTATORS = Mutators()
mutator = MUTATORS.add


@mutator(
    Edit.UNSET, "attrs", when(lambda site: site.setting is not None and site.item.optional), together=True
)
def _drop_attribute(site: Site, _: None) -> None:
    site.node.attrs.pop(site.name, None)


@mutator(Edit.OVERRIDABLE, "inputs", when(is_const), nested=False)
def _make_overridable(site: Site, _: None) -> None:
    value, mutant = site.tensor(), site.mutant
    if value.const is None:
        raise Rejected("the tensor is not a constant")
    mutant.examples[value.name] = value.const
    mutant.held.add(value.name)
    mutant.model.graph.inputs.append(value)
    value.overridable = True


@mutator(Edit.CAPTURE, "outputs", when(is_inner), nested=False)
def _capture(site: Site, _: None) -> None:
    mutant, value, version = site.mutant, site.tensor(), site.mutant.model.versions.get(ONNX)
    flag, out = mutant.add_input("flag", np.array(True)), mutant.new_value("if")
    branches = {}
    for name, type in (("then_branch", "Neg"), ("else_branch", "Abs")):
        graph = branches[name] = Graph()
        graph.outputs = [mutant.new_value(f"{out.name}_{type.lower()}")]
        graph.add(Node(ONNX, type, {"X": (value,)}, {"Y": graph.outputs}, version=version))
    site.graph.add(Node(ONNX, "If", {"cond": (flag,)}, {"outputs": (out,)}, blocks=branches, version=version))
    mutant.fetch(out)


def _lacks_last_input(site: Site) -> bool:
    schema = schema_of(site.node)
    return bool(schema and (slots := schema.names("inputs")) and slots[-1] not in site.node.inputs)


@mutator(Edit.EMPTY_NAME, "node", when(_lacks_last_input), nested=False)
def _name_absent_input(site: Site, _: None) -> None:
    site.mutant.encodings.append(Mutation(Edit.EMPTY_NAME, node=result(site.node).name))


def _encode(edit: Edit, mutant: Mutant, _: None) -> None:
    mutant.encodings.append(Mutation(edit))


for _edit in (Edit.CONSTANT_NODES, Edit.NO_VALUE_INFO, Edit.IN_A_BRANCH, Edit.UNKNOWN_RANKS):
    mutator(_edit, "graph", when(bool))(partial(_encode, _edit))


def _opsets(mutant: Mutant) -> list[int]:
    ops = [node.op for node in mutant.model.graph.walk() if node.domain == ONNX and node.op]
    versions = {*COMMON_OPSETS, *(max(schema.since, OLDEST_OPSET) for op in ops for schema in op.schemas)}
    versions = {version for version in versions if ops and version <= newest_opset()}
    return [
        one
        for one in sorted(versions - {mutant.model.versions.get(ONNX)})
        if all(op.schema(one) for op in ops)
    ]


@mutator(Edit.OPSET, "graph", _opsets)
def _set_opset(mutant: Mutant, opset: int) -> None:
    """Write each item as that opset has it. The meaning may change, which does no harm."""
    mutant.model.versions = mutant.model.versions | {ONNX: opset}
    for node in list(mutant.model.graph.walk()):
        if node.domain == ONNX and node.op:
            old, new = schema_of(node), node.op.schema(opset)
            if old is None or new is None:
                raise Rejected(f"opset {opset} has no {node.type}")
            if old is not new:
                _convert(mutant, node, new)
            node.version = opset


def _convert(mutant: Mutant, node: Node, new: Schema) -> None:
    assert node.op is not None
    operand = next(iter(operands(node)), None)
    for side, given in zip(KINDS, (node.inputs, node.outputs, node.attrs), strict=True):
        for name, content in list(given.items()):
            item = node.op.locate((side, name), new)
            if item is not None and item.key == (side, name):
                continue
            if side == "attrs":
                del node.attrs[name]
                if item is not None and item.kind == "attrs":
                    node.attrs[item.name] = content
                elif item is not None:
                    data = _as_tensor(content, item, operand)
                    mutant.connect(node, item.name, [mutant.add_const(item.name, data)])
            elif item is None:
                raise Rejected(f"{node.type} has no {name} at that opset")
            elif side == "outputs":
                node.outputs = {item.name if slot == name else slot: v for slot, v in node.outputs.items()}
            elif item.kind == "inputs":
                mutant.connect(node, item.name, content)
                mutant.connect(node, name, ())
            else:
                node.attrs[item.name] = _as_attribute(content[0], item)
                mutant.connect(node, name, ())


def _as_tensor(setting: Any, item: Item, operand: Value | None) -> Any:
    data = np.array(setting)
    if data.dtype.kind != "f" or not data.size:
        return data.astype(np.int64)
    dtype = operand.meta.dtype if operand else None
    return data.astype(dtype if dtype is not None and dtype.name in item.dtypes else np.float32)


def _as_attribute(value: Value, item: Item) -> Any:
    data, is_list = value.const, item.type.endswith("S")
    if data is None or data.dtype.kind not in "fiu" or not (is_list or data.size == 1):
        raise Rejected(f"{item.name} must be a constant at that opset")
    numbers = data.astype(np.float64 if item.type.startswith("FLOAT") else np.int64).ravel().tolist()
    return numbers if is_list else numbers[0]
