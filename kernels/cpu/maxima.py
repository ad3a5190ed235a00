"""The loops of max pooling. Each works on flat arrays, and does the output rows from `first` to `last`.
An empty `mask` is not wanted.

An index is cast to unsigned, since Numba's test for a negative one stops a loop from being vectorised.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uintp as at

from opdef.kernels.arrays import Array
from opdef.kernels.cpu.engine import inlined, kernel
from opdef.kernels.volume import Volume

_VECTOR = 8


def pool_rows(first: int, last: int, x: Array, out: Array, mask: Array, volume: Volume, lanes: int) -> None:
    """Choose a loop, and give it scratch space that no other thread uses."""
    depth, height, width = volume.sizes
    rows = np.empty(depth * height, np.int64)
    if lanes > 1:
        _pool_lanes(first, last, x, out, mask, volume, rows, lanes)
    elif x.dtype == np.float32 and width >= _VECTOR and depth * height * width < 2**31:
        keys, taps = np.empty(width, np.int64), np.empty((volume.outputs[2], 3), np.uint32)
        _pool_keys(first, last, x, out, mask, volume, rows, keys, taps.reshape(-1))
    else:
        _pool_columns(
            first, last, x, out, mask, volume, rows, np.empty(width, x.dtype), np.empty(width, np.int64)
        )


@kernel
def _pool_keys(
    first: int,
    last: int,
    x: Array,
    out: Array,
    mask: Array,
    volume: Volume,
    rows: Array,
    keys: Array,
    taps: Array,
) -> None:
    """The quick loop, for float32.

    A value and its position are packed in an integer key, such that the highest key is the first maximum.
    Vector instructions reduce the input rows of a window to a key for each column, and then one integer
    comparison settles each tap across the row, with no branch.
    """
    plane, d, h = _locate(first, volume)
    count, longest = volume.outputs[2], 0
    for row in range(first, last):
        table, base = _table(plane, volume), _base(plane, volume)
        if row == first or (table and d == 0 and h == 0):
            longest = _first_taps(volume, table, taps)
        found, target = _find_rows(volume, table, d, h, rows), row * count
        source, values = x[base:], out[target:]
        if _column_keys(source, rows, found, keys):
            for w in range(count):
                _store(source, _scan(source, rows, found, volume, table, w), values, mask, target, w)
        elif longest <= 2:
            for w in range(count):
                key = max(keys[taps[at(3 * w)]], keys[taps[at(3 * w + 1)]])
                _store(source, np.uint32(~key), values, mask, target, w)
        elif longest == 3:
            for w in range(count):
                key = max(keys[taps[at(3 * w)]], keys[taps[at(3 * w + 1)]], keys[taps[at(3 * w + 2)]])
                _store(source, np.uint32(~key), values, mask, target, w)
        else:
            for w in range(count):
                column, stop = _columns(volume, table, w)
                key = keys[at(column)]
                while (column := column + volume.steps[2]) < stop:
                    key = max(key, keys[at(column)])
                _store(source, np.uint32(~key), values, mask, target, w)
        plane, d, h = _advance(plane, d, h, volume)


@kernel
def _pool_columns(
    first: int,
    last: int,
    x: Array,
    out: Array,
    mask: Array,
    volume: Volume,
    rows: Array,
    peaks: Array,
    places: Array,
) -> None:
    """The loop for any dtype. It reduces the rows of a window to a peak and its place for each column."""
    plane, d, h = _locate(first, volume)
    for row in range(first, last):
        table, target = _table(plane, volume), row * volume.outputs[2]
        found = _find_rows(volume, table, d, h, rows)
        source, values = x[_base(plane, volume) :], out[target:]
        if _column_peaks(source, rows, found, peaks, places):
            for w in range(volume.outputs[2]):
                _store(source, _scan(source, rows, found, volume, table, w), values, mask, target, w)
        else:
            for w in range(volume.outputs[2]):
                column, stop = _columns(volume, table, w)
                best, where = peaks[at(column)], places[at(column)]
                while (column := column + volume.steps[2]) < stop:
                    peak, place = peaks[at(column)], places[at(column)]
                    where = place if (peak > best) | ((peak == best) & (place < where)) else where
                    best = peak if peak > best else best
                _store(source, where, values, mask, target, w)
        plane, d, h = _advance(plane, d, h, volume)


@inlined
def _column_peaks(x: Array, rows: Array, found: int, peaks: Array, places: Array) -> bool:
    """Find the first maximum of each column over `rows`. If this returns True, there was a NaN instead."""
    nans, start = 0, rows[0]
    for w in range(len(peaks)):
        value = x[at(start + w)]
        peaks[w], places[w] = value, start + w
        nans += value != value
    for tap in range(1, found):
        start = rows[at(tap)]
        for w in range(len(peaks)):
            value, peak = x[at(start + w)], peaks[w]
            peaks[w], places[w] = (
                value if value > peak else peak,
                max(places[w], (start + w) * (value > peak)),
            )
            nans += value != value
    return nans > 0


@kernel
def _pool_lanes(
    first: int, last: int, x: Array, out: Array, mask: Array, volume: Volume, rows: Array, lanes: int
) -> None:
    """The loop for channels that come last, vectorised across them."""
    plane, d, h = _locate(first, volume)
    for row in range(first, last):
        table, base = _table(plane, volume), _base(plane, volume)
        found = _find_rows(volume, table, d, h, rows)
        for w in range(volume.outputs[2]):
            start, stop = _columns(volume, table, w)
            target, fresh = (row * volume.outputs[2] + w) * lanes, True
            for tap in range(found):
                position, end = rows[tap] + start, rows[tap] + stop
                while position < end:
                    source = (base + position) * lanes
                    for lane in range(lanes):
                        value, best = x[at(source + lane)], out[at(target + lane)]
                        wins = fresh | (value > best) | (value != value)
                        out[at(target + lane)] = value if wins else best
                        if len(mask):
                            where = mask[at(target + lane)]
                            mask[at(target + lane)] = position if wins else where
                    position, fresh = position + volume.steps[2], False
        plane, d, h = _advance(plane, d, h, volume)


@inlined
def _column_keys(x: Array, rows: Array, found: int, keys: Array) -> bool:
    """Give each column the key of its maximum over `rows`. If this returns True, there was a NaN instead."""
    last = found - 1
    if found <= 2:
        return _sweep(x, (rows[0], rows[at(last)]), keys, None)
    if found == 3:
        return _sweep(x, (rows[0], rows[1], rows[2]), keys, None)
    nan = _sweep(x, (rows[0], rows[1], rows[2], rows[3]), keys, None)
    for tap in range(4, found, 2):
        nan |= _sweep(x, (rows[at(tap)], rows[at(min(tap + 1, last))]), keys, keys)
    return nan


@inlined
def _sweep(x: Array, rows: tuple[int, ...], keys: Array, earlier: Array | None) -> bool:
    """The last vector overlaps the one before it, which changes no maximum."""
    nan, w, last = False, 0, len(keys) - _VECTOR
    while w < last:
        nan |= _vector_of_keys(x, rows, w, keys, earlier)
        w += _VECTOR
    return bool(nan | _vector_of_keys(x, rows, last, keys, earlier))


@intrinsic  # type: ignore[untyped-decorator]
def _vector_of_keys(_: Any, x: Any, rows: Any, w: Any, keys: Any, earlier: Any) -> Any:
    """The keys of the columns from w on, in LLVM's portable vectors, which Numba does not choose well here.

    A key's upper half sorts as the value does, and its lower half falls as the position rises.
    """
    floats, ints, longs = (
        ir.VectorType(t, _VECTOR) for t in (ir.FloatType(), ir.IntType(32), ir.IntType(64))
    )

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        column = values[2]

        def address(argument: int, offset: Any, vector: Any) -> Any:
            data = context.make_array(signature.args[argument])(context, b, values[argument]).data
            return b.bitcast(b.gep(data, [offset]), vector.as_pointer())

        def spread(number: Any) -> Any:
            first = b.insert_element(ints(ir.Undefined), b.trunc(number, ints.element), ints.element(0))
            return b.shuffle_vector(first, first, ints(None))

        starts = [b.extract_value(values[1], index) for index in range(len(rows))]
        loaded = [b.load(address(0, b.add(start, column), floats), align=4) for start in starts]
        best, where, nan = loaded[0], spread(starts[0]), None
        for start, before, value in zip(starts[1:], loaded, loaded[1:], strict=False):
            wins, unordered = b.fcmp_ordered(">", value, best), b.fcmp_unordered("uno", before, value)
            best, where = b.select(wins, value, best), b.select(wins, spread(start), where)
            nan = unordered if nan is None else b.or_(nan, unordered)
        bits = b.bitcast(b.fadd(best, floats(None)), ints)  # Adding zero turns -0.0 into 0.0.
        rank = b.select(b.icmp_signed("<", bits, ints(None)), b.xor(bits, ints(0x7FFFFFFF)), bits)
        position = b.add(where, b.add(spread(column), ints(list(range(_VECTOR)))))
        order = [lane + half for lane in range(_VECTOR) for half in (0, _VECTOR)]
        halves = b.shuffle_vector(b.not_(position), rank, ir.VectorType(ints.element, len(order))(order))
        packed = b.bitcast(halves, longs)
        if earlier != types.none:
            rival = b.load(address(4, column, longs), align=8)
            packed = b.select(b.icmp_signed(">", rival, packed), rival, packed)
        b.store(packed, address(3, column, longs), align=8)
        flags = b.bitcast(nan, ir.IntType(_VECTOR))
        return b.icmp_unsigned("!=", flags, flags.type(0))

    return types.boolean(x, rows, types.intp, keys, earlier), emit


@inlined
def _scan(x: Array, rows: Array, found: int, volume: Volume, table: int, w: int) -> Any:
    """The position of one window's first maximum, or of its last NaN."""
    start, stop = _columns(volume, table, w)
    where = rows[0] + start
    best = x[at(where)]
    for tap in range(found):
        position, end = rows[at(tap)] + start, rows[at(tap)] + stop
        while position < end:
            value = x[at(position)]
            if value > best or value != value:
                best, where = value, position
            position += volume.steps[2]
    return where


