"""From a ProgramDesc's bytes to a tree of blocks in which every name is declared."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError

from opdef.errors import InputError
from opdef.graph.paddle.conventions import MAX_NESTING
from opdef.graph.paddle.legacy import attributes
from opdef.graph.paddle.legacy.attributes import text
from opdef.graph.paddle.legacy.blocks import CONTROL_FLOW, Block
from opdef.proto.program_pb2 import OpDesc, ProgramDesc, VarDesc


@dataclass(eq=False, slots=True)
class Statement:
    """An op over variable names."""

    desc: OpDesc
    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attrs: dict[str, Any]
    block_indices: list[int]
    bodies: list[Body] = field(default_factory=list)

    @property
    def is_control_flow(self) -> bool:
        """Whether the IR models its body. Any other op with blocks is carried along unopened."""
        if self.type not in CONTROL_FLOW or len(self.block_indices) != 1:
            return False
        return self.type == "while" or self.attrs.get("is_scalar_condition") is True


@dataclass(eq=False, slots=True)
class Body:
    block: Block
    statements: list[Statement]
    # How often it and the blocks within it read each variable, and write each of its own.
    read_counts: Counter[str] = field(default_factory=Counter)
    write_counts: Counter[str] = field(default_factory=Counter)


def parse(content: bytes) -> tuple[ProgramDesc, Body]:
    try:
        program = ProgramDesc.FromString(content)
    except DecodeError:
        raise InputError("does not parse as a Paddle program: it is truncated, or not a .pdmodel") from None
    if not program.blocks:
        raise InputError("holds no Paddle program: it is empty, or not a .pdmodel")
    if not program.IsInitialized():
        absent = program.FindInitializationErrors()  # type: ignore[attr-defined]
        raise InputError(f"damaged: the field {absent[0]} is absent")
    return program, _body(program, 0, [], set())


def statement(op: OpDesc) -> Statement:
    inputs, outputs = (
        {text(slot.parameter): slot.arguments[:] for slot in slots if slot.arguments}
        for slots in (op.inputs, op.outputs)
    )
    if len(outputs) > 1:  # Messages call a node by its first output.
        outputs = dict(sorted(outputs.items(), key=lambda slot: slot[0] not in ("Out", "Output", "Y", "out")))
    found = Statement(op, text(op.type), inputs, outputs, {}, [])
    for attr in op.attrs:
        name = text(attr.name)
        if attr.type in attributes.FIELDS:
            if name != attributes.CALLSTACK:
                found.attrs[name] = attributes.decode(attr)
        elif variables := attributes.variables_in(attr):
            inputs[name] = variables
        elif attr.type > max(attributes.FIELDS) or attr.type < 0:
            raise InputError(f"attribute {name!r} has the unknown type {attr.type}")
        else:
            found.block_indices += attributes.blocks_in(attr)
    attributes.upgrade_values(found.type, found.attrs)
    return found


def _body(program: ProgramDesc, index: int, outer: list[dict[str, VarDesc]], seen: set[int]) -> Body:
    if len(outer) > MAX_NESTING:
        raise InputError(f"block {index} is nested deeper than the limit of {MAX_NESTING}")
    seen.add(index)
    desc = program.blocks[index]
    variables = {text(variable.name): variable for variable in desc.vars}
    if outer:  # Exporters repeat a weight's declaration in the blocks that use it.
        variables = {name: v for name, v in variables.items() if not (v.persistable and name in outer[0])}
    body = Body(Block(index, desc, variables), [])
    for position, op in enumerate(desc.ops):
        try:
            found = statement(op)
            for inner in found.block_indices:
                if not 0 <= inner < len(program.blocks):
                    raise InputError(f"runs block {inner}, but the program has {len(program.blocks)} blocks")
        except InputError as error:
            raise InputError(f"{place(index, position, op)}: {error}") from None
        for inner in found.block_indices:
            if inner in seen:
                raise InputError(
                    f"{place(index, position, op)}: block {inner} is already in use, or in a cycle"
                )
            found.bodies.append(_body(program, inner, [*outer, variables], seen))
        _count(body, found)
        body.statements.append(found)
    block = body.block
    block.reads = {name: None for name in body.read_counts if name not in variables}
    block.writes = {name: None for name in body.write_counts if name not in variables}
    block.idle = variables.keys() - body.read_counts.keys() - body.write_counts.keys()
    return body


def _count(body: Body, found: Statement) -> None:
    reads, writes = body.read_counts, body.write_counts
    if found.is_control_flow:  # Its lists only repeat what its body does.
        reads.update(found.inputs.get(CONTROL_FLOW[found.type][0], ()))
        writes.update(found.outputs.get(CONTROL_FLOW[found.type][2], ()))
    else:
        for counts, slots in ((reads, found.inputs), (writes, found.outputs)):
            for names in slots.values():
                for name in names:
                    counts[name] = counts.get(name, 0) + 1
    for inner in found.bodies:
        reads.update({name: inner.read_counts[name] for name in inner.block.reads})
        writes.update({name: inner.write_counts[name] for name in inner.block.writes})


def place(block: int, position: int, op: OpDesc) -> str:
    return f"block {block}, op {position} ({op.type!r})"
