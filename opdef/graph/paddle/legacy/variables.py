"""Finding a variable for each SSA value.

A value goes to the variable that it came from, and we track what each variable holds as ops are emitted. If
a value is read after its variable was overwritten, a copy is inserted back where the value was made. So an
unedited program comes out as it went in, and an edited one gets only the copies that it needs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from opdef.errors import UnsupportedError
from opdef.graph.ir import Graph, Model, Value
from opdef.graph.meta import MetaTensor
from opdef.graph.names import Names
from opdef.graph.paddle.conventions import dims_of, shape_of
from opdef.graph.paddle.dtypes import dtype_code
from opdef.graph.paddle.legacy.blocks import ARRAY, DENSE, Block, declared_meta
from opdef.proto.program_pb2 import OpDesc, VarDesc


class Scope:
    """A block being written."""

    def __init__(self, graph: Graph, parent: Scope | None) -> None:
        self.parent = parent
        self.origin = graph.origin if isinstance(graph.origin, Block) else None
        self.known = self.origin.variables if self.origin else {}
        self.declared: dict[str, VarDesc] = {}
        self.ops: list[OpDesc] = []
        self.copies: defaultdict[int, list[OpDesc]] = defaultdict(list)  # to go before the op at each index
        self.bodies: list[tuple[OpDesc, Scope]] = []
        self.listed: OpDesc | None = None  # the file's op for this body, with its lists of outer variables

    def owner(self, name: str) -> Scope | None:
        if name in self.declared or name in self.known:
            return self
        return self.parent and self.parent.owner(name)

    def keeps(self, name: str) -> bool:
        """Whether a variable is in use, or was already unused in the file."""
        owner = self.owner(name)
        if owner is None or name in owner.declared:
            return owner is not None
        desc = owner.known[name]
        removed_weight = owner.parent is None and desc.persistable and desc.type.type == DENSE
        return owner.origin is not None and name in owner.origin.idle and not removed_weight

    def declare(self, name: str, like: Value | None = None, kind: int = DENSE) -> VarDesc:
        """Declare a variable where the file had it, or else here."""
        owner = self.owner(name) or self
        if name not in owner.declared:
            desc = owner.declared[name] = VarDesc()
            origin = owner.known.get(name) or (like and like.origin)
            if isinstance(origin, VarDesc):
                desc.CopyFrom(origin)
            else:
                desc.type.type = kind
                if kind == DENSE:
                    desc.type.dense_tensor.tensor.data_type = dtype_code("float32")
                    desc.type.dense_tensor.tensor.dims.append(-1)
            desc.name = name
            if desc.persistable and desc.type.type == DENSE and not (owner.parent and name in owner.known):
                desc.persistable = desc.is_parameter = False
            if like is not None and desc.type.type == DENSE and not (like.pinned and name in owner.known):
                _describe(desc, like.meta)
        return owner.declared[name]

    def in_order(self) -> Iterable[OpDesc]:
        for index, op in enumerate(self.ops):
            yield from self.copies.get(index, ())
            yield op
        yield from self.copies.get(len(self.ops), ())


def _describe(desc: VarDesc, meta: MetaTensor) -> None:
    tensor = desc.type.dense_tensor.tensor
    if meta.dtype is not None:
        tensor.data_type = dtype_code(meta.dtype)
    if meta.shape is not None and shape_of(dims_of(meta)) != declared_meta(desc).shape:
        tensor.data_type = tensor.data_type  # The field is required.
        tensor.dims[:] = dims_of(meta)


def _assign(source: str, target: str) -> OpDesc:
    inputs = [OpDesc.Slot(parameter="X", arguments=[source])]
    return OpDesc(type="assign", inputs=inputs, outputs=[OpDesc.Slot(parameter="Out", arguments=[target])])


class Variables:
    def __init__(self, model: Model) -> None:
        root = model.graph
        origins = [graph.origin for graph in root.graphs() if isinstance(graph.origin, Block)]
        known = {name: desc for block in origins for name, desc in block.variables.items()}
        self.names = Names([*known, *model.output_names, *(value.name for value in root.values())])
        self.holds: dict[str, Value | None] = {}
        self._places: dict[Value, tuple[str, Scope, int]] = {}
        self._aliases: dict[Value, Value] = {}
        self._copies: dict[Value, str] = {}
        self._homes = {value: value.name for value in root.inputs}
        # Only a value that the file itself put there may overwrite one of these.
        self._reserved = {name for name, desc in known.items() if desc.type.type not in (DENSE, ARRAY)}
        self._reserved |= {"feed", "fetch", *self._homes.values()}
        outputs = dict(zip(model.output_names, root.outputs, strict=True))
        inner = {name for block in origins if block is not root.origin for name in block.variables}
        self.weights: dict[str, Value] = {}
        for value in root.all_weights():
            name = value.name
            taken = name in self._reserved or (name in inner and value.origin is None)
            if taken or (outputs.get(name, value) is not value and not value.pinned):
                name = self.names.fresh(name)
            self._homes[value] = name
            self._reserved.add(name)
            self.weights[name] = value
        for name, value in outputs.items():
            if value not in self._homes and not value.pinned and name not in self._reserved:
                self._homes[value] = name

    def home(self, value: Value) -> str:
        """The variable that a value should be written to."""
        if value not in self._homes:
            name, origin = value.name, value.origin
            from_file = isinstance(origin, VarDesc) and origin.name in (name, name.rpartition("@")[0])
            if from_file:
                name = origin.name
            if name in self._reserved and not (from_file and (value.pinned or origin.type.type != DENSE)):
                name = self.names.fresh(name)
            self._homes[value] = name
        return self._homes[value]

    def distinct_homes(self, values: Iterable[Value]) -> list[str]:
        homes: dict[str, None] = {}
        for value in values:
            name = self.home(value)
            homes[self.names.fresh(name) if name in homes else name] = None
        return list(homes)

    def define(self, value: Value, name: str, scope: Scope) -> None:
        """Note that the ops emitted so far leave `value` in `name`."""
        scope.declare(name, value)
        self.holds[name] = value
        self._places[value] = name, scope, len(scope.ops)

    def alias(self, value: Value, same: Value) -> None:
        self._aliases[value] = self._aliases.get(same, same)

    def read(self, value: Value) -> str:
        """A variable that holds the value now."""
        value = self._aliases.get(value, value)
        if value not in self._places:
            raise UnsupportedError(f"{value.name!r} is used before it is defined")
        name, scope, index = self._places[value]
        if self.holds.get(name) is value:
            return name
        if value not in self._copies:
            self._copies[value] = self.names.fresh(f"{name}.copy")
            scope.declare(self._copies[value], value)
            scope.copies[index].append(_assign(name, self._copies[value]))
        return self._copies[value]

    def read_avoiding(self, values: Iterable[Value], names: Iterable[str]) -> list[str]:
        held = {name: self.holds.get(name) for name in names}
        self.forget(held)
        found = [self.read(value) for value in values]
        self.holds |= held
        return found

    def move(self, value: Value, name: str, scope: Scope) -> None:
        """See to it that `name` holds the value."""
        if self.holds.get(name) is not value:
            scope.ops.append(_assign(self.read(value), name))
            scope.declare(name, value)
            self.holds[name] = value

    def forget(self, names: Iterable[str]) -> None:
        self.holds.update(dict.fromkeys(names))
