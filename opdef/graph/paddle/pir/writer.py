"""From the IR to a PIR program."""

import codecs
import json
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from opdef.errors import UnsupportedError
from opdef.graph.ir import Graph, Model, Node, Value
from opdef.graph.meta import MetaTensor
from opdef.graph.paddle.conventions import keeps_statistics
from opdef.graph.paddle.pir import syntax
from opdef.graph.paddle.pir.aliasing import borrowed_operands, borrowed_outputs
from opdef.graph.paddle.pir.emit import Emitter, Ref, declared_type
from opdef.graph.paddle.pir.outline import Block, Op
from opdef.graph.paddle.pir.reader import BOOKKEEPING, Source, ValueOrigin, build
from opdef.graph.paddle.pir.signatures import MUTABLE, PREFIX, Signature, signature
from opdef.graph.paddle.pir.syntax import Json
from opdef.graph.paddle.pir.translate import TOLERANCES, to_pir
from opdef.registry import PADDLE


def write_pir(model: Model) -> tuple[bytes, dict[str, Value]]:
    """The graph file, and the weights by name."""
    weights = {value.name: value for value in model.graph.all_weights()}
    source = model.origin if isinstance(model.origin, Source) else None
    # The IR forgets where constants and lists stood among the ops, so an unedited model keeps its text.
    if source and _is_unedited(model, source):
        return source.content.removeprefix(codecs.BOM_UTF8), weights
    region = _Writer().root(model, list(weights.values()), source.fetches if source else {})
    header = {"magic": "pir", "trainable": True, "version": syntax.NEWEST_VERSION}
    document = source.document if source else {"base_code": header, "program": {}}
    document = document | {"program": document["program"] | {"regions": [region]}}
    try:
        return json.dumps(document, separators=(",", ":"), allow_nan=False).encode(), weights
    except ValueError:
        raise UnsupportedError("it holds a number too large for JSON") from None


def _is_unedited(model: Model, source: Source) -> bool:
    if not all(isinstance(node.origin, Op) for node in model.graph.walk()):
        return False
    original = build(source)
    same_nodes = list(_comparable(model.graph)) == list(_comparable(original.graph))
    return same_nodes and original.output_names == model.output_names


def _comparable(root: Graph) -> Iterator[object]:
    for graph in root.graphs():
        yield [[(v.name, v.meta) for v in values] for values in (graph.inputs, graph.weights, graph.outputs)]
        for node in graph:
            slots = [
                {s: [(v.name, v.meta) for v in vs] for s, vs in side.items()}
                for side in (node.inputs, node.outputs)
            ]
            yield node.domain, node.type, id(node.origin.json), repr(node.attrs), slots, list(node.blocks)


