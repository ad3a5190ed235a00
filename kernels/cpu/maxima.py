"""The loops of max pooling. Each works on flat arrays, one row of the output at a time.

An index is cast to unsigned, since Numba's test for a negative one stops a loop from being vectorised.
"""

from typing import Any

import numpy as np
from numpy import uintp as at

from opdef.kernels.arrays import Array
from opdef.kernels.cpu.engine import inlined, kernel
from opdef.kernels.volume import Volume


@kernel
def pool_keys(first: int, last: int, x: Array, out: Array, mask: Array | None, volume: Volume) -> None:
    """The quick loop, for float32 in one lane, with planes of less than 2**31 elements.

    A value and its position are packed in an integer key, such that the highest key is the first maximum.
    The input rows of a window are reduced with vector instructions to a key for each column, and then
    one integer comparison settles each tap across the row, with no branch.
    """
    depth, height, width = volume.sizes
    count, step = volume.outputs[2], volume.steps[2]
    rows = _room_for_rows(volume)
    keys = np.empty(width, np.int64)
    taps = np.empty((count, 3), np.uint32)
    bounds, longest = volume.bounds, 0
    across = volume.outputs[0] + volume.outputs[1]
    plane, d, h = _locate(first, volume)
    for row in range(first, last):
        table = plane if len(bounds) > 1 else 0
        if row == first or (table and d == 0 and h == 0):
            longest = _first_taps(bounds, table, across, step, taps)
        base, target = plane * depth * height * width, row * count
        found = _find_rows(volume, table, d, h, rows)
        if _column_keys(x, base, rows, found, keys):
            for w in range(count):
                start, stop = bounds[table, across + w, 0], bounds[table, across + w, 1]
                _store(x, base, _scan(x, base, rows, found, start, stop, step), out, mask, target + w)
        elif longest <= 2:
            for w in range(count):
                key = max(keys[taps[at(w), 0]], keys[taps[at(w), 1]])
                _store(x, base, np.uint32(~key), out, mask, target + w)
        elif longest == 3:
            for w in range(count):
                key = max(keys[taps[at(w), 0]], keys[taps[at(w), 1]], keys[taps[at(w), 2]])
                _store(x, base, np.uint32(~key), out, mask, target + w)
        else:
            for w in range(count):
                column, stop = bounds[table, across + w, 0], bounds[table, across + w, 1]
                key = keys[at(column)]
                while (column := column + step) < stop:
                    key = max(key, keys[at(column)])
                _store(x, base, np.uint32(~key), out, mask, target + w)
        plane, d, h = _advance(plane, d, h, volume)


@kernel
def pool_scan(first: int, last: int, x: Array, out: Array, mask: Array | None, volume: Volume) -> None:
    """The loop for any dtype in one lane."""
    depth, height, width = volume.sizes
    count, step = volume.outputs[2], volume.steps[2]
    rows, bounds = _room_for_rows(volume), volume.bounds
    across = volume.outputs[0] + volume.outputs[1]
    plane, d, h = _locate(first, volume)
    for row in range(first, last):
        table, base = plane if len(bounds) > 1 else 0, plane * depth * height * width
        found = _find_rows(volume, table, d, h, rows)
        for w in range(count):
            start, stop = bounds[table, across + w, 0], bounds[table, across + w, 1]
            _store(x, base, _scan(x, base, rows, found, start, stop, step), out, mask, row * count + w)
        plane, d, h = _advance(plane, d, h, volume)


@kernel
def pool_lanes(
    first: int, last: int, x: Array, out: Array, mask: Array | None, volume: Volume, lanes: int
) -> None:
    """The loop for channels that come last, vectorised across them."""
    depth, height, width = volume.sizes
    count, step = volume.outputs[2], volume.steps[2]
    rows, bounds = _room_for_rows(volume), volume.bounds
    across = volume.outputs[0] + volume.outputs[1]
    plane, d, h = _locate(first, volume)
    for row in range(first, last):
        table, base = plane if len(bounds) > 1 else 0, plane * depth * height * width
        found = _find_rows(volume, table, d, h, rows)
        for w in range(count):
            target, fresh = (row * count + w) * lanes, True
            for tap in range(found):
                for column in range(bounds[table, across + w, 0], bounds[table, across + w, 1], step):
                    position = rows[tap] + column
                    source = (base + position) * lanes
                    for lane in range(lanes):
                        value, best = x[at(source + lane)], out[at(target + lane)]
                        wins = fresh | (value > best) | (value != value)
                        out[at(target + lane)] = value if wins else best
                        if mask is not None:
                            where = mask[at(target + lane)]
                            mask[at(target + lane)] = position if wins else where
                    fresh = False
        plane, d, h = _advance(plane, d, h, volume)


