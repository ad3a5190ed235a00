"""The first step of reading PIR: checking its JSON, and naming the operands and results of each op."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.graph.paddle.conventions import MAX_NESTING, keeps_statistics
from opdef.graph.paddle.pir import syntax
from opdef.graph.paddle.pir.signatures import PREFIX, Signature, signature
from opdef.graph.paddle.pir.syntax import Json
from opdef.registry.text import field

T = TypeVar("T")
Result = tuple[int, Json]  # an id and a type

_REGIONS = {"1.if": ("then", "else"), "1.while": ("sub_block",)}
_BOUNDARY = ("1.data", "1.feed", "1.fetch")


@dataclass(eq=False, slots=True)
class Block:
    """The origin of a graph."""

    region: Json
    json: Json
    args: list[Result]
    ops: list[Op]
    overwritten: set[int]  # the ids that in-place ops overwrite, here or in a region within

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


class Op:
    """The origin of a node."""

    def __init__(self, json: Json, place: str, depth: int, lists: dict[int, list[int]]) -> None:
        self.json, self.place = json, place
        self.tag = field(json, "#", str)
        self.lists: frozenset[str] = frozenset()  # the operands that are lists, once the reader has seen them
        self.declares: str | None = None  # the name of a weight, input or output
        if self.tag == "p":
            *_, name = field(json, "A", list) or [None]
            self.declares = field({"name": name}, "name", str)
        self.attrs = (
            {} if self.tag == "p" else {n: syntax.decode(a) for n, a in syntax.attributes_of(json).items()}
        )
        self.operands = [field(operand, "%", int) for operand in field(json, "I", list, [])]
        results = [field(json, "O", dict)] if self.tag == "p" else field(json, "O", list, [])
        self.results = [_result(result, "%") for result in results]
        if self.tag in _BOUNDARY:
            self.declares = field(self.attrs, "name", str)
            if (len(self.operands), len(self.results)) != (self.tag == "1.fetch", 1):
                raise InputError("has the wrong number of operands or results")
        if self.declares and self.declares.encode(errors="ignore").decode() != self.declares:
            raise InputError(f"the name {self.declares!r} is not Unicode text")
        if self.tag == "0.combine" and self.results:
            lists[self.results[0][0]] = self.operands
        self.regions = [_block(region, depth + 1, lists) for region in field(json, "regions", list, [])]
        self._name_slots()

    def _name_slots(self) -> None:
        name, expected = self.tag.removeprefix(PREFIX), _REGIONS.get(self.tag, ())
        found = signature(name) if self.tag.startswith(PREFIX) else None
        counts = len(self.operands), len(self.results)
        self.is_known = found is not None and found.fits(*counts) and len(self.regions) == len(expected)
        if expected and not self.is_known:
            raise InputError(f"needs a condition and {len(expected)} region(s)")
        self.signature = found if found and self.is_known else positional(name, *counts)
        self.region_names = expected or tuple(map(str, range(len(self.regions))))
        self.inputs = _by_name(self.signature.inputs, self.operands)
        self.outputs = _by_name(self.signature.outputs, self.results)
        self.overwrites = {} if keeps_statistics(name, self.attrs) else self.signature.inplace

    @property
    def unlisted_attrs(self) -> set[str]:
        return self.attrs.keys() - self.signature.attrs.keys()

    @property
    def is_stored(self) -> bool:
        """For a parameter, whether the weights file holds it. Paddle only makes room for the others."""
        return field(self.json, "OA", list, [])[:1] != [0]

    def located(self, error: OpdefError) -> OpdefError:
        return _located(error, self.place, self.tag)


def positional(name: str, operands: int, results: int) -> Signature:
    """For an op that the table lacks. By Paddle's custom, one ending in _ overwrites its first operand."""
    inputs, outputs = ({str(index): "tensor?" for index in range(count)} for count in (operands, results))
    return Signature(
        name, inputs, {}, outputs, {"0": "0"} if name.endswith("_") and inputs and outputs else {}
    )


def _by_name(forms: dict[str, str], items: list[T]) -> dict[str, list[T]]:
    return {
        name: items[i : None if form == "rest" else i + 1] for i, (name, form) in enumerate(forms.items())
    }


def _result(record: Any, key: str) -> Result:
    type = field(record, "TT", dict)
    field(type, "#", str)
    return field(record, key, int), type


def _located(error: OpdefError, place: str, tag: object) -> OpdefError:
    """Only the innermost op names the place."""
    if "place" not in vars(error):
        error = type(error)(f"{place} ({tag!r:.60}): {error}")
        vars(error)["place"] = place
    return error


def _block(region: Any, depth: int, lists: dict[int, list[int]]) -> Block:
    if depth > MAX_NESTING:
        raise InputError(f"its regions nest deeper than the limit of {MAX_NESTING}")
    blocks = field(region, "blocks", list)
    if len(blocks) > 1:
        raise UnsupportedError(f"a region has {len(blocks)} blocks; opdef reads those with one")
    json = blocks[0] if blocks else {"ops": []}
    block = Block(region, json, [_result(arg, "#") for arg in field(json, "args", list, [])], [], set())
    name = field(json, "#", str, "block_0").removeprefix("block_")
    for position, record in enumerate(field(json, "ops", list)):
        place = f"block {name:.20}, op {position}"
        try:
            op = Op(record, place, depth, lists)
        except OpdefError as error:
            raise _located(error, place, record.get("#") if isinstance(record, dict) else "") from None
        block.ops.append(op)
        for id in (id for operand in op.overwrites.values() for id in op.inputs[operand]):
            block.overwritten.update([id, *lists.get(id, ())])
        for inner in op.regions:
            block.overwritten |= inner.overwritten
    return block


def outline(document: Any) -> Block:
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise InputError('not a Paddle model: a PIR file begins {"base_code":{"magic":"pir"')
    version = field(header, "version", int)
    if not 0 <= version <= syntax.NEWEST_VERSION:
        raise UnsupportedError(f"PIR version {version} is unknown; opdef reads up to {syntax.NEWEST_VERSION}")
    regions = field(field(document, "program", dict), "regions", list)
    if len(regions) != 1:
        raise InputError(f"a program has one region, not {len(regions)}")
    root = _block(regions[0], 0, {})
    if root.args or root.json.get("kwargs"):
        raise UnsupportedError("the program takes block arguments, so it is not an inference model")
    return root
