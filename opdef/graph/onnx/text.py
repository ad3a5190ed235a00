"""ONNX's text syntax."""

import re

import onnx.parser
import onnx.printer
from onnx import ModelProto

from opdef.errors import InputError
from opdef.graph.onnx.reader import MAX_NESTING, TOO_DEEP

_BRACKETS = re.compile(r'"(?:[^"\\]+|\\.)*+"?|#[^\n]*|=>|[(\[{<>}\])]', re.DOTALL)
# A subgraph opens two brackets, and the types in the innermost one a few more.
_MAX_BRACKETS = 2 * MAX_NESTING + 16


def parse(data: bytes) -> ModelProto:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: the text is not UTF-8") from None
    if "\0" in text:
        raise InputError("the text holds NUL characters; save it as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    _check_nesting(text)
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(_explain(error)) from None


def render(proto: ModelProto) -> bytes:
    return (onnx.printer.to_text(proto) + "\n").encode()


def _check_nesting(text: str) -> None:
    """onnx's parser recurses on brackets, and would overflow its stack."""
    depth = 0
    for match in _BRACKETS.finditer(text):
        depth += (match[0] in "([{<") - (match[0] in ")]}>")
        if depth > _MAX_BRACKETS:
            line = text.count("\n", 0, match.start()) + 1
            raise InputError(f"line {line}: {TOO_DEEP}")


def _explain(error: Exception) -> str:
    detail = error.args[0] if error.args else ""
    message = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
    place = re.search(r"line: (\d+) column: (\d+)", message)
    cause = message.strip().rpartition("\n")[2][:200]
    return f"line {place[1]}, column {place[2]}: {cause}" if place else f"not ONNX text syntax: {cause}"
