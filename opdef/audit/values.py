"""The values to try for an item, and the calls to start from. Paddle decides which of them are valid."""

import tomllib
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from opdef.audit.call import Call, Items
from opdef.audit.op_file import OpFile
from opdef.registry import Item, Key
from opdef.registry.facts import matches

_INTEGERS = [1, 2, 0, -1, 3, 4]
_FLOATS = [0.3, 2.0, 0.001, -0.5, 0.0]
_SCALARS: dict[str, list[Any]] = {
    "BOOLEAN": [False, True], "INT": _INTEGERS, "LONG": _INTEGERS, "FLOAT": _FLOATS, "FLOAT64": _FLOATS,
    "SCALAR": _FLOATS, "STRING": ["2", "NHWC", "NCHW", "relu", "cpu", ""],
}  # fmt: skip
_DTYPE_CODES = [5, 6, 3, 2]  # float32, float64, int64 and int32

# Every axis has one size, so that a change of axis or layout leaves a call valid.
_SHAPES = ("[4,4,4,4]", "[4,4]", "[4]", "[4,4,4]", "[4,4,4,4,4]", "[1]")
_ELEMENTS = ("f", "f+", "l", "b", "c")
_OPERANDS = ("f+[4]", "f+[1]", "i[1]=1", "i[1]=2", "i[2]=2,4", "i[3]=2,4", "i[4]=2,8", "i[6]=1")


def values(file: OpFile, call: Call, key: Key) -> list[Any]:
    """Other values for an item of a call. None leaves it out."""
    item = file.items[key]
    now = current(file, call, key)
    found: list[Any]
    if item.kind == "attrs":
        found = _attribute_values(file, item, now)
        found += [item.default] if item.default is not None else []
    elif item.kind == "outputs":
        found = [None] * item.optional
    elif now:
        found = [[_ones(spec) for spec in now], None]
    else:
        first: list[str] = next(
            (value[:1] for (kind, _), value in call.items.items() if kind == "inputs"), []
        )
        lists = [["i[1]=2"] * count for count in (1, 2, 3, 4)] + [["i[1]=2", "i[1]=-1"]]
        found = lists if item.variadic else [first, *([spec] for spec in _OPERANDS)]
    return [value for index, value in enumerate(found) if value != now and value not in found[:index]]


def current(file: OpFile, call: Call, key: Key) -> Any:
    return call.items.get(key, file.items[key].default)


def _ones(spec: str) -> str:
    """The same tensor full of ones, which are valid as indices too."""
    return spec.partition("]")[0] + "]=1" + " lod" * spec.endswith(" lod")


def _attribute_values(file: OpFile, item: Item, now: Any) -> list[Any]:
    legal = file.legal.get(item.name)
    if legal and legal.choices and item.type in _SCALARS:
        return list(legal.choices)
    if item.type in _SCALARS:
        found = list(_DTYPE_CODES if "dtype" in item.name and item.type == "INT" else _SCALARS[item.type])
    elif elements := _SCALARS.get(item.type.removesuffix("S")):
        sizes = [len(now)] if now else [1, 2]
        found = [[element] * size for size in sizes for element in elements]
        found += [now[::-1], now[1:] + now[:1], now[:1] + now[:0:-1]] if now else [[0, 1], [4, -1]]
    else:
        found = []
    return [value for value in found if legal is None or legal.allows(value)]


def written_starts(file: OpFile) -> list[Call]:
    tables = [table for ops, some in _starts().items() if matches(file.op, ops.split()) for table in some]
    return [_call(file, _items(file, table)) for table in tables]


def guessed_starts(file: OpFile) -> Iterator[Iterator[Call]]:
    """For each kind of element, calls in which all required inputs look alike."""
    required = [item for item in file.schema.items.values() if not item.optional and item.default is None]
    inputs = [item for item in required if item.kind == "inputs"]
    attrs = {item.key: _attribute_values(file, item, None) for item in required if item.kind == "attrs"}

    def calls(element: str) -> Iterator[Call]:
        for shape, turn in product(_SHAPES if inputs else _SHAPES[:1], range(8 if attrs else 1)):
            items: Items = {item.key: [element + shape] * (1 + item.variadic) for item in inputs}
            yield _call(file, items | {key: some[turn % len(some)] for key, some in attrs.items() if some})

    return map(calls, _ELEMENTS if inputs else _ELEMENTS[:1])


def _call(file: OpFile, items: Items) -> Call:
    outputs = {item.key: 1 + item.variadic for item in file.items.values() if item.kind == "outputs"}
    return Call(file.op, outputs | file.inference_settings() | items)


def _items(file: OpFile, table: dict[str, Any]) -> Items:
    """A table may be for several ops, so names that this op lacks are left out."""
    items: Items = {}
    for name, value in table.items():
        if ("inputs", name) in file.schema.items:
            items["inputs", name] = value if isinstance(value, list) else [value]
        elif name in file.types or name in file.framework_wide:
            items["attrs", name] = value
        elif ("outputs", name) in file.schema.items and isinstance(value, int):
            items["outputs", name] = value
    return items


@cache
def _starts() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_name("starts.toml").read_text(encoding="utf-8"))
