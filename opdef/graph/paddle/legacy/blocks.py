"""The records of blocks and variables that the legacy reader keeps for the writer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from opdef.graph.meta import UNKNOWN, MetaTensor
from opdef.graph.paddle.conventions import shape_of
from opdef.graph.paddle.dtypes import DTYPES
from opdef.graph.paddle.legacy.attributes import variables_in
from opdef.proto.program_pb2 import BlockDesc, OpDesc, VarDesc

# Kinds of variable.
DENSE = 7
FEED = 9
FETCH = 10
SCOPES = 11
ARRAY = 13
RAW = 17

# A slot named "@v" stands for variable v, which the op reads or writes without listing it.
IMPLICIT = "@"

# The origin of a node that stands for a variable that nothing has written yet. The file has no such op.
UNSET = object()

# For each op whose body the IR models: its slots for the condition, the outer reads and its scopes.
CONTROL_FLOW = {"while": ("Condition", "X", "StepScopes"), "conditional_block": ("Cond", "Input", "Scope")}


@dataclass(eq=False)
class Block:
    """The origin of a graph."""

    index: int
    desc: BlockDesc
    variables: dict[str, VarDesc]
    # Ordered sets of the outer variables that it, or a block within it, reads and writes.
    reads: dict[str, None] = field(default_factory=dict)
    writes: dict[str, None] = field(default_factory=dict)
    # Its own variables that no op uses.
    idle: set[str] = field(default_factory=set)


def names_in(slots: Iterable[OpDesc.Slot]) -> dict[str, list[str]]:
    return {slot.parameter: slot.arguments[:] for slot in slots}


def read_by(op: OpDesc) -> Iterator[str]:
    for slot in op.inputs:
        yield from slot.arguments
    for attr in op.attrs:
        yield from variables_in(attr)


def declared_meta(variable: VarDesc) -> MetaTensor:
    if variable.type.type != DENSE or not variable.type.HasField("dense_tensor"):
        return UNKNOWN
    tensor = variable.type.dense_tensor.tensor
    return MetaTensor(shape_of(tensor.dims), DTYPES.get(tensor.data_type))
