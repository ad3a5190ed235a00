"""The C++ fragments in Paddle's YAML: `(Tensor x, int[] strides = {1, 1}, float eps = 1e-5f)`."""

import ast
import re
import struct
from typing import Any, NamedTuple

_ELEMENTS = {
    "bool": "BOOLEAN", "int": "INT", "int64_t": "LONG", "float": "FLOAT", "double": "FLOAT64",
    "str": "STRING", "std::string": "STRING",
}  # fmt: skip
ATTR_TYPES = {
    **_ELEMENTS,
    **{f"{name}[]": f"{attr_type}S" for name, attr_type in _ELEMENTS.items()},
    **{f"Scalar({name})": attr_type for name, attr_type in _ELEMENTS.items()},
    **dict.fromkeys(("DataType", "DataLayout", "Place"), "INT"),
    "Scalar": "FLOAT",
    "Scalar[]": "SCALARS",
    "ScalarType": "SCALAR",
    "IntArray": "LONGS",
}

_CONSTANTS = {
    "true": 1, "false": 0, "INT_MAX": 2**31 - 1, "INT64_MAX": 2**63 - 1,
    "DataType::UNDEFINED": -1, "DataType::BOOL": 0, "DataType::INT32": 2, "DataType::INT64": 3,
    "DataType::FLOAT16": 4, "DataType::FLOAT32": 5, "DataType::FLOAT64": 6, "CPUPlace()": 1,
}  # fmt: skip


class Argument(NamedTuple):
    type: str
    name: str
    default: str | None


def split(text: str) -> list[str]:
    """At the commas that stand outside brackets and strings."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r'"[^"]*"|[(){},]', text):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]


def arguments(text: str) -> list[Argument]:
    found = []
    for part in split(text):
        declaration, equals, default = part.partition("=")
        *words, name = declaration.split() or [""]
        if not words or not name.isidentifier():
            raise ValueError(f"cannot read the argument {part!r:.80}")
        found.append(Argument("".join(words), name, default.strip() if equals else None))
    return found


def default_value(text: str | None, attr_type: str) -> Any:
    """None for an expression that only a compiler could evaluate."""
    if text is None:
        return None
    if attr_type.endswith("S"):
        values = [default_value(part, attr_type[:-1]) for part in split(text.strip("{}"))]
        return None if None in values else values
    if attr_type == "STRING":
        return text[1:-1] if text.startswith('"') else text
    try:
        number: Any = _CONSTANTS[text] if text in _CONSTANTS else _number(text)
        if attr_type == "FLOAT":
            return struct.unpack("f", struct.pack("f", float(number)))[0]
        if attr_type == "BOOLEAN":
            return bool(int(number))
        return int(number) if attr_type in ("INT", "LONG") else float(number)
    except (ValueError, ArithmeticError, SyntaxError, TypeError):
        return None


def _number(text: str) -> Any:
    """A literal, or arithmetic on literals such as `1.0f / 8`."""
    if len(text) > 100:
        raise ValueError(text)
    return _evaluate(ast.parse(re.sub(r"(?<=[\d.])[fFlL]+\b", "", text), mode="eval").body)


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return -_evaluate(operand) if isinstance(sign, ast.USub) else _evaluate(operand)
        case ast.BinOp(left, operator, right):
            a, b = _evaluate(left), _evaluate(right)
            match operator:
                case ast.Add():
                    return a + b
                case ast.Sub():
                    return a - b
                case ast.Mult():
                    return a * b
                case ast.Div():
                    return int(a / b) if isinstance(a + b, int) else a / b
                case ast.LShift() if b < 64:
                    return a << b
    raise ValueError("not a constant")
