"""Weights that stay on disk. A large file is mapped, and its pages leave memory again after each use."""

from __future__ import annotations

import hashlib
import mmap
import os
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from opdef.errors import InputError
from opdef.graph.meta import Array

# A smaller file is read whole, so that it holds no descriptor open and may change afterwards.
MAP_FROM_BYTES = 32 << 20
_CHUNK_BYTES = 2 << 20
# Reading one page maps its neighbours too, so they are released with it.
_RELEASE_UNIT = 2 << 20
# A smaller tensor is copied out of a mapped file when the model loads.
_MIN_STORED_BYTES = 4096
# The bits of each element of the types that files pack tighter than NumPy's one byte.
_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4": 4, "float6": 6}


class _Identity(NamedTuple):
    """A file as it was when its model was loaded."""

    path: Path
    status: os.stat_result

    def check(self, is_open: bool) -> None:
        """An open file outlives its renaming or removal, but shows any write to it."""
        try:
            now = self.path.stat()
        except OSError:
            now = None
        if now is None or not os.path.samestat(now, self.status):
            is_intact = is_open
        else:
            is_intact = (now.st_size, now.st_mtime_ns) == (self.status.st_size, self.status.st_mtime_ns)
        if not is_intact:
            raise InputError(f"{self.path}: the file changed after its model was loaded; load it again")


class _Mapping(mmap.mmap):
    identity: _Identity

    def release(self, offset: int, size: int) -> None:
        start = offset - offset % _RELEASE_UNIT
        if hasattr(mmap, "MADV_DONTNEED") and start < len(self):
            end = offset + size + -(offset + size) % _RELEASE_UNIT
            self.madvise(mmap.MADV_DONTNEED, start, end - start)


class DataFile:
    """A file that holds weights. It is "read" whole, kept "mapped", or "reopened" for each use."""

    def __init__(self, path: Path, mode: Literal["read", "mapped", "reopened"] | None = None) -> None:
        self.path = Path(os.path.realpath(path))
        with path.open("rb") as stream:
            self._identity = _Identity(self.path, status := os.fstat(stream.fileno()))
            self.mode = mode or ("read" if status.st_size < MAP_FROM_BYTES else "mapped")
            self.content: bytes | _Mapping = b""
            if self.mode == "read":
                self.content = stream.read()
            elif self.mode == "mapped":
                self.content = _Mapping(stream.fileno(), 0, access=mmap.ACCESS_READ)
                self.content.identity = self._identity
        self.size = status.st_size if self.mode == "reopened" else len(self.content)

    def view(self, offset: int, size: int) -> memoryview:
        if self.mode != "read":
            self._identity.check(self.mode == "mapped")
        if self.mode == "reopened":
            return np.fromfile(self.path, np.uint8, size, offset=offset).data
        return memoryview(self.content)[offset : offset + size]

    def release(self, offset: int = 0, size: int | None = None) -> None:
        if isinstance(self.content, _Mapping):
            self.content.release(offset, self.size if size is None else size)

    def read_whole(self) -> None:
        """From now on, the file may change."""
        if self.mode != "read":
            content = bytes(self.view(0, self.size))
            self.release()
            self.content, self.mode = content, "read"


class Stored(NamedTuple):
    """Where a tensor's bytes lie, and how they become an array."""

    file: DataFile
    offset: int
    size: int
    decode: Callable[[memoryview], Array]

    def raw(self) -> memoryview:
        return self.file.view(self.offset, self.size)