class _Writer:
    def __init__(self) -> None:
        self.out = Emitter()
        self.refs: dict[Value, Ref] = {}
        self.done: set[Node] = set()
        self.arguments = count(-1, -1)
        self.regions = count()
        self.homes: dict[Value, str] = {}  # values that lie in a weight's memory, with its name

    def root(self, model: Model, weights: list[Value], fetches: dict[str, Json]) -> Json:
        graph, number = model.graph, next(self.regions)
        for value in weights:
            self.refs[value] = self.out.parameter(value)
        self.homes = {value: value.name for value in weights if value.pinned}
        for value in graph.inputs:
            self.refs[value] = self.out.data(value)
        self.nodes(graph)
        for column, (name, ref) in enumerate(zip(model.output_names, self.outputs(graph), strict=True)):
            attrs = {"name": syntax.encode(name), "col": syntax.encode(column, "i32")}
            self.out.op("1.fetch", attrs, [ref], [ref.type], fetches.get(name))
        # A weight that the program overwrites must hold its last value for the next run.
        states = [
            value for node in graph for value in node.output_values if isinstance(value.origin, ValueOrigin)
        ]
        last = {value.origin.state: value for value in states if value.pinned}
        for weight in weights:
            if weight.name in last and self.homes.get(last[weight.name]) != weight.name:
                target = self.ref(weight)
                self.out.op("1.assign_out_", {}, [self.ref(last[weight.name]), target], [target.type])
        return _region(graph, number, [], self.out.ops)

    def ref(self, value: Value) -> Ref:
        if value not in self.refs:
            raise UnsupportedError(f"{value.name!r} is used before it is defined")
        return self.refs[value]

    def outputs(self, graph: Graph) -> list[Ref]:
        borrowed = borrowed_outputs(graph, graph.outputs)
        refs = enumerate(map(self.ref, graph.outputs))
        return [self.out.copy(ref) if index in borrowed else ref for index, ref in refs]

    def nodes(self, graph: Graph) -> None:
        for node in graph:
            self.done.add(node)
            try:
                self.node(node)
            except UnsupportedError as error:
                raise UnsupportedError(f"{node.type} {node.label!r}: {error}") from None

    def node(self, node: Node) -> None:
        origin = node.origin if isinstance(node.origin, Op) else None
        if origin and origin.tag == "p":  # one that the weights file does not hold
            (value,) = node.output_values
            self.refs[value] = self.out.parameter(value)
            return
        renamed, lists = node, set(origin.lists if origin else ())
        if node.domain == PADDLE:
            renamed, found, new_lists = to_pir(node, origin.unlisted_attrs if origin else ())
            lists = new_lists | {
                name for name in lists if found.legacy and found.legacy.names.get(name) in node.inputs
            }
        elif origin and not origin.is_known and origin.signature.name == node.type:
            found = origin.signature
        else:
            found = _signature(node)
        if origin and origin.signature.name.rstrip("_") != found.name.rstrip("_"):
            origin = None
        found, copied = self.in_place_form(node, renamed, found, origin)

        operands = []
        for name, form in found.inputs.items():
            refs = [self.ref(value) for value in renamed.inputs.get(name, ())]
            if name in copied:
                refs = list(map(self.out.copy, refs))
            operands += self.operand(renamed, name, form, refs, name in lists)
        attrs = _attributes(renamed, found, origin)
        types = {name: _result_types(renamed, name, found, origin) for name in found.outputs}
        if found.name == "while":
            if not node.blocks:
                raise UnsupportedError("it has no body")
            borrowed = borrowed_operands(node, renamed.input_values, self.done)
            refs = [
                self.out.copy(ref) if i in borrowed else ref for i, ref in enumerate(filter(None, operands))
            ]
            # Paddle checks that each result's type covers its operand's.
            types["out"] = [
                _covering(ref.type, type) for ref, type in zip(refs[1:], types["out"], strict=True)
            ]
            operands = list(refs)
        tag = origin.tag if origin and not origin.is_known else PREFIX + found.name
        flat = [type for group in types.values() for type in group]
        op, results = self.out.build(tag, attrs, operands, flat, origin.json if origin else None)
        if node.blocks:
            names = origin.region_names if origin else ("then", "else") if found.name == "if" else node.blocks
            op["regions"] = [
                self.region(node.blocks[name], flat if found.name == "while" else None) for name in names
            ]
        self.out.ops.append(op)

        remaining = iter(results)
        for name, group in types.items():
            refs = [part for _ in group for part in self.out.parts(next(remaining))]
            self.refs.update(zip(renamed.outputs.get(name, ()), refs, strict=False))

    def in_place_form(
        self, node: Node, renamed: Node, found: Signature, origin: Op | None
    ) -> tuple[Signature, set[str]]:
        """The form of the op to write, and the operands to copy so that it overwrites nothing in use."""
        if found.name == "batch_norm":  # The other form fails to update the statistics.
            found = signature("batch_norm_") or found
        if keeps_statistics(found.name, renamed.attrs):
            return found, set()
        was = origin.signature if origin and origin.signature.inputs == found.inputs else found
        wanted = found if found.inplace else was
        needed = {
            operand
            for result, operand in wanted.inplace.items()
            if not all(
                self.may_overwrite(node, value, renamed.outputs.get(result))
                for value in renamed.inputs.get(operand, ())
            )
        }
        if needed and not found.inplace:
            return found, set()
        for result, operand in wanted.inplace.items():
            for old, new in zip(
                renamed.inputs.get(operand, ()), renamed.outputs.get(result, ()), strict=False
            ):
                if old in self.homes and operand not in needed:
                    self.homes[new] = self.homes[old]
        return wanted, needed

    def may_overwrite(self, node: Node, value: Value, results: Sequence[Value] | None) -> bool:
        # What control flow has touched may share its memory.
        if node.input_values.count(value) > 1 or any(
            user not in self.done or user.blocks for user in value.users
        ):
            return False
        if value in self.homes:
            states = [getattr(result.origin, "state", None) for result in results or ()]
            return node.graph.parent is None and states == [self.homes[value]]
        source = value.producer
        return (
            source is not None
            and source.graph is node.graph
            and not source.blocks
            and not _passes_on(source, value)
        )

    def operand(self, node: Node, name: str, form: str, refs: list[Ref], is_list: bool) -> list[Ref | None]:
        if form == "rest":
            return list(refs)
        if (
            len(refs) > 1
            or form == "list"
            or (refs and form == "list?")
            or (is_list and (refs or form not in MUTABLE))
        ):
            return [self.out.combine(refs)]
        if refs:
            return [refs[0]]
        if form in MUTABLE and name in node.attrs:
            return [self.out.constant(node.attrs[name], form, _fits_float32(node, name))]
        if not form.endswith("?"):
            raise UnsupportedError(f"PIR needs its {name}")
        return [None]

    def region(self, graph: Graph, types: list[Json] | None) -> Json:
        number, outer = next(self.regions), self.out.ops
        self.out.ops = []
        args = []
        for value, type in zip(graph.inputs, types or map(declared_type, graph.inputs), strict=True):
            self.refs[value] = Ref(next(self.arguments), type)
            args.append({"#": self.refs[value].id, "TT": type})
        self.nodes(graph)
        old = graph.origin.ops[-1:] if isinstance(graph.origin, Block) else None
        if graph.outputs or old is None or [op.tag for op in old] == ["2.yield"]:
            self.out.op("2.yield", {}, self.outputs(graph), [])
        ops, self.out.ops = self.out.ops, outer
        return _region(graph, number, args, ops)


