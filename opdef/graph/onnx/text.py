"""ONNX's text syntax."""

import re
from collections.abc import Iterator

import onnx.parser
import onnx.printer
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto, helper

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Model
from opdef.graph.meta import Array
from opdef.graph.onnx.reader import MAX_NESTING, TOO_DEEP
from opdef.graph.onnx.tensors import PACKED_BITS, fill_tensor, to_array, type_code
from opdef.graph.onnx.writer import model_proto
from opdef.graph.weights import digest

_BRACKETS = re.compile(r'"(?:[^"\\]+|\\.)*+"?|#[^\n]*|=>|[(\[{<>}\])]', re.DOTALL)
# A subgraph opens two brackets, and the types in the innermost one a few more.
_MAX_BRACKETS = 2 * MAX_NESTING + 16
_PROBE = helper.make_node("Elu", ["x"], ["y"], alpha=1.2345674)


def parse(data: bytes) -> ModelProto:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: the text is not UTF-8") from None
    if not text.strip():
        raise InputError("the file is empty")
    if "\0" in text:
        raise InputError("the text holds NUL characters; save it as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    _check_nesting(text)
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(_explain(error)) from None


def render(model: Model) -> bytes:
    """The text of a model. There is no syntax for doc strings or metadata, but for the model's own."""
    for value in model.graph.values():
        if value.weight and value.weight.stored:
            _check_printable(value.weight.array)
    proto = model_proto(model, _fill_printably)
    graphs = list(model.graph.graphs())
    if proto.training_info or any(graph.origin and graph.origin.sparse_initializer for graph in graphs):
        raise UnsupportedError("text syntax has no sparse initializers or training info; write it as .onnx")
    try:
        data = (onnx.printer.to_text(proto) + "\n").encode()
        reread = parse(data)
    except (InputError, UnicodeError) as error:
        raise UnsupportedError(f"onnx cannot read back its text ({error}); write it as .onnx") from None
    if prints_rounded() and list(_numbers(proto)) != list(_numbers(reread)):
        raise UnsupportedError(f"onnx {onnx.__version__} rounds numbers in text; upgrade it, or write .onnx")
    return data


def prints_rounded() -> bool:
    """Whether this release of onnx prints floats with only six digits."""
    return "1.234567" not in onnx.printer.to_text(helper.make_graph([_PROBE], "g", [], []))


def _numbers(message: Message) -> Iterator[object]:
    if isinstance(message, TensorProto):
        yield digest(to_array(message))
        return
    for field, value in message.ListFields():
        if field.type == field.TYPE_FLOAT:
            yield repr(value)
        elif field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _numbers(child)


def _check_printable(array: Array) -> None:
    if array.dtype.kind == "c" or type_code(array.dtype) in PACKED_BITS:
        raise UnsupportedError(f"onnx cannot print a {array.dtype} tensor as text; write it as .onnx")


def _fill_printably(tensor: TensorProto, array: Array) -> None:
    _check_printable(array)
    fill_tensor(tensor, array)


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