class Weight:
    """Stored data, read when needed and never changed.

    An array from a mapped file takes memory only while someone holds it, and may be unaligned.
    """

    __slots__ = ("_digest", "_lent", "_nbytes", "_source", "origin")

    def __init__(
        self, source: Array | Callable[[], Array] | Stored, origin: Any = None, *, nbytes: int | None = None
    ) -> None:
        if isinstance(source, Stored):
            nbytes = source.size
            if source.file.mode == "read" or source.size < _MIN_STORED_BYTES:
                source = _in_memory(source)
        self._source = source
        self._nbytes = nbytes
        self._digest: bytes | None = None
        self._lent: weakref.ref[Array] | None = None
        self.origin = origin

    @property
    def array(self) -> Array:
        if isinstance(self._source, Stored):
            return self._lend(self._source)
        if callable(self._source):
            self._source = self._source()
        _check(self._source)
        if self._source.flags.writeable:
            self._source = self._source.view()
            self._source.flags.writeable = False
        return self._source

    @property
    def stored(self) -> Stored | None:
        """Its place in a file, if it is not held in memory."""
        return self._source if isinstance(self._source, Stored) else None

    @property
    def nbytes(self) -> int:
        """The bytes that its data takes in a file. Reads nothing from disk."""
        if self._nbytes is None:
            self._nbytes = byte_size(self.array)
        return self._nbytes

    @property
    def digest(self) -> bytes:
        """`digest(self.array)`, computed once."""
        if self._digest is None:
            self._digest = digest(self.array)
        return self._digest

    def detach(self) -> None:
        """Hold the data in memory, so that its file may be overwritten."""
        if isinstance(self._source, Stored):
            self._source.file.read_whole()
            self._lent = None
        elif isinstance(self._source, np.ndarray) and _mapping(self._source) is not None:
            self._source = self.array.copy()

    def _lend(self, stored: Stored) -> Array:
        array = self._lent() if self._lent else None
        if array is None:
            array = stored.decode(stored.raw())
            array.flags.writeable = False
            self._lent = weakref.ref(array)
            weakref.finalize(array, stored.file.release, stored.offset, stored.size).atexit = False
        else:
            _check(array)
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return Weight, (np.array(self.array), self.origin)


def _in_memory(stored: Stored) -> Callable[[], Array]:
    raw = stored.raw()
    if stored.file.mode != "read":
        raw = memoryview(bytes(raw))
        stored.file.release(stored.offset, stored.size)
    decode = stored.decode

    def array() -> Array:
        view = decode(raw)
        return view if view.flags.aligned else view.copy()

    return array


def byte_size(array: Array) -> int:
    """The bytes that an array's data takes in a file."""
    if array.dtype.kind in "OSUT":
        return sum(len(_encoded(item)) for item in array.flat)
    bits = packed_bits(array.dtype)
    return array.nbytes if bits is None else (array.size * bits + 7) // 8


def digest(array: Array) -> bytes:
    """A SHA-256 that is equal for arrays of one dtype and shape and the same bits, however they are held."""
    is_text = array.dtype.kind in "OSUT"
    state = hashlib.sha256(f"{'text' if is_text else array.dtype.name}{array.shape}".encode())
    if is_text:
        for data in map(_encoded, array.flat):
            state.update(len(data).to_bytes(8, "little") + data)
        return state.digest()
    bits = packed_bits(array.dtype)
    for chunk in chunks(array):
        state.update(chunk if bits is None else (np.frombuffer(chunk, np.uint8) & (1 << bits) - 1).data)
    return state.digest()


def chunks(array: Array) -> Iterator[memoryview]:
    """An array's bytes in row-major order, a few megabytes at a time. Releases mapped pages as it goes."""
    if not array.size:
        return
    _check(array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.flags.c_contiguous or array.nbytes <= _CHUNK_BYTES:
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for start in range(0, flat.size, _CHUNK_BYTES):
            part = flat[start : start + _CHUNK_BYTES]
            yield part.data
            release(part)
    elif len(array) == 1:
        yield from chunks(array[0])
    else:
        rows = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), rows):
            yield from chunks(array[start : start + rows])
    release(array)


def release(array: Array) -> None:
    """Take a mapped array's pages out of memory. It stays readable. Does nothing to any other array."""
    if (mapping := _mapping(array)) is not None and array.size:
        low, high = np.lib.array_utils.byte_bounds(array)
        mapping.release(low - np.frombuffer(mapping, np.uint8).__array_interface__["data"][0], high - low)


def _check(array: Array) -> None:
    if (mapping := _mapping(array)) is not None:
        mapping.identity.check(is_open=True)


def _mapping(array: Array) -> _Mapping | None:
    """The mapped file that an array is a view of."""
    owner: Any = array.base
    while owner is not None and isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if type(owner) is _Mapping else None


def packed_bits(dtype: np.dtype[Any]) -> int | None:
    """The bits of an element, if files give it less than a byte."""
    return _PACKED_BITS.get(dtype.name.partition("_")[0]) if dtype.itemsize == 1 else None


def _encoded(item: Any) -> bytes:
    return item if isinstance(item, bytes) else str(item).encode("utf-8", "surrogateescape")
