"""The snapshot file: a framework's schemas as JSON, one op a line so that releases diff well."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from opdef.proto.op_def_pb2 import OpDef
from opdef.registry.op import ONNX
from opdef.registry.schema import KINDS, History, Item, Kind, Schema
from opdef.registry.text import FileError, did_you_mean, field, read_json

FORMAT, VERSION = "opdef-snapshot", 1
MAX_BYTES = 64 << 20
ATTR_TYPES = frozenset(OpDef.AttrType.keys())

_FLAGS = ("optional", "variadic", "extra")
_ITEM_FIELDS = frozenset({"name", "type", "default", "dtypes", *_FLAGS})
_SCHEMA_FIELDS = frozenset({"since", "deprecated", "hints", *KINDS})
_OP_FIELDS = frozenset({"domain", "type", "newest", "schemas"})
# An op's type becomes a file name.
_OP_TYPE = re.compile(r"\w[\w.@+-]{0,199}")


class Snapshot:
    """The ops of one source, by (domain, type). Each is decoded when first asked for."""

    def __init__(self, source: str, histories: Iterable[History] = ()) -> None:
        self.source = source  # such as "paddle 3.3.1"
        self._ops: dict[tuple[str, str], History | dict[str, Any]] = {
            (h.domain, h.type): h for h in histories
        }

    def names(self) -> list[tuple[str, str]]:
        return list(self._ops)

    def domains(self, type: str) -> list[str]:
        """The domains that have an op of this type."""
        return [domain for domain in self._domains if (domain, type) in self._ops]

    @cached_property
    def _domains(self) -> list[str]:
        return list(dict.fromkeys(domain for domain, _ in self._ops))

    def get(self, domain: str, type: str) -> History | None:
        op = self._ops.get((domain, type))
        if isinstance(op, dict):
            op = self._ops[domain, type] = _decode_op(op)
        return op

    def __iter__(self) -> Iterator[History]:
        return filter(None, (self.get(*name) for name in self.names()))

    def __len__(self) -> int:
        return len(self._ops)

    @classmethod
    def read(cls, path: Path, *, lazy: bool = False) -> "Snapshot":
        """`lazy` puts off checking each op, so it is for the bundled files only."""
        document = read_json(path, MAX_BYTES, "snapshot", VERSION, "`opdef snapshot` writes one")
        where = "the top level"
        try:
            snapshot = cls(field(document, "source", str, path.name))
            for index, op in enumerate(field(document, "ops", list)):
                where = f"ops[{index}]"
                name = field(op, "domain", str) or ONNX, field(op, "type", str)
                where += f" ({name[1][:200]})"
                if name in snapshot._ops:
                    raise ValueError("the op is listed twice")
                snapshot._ops[name] = op if lazy else _decode_op(op)
        except ValueError as error:
            raise FileError(path, f"{where}: {error}") from None
        return snapshot

    def encode(self) -> bytes:
        head = json.dumps({"format": FORMAT, "version": VERSION, "source": self.source})[:-1]
        ops = sorted(self, key=lambda op: (op.domain, op.type))
        lines = ",\n".join(json.dumps(_encode_op(op), separators=(",", ":"), allow_nan=False) for op in ops)
        return f'{head}, "ops": [\n{lines}\n]}}\n'.encode()


def _only(record: dict[str, Any], known: frozenset[str]) -> None:
    if not known.issuperset(record):
        name = min(record.keys() - known)
        raise ValueError(f"unknown field {name!r:.40}{did_you_mean(name, known)}")


def _decode_op(op: dict[str, Any]) -> History:
    _only(op, _OP_FIELDS)
    if not _OP_TYPE.fullmatch(op["type"]):
        raise ValueError("an op's type is up to 200 letters, digits and _.@+-")
    schemas = sorted(map(_decode_schema, field(op, "schemas", list)), key=lambda schema: schema.since)
    if not schemas:
        raise ValueError('"schemas" is empty')
    newest = field(op, "newest", int, schemas[-1].since)
    return History(op["domain"] or ONNX, op["type"], tuple(schemas), newest)


def _decode_schema(schema: Any) -> Schema:
    since = field(schema, "since", int, 0)
    _only(schema, _SCHEMA_FIELDS)
    items = [_decode_item(kind, item) for kind in KINDS for item in field(schema, kind, list, [])]
    by_key = {(item.kind, item.name): item for item in items}
    if len(by_key) < len(items):
        twice = next(item for item in items if by_key[item.key] is not item)
        raise ValueError(f"{twice.name!r:.40} is listed twice in {twice.kind}")
    hints = {name: _plain(value) for name, value in field(schema, "hints", dict, {}).items()}
    return Schema(since, by_key, hints, field(schema, "deprecated", bool, False))


def _decode_item(kind: Kind, item: Any) -> Item:
    name = field(item, "name", str)
    if not name or not name.isprintable():
        raise ValueError(f"{name!r:.40} is not a usable name")
    if len(item) == 1 and kind != "attrs":
        return Item(kind, name)
    _only(item, _ITEM_FIELDS)
    attr_type, default = "", None
    if kind == "attrs":
        attr_type, default = field(item, "type", str), _plain(item.get("default"))
        if attr_type not in ATTR_TYPES:
            raise ValueError(
                f"{attr_type!r:.40} is not an attribute type{did_you_mean(attr_type, ATTR_TYPES)}"
            )
        if default is not None and not _suits(default, attr_type):
            raise ValueError(f"{name!r:.40} is {attr_type}, so its default cannot be {default!r:.40}")
    optional, variadic, extra = [flag in item and field(item, flag, bool) for flag in _FLAGS]
    dtypes = tuple(field(item, "dtypes", str).split()) if "dtypes" in item else ()
    return Item(kind, name, attr_type, optional or default is not None, variadic, extra, default, dtypes)


def _suits(default: Any, attr_type: str) -> bool:
    if attr_type.endswith("S"):
        return type(default) is list and all(_suits(element, attr_type[:-1]) for element in default)
    return type(default) is str if attr_type == "STRING" else type(default) in (bool, int, float)


def _plain(value: Any, nested: bool = False) -> Any:
    """A default from its JSON form, where a float that is not finite is {"float": "inf"}."""
    if type(value) is list and not nested:
        return [_plain(element, nested=True) for element in value]
    if type(value) is dict and value.get("float") in ("inf", "-inf", "nan"):
        return float(value["float"])
    if type(value) in (list, dict):
        raise ValueError("a default must be a number, string or boolean, or a list of those")
    return value


def jsonable(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(jsonable, value))
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _encode_op(op: History) -> dict[str, Any]:
    schemas = []
    for schema in op.schemas:
        record: dict[str, Any] = {"since": schema.since, "deprecated": schema.deprecated}
        for kind in KINDS:
            record[kind] = [_encode_item(item) for item in schema.items.values() if item.kind == kind]
        record["hints"] = {name: jsonable(value) for name, value in sorted(schema.hints.items())}
        schemas.append({name: value for name, value in record.items() if value})
    return {"domain": op.domain, "type": op.type, "newest": op.newest, "schemas": schemas}


def _encode_item(item: Item) -> dict[str, Any]:
    record = {
        "name": item.name,
        "type": item.type,
        "optional": item.optional and item.default is None,  # a default implies it
        "variadic": item.variadic,
        "extra": item.extra,
        "dtypes": " ".join(item.dtypes),
    }
    record = {name: value for name, value in record.items() if value}
    return record if item.default is None else record | {"default": jsonable(item.default)}
