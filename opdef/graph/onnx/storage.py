"""ONNX files on disk: `.onnx`, with or without external data, and `.onnxtxt`."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google import protobuf
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, TensorProto

from opdef.errors import InputError, UnsupportedError
from opdef.files import Content, holds, write_files
from opdef.graph.folder import is_same_entry, real
from opdef.graph.ir import Model
from opdef.graph.meta import Array
from opdef.graph.onnx import text, wire
from opdef.graph.onnx.external import external_tensors
from opdef.graph.onnx.reader import TOO_DEEP, build_model
from opdef.graph.onnx.tensors import PACKED_BITS, byte_size, fill_tensor, to_raw, type_code
from opdef.graph.onnx.writer import Fill, model_proto
from opdef.graph.weights import MAP_FROM_BYTES, DataFile, chunks, digest

# Protobuf's limit on a message, less the few bytes of slack that its parsers need.
MAX_INLINE_BYTES = 2**31 - 1024
# A smaller file is parsed whole. The large tensors of any other stay on disk.
_MIN_SPLIT_BYTES = MAP_FROM_BYTES
_PAGE = 4096

Pieces = Sequence[bytes | Array]
Build = Callable[[Model, Fill], ModelProto]

_UNREADABLE = "not an ONNX model, or a truncated one"
if protobuf.__version__.startswith("6."):  # its errors give no cause
    _UNREADABLE += f", or its {TOO_DEEP}"


def read(path: str | os.PathLike[str]) -> Model:
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError("not a regular file")
        if _is_text(path):
            return build_model(text.parse(path.read_bytes()), path, wire.Tickets())
        proto, tickets = _parse(path)
        return build_model(proto, path, tickets)
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None
    except DecodeError as error:
        cause = TOO_DEEP if "MaxDepth" in str(error) else _UNREADABLE
        raise InputError(f"{path}: {cause}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model, with external data if it came with some or is too large for one file."""
    write_files(contents(model, Path(path)), Path(path))


def contents(model: Model, path: Path) -> dict[Path, Content]:
    """What `write` puts in each file, in the order in which they are switched."""
    try:
        return _contents(model, path)
    except EncodeError:
        raise UnsupportedError(f"{path}: the model is over 2 GB even without its large weights") from None
    except UnsupportedError as error:
        raise UnsupportedError(f"{path}: {error}") from None


def inline_pieces(model: Model, build: Build = model_proto) -> Pieces | None:
    """The model's one file, with its large arrays not yet copied. None if it is too large for one file."""
    tickets: wire.Tickets[Array] = wire.Tickets()

    def fill(tensor: TensorProto, array: Array) -> None:
        if array.nbytes < wire.LARGE or array.dtype.kind in "OSU":
            fill_tensor(tensor, array)
        else:
            _describe(tensor, array)
            tensor.raw_data = tickets.issue(array)

    pieces = wire.put_back(build(model, fill).SerializeToString(), tickets, _size)
    return pieces if sum(map(_size, pieces)) <= MAX_INLINE_BYTES else None


def external_pieces(model: Model, location: str, build: Build = model_proto) -> tuple[Pieces, Pieces]:
    """The model's file, and its data file."""
    data: list[bytes | Array] = []
    end = 0

    def fill(tensor: TensorProto, array: Array) -> None:
        nonlocal end
        if not _belongs_outside(array):
            return fill_tensor(tensor, array)
        size = _size(array)
        # Aligned, so that a runtime can map the data rather than copy it.
        padding = -end % (_PAGE if size >= 16 * _PAGE else 64)
        _describe(tensor, array)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", end + padding), ("length", size)):
            tensor.external_data.add(key=key, value=str(value))
        data.extend((bytes(padding), array))
        end += padding + size
        return None

    return [build(model, fill).SerializeToString()], data


def write_pieces(pieces: Iterable[bytes | Array], stream: BinaryIO) -> None:
    stream.writelines(_bytes(pieces))