def _result_types(node: Node, name: str, found: Signature, origin: Op | None) -> list[Json]:
    form = found.outputs[name]
    types = [declared_type(value) for value in node.outputs.get(name, ())]
    old = [type for _, type in origin.outputs.get(name, ())] if origin else []
    if form == "rest":
        return types
    if form == "list" or (types and (form == "list?" or [type["#"] for type in old] == [syntax.LIST])):
        return [{"#": syntax.LIST, "D": types}]
    if types or old:
        return types or old
    # Paddle computes an output that the node omits, so it needs a type for it.
    if name in ("mask", "reserve_space"):
        return [syntax.type_of(MetaTensor(None, "uint8" if form.endswith("?") else "int32"))]
    like = [value for value in node.output_values if value.meta.dtype is not None][:1]
    if not like or (form.endswith("?") and name in found.inplace):
        return [{"#": syntax.NULL}]
    return [syntax.type_of(MetaTensor(None, like[0].meta.dtype))]


def _fits_float32(node: Node, name: str) -> bool:
    """Whether float32 will do for a scalar attribute: it holds the number, or the op computes no finer."""
    number = node.attrs[name]
    if not isinstance(number, float | np.floating) or name in TOLERANCES:
        return False
    narrow = [value.meta.dtype for value in node.output_values[:1]] in (["float32"], ["float16"])
    with np.errstate(over="ignore"):
        return narrow or float(np.float32(number)) == number


def _passes_on(node: Node, value: Value) -> bool:
    """Whether a node's output shares memory with an input that it leaves as it is."""
    is_statistic = keeps_statistics(node.type, node.attrs) and value not in node.outputs.get("Y", ())
    return is_statistic or node.type == "select_input"


def _signature(node: Node) -> Signature:
    found = signature(node.type)
    if found is None:
        raise UnsupportedError("PIR has no such op")
    for slots, known in ((node.inputs, found.inputs), (node.outputs, found.outputs)):
        if unknown := slots.keys() - known.keys():
            raise UnsupportedError(f"PIR's {found.name} has no {min(unknown)}")
    return found


def _attributes(node: Node, found: Signature, origin: Op | None) -> dict[str, Json]:
    old = syntax.attributes_of(origin.json) if origin else {}
    attrs = {name: attr for name, attr in old.items() if name in BOOKKEEPING or name in node.attrs}
    for name, value in node.attrs.items():
        unchanged = origin and name in old and repr(origin.attrs[name]) == repr(value)
        kind = found.attrs.get(name, "scalar")
        if not unchanged and kind != "place" and found.inputs.get(name) not in MUTABLE:
            # Paddle's own passes crash on another width than its exporter writes: float64 only for `full`.
            if kind == "scalar" and not found.name.startswith("full") and _fits_float32(node, name):
                kind = "f32"
            attrs[name] = syntax.encode(value, kind)
    for name, kind in found.attrs.items():
        if kind == "place":
            attrs.setdefault(name, syntax.ANYWHERE)
        elif name not in attrs and origin is None:
            raise UnsupportedError(f"PIR needs its {name}")
    return attrs


def _covering(operand: Json, result: Json) -> Json:
    if operand["#"] != syntax.TENSOR or result["#"] != syntax.TENSOR:
        return operand
    element, dims, *rest = operand["D"]
    others = result["D"][1] if len(result["D"][1]) == len(dims) else [-1] * len(dims)
    return operand | {"D": [element, [a if a == b else -1 for a, b in zip(dims, others, strict=True)], *rest]}


def _region(graph: Graph, number: int, args: list[Json], ops: list[Json]) -> Json:
    region, block = (graph.origin.region, graph.origin.json) if isinstance(graph.origin, Block) else ({}, {})
    return region | {
        "#": f"region_{number}",
        "blocks": [block | {"#": f"block_{number}", "args": args, "ops": ops}],
    }