@inlined
def _store(x: Array, position: Any, values: Array, mask: Array, target: int, w: int) -> None:
    values[at(w)] = x[at(position)]
    if len(mask):
        mask[at(target + w)] = position


@inlined
def _first_taps(volume: Volume, table: int, taps: Array) -> int:
    """List three columns of each window, repeating the last of a short one. Return the longest length."""
    longest, step = 0, volume.steps[2]
    for w in range(volume.outputs[2]):
        start, stop = _columns(volume, table, w)
        length = (stop - start + step - 1) // step
        longest = max(longest, length)
        for tap in range(3):
            taps[3 * w + tap] = start + min(tap, length - 1) * step
    return longest


@inlined
def _find_rows(volume: Volume, table: int, d: int, h: int, rows: Array) -> int:
    """List where in its plane each input row of an output row begins. Return how many there are."""
    found, (z, back) = 0, _bounds(volume, table, d)
    while z < back:
        y, bottom = _bounds(volume, table, volume.outputs[0] + h)
        while y < bottom:
            rows[at(found)] = (z * volume.sizes[1] + y) * volume.sizes[2]
            found, y = found + 1, y + volume.steps[1]
        z += volume.steps[0]
    return found


@inlined
def _columns(volume: Volume, table: int, w: int) -> tuple[int, int]:
    return _bounds(volume, table, volume.outputs[0] + volume.outputs[1] + w)


@inlined
def _bounds(volume: Volume, table: int, index: int) -> tuple[int, int]:
    return volume.bounds[at(table), at(index), 0], volume.bounds[at(table), at(index), 1]


@inlined
def _table(plane: int, volume: Volume) -> int:
    return plane if len(volume.bounds) > 1 else 0


@inlined
def _base(plane: int, volume: Volume) -> int:
    return plane * volume.sizes[0] * volume.sizes[1] * volume.sizes[2]


@inlined
def _locate(row: int, volume: Volume) -> tuple[int, int, int]:
    depth, height, _ = volume.outputs
    return row // (depth * height), row // height % depth, row % height


@inlined
def _advance(plane: int, d: int, h: int, volume: Volume) -> tuple[int, int, int]:
    if h + 1 < volume.outputs[1]:
        return plane, d, h + 1
    return (plane, d + 1, 0) if d + 1 < volume.outputs[0] else (plane + 1, 0, 0)
