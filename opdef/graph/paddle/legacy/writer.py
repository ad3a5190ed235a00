"""From the IR to a legacy program."""

from collections.abc import Iterable

from opdef.errors import UnsupportedError
from opdef.graph.ir import Graph, Model, Node, Value
from opdef.graph.paddle.conventions import keeps_statistics, statistics
from opdef.graph.paddle.legacy import attributes, blocks
from opdef.graph.paddle.legacy.assemble import Assembler
from opdef.graph.paddle.legacy.blocks import CONTROL_FLOW, IMPLICIT, UNSET, names_in
from opdef.graph.paddle.legacy.ops import describe, omitted_outputs, origin_of, set_slots
from opdef.graph.paddle.legacy.variables import Scope, Variables
from opdef.proto.op_def_pb2 import OpDef
from opdef.proto.program_pb2 import OpDesc
from opdef.registry import PIR


def write_legacy(model: Model) -> tuple[bytes, dict[str, Value]]:
    """The graph file, and the weights by the names that it gives them."""
    writer = _Writer(model)
    return Assembler(model).program(writer.root()).SerializeToString(), writer.variables.weights


class _Writer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.variables = Variables(model)

    def root(self) -> Scope:
        graph, variables = self.model.graph, self.variables
        scope = Scope(graph, None)
        for value in graph.inputs:
            desc = scope.declare(value.name, value)
            if value.name not in scope.known or getattr(value.origin, "need_check_feed", False):
                desc.need_check_feed = True
        scope.ops += _boundary(scope, "feed", [value.name for value in graph.inputs])
        for value in graph.inputs:
            variables.define(value, value.name, scope)
        for name, value in variables.weights.items():
            variables.define(value, name, scope)
            desc, origin = scope.declared[name], scope.known.get(name)
            desc.persistable = True
            if origin is None or not origin.persistable:
                desc.is_parameter = desc.stop_gradient = True
            elif origin.HasField("is_parameter"):
                desc.is_parameter = origin.is_parameter
            else:
                desc.ClearField("is_parameter")
        self.nodes(graph, scope)
        for name, value in zip(self.model.output_names, graph.outputs, strict=True):
            variables.move(value, name, scope)
        scope.ops += _boundary(scope, "fetch", self.model.output_names)
        return scope

    def nodes(self, graph: Graph, scope: Scope) -> None:
        for node in graph:
            try:
                if node.origin is UNSET and _stays_unset(node):
                    (value,) = node.output_values
                    self.variables.define(value, self.variables.home(value), scope)
                elif node.type in CONTROL_FLOW and node.blocks:
                    self.control_flow(node, scope)
                elif node.domain == PIR or node.blocks:
                    raise UnsupportedError("the legacy format has no such op")
                else:
                    self.op(node, scope)
            except UnsupportedError as error:
                raise UnsupportedError(f"{node.type} {node.label!r}: {error}") from None

    def op(self, node: Node, scope: Scope) -> None:
        variables, origin = self.variables, origin_of(node)
        in_place = _in_place(origin)
        shared = {out: slot for out, slot in statistics(node.type).items() if slot in node.inputs}
        shared = {out: slot for out, slot in shared.items() if origin is None or (out, slot) in in_place}
        unchanged = shared if keeps_statistics(node.type, node.attrs) else {}
        written = [
            value for slot, values in node.outputs.items() if slot not in unchanged for value in values
        ]
        homes = dict(zip(written, variables.distinct_homes(written), strict=True))
        outputs = {
            slot: [homes[value] for value in values]
            for slot, values in node.outputs.items()
            if slot not in unchanged
        }
        for slot in dict.fromkeys([*omitted_outputs(node), *shared]):
            if slot not in outputs and slot not in unchanged:
                outputs[slot] = [variables.names.fresh(f"{node.label}.{slot}")]
                scope.declare(outputs[slot][0])

        # Inputs that must be in one particular variable.
        tied = {slot[1:]: values[0] for slot, values in node.inputs.items() if slot.startswith(IMPLICIT)}
        inputs = {slot: outputs[out] for out, slot in shared.items() if out not in unchanged}
        if tied and origin:
            inputs |= {
                slot: ns for slot, ns in names_in(origin.inputs).items() if ns and tied.keys() >= set(ns)
            }
        tied |= {inputs[slot][0]: node.inputs[slot][0] for slot in shared.values() if slot in inputs}
        for name, value in tied.items():
            variables.move(value, name, scope)
        # Few kernels survive an output that overwrites their input, so only the file can vouch for that.
        for slot, values in node.inputs.items():
            if slot not in inputs and not slot.startswith(IMPLICIT):
                unsafe = [n for out, names in outputs.items() if (out, slot) not in in_place for n in names]
                inputs[slot] = variables.read_avoiding(values, unsafe)
        outputs |= {out: inputs[slot] for out, slot in unchanged.items()}

        scope.ops.append(describe(node, inputs, outputs, self.model.versions))
        for out, slot in unchanged.items():
            for value in node.outputs.get(out, ()):
                variables.alias(value, node.inputs[slot][0])
        for value, name in homes.items():
            variables.define(value, name, scope)

    def control_flow(self, node: Node, scope: Scope) -> None:
        variables, origin = self.variables, origin_of(node)
        condition_slot, carried_slot, scopes_slot = CONTROL_FLOW[node.type]
        body, is_loop = node.blocks["sub_block"], node.type == "while"
        (condition,), results = node.inputs[condition_slot], node.outputs.get("Out", ())
        homes = variables.distinct_homes(results)
        before = dict(zip(homes, node.inputs.get(carried_slot, ()), strict=is_loop))
        after = dict(zip(homes, body.outputs[1:] if is_loop else body.outputs, strict=True))
        flag = None
        if is_loop and body.outputs[0] is not condition:
            flags = (name for name in homes if before[name] is condition and after[name] is body.outputs[0])
            flag = next(flags, None) or variables.names.fresh(f"{condition.name}.loop")
            before[flag], after[flag] = condition, body.outputs[0]
        for name, value in zip(homes, results, strict=True):
            scope.declare(name, value)
        for name, value in before.items():
            variables.move(value, name, scope)

        inner = Scope(body, scope)
        overwritten = {*after, *self.variables_written(body)} - inner.known.keys()
        if is_loop:
            variables.forget(overwritten)
        flag = flag or variables.read(condition)
        hidden = {name: variables.holds.get(name) for name in inner.known}
        variables.forget(hidden)
        for name, value in zip(homes, body.inputs, strict=False):
            variables.define(value, name, inner)
        self.nodes(body, inner)
        for name, value in after.items():
            variables.move(value, name, inner)
        variables.forget(overwritten)
        variables.holds |= hidden

        scopes = names_in(origin.outputs).get(scopes_slot) if origin else [variables.names.fresh("scopes")]
        for name in scopes or ():
            scope.declare(name, kind=blocks.SCOPES)
        op = describe(node, {condition_slot: [flag]}, {scopes_slot: scopes or []}, self.model.versions)
        if origin is None:
            name = "is_test" if is_loop else "is_scalar_condition"
            kept = [attr for attr in op.attrs if attr.name != name]
            op = OpDesc(type=op.type, inputs=op.inputs, outputs=op.outputs, attrs=kept)
            op.attrs.append(attributes.encode(name, True, OpDef.BOOLEAN))
            op.attrs.add(name="sub_block", type=OpDef.BLOCK, block_idx=0)
        inner.listed = origin
        scope.ops.append(op)
        scope.bodies.append((op, inner))
        for name, value in zip(homes, results, strict=True):
            variables.define(value, name, scope)

    def variables_written(self, body: Graph) -> Iterable[str]:
        for graph in body.graphs():
            for node in graph:
                yield from map(self.variables.home, node.output_values)
                yield from (
                    slot[1:] for slot in node.inputs if slot.startswith(IMPLICIT) and _may_move(node, slot)
                )


