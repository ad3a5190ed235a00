"""Moving large tensor data out of, and back into, a serialised ModelProto.

Protobuf copies data when it parses, when a field is read or set, and when it serialises. So our messages
hold a short ticket in place of large data, which goes straight between the file and an array.
"""

import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError

T = TypeVar("T")
Buffer = bytes | mmap.mmap

# Data of this many bytes, or more, gets a ticket.
LARGE = 4096

# The field numbers that lead from a model to its initializers and tensor attributes.
_ROUTES = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_RAW_DATA = 9
# Packed float_data and double_data have the same bytes as raw_data.
_DATA_FIELDS = (4, _RAW_DATA, 10)
_MAX_DEPTH = 100  # protobuf's own


class Tickets(Generic[T]):
    """Stand-ins for raw data. They start with a random mark, which no file can foresee."""

    def __init__(self) -> None:
        self.mark = os.urandom(16)
        self.items: list[T] = []

    def issue(self, item: T) -> bytes:
        self.items.append(item)
        return self.mark + (len(self.items) - 1).to_bytes(4, "little")

    def redeem(self, raw: bytes) -> T | None:
        return self.items[int.from_bytes(raw[16:], "little")] if raw.startswith(self.mark) else None


def take_out(data: Buffer, tickets: Tickets[range], passed: Callable[[int, int], None]) -> bytes:
    """The model with a ticket, for a range of `data`, in place of each large tensor's data.

    `passed` is told the start and size of each range, so that it can release the pages around it.
    """

    def swap(start: int, end: int) -> bytes:
        passed(start, end - start)
        return tickets.issue(range(start, end))

    pieces = _edit(data, 0, len(data), "model", lambda start, end: end - start >= LARGE, swap, len)
    return b"".join(pieces)


def put_back(data: bytes, tickets: Tickets[T], size: Callable[[T], int]) -> Sequence[bytes | T]:
    """The pieces of the whole model, in order: bytes, and the item for each ticket."""
    if not tickets.items:
        return [data]

    def swap(start: int, end: int) -> T:
        item = tickets.redeem(data[start:end])
        assert item is not None
        return item

    return _edit(data, 0, len(data), "model", lambda a, b: data.find(tickets.mark, a, b) >= 0, swap, size)


def _edit(
    data: Buffer,
    start: int,
    end: int,
    kind: str,
    wanted: Callable[[int, int], bool],
    swap: Callable[[int, int], T],
    size: Callable[[T], int],
    depth: int = 0,
) -> list[bytes | T]:
    """One message in pieces, with `swap` applied to the tensor data in every part that is `wanted`."""
    if depth > _MAX_DEPTH:
        raise DecodeError("MaxDepth")
    fields = list(_sized_fields(data, start, end))
    if kind == "tensor":
        fields = [field for field in fields if field[0] in _DATA_FIELDS]
        if len(fields) > 1:  # data in several parts is left for protobuf to join
            fields = []
    pieces: list[bytes | T] = []
    for number, head, body, stop in fields:
        if (kind != "tensor" and number not in _ROUTES[kind]) or not wanted(body, stop):
            continue
        inner: list[bytes | T]
        if kind == "tensor":
            number, inner = _RAW_DATA, [swap(body, stop)]
        else:
            inner = _edit(data, body, stop, _ROUTES[kind][number], wanted, swap, size, depth + 1)
        length = sum(len(piece) if isinstance(piece, bytes) else size(piece) for piece in inner)
        pieces += [data[start:head] + _varint(number << 3 | 2) + _varint(length), *inner]
        start = stop
    return [*pieces, data[start:end]]


def _sized_fields(data: Buffer, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each length-delimited field: its number, and where its tag starts, its body starts, and it ends."""
    while at < end:
        head = at
        tag, at = _read_varint(data, at, end)
        match tag & 7:
            case 0:
                at = _read_varint(data, at, end)[1]
            case 1:
                at += 8
            case 5:
                at += 4
            case 2:
                length, body = _read_varint(data, at, end)
                at = body + length
                if at <= end:
                    yield tag >> 3, head, body, at
            case _:
                raise DecodeError
        if at > end or tag < 8:
            raise DecodeError


def _read_varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while at < end and shift < 70:
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
        shift += 7
    raise DecodeError


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])
