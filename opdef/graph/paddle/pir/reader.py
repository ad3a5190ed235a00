"""From a PIR program to the IR.

PIR is SSA but for its in-place ops, after which the operand's id also means the new data. So an id names a
cell, which an in-place op fills with a new value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Graph, Model, Node, Value
from opdef.graph.names import Names
from opdef.graph.paddle.conventions import dims_of
from opdef.graph.paddle.dtypes import DTYPES, dtype_code
from opdef.graph.paddle.pir import syntax
from opdef.graph.paddle.pir.aliasing import Cell, pin_needed_copies
from opdef.graph.paddle.pir.outline import Block, Op, outline
from opdef.graph.paddle.pir.signatures import MUTABLE, out_of_place
from opdef.graph.paddle.pir.syntax import Json
from opdef.graph.paddle.pir.translate import to_legacy
from opdef.registry import PADDLE, PIR
from opdef.registry.text import field

# Attributes that say nothing about the result. They stay in the origin.
BOOKKEEPING = frozenset({
    "place", "struct_name", "op_callstack", "op_role", "chunk_id", "origin_id", "sym_shape_str",
    "stop_gradient", "persistable", "trainable", "fake_false_branch",
})  # fmt: skip


class ValueOrigin(NamedTuple):
    type: Json
    op: Json | None = None  # for an input or a weight, the op that declares it
    state: str | None = None  # the weight whose place it takes


class Source(NamedTuple):
    """The origin of a model."""

    content: bytes
    document: Json
    fetches: dict[str, Json]


class _Reader:
    def __init__(self, root: Block) -> None:
        self.root = Graph(origin=root)
        self.overwritten = root.overwritten
        self.cells: dict[int, Cell | list[Cell] | None] = {}
        self.depth = 0
        self.visible: set[int] = set()
        self.weights: dict[str, Cell] = {}
        self.inputs: set[str] = set()  # with the parameters that are not stored
        self.fetches: list[tuple[int, str, Value, Json]] = []
        self.absorbed: dict[Node, None] = {}  # constants that became attributes
        self.names = Names(name for op in root.walk() if (name := op.declares) is not None)

    def block(self, block: Block, graph: Graph, initial: Sequence[Cell] = ()) -> list[Cell]:
        """Add a block's nodes to a graph. Returns what it yields."""
        self.depth += 1
        arguments = [
            Cell(self.value(f"arg_{-id}", type), self.depth, id in self.overwritten)
            for id, type in block.args
        ]
        for (id, _), cell in zip(block.args, arguments, strict=True):
            self.define(id, cell)
        graph.inputs += [cell.value for cell in arguments]
        for argument, cell in zip(arguments, initial, strict=False):
            argument.share(cell)
        yielded = []
        for op in block.ops:
            try:
                if op.tag == "2.yield" and op is block.ops[-1]:
                    yielded = [self.single(id) for id in op.operands]
                elif not (self.boundary(op, graph) or self.packing(op)):
                    self.node(op, graph)
            except (InputError, UnsupportedError) as error:
                raise op.located(error) from None
        self.visible -= {id for op in block.ops for id, _ in op.results} | {id for id, _ in block.args}
        for argument, cell in zip(arguments if initial else (), yielded[1:], strict=False):
            is_overwritten = argument.changes or argument.doubtful
            if is_overwritten and any(other.depth < self.depth for other in cell.aliases()):
                raise UnsupportedError("the loop yields an outer value's memory, and overwrites it next time")
        self.depth -= 1
        return yielded

    def define(self, id: int, cell: Cell | list[Cell] | None) -> None:
        if id in self.cells:
            raise InputError(f"value {id} is defined twice")
        if id:
            self.cells[id] = cell
            self.visible.add(id)

    def value(self, name: str, type: Json) -> Value:
        return Value(self.names.fresh(name), syntax.meta_of(type), origin=ValueOrigin(type))

    def operand(self, id: int) -> Cell | list[Cell] | None:
        if id in self.visible or id == 0:
            cell = self.cells.get(id)
            if isinstance(cell, Cell) and cell.doubtful:
                raise UnsupportedError(f"uses value {id}, whose memory may have been overwritten by then")
            return cell
        if id in self.cells:
            raise InputError(f"uses value {id} outside the block that defines it")
        if any(id == other for op in self.root.origin.walk() for other, _ in op.results):
            raise InputError(
                f"uses value {id} before it is defined: the ops form a cycle, or are out of order"
            )
        raise InputError(f"uses value {id}, which is undefined")

    def single(self, id: int) -> Cell:
        cell = self.operand(id)
        if not isinstance(cell, Cell):
            raise UnsupportedError(f"needs one tensor as value {id}, not a list or nothing")
        return cell

    def boundary(self, op: Op, graph: Graph) -> bool:
        """Take in an op that declares a weight, an input or an output."""
        name = op.declares
        if name is None:
            return False
        if op.tag != "p" and graph is not self.root:
            raise UnsupportedError("an input or output stands inside a region")
        ((id, type),) = op.results
        if op.tag == "1.fetch":
            cell = self.single(op.operands[0])
            column = op.attrs.get("col", len(self.fetches))
            if not isinstance(column, int):
                raise InputError("needs an integer col")
            self.fetches.append((column, name, cell.value, op.json))
            self.define(id, Cell(cell.value))
            return True
        if name in self.inputs or (name in self.weights and not (op.tag == "p" and op.is_stored)):
            raise InputError(f"the name {name!r} is declared twice")
        value = Value(name, syntax.meta_of(type), origin=ValueOrigin(type, op.json))
        cell = Cell(value)
        if op.tag != "p":
            self.inputs.add(name)
            graph.inputs.append(value)
        elif not op.is_stored:
            self.inputs.add(name)
            attrs = {"shape": dims_of(value.meta), "dtype": dtype_code(value.meta.dtype)}
            graph.add(Node(PADDLE, "empty", {}, {"Out": (value,)}, attrs, origin=op))
        elif (cell := self.weights.setdefault(name, cell)).value is value:
            cell.weight = name
            self.root.weights[value] = None
        cell.changes |= id in self.overwritten
        self.define(id, cell)
        return True

    def packing(self, op: Op) -> bool:
        """Take in an op that makes a list or takes one apart."""
        if op.tag == "0.combine" and len(op.results) == 1:
            self.define(op.results[0][0], [self.single(id) for id in op.operands])
        elif op.tag in ("0.split", "0.slice"):
            cells = self.operand(op.operands[0]) if len(op.operands) == 1 else None
            index = op.attrs.get("index")
            if isinstance(cells, list) and op.tag == "0.slice":
                cells = cells[index : index + 1] if isinstance(index, int) and index >= 0 else None
            if not isinstance(cells, list) or len(cells) != len(op.results):
                raise InputError("its results do not match a list that it is given")
            for (id, _), cell in zip(op.results, cells, strict=True):
                cell.changes |= id in self.overwritten
                self.define(id, cell)
        else:
            return False
        return True

    def node(self, op: Op, graph: Graph) -> None:
        found = out_of_place(op.signature) if op.is_known else op.signature
        attrs = {name: value for name, value in op.attrs.items() if name not in BOOKKEEPING}
        node = Node(PIR, found.name, {}, {}, attrs, origin=op)
        operands: dict[str, list[Cell]] = {}
        for name, ids in op.inputs.items():
            form = op.signature.inputs[name]
            given = [self.single(id) for id in ids] if form == "rest" else self.operand(ids[0])
            if isinstance(given, list) and form != "rest":
                op.lists |= {name}
            cells = operands[name] = given if isinstance(given, list) else [given] if given else []
            if op.is_known and not _fits(form, given):
                kind = "a list" if name in op.lists else "a tensor" if given else "absent"
                raise InputError(f"its operand {name} cannot be {kind}")
            constant = self.constant(given, form) if form in MUTABLE else None
            if constant is not None:
                attrs[name] = constant
            elif cells and name in found.inputs:
                node.inputs[name] = tuple([cell.value for cell in cells])
        node.attrs = attrs
        changed, sources = self.regions(op, node, operands.get("x", [])) if op.regions else ([], [])
        for name, results in op.outputs.items():
            target = operands.get(op.overwrites.get(name, ""), [])
            values = [value for id, type in results for value in self.result(id, type, found.name, target)]
            same = operands.get(op.signature.inplace.get(name, ""), [])
            if not op.overwrites and len(same) == 1 and results[0][0]:
                same[0].changes |= results[0][0] in self.overwritten
                self.cells[results[0][0]] = same[0]  # Statistics that batch_norm only passes on.
            if changed and name == "out":
                values += [cell.overwrite(self.twin(cell)) for cell in changed]
            if values:
                node.outputs[name] = tuple(values)
        for (id, _), cells in zip(op.results, sources, strict=False):
            for cell in cells if isinstance(self.cells.get(id), Cell) else ():
                self.single(id).share(cell)
        if op.is_known:
            to_legacy(node, found, op.lists)
        graph.add(node)

    def constant(self, cell: Cell | list[Cell] | None, form: str) -> Any:
        """The attribute that a mutable operand stands for, if no run can change it."""
        if cell == []:
            return cell
        source = cell.value.producer if isinstance(cell, Cell) and not cell.changes else None
        if source is None or source.inputs:
            return None
        value, code = source.attrs.get("value"), source.attrs.get("dtype")
        dtype = DTYPES.get(code) if isinstance(code, int) else None
        if source.type == "full_int_array" and form == "intarray" and isinstance(value, list):
            constant: Any = list(value)
        elif source.type == "fill_constant" and form == "scalar" and source.attrs.get("shape") in ([], [1]):
            if dtype is None or dtype.kind == "c" or not isinstance(value, int | float):
                return None
            with np.errstate(all="ignore"):
                constant = np.array(value).astype(dtype).item()
        else:
            return None
        self.absorbed[source] = None
        return constant

    def result(self, id: int, type: Json, stem: str, overwritten: list[Cell]) -> list[Value]:
        if type["#"] == syntax.NULL:
            self.define(id, None)
            return []
        is_list = type["#"] == syntax.LIST
        parts = field(type, "D", list) if is_list else [type]
        values = [self.value(f"{stem}_{id}", part) for part in parts]
        cells = [Cell(value, self.depth) for value in values]
        if len(overwritten) == len(cells):
            cells = overwritten
            for cell, value in zip(cells, values, strict=True):
                cell.overwrite(value)
        for cell in cells:
            cell.changes |= id in self.overwritten
        self.define(id, cells if is_list else cells[0])
        return values

    def twin(self, cell: Cell) -> Value:
        """Another value for the same cell."""
        old = cell.value
        return Value(self.names.fresh(old.name, "@"), old.meta, origin=ValueOrigin(old.origin.type))

    def regions(self, op: Op, node: Node, initial: list[Cell]) -> tuple[list[Cell], list[list[Cell]]]:
        """Read an op's regions.

        Returns the outer cells that they overwrite, which become more results, and for each of the op's own
        results the cells that it may come from.
        """
        sources = [[cell] for cell in initial] or [[] for _ in op.results]
        ids = sorted({id for region in op.regions for id in region.overwritten if id in self.visible})
        found = [self.cells[id] for id in ids]
        changed = list(
            {cell: None for one in found for cell in (one if isinstance(one, list) else [one]) if cell}
        )
        if changed and not op.is_known:
            raise UnsupportedError("its region overwrites an outer value, and opdef does not know the op")
        before = [cell.value for cell in changed]
        is_loop = op.is_known and op.tag == "1.while"
        for name, region in zip(op.region_names, op.regions, strict=True):
            body = node.blocks[name] = Graph(origin=region)
            carried = [cell.overwrite(self.twin(cell)) for cell in changed] if is_loop else []
            yielded = self.block(region, body, initial)
            count = len(op.results)
            expected = (count, count + 1, count + 1) if is_loop else (0, count, 1)
            if op.is_known and (len(body.inputs), len(yielded), len(op.operands)) != expected:
                raise InputError(
                    "its operands, its results and its region's arguments and yield do not match"
                )
            body.inputs += carried
            body.outputs = [cell.value for cell in yielded + changed]
            for cells, cell in zip(sources, yielded[is_loop:], strict=False):
                cells += [cell]
            for cell, value in zip(changed, before, strict=True):
                cell.value = value
        if is_loop:
            self.single(op.operands[0]).doubtful = True
        if is_loop and changed:
            node.inputs["x"] = (*node.inputs.get("x", ()), *before)
        return changed, sources


def _fits(form: str, given: object) -> bool:
    if given is None:
        return form.endswith("?")
    return form == "intarray" or isinstance(given, list) == form.startswith(("list", "rest"))


def read_pir(content: bytes) -> Model:
    document = syntax.parse(content)
    return build(Source(content, document, {}))


def build(source: Source) -> Model:
    root = outline(source.document)
    reader = _Reader(root)
    reader.block(root, reader.root)
    if not reader.fetches:
        raise InputError("the program has no fetch op, so it is not an inference model")
    fetches = sorted(reader.fetches, key=lambda fetch: fetch[0])
    names = [name for _, name, _, _ in fetches]
    if len(set(names)) < len({(name, value) for _, name, value, _ in fetches}):
        raise InputError("two different outputs have one name")
    reader.root.outputs = [value for _, _, value, _ in fetches]
    pin_needed_copies(reader.root)
    for node in reader.absorbed:
        if not any(value.users for value in node.output_values):
            node.graph.remove(node)
    return Model(
        reader.root, "pir", names, origin=source._replace(fetches={name: op for _, name, _, op in fetches})
    )