def _bytes(pieces: Iterable[bytes | Array]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from [to_raw(piece)] if type_code(piece.dtype) in PACKED_BITS else chunks(piece)


def _is_text(path: Path) -> bool:
    return path.suffix.lower() == ".onnxtxt"


def _parse(path: Path) -> tuple[ModelProto, wire.Tickets[Any]]:
    """A file's message, with tickets for the ranges of the file that hold large tensors."""
    tickets: wire.Tickets[Any] = wire.Tickets()
    if path.stat().st_size < _MIN_SPLIT_BYTES:
        return ModelProto.FromString(path.read_bytes()), tickets
    file = DataFile(path, "mapped")
    proto = ModelProto.FromString(wire.take_out(file.content, tickets, file.release))
    file.release()
    tickets.items = [(file, span) for span in tickets.items]
    return proto, tickets


def _contents(model: Model, path: Path) -> dict[Path, Content]:
    if _is_text(path):
        if inline_pieces(model) is None:
            raise UnsupportedError("the model is too large for text syntax; write it as .onnx")
        return {path: text.render(model)}
    unused: dict[Path, Content] = dict.fromkeys(_left_unused(model, path))
    if not model.data_files and (pieces := inline_pieces(model)) is not None:
        return {path: partial(write_pieces, pieces)} | unused
    data_path = path.with_name(f"{path.name}.data")
    pieces, data = external_pieces(model, data_path.name)
    if (os.path.lexists(path) or os.path.lexists(data_path)) and not holds(data_path, _bytes(data)):
        # Named after its content, so that no graph, not even a restored backup, finds other data there.
        marks = b"".join(piece if isinstance(piece, bytes) else digest(piece) for piece in data)
        data_path = path.with_name(f"{path.name}.{hashlib.sha256(marks).hexdigest()[:12]}.data")
        pieces, data = external_pieces(model, data_path.name)
    files: dict[Path, Content] = {data_path: partial(write_pieces, data)} if data else {}
    files[path] = partial(write_pieces, pieces)
    return files | {file: None for file in unused if file not in files}


def _left_unused(model: Model, path: Path) -> list[Path]:
    """The one data file of the model that is being replaced, unless another model or a backup needs it."""
    files = set() if path.is_symlink() else _data_files(path)
    if len(files) != 1:
        return []
    (file,) = files
    is_source = real(file) in model.data_files and not is_same_entry(model.path, path)
    if is_source or file.parent != path.parent or file.is_symlink() or not file.is_file() or file == path:
        return []
    with suppress(OSError):
        related = (
            one for one in path.parent.iterdir() if ".onnx" in one.name.lower() or path.stem in one.name
        )
        others = (one for one in related if one not in (path, file))
        if not any(real(file) in map(real, _data_files(other)) for other in others):
            return [file]
    return []


def _data_files(path: Path) -> set[Path]:
    """The data files that a model on disk refers to; none if it is not a model."""
    try:
        if not path.is_file():
            return set()
        proto = _parse(path)[0]
        if b"location" not in proto.SerializeToString():  # far quicker than the search
            return set()
        entries = [entry for tensor in external_tensors(proto) for entry in tensor.external_data]
        return {
            path.parent / entry.value
            for entry in entries
            if entry.key == "location" and "\0" not in entry.value
        }
    except (OSError, DecodeError, TypeError, ValueError):
        return set()


def _belongs_outside(array: Array) -> bool:
    """Shape inference cannot see external data, so the short vectors that may steer it stay in the model."""
    if array.dtype.kind in "OSU" or not array.size:
        return False
    return array.ndim > 1 or array.nbytes >= (1 << 16 if array.dtype == np.int64 else 1 << 10)


def _describe(tensor: TensorProto, array: Array) -> None:
    tensor.data_type = type_code(array.dtype)
    tensor.dims.extend(array.shape)


def _size(piece: bytes | Array) -> int:
    return len(piece) if isinstance(piece, bytes) else byte_size(type_code(piece.dtype), piece.shape)