def _may_move(node: Node, slot: str) -> bool:
    """Whether an implicit input has left the variable in which the op expects it."""
    return getattr(node.inputs[slot][0].origin, "name", None) != slot[1:]


def _stays_unset(node: Node) -> bool:
    (value,) = node.output_values
    return node.type == "create_array" or [user.type for user in value.users] == ["while"]


def _in_place(origin: OpDesc | None) -> set[tuple[str, str]]:
    """The pairs of an output slot and an input slot that share a variable in the file."""
    if origin is None:
        return set()
    written = {name: slot.parameter for slot in origin.outputs for name in slot.arguments}
    return {(written[n], slot.parameter) for slot in origin.inputs for n in slot.arguments if n in written}


def _boundary(scope: Scope, type: str, names: list[str]) -> list[OpDesc]:
    """The feed or fetch ops, in the file's own order and form where it has them."""
    is_feed = type == "feed"
    old = [op for op in scope.origin.desc.ops if op.type == type] if scope.origin else []
    listed = [(names_in(op.outputs)["Out"] if is_feed else names_in(op.inputs)["X"])[0] for op in old]
    columns = [next((attr.i for attr in op.attrs if attr.name == "col"), 0) for op in old]
    if [name for _, name in sorted(zip(columns, listed, strict=True))] != names:
        old = [OpDesc(type=type, attrs=[attributes.encode("col", i, OpDef.INT)]) for i in range(len(names))]
        for op, name in zip(old, names, strict=True):
            set_slots(op.inputs, {"X": [type if is_feed else name]})
            set_slots(op.outputs, {"Out": [name if is_feed else type]})
    for op in old:
        for holder in (names_in(op.inputs).get("X") if is_feed else names_in(op.outputs).get("Out")) or ():
            if holder in scope.known:
                scope.declare(holder)
            elif not scope.origin or holder == type:
                scope.declare(holder, kind=blocks.FEED if is_feed else blocks.FETCH).persistable = True
    return old
