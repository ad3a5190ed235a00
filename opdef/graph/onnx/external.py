"""Tensor data that a model keeps in files beside it."""

from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import Message
from onnx import TensorProto

from opdef.errors import InputError
from opdef.graph.folder import Folder
from opdef.graph.weights import DataFile


class DataFiles:
    """The data files of one model."""

    def __init__(self, model_path: Path | None) -> None:
        self._folder = None if model_path is None else Folder(model_path, "external data")

    @property
    def paths(self) -> frozenset[Path]:
        return frozenset(self._folder.opened if self._folder else ())

    def data(self, tensor: TensorProto, size: int) -> tuple[DataFile, int]:
        """The file that holds a tensor's `size` bytes, and their offset."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if self._folder is None:
            raise InputError(
                f"its data is in the file {location!r}, and a ModelProto has no folder; "
                "load the model by its path, or load its external data first"
            )
        file = self._folder.open(location)
        offset, length = _count(entries, "offset", 0), _count(entries, "length", size)
        if offset + max(length, size) > file.size:
            raise InputError(
                f"its data (offset {offset}, length {max(length, size)}) runs past the end of {location!r}, "
                f"which has {file.size} bytes"
            )
        if length not in (size, 0):  # onnx and onnxruntime both take a length of 0 as not given
            raise InputError(
                f"its data in {location!r} has length {length}, but its shape needs {size} bytes"
            )
        return file, offset


def _count(entries: dict[str, str], key: str, default: int) -> int:
    text = entries.get(key) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InputError(f"its external data {key} {text!r} is not a number of bytes")
    return int(text)


def external_tensors(message: Message) -> Iterator[TensorProto]:
    """Every tensor with external data, anywhere in a message."""
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from external_tensors(child)
