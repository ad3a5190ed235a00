"""The `.pdiparams` file: nameless tensors back to back, in the order of their names in the graph."""

import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from opdef.errors import InputError
from opdef.graph.ir import Value, Weight
from opdef.graph.meta import MetaTensor
from opdef.graph.paddle.conventions import MAX_RANK
from opdef.graph.paddle.dtypes import DTYPES, dtype_code
from opdef.graph.weights import DataFile, Stored
from opdef.graph.weights import chunks as chunks_of
from opdef.proto.program_pb2 import TensorDesc

_MAX_HEADER_BYTES = 1024
_MAX_LOD_LEVELS = 32


class _Record(NamedTuple):
    """The origin of a weight."""

    header: bytes
    meta: MetaTensor


class _Cursor:
    def __init__(self, file: DataFile) -> None:
        self.file = file
        self.offset = 0

    @property
    def left(self) -> int:
        return self.file.size - self.offset

    def take(self, size: int) -> memoryview:
        return self.file.view(self.skip(size), size)

    def skip(self, size: int) -> int:
        if size > self.left:
            raise InputError(f"needs {size} more bytes but the file has {self.left}: it is truncated")
        self.offset += size
        return self.offset - size

    def number(self, layout: str, most: int | None = None) -> int:
        number: int = struct.unpack(layout, self.take(struct.calcsize(layout)))[0]
        if most is not None and number > most:
            raise InputError("has no tensor header: the file is damaged, or is not a .pdiparams")
        return number

    def weight(self) -> Weight:
        start = self.offset
        self.number("<I", 0)
        for _ in range(self.number("<Q", _MAX_LOD_LEVELS)):
            self.skip(self.number("<Q"))
        self.number("<I", 0)
        try:
            desc = TensorDesc.FromString(bytes(self.take(self.number("<I", _MAX_HEADER_BYTES))))
        except DecodeError:
            raise InputError("has a damaged tensor header") from None
        dims = list(desc.dims)
        if not desc.IsInitialized() or desc.data_type not in DTYPES:
            raise InputError(f"has the unknown element type {desc.data_type}")
        dtype = DTYPES[desc.data_type]
        if len(dims) > MAX_RANK or min(dims, default=0) < 0 or math.prod(filter(None, dims)) >= 1 << 58:
            raise InputError(f"has the impossible shape {dims}")
        record = _Record(bytes(self.file.view(start, self.offset - start)), MetaTensor(dims, dtype))
        size = math.prod(dims) * dtype.itemsize
        offset = self.skip(size)
        self.file.release(start, offset - start)
        return Weight(Stored(self.file, offset, size, lambda raw: np.ndarray(dims, dtype, raw)), record)


def attach(weights: Mapping[str, Value], file: DataFile, path: Path) -> None:
    """Give each value its weight, having checked every header against the graph."""
    cursor = _Cursor(file)
    for index, (name, value) in enumerate(sorted(weights.items())):
        place = f"{path}: weight {name!r} ({index + 1} of {len(weights)}, at byte {cursor.offset})"
        if not cursor.left:
            raise InputError(f"{place} is absent: the file is truncated, or belongs to another model")
        try:
            weight = cursor.weight()
        except InputError as error:
            raise InputError(f"{place} {error}") from None
        meta = weight.origin.meta
        if not _fits(meta, value.meta):
            raise InputError(
                f"{place} is {meta} but the graph declares {value.meta}: is it another model's file?"
            )
        value.meta, value.weight = meta, weight
    if cursor.left:
        raise InputError(
            f"{path}: {cursor.left} bytes follow the last of the graph's weights: is it another model's file?"
        )


def _fits(stored: MetaTensor, declared: MetaTensor) -> bool:
    # Paddle changed scalars from shape [1] to [], and some files mix the two.
    both_scalar = stored.size == declared.size == 1 and stored.dtype == declared.dtype
    return both_scalar or not stored.conflicts(declared)


def chunks(weights: Mapping[str, Weight]) -> Iterator[bytes | memoryview]:
    """The content of the file, a piece at a time."""
    for _, weight in sorted(weights.items()):
        array = weight.array
        if isinstance(weight.origin, _Record) and weight.origin.meta == MetaTensor.of(array):
            yield weight.origin.header
        else:
            code = dtype_code(array.dtype.newbyteorder("="))
            desc = TensorDesc(data_type=code, dims=array.shape).SerializeToString()
            yield struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc
        yield from chunks_of(array)