@inlined
def _column_keys(x: Array, base: int, rows: Array, found: int, keys: Array) -> bool:
    """Give each column the key of its maximum over `rows`. If this returns True, there was a NaN instead."""
    nan = False
    for tap in range(0, found, 4):
        a, b = rows[tap], rows[min(tap + 1, found - 1)]
        c, d = rows[min(tap + 2, found - 1)], rows[min(tap + 3, found - 1)]
        if found <= 2:
            for w in range(len(keys)):
                p, q = x[at(base + a + w)], x[at(base + b + w)]
                nan |= (p != p) | (q != q)
                value, where = _first_max(p, np.int32(a), q, np.int32(b))
                keys[at(w)] = _key(value, where + w)
            break
        for w in range(len(keys)):
            p, q, r, s = x[at(base + a + w)], x[at(base + b + w)], x[at(base + c + w)], x[at(base + d + w)]
            nan |= ((p != p) | (q != q)) | ((r != r) | (s != s))
            upper, lower = (
                _first_max(p, np.int32(a), q, np.int32(b)),
                _first_max(r, np.int32(c), s, np.int32(d)),
            )
            value, where = _first_max(upper[0], upper[1], lower[0], lower[1])
            key = _key(value, where + w)
            keys[at(w)] = max(key, keys[at(w)]) if tap else key
    return nan


@inlined
def _first_max(a: Any, where_a: Any, b: Any, where_b: Any) -> tuple[Any, Any]:
    return (b if b > a else a), (where_b if b > a else where_a)


@inlined
def _key(value: Any, position: Any) -> Any:
    """Above, an integer that sorts as `value` does; below, one that falls as `position` rises."""
    bits = np.float32(value + np.float32(0)).view(np.int32)  # Adding zero turns -0.0 into 0.0.
    rank = np.int32(bits ^ 0x7FFFFFFF) if bits < 0 else bits
    return np.int64(rank) << 32 | np.int64(np.uint32(~position))


@inlined
def _scan(x: Array, base: int, rows: Array, found: int, start: int, stop: int, step: int) -> Any:
    """The position of one window's first maximum, or of its last NaN."""
    where = rows[0] + start
    best = x[at(base + where)]
    for tap in range(found):
        position, end = rows[at(tap)] + start, rows[at(tap)] + stop
        while position < end:
            value = x[at(base + position)]
            wins = (value > best) | (value != value)
            best, where = (value if wins else best), (position if wins else where)
            position += step
    return where


@inlined
def _store(x: Array, base: int, position: Any, out: Array, mask: Array | None, target: int) -> None:
    out[at(target)] = x[at(base + position)]
    if mask is not None:
        mask[at(target)] = position


@inlined
def _first_taps(bounds: Array, table: int, across: int, step: int, taps: Array) -> int:
    """List the first columns of each window, repeating the last of a short one. Return the longest length."""
    longest = 0
    for w in range(len(taps)):
        start = bounds[table, across + w, 0]
        length = (bounds[table, across + w, 1] - start + step - 1) // step
        longest = max(longest, length)
        for tap in range(taps.shape[1]):
            taps[w, tap] = start + min(tap, length - 1) * step
    return longest


@inlined
def _room_for_rows(volume: Volume) -> Array:
    return np.empty(volume.sizes[0] * volume.sizes[1], np.int64)


@inlined
def _find_rows(volume: Volume, table: int, d: int, h: int, rows: Array) -> int:
    """List where in its plane each input row of an output row begins. Return how many there are."""
    bounds, found, down = volume.bounds, 0, volume.outputs[0] + h
    z = bounds[table, d, 0]
    while z < bounds[table, d, 1]:
        y = bounds[table, down, 0]
        while y < bounds[table, down, 1]:
            rows[at(found)] = (z * volume.sizes[1] + y) * volume.sizes[2]
            found, y = found + 1, y + volume.steps[1]
        z += volume.steps[0]
    return found


@inlined
def _locate(row: int, volume: Volume) -> tuple[int, int, int]:
    depth, height, _ = volume.outputs
    return row // (depth * height), row // height % depth, row % height


@inlined
def _advance(plane: int, d: int, h: int, volume: Volume) -> tuple[int, int, int]:
    if h + 1 < volume.outputs[1]:
        return plane, d, h + 1
    return (plane, d + 1, 0) if d + 1 < volume.outputs[0] else (plane + 1, 0, 0)
