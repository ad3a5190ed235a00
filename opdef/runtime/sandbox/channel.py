"""Messages between two processes. Arrays go straight from one's memory to the other's."""

import io
import pickle
import socket
import struct
import sys
import sysconfig
import threading
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

_LENGTH = struct.Struct("<Q")
_LARGE = 1 << 16  # a smaller buffer is copied into the message
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
# A host may have reset SIGPIPE, which would then end it when a worker dies.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
_BY_VALUE = threading.RLock()  # guards cloudpickle's list of modules, which is global

Packed = list[bytes | memoryview]


class Channel:
    """One end of a connection. Its methods raise EOFError or OSError once the other end is gone."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: object) -> None:
        self.send_packed(pack(message))

    def send_packed(self, parts: Packed) -> None:
        header = b"".join(map(_LENGTH.pack, (len(parts), *map(len, parts))))
        for part in (header + parts[0], *parts[1:]):
            self.socket.sendall(part, _NO_SIGNAL)

    def receive(self) -> Any:
        return unpack(self.receive_packed())

    def receive_packed(self) -> Packed:
        (count,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return [self._read(size) for (size,) in _LENGTH.iter_unpack(self._read(count * _LENGTH.size))]

    def hang_up(self) -> None:
        """End the connection, even if a forked process holds a copy of this end."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _read(self, size: int) -> memoryview:
        whole = rest = memoryview(bytearray(size))
        while len(rest):
            if not (count := self.socket.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return whole


def pack(message: object) -> Packed:
    """The user's own functions and classes go by value, as the other process may be unable to import them."""
    try:
        return _Pickler(by_value=True).pack(message)
    except (pickle.PicklingError, TypeError):  # one of them refers to a lock or an open file, say
        return _Pickler(by_value=False).pack(message)


def unpack(parts: Packed) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, *, by_value: bool) -> None:
        self._stream, self._by_value = io.BytesIO(), by_value
        buffers: Packed = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= _LARGE:
                buffers.append(raw)
            return raw.nbytes < _LARGE

        self._buffers = buffers
        super().__init__(self._stream, 5, is_small)

    def pack(self, message: object) -> Packed:
        self.dump(message)
        return [self._stream.getvalue(), *self._buffers]

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, type | FunctionType):
            if type(item).__module__ not in ("opdef.graph.ir", "opdef.graph.weights"):
                return NotImplemented
            from opdef.runtime.sandbox.graphs import reduce

            return reduce(item)
        module = sys.modules.get(item.__module__)
        if not (self._by_value and module and _is_the_users(module)):
            return super().reducer_override(item)
        with _BY_VALUE:
            if module.__name__ in cloudpickle.list_registry_pickle_by_value():
                return super().reducer_override(item)
            cloudpickle.register_pickle_by_value(module)
            try:
                return super().reducer_override(item)
            finally:
                cloudpickle.unregister_pickle_by_value(module)


def _is_the_users(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None) or ""
    is_installed = file.startswith(_INSTALLED) or "site-packages" in file or "dist-packages" in file
    return file.endswith(".py") and not is_installed and module.__name__.partition(".")[0] != "opdef"
