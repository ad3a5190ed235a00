"""Tensor data that a model keeps in files beside it."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from google.protobuf.message import Message
from onnx import TensorProto

from opdef.errors import InputError
from opdef.graph.weights import DataFile

# Each mapping holds a file descriptor, and some exporters write a file for every tensor.
_MAX_MAPPED_FILES = 128
_MIN_MAPPED_BYTES = 1 << 20


class DataFiles:
    """The data files of one model."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._by_location: dict[str, DataFile] = {}
        self._mapped = 0
        self.opened: dict[Path, DataFile] = {}

    def data(self, tensor: TensorProto, size: int) -> tuple[DataFile, int]:
        """The file that holds a tensor's `size` bytes, and their offset."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._by_location:
            self._by_location[location] = self._open(location)
        file = self._by_location[location]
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

    def _open(self, location: str) -> DataFile:
        path = self._resolve(location)
        if path not in self.opened:
            try:
                self.opened[path] = self._file(path)
            except OSError as error:
                raise InputError(f"cannot read its external data {location!r}: {error.strerror}") from None
        return self.opened[path]

    def _file(self, path: Path) -> DataFile:
        if path.stat().st_size < _MIN_MAPPED_BYTES:
            return DataFile(path, "read")
        self._mapped += 1
        return DataFile(path, "mapped" if self._mapped <= _MAX_MAPPED_FILES else "reopened")

    def _resolve(self, location: str) -> Path:
        if self._model_path is None:
            raise InputError(
                f"its data is in the file {location!r}, and a ModelProto has no folder; "
                "load the model by its path, or load its external data first"
            )
        if not isinstance(location, str) or not location or "\0" in location:
            raise InputError(f"its external data location {location!r} is not a file name")
        path = _real(self._model_path.parent / location)
        # A download cache links both the model and its data into one folder elsewhere.
        folders = (_real(self._model_path.parent), _real(self._model_path).parent)
        written = PureWindowsPath(location)  # which knows both kinds of separator and of absolute path
        if written.anchor or ".." in written.parts or not any(map(path.is_relative_to, folders)):
            raise InputError(f"its external data location {location!r} leads outside the model's folder")
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            raise InputError(f"its external data file {location!r} is missing")
        return path


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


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
