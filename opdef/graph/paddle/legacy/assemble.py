"""The last step of writing: from scopes to a ProgramDesc."""

from opdef.graph.ir import Model
from opdef.graph.paddle.legacy import attributes, blocks
from opdef.graph.paddle.legacy.blocks import CONTROL_FLOW, names_in
from opdef.graph.paddle.legacy.ops import Arguments, set_slots
from opdef.graph.paddle.legacy.parse import statement
from opdef.graph.paddle.legacy.variables import Scope
from opdef.proto.program_pb2 import BlockDesc, OpDesc, ProgramDesc, VarDesc

_PADDLE_VERSION = 3003001  # of the schemas that new ops follow


class Assembler:
    """Numbers the blocks, and lists on each control-flow op the outer variables that its body uses."""

    def __init__(self, model: Model) -> None:
        self.result = ProgramDesc()
        self.free: set[int] = set()
        if isinstance(model.origin, ProgramDesc):
            self.result.CopyFrom(model.origin)
            self.free = set(range(len(self.result.blocks)))
        else:
            self.result.version.version = _PADDLE_VERSION
            for type, version in sorted(model.versions.items()):
                self.result.op_version_map.pair.add(op_name=type).op_version.version = version

    def program(self, root: Scope) -> ProgramDesc:
        read = self.opened(0) if self.free else set()
        self.block(root, -1)
        # Other blocks keep their numbers, which unopened ops refer to, so a removed body leaves a gap.
        gaps = read & self.free
        for index in gaps:
            self.result.blocks[index].CopyFrom(BlockDesc(idx=index, parent_idx=0))
        while len(self.result.blocks) - 1 in gaps:
            del self.result.blocks[-1]
        return self.result

    def opened(self, index: int) -> set[int]:
        """The file's blocks that became graphs."""
        ops = [op for op in self.result.blocks[index].ops if op.type in CONTROL_FLOW]
        bodies = [found.block_indices[0] for found in map(statement, ops) if found.is_control_flow]
        return {index}.union(*map(self.opened, bodies))

    def block(self, scope: Scope, parent: int) -> tuple[int, list[str], list[str]]:
        """Write a block. Returns its index, and the outer variables that it reads and writes."""
        index = scope.origin.index if scope.origin else 0 if scope.parent is None else -1
        if index in self.free:
            self.free.remove(index)
        else:
            index = len(self.result.blocks)
            self.result.blocks.add(idx=index, parent_idx=parent)
        desc = self.result.blocks[index]
        if scope.parent is not None:
            desc.parent_idx = parent
        reads: dict[str, None] = {}
        writes: dict[str, None] = {}
        for op, inner in scope.bodies:
            inner_reads, inner_writes = self.link(op, inner, index)
            reads |= dict.fromkeys(inner_reads)
            writes |= dict.fromkeys(inner_writes)
        del desc.ops[:]
        desc.ops.extend(scope.in_order())
        for op in desc.ops if scope.parent is not None else ():
            if op.type not in CONTROL_FLOW:
                writes |= {name: None for slot in op.outputs for name in slot.arguments}
            listed = CONTROL_FLOW.get(op.type)
            reads |= dict.fromkeys(names_in(op.inputs)[listed[0]] if listed else blocks.read_by(op))
        variables = _declarations(scope)
        del desc.vars[:]
        desc.vars.extend(variables)
        own = scope.declared.keys() | scope.known.keys()
        return index, [n for n in reads if n not in own], [n for n in writes if n not in own]

    def link(self, op: OpDesc, inner: Scope, parent: int) -> tuple[list[str], list[str]]:
        index, reads, writes = self.block(inner, parent)
        next(attr for attr in op.attrs if attributes.blocks_in(attr)).block_idx = index
        slot, block, outer = CONTROL_FLOW[op.type][1], inner.origin, inner.parent
        assert outer is not None
        lists: Arguments = {slot: reads, "Out": writes}
        if op.type == "while":
            lists[slot] = list(dict.fromkeys([*reads, *writes]))
        if inner.listed and block and block.reads.keys() == set(reads) and block.writes.keys() == set(writes):
            old = names_in(inner.listed.inputs) | names_in(inner.listed.outputs)
            lists = {key: [name for name in old.get(key, ()) if outer.keeps(name)] for key in lists}
        for slots, key in ((op.inputs, slot), (op.outputs, "Out")):
            if lists[key] or key in names_in(slots) or not inner.listed:
                set_slots(slots, names_in(slots) | {key: lists[key]})
        return reads, writes


def _declarations(scope: Scope) -> list[VarDesc]:
    """A block's variables, in the file's order and then the order of their making."""
    ordered: dict[str, VarDesc] = {}
    for desc in scope.origin.desc.vars if scope.origin else ():
        if scope.keeps(desc.name):
            ordered[desc.name] = scope.declared.get(desc.name, desc)
    return list((ordered | scope.declared).values())
