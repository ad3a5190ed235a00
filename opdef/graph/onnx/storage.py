"""ONNX files on disk: `.onnx`, with or without external data, and `.onnxtxt`."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google import protobuf
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, TensorProto

from opdef.errors import InputError, UnsupportedError
from opdef.files import Content, write_files
from opdef.graph.ir import Model
from opdef.graph.meta import Array
from opdef.graph.onnx import text, wire
from opdef.graph.onnx.external import external_tensors
from opdef.graph.onnx.reader import TOO_DEEP, OnnxModel, build_model
from opdef.graph.onnx.tensors import PACKED_BITS, byte_size, fill_tensor, to_raw, type_code
from opdef.graph.onnx.writer import Fill, model_proto
from opdef.graph.weights import MAP_FROM_BYTES, DataFile, chunks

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
    write_files(contents(model, Path(path)))


def contents(model: Model, path: Path) -> dict[Path, Content]:
    """What `write` puts in each file."""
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
    for piece in pieces:
        if isinstance(piece, bytes):
            stream.write(piece)
        else:
            stream.writelines([to_raw(piece)] if type_code(piece.dtype) in PACKED_BITS else chunks(piece))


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
    sources = model.data_files if isinstance(model, OnnxModel) else frozenset()
    if not sources and (pieces := inline_pieces(model)) is not None:
        return {path: partial(write_pieces, pieces)}
    in_place = model.path is not None and os.path.realpath(model.path) == os.path.realpath(path)
    data_path = _data_path(path, frozenset() if in_place else sources)
    pieces, data = external_pieces(model, data_path.name)
    contents: dict[Path, Content] = {data_path: partial(write_pieces, data)} if data else {}
    return contents | {path: partial(write_pieces, pieces)}


def _data_path(path: Path, protected: frozenset[Path]) -> Path:
    """The data file of the model that is being replaced, if no other model uses it, or else a new name."""
    folder = Path(os.path.realpath(path.parent))
    if own := {file for file in _data_files(path) if file.parent == folder} - protected:
        for other in folder.iterdir():
            if other.suffix.lower() == ".onnx" and other.name != path.name:
                own -= _data_files(other)
        if len(own) == 1:
            return path.with_name(own.pop().name)
    names = itertools.chain([f"{path.name}.data"], (f"{path.name}.{n}.data" for n in itertools.count(1)))
    return next(file for file in map(path.with_name, names) if not os.path.lexists(file))


def _data_files(path: Path) -> set[Path]:
    """The data files that a model on disk refers to; none if it is not a model."""
    try:
        if not path.is_file():
            return set()
        entries = [entry for tensor in external_tensors(_parse(path)[0]) for entry in tensor.external_data]
        locations = {entry.value for entry in entries if entry.key == "location"}
        return {Path(os.path.realpath(path.parent / location)) for location in locations}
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
