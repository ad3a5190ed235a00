"""The JSON forms of a document, an attribute and a type."""

import json
import math
from typing import Any, NoReturn

import numpy as np

from opdef.errors import InputError, UnsupportedError
from opdef.graph.meta import UNKNOWN, MetaTensor
from opdef.graph.paddle.conventions import dims_of, shape_of
from opdef.graph.paddle.dtypes import DTYPES, dtype_code
from opdef.registry.text import field

Json = dict[str, Any]

NEWEST_VERSION = 4
MAX_DEPTH = 256
MAX_CONTAINERS = 5_000_000  # an op takes about 35

TENSOR, LIST, NULL = "0.t_dtensor", "0.t_vec", "NULL"
_ELEMENTS = {
    "0.t_bool": 0, "0.t_i16": 1, "0.t_i32": 2, "0.t_i64": 3, "0.t_f16": 4, "0.t_f32": 5, "0.t_f64": 6,
    "0.t_ui8": 20, "0.t_i8": 21, "0.t_bf16": 22, "0.t_c64": 23, "0.t_c128": 24, "0.t_f8e4m3fn": 32,
    "0.t_f8e5m2": 33,
}  # fmt: skip
_ELEMENT_TAGS = {code: tag for tag, code in _ELEMENTS.items()}
_DTYPE_NAMES = {code: dtype.name for code, dtype in DTYPES.items()} | {-1: "Undefined(ALL_DTYPE)"}
_DTYPE_CODES = {name: code for code, name in _DTYPE_NAMES.items()}
_NOT_FINITE = {"NaN": math.nan, "INF": math.inf, "-INF": -math.inf}
_PLAIN = {"0.a_bool": bool, "0.a_i32": int, "0.a_i64": int, "0.a_index": int, "0.a_str": str}

ANYWHERE, CPU = {"#": "1.a_place", "D": [0, 0, ""]}, {"#": "1.a_place", "D": [1, 0, ""]}


def parse(content: bytes) -> Any:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"not UTF-8 text (byte {error.start})") from None
    _check_size(content)
    try:
        return json.loads(text, parse_constant=_not_json)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno}: bad JSON: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"bad JSON: {str(error).partition(';')[0]}") from None


def _not_json(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a JSON number")


def _check_size(content: bytes) -> None:
    """Count the brackets outside strings, before the parser spends memory and stack on them."""
    others = bytes(set(range(256)) - set(b'"[]{}'))
    kept = content.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, others)
    marks = np.frombuffer(kept, np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)]
    opening = (brackets == ord("[")) | (brackets == ord("{"))
    steps = opening[: 2 * MAX_CONTAINERS].astype(np.int8) * 2 - 1
    if np.cumsum(steps, dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise InputError(f"the JSON nests deeper than the limit of {MAX_DEPTH} levels")
    if len(brackets) > 2 * MAX_CONTAINERS:
        raise InputError(f"the JSON has more than the limit of {MAX_CONTAINERS:,} lists and objects")


def _integers(items: Any) -> list[int]:
    if type(items) is not list or not all(type(item) is int and abs(item) <= 1 << 63 for item in items):
        raise InputError(f"expected a list of 64-bit integers, found {items!r:.40}")
    return list(items)


def attributes_of(op: Json) -> dict[str, Json]:
    return {field(entry, "N", str): field(entry, "AT", dict) for entry in field(op, "A", list, [])}


def decode(attr: Any) -> Any:
    """An attribute's value. A kind that has no plain form gives its JSON text."""
    kind = field(attr, "#", str)
    if kind in _PLAIN:
        value: Any = field(attr, "D", _PLAIN[kind])
        return _integers([value])[0] if _PLAIN[kind] is int else value
    if kind in ("0.a_f32", "0.a_f64"):
        number = _NOT_FINITE.get(field(attr, "VD", str)) if "VD" in attr else attr.get("D")
        if type(number) is int:
            return float(_integers([number])[0])
        if type(number) is not float:
            raise InputError(f"expected a number, found {attr!r:.60}")
        return number
    if kind == "0.a_array":
        return [decode(item) for item in field(attr, "D", list)]
    if kind == "1.a_intarray":
        return _integers(attr.get("D"))
    if kind == "1.a_dtype" and field(attr, "D", str) in _DTYPE_CODES:
        return _DTYPE_CODES[attr["D"]]
    return json.dumps(attr)


def encode(value: Any, kind: str = "scalar") -> Json:
    """`kind` is as in the signature table. A "scalar" takes its kind from the value."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    is_list = isinstance(value, list | tuple)
    if kind == "intarray" and is_list:
        return {"#": "1.a_intarray", "D": [encode(item, "i64")["D"] for item in value]}
    if is_list and (kind.endswith("[]") or kind == "scalar"):
        return {"#": "0.a_array", "D": [encode(item, kind.removesuffix("[]")) for item in value]}
    if kind == "scalar":
        kind = {bool: "bool", int: "i64", float: "f64", str: "str"}.get(type(value), kind)
    if kind == "str" and isinstance(value, str):
        return {"#": "0.a_str", "D": value}
    if isinstance(value, int | float):
        if kind in ("f32", "f64"):
            name = next((name for name, other in _NOT_FINITE.items() if repr(other) == repr(value)), None)
            return {"#": f"0.a_{kind}"} | ({"VD": name} if name else {"D": float(value)})
        if kind == "dtype" and value in _DTYPE_NAMES:
            return {"#": "1.a_dtype", "D": _DTYPE_NAMES[int(value)]}
        if kind == "bool" and value in (0, 1):
            return {"#": "0.a_bool", "D": bool(value)}
        limit = {"i32": 1 << 31, "i64": 1 << 63}.get(kind, 0)
        if -limit <= value < limit and value == int(value):
            return {"#": f"0.a_{kind}", "D": int(value)}
    raise UnsupportedError(f"{value!r:.60} cannot be written as a PIR {kind}")


def named(attrs: dict[str, Json]) -> list[Json]:
    return [{"AT": attr, "N": name} for name, attr in attrs.items()]


def meta_of(type_: Json) -> MetaTensor:
    if field(type_, "#", str) != TENSOR:
        return UNKNOWN
    parts = field(type_, "D", list)
    if len(parts) != 5:
        raise InputError(f"a tensor type has 5 parts, not {len(parts)}")
    code = _ELEMENTS.get(field(parts[0], "#", str))
    return MetaTensor(shape_of(_integers(parts[1])), None if code is None else DTYPES[code])


def type_of(meta: MetaTensor, origin: Json | None = None) -> Json:
    """The type to declare. What the meta leaves unknown comes from the type that the file had."""
    if origin is not None and origin["#"] != TENSOR:
        return origin
    element, dims, *rest = origin["D"] if origin else (None, [-1], "NCHW", [], 0)
    if meta.dtype is not None:
        element = {"#": _ELEMENT_TAGS.get(dtype_code(meta.dtype))}
    if element is None or element["#"] is None:
        raise UnsupportedError(
            f"PIR declares each value's dtype, and this one's is {meta.dtype or 'unknown'}"
        )
    return (origin or {}) | {
        "#": TENSOR,
        "D": [element, dims if meta.shape is None else dims_of(meta), *rest],
    }
