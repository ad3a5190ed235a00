"""The `.pdiparams` file: nameless tensors back to back, in the order of their names in the graph."""

import math
import mmap
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from opdef.errors import InputError
from opdef.graph.ir import Value, Weight
from opdef.graph.meta import Array, MetaTensor
from opdef.graph.paddle.dtypes import DTYPES, dtype_code
from opdef.graph.paddle.rules import MAX_RANK
from opdef.proto.program_pb2 import TensorDesc

# A smaller file is read whole, so that it holds no descriptor open and may change under us.
_MAP_FROM_BYTES = 32 << 20
_MAX_HEADER_BYTES = 1024
_MAX_LOD_LEVELS = 32


class _Record(NamedTuple):
    header: memoryview
    data: memoryview
    meta: MetaTensor

    def array(self) -> Array:
        array = np.frombuffer(self.data, self.meta.dtype).reshape(self.meta.shape)  # type: ignore[arg-type]
        return array if array.flags.aligned else array.copy()


class _Cursor:
    def __init__(self, content: memoryview) -> None:
        self.content = content
        self.offset = 0

    @property
    def left(self) -> int:
        return len(self.content) - self.offset

    def take(self, size: int) -> memoryview:
        if size > self.left:
            raise InputError(f"needs {size} more bytes but the file has {self.left}: it is truncated")
        self.offset += size
        return self.content[self.offset - size : self.offset]

    def number(self, layout: str, most: int | None = None) -> int:
        number: int = struct.unpack(layout, self.take(struct.calcsize(layout)))[0]
        if most is not None and number > most:
            raise InputError("has no tensor header: the file is damaged, or is not a .pdiparams")
        return number

    def record(self) -> _Record:
        start = self.offset
        self.number("<I", 0)
        for _ in range(self.number("<Q", _MAX_LOD_LEVELS)):
            self.take(self.number("<Q"))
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
        header = self.content[start : self.offset]
        return _Record(header, self.take(math.prod(dims) * dtype.itemsize), MetaTensor(dims, dtype))


def attach(weights: Mapping[str, Value], path: Path) -> None:
    """Give each value its weight, having checked every header against the graph."""
    with path.open("rb") as stream:
        large = path.stat().st_size >= _MAP_FROM_BYTES
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if large else stream.read()
    cursor = _Cursor(memoryview(content))
    for index, (name, value) in enumerate(sorted(weights.items())):
        place = f"{path}: weight {name!r} ({index + 1} of {len(weights)}, at byte {cursor.offset})"
        if not cursor.left:
            raise InputError(f"{place} is absent: the file is truncated, or belongs to another model")
        try:
            record = cursor.record()
        except InputError as error:
            raise InputError(f"{place} {error}") from None
        if not _fits(record.meta, value.meta):
            raise InputError(
                f"{place} is {record.meta} but the graph declares {value.meta}: is it another model's file?"
            )
        value.meta, value.weight = record.meta, Weight(record.array, record)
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
        if isinstance(weight.origin, _Record):
            yield from (weight.origin.header, weight.origin.data)
            continue
        array = weight.array.astype(weight.array.dtype.newbyteorder("="), copy=False)
        desc = TensorDesc(data_type=dtype_code(array.dtype), dims=array.shape).SerializeToString()
        yield struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
