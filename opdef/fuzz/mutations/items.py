"""Mutations that come from the registry: each def item over its legal values, present and absent."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from opdef.fuzz.case import Edit
from opdef.fuzz.mutant import Site, arbitrary, operands, result, sizes
from opdef.fuzz.mutations.mutator import mutator, when
from opdef.registry import Item, Legal

TO_THE_END = int(np.iinfo(np.int64).max)
MAX_SETTING = 16  # elements; a larger integer constant is data

# Where a schema gives no dtypes, these are known by name.
_INTEGER_SLOTS = re.compile(
    "shape|size|ax[ie]s|starts|ends|strides|paddings|seed|times|ind[ei]|ids|label", re.I
)
_CAST_DTYPES = ("float32", "float64", "float16", "int32", "int64", "int8", "uint8", "bool")


def holds_integers(item: Item) -> bool:
    return set(item.dtypes) <= {"int32", "int64"} if item.dtypes else bool(_INTEGER_SLOTS.search(item.name))


def _rank(site: Site) -> int:
    return (site.operand.meta.rank if site.operand else None) or 2


def _legal(site: Site) -> Legal:
    return site.node.op.legal.get(site.name, Legal()) if site.node.op else Legal()


def _integers(now: int, rank: int) -> list[int]:
    return [1, 2, 0, -1, -2, now - 1, now + 1, now - rank, rank - 1, 2 * now]


def _lists(now: Sequence[int], rank: int) -> Iterator[Sequence[int]]:
    """Lists near this one, whether it holds axes, an order, sizes or amounts."""
    now = list(now)
    yield from ([value * factor for value in now] for factor in (0, 2, 3, -1))
    yield from ([value + step for value in now] for step in (1, -rank))
    yield from (now[::-1], now[1:] + now[:1], now[1:], now[:-1], [], [*now, 1], [1, *now])
    yield from ([*now, axis] for axis in (0, rank - 1) if axis not in now)
    for at, value in enumerate(now[:MAX_SETTING]):
        yield [*now[:at], *now[at : at + 2][::-1], *now[at + 2 :]]
        for other in (value + 1, value - 1, 0, -1):
            yield [*now[:at], other, *now[at + 1 :]]


def new_lists(rank: int) -> Iterator[Sequence[int]]:
    """For a list that is absent: a number or a pair for each spatial axis, or a choice of axes."""
    spatial, axes = max(rank - 2, 1), list(range(rank))
    yield from ([value] * length for value in (2, 1) for length in (spatial, 2 * spatial))
    yield from ([0], [1], [-1], [2] + [1] * (spatial - 1), [0] * spatial + [1] * spatial)
    yield from (axes, axes[::-1], axes[-2:], axes[:2], axes[2:] + axes[:2], axes[-2:][::-1])
    yield axes[:-2] + axes[-2:][::-1]


def _repeats_an_axis(site: Site, value: Any) -> bool:
    """Engines run some such graphs, but their result is undefined."""
    if site.name not in ("axes", "axis") or not isinstance(value, list):
        return False
    rank = max([_rank(site), *(value.meta.rank or 0 for value in site.node.output_values)])
    return len({axis + rank * (axis < 0) for axis in value}) < len(value)


def _others(site: Site, now: Any, candidates: Iterable[Any]) -> list[Any]:
    legal = _legal(site)
    found = [list(value) if isinstance(value, list | tuple) else value for value in candidates]
    found = [value for value in found if value != now and legal.allows(value)]
    found = [value for value in found if not _repeats_an_axis(site, value)]
    return list(dict.fromkeys(tuple(value) if isinstance(value, list) else value for value in found))


def attribute_values(site: Site) -> list[Any]:
    """Other values for an attribute, with its default first."""
    assert site.item is not None
    now, type, rank, choices = site.setting, site.item.type, _rank(site), _legal(site).choices
    choices = choices or site.mutant.adapter.words.get(site.name, ())
    usual = site.item.default if now is None else now
    lengths = [len(usual)] if isinstance(usual, list) and usual else (1, 2, 3, *sizes(site.operand)[-1:])
    candidates: list[Any] = []
    if site.name in site.mutant.adapter.dtype_attributes:
        dtypes = dict.fromkeys((*_CAST_DTYPES, *site.mutant.adapter.dtypes))
        candidates += [site.mutant.adapter.dtype_code(np.dtype(dtype)) for dtype in dtypes]
    elif type in ("INTS", "LONGS"):
        candidates += _lists(usual, rank) if usual else new_lists(rank)
    elif type == "FLOATS":
        candidates += [usual[::-1], [2 * one + 0.25 for one in usual]] if usual else []
        candidates += [[0.75] * length for length in lengths]
    elif type == "STRINGS":
        candidates += [usual[::-1]] if usual else []
        candidates += [[choice] * length for choice in choices for length in lengths]
    elif choices:
        candidates += choices
    elif type == "BOOLEAN":
        candidates += [False, True]
    elif type in ("INT", "LONG"):
        candidates += _integers(usual or 0, rank)
    elif type in ("FLOAT", "FLOAT64", "SCALAR"):
        # A negative epsilon may pass the checker, but no tool need make sense of it.
        candidates += [0.5, 0.0, 1.0, 4.0, *(() if site.name == "epsilon" else (-1.0, -4.0))]
        candidates += [usual * factor for factor in (1.01, 2.0)] if usual and abs(usual) < 1e30 else []
    if isinstance(site.item.default, int | float | str | list):
        candidates.insert(0, site.item.default)
    return _others(site, now, candidates) if candidates else []


@mutator(Edit.SET, "attrs", attribute_values, together=True)
def _set_attribute(site: Site, value: Any) -> None:
    site.node.attrs[site.name] = list(value) if isinstance(value, tuple) else value


def _integer_values(site: Site) -> list[Any]:
    """For axes, sizes and flags. Quantised data and zero points are varied like floats."""
    data = site.value.const if site.value else None
    if (
        data is None
        or data.dtype not in ("int32", "int64", "bool")
        or data.ndim > 1
        or data.size > MAX_SETTING
    ):
        return []
    now = data.tolist()
    if data.dtype.kind == "b":
        return _others(site, now, [(~data).tolist()])
    end = int(np.iinfo(data.dtype).max)
    if np.any(np.abs(data) >= 2**29):
        return _others(site, now, [np.full_like(data, size).tolist() for size in (-end, -1, 1, 2, 3)])
    if data.ndim == 0:
        return _others(site, now, _integers(now, _rank(site)))
    open_ended = [[one] * len(now) for one in (end, -end) if site.name == "ends"]
    return _others(site, now, [*_lists(now, _rank(site)), *open_ended])


@mutator(Edit.SET_INTEGERS, "inputs", _integer_values, together=True)
def _set_integers(site: Site, value: Any) -> None:
    site.put(np.array(value).astype(site.array().dtype))


def optional_values(site: Site) -> Sequence[Any]:
    assert site.item is not None
    if site.value is not None or not site.item.optional:
        return ()
    if site.item.dtypes == ("bool",):
        return (False, True)
    if holds_integers(site.item):
        lists = [value for value in site.node.attrs.values() if isinstance(value, list) and value]
        lists = [value for value in lists if isinstance(value[0], int)]
        near = [other for value in lists for other in (value[::-1], [2 * value[0], *value[1:]])]
        near += [[1] * len(value) for value in lists] + [list(sizes(result(site.node))[::-1])]
        return _others(site, None, [*new_lists(_rank(site)), *near])
    return (0.75, 0.0, -1.5, "one per channel", "one per element")


@mutator(Edit.ADD_INPUT, "inputs", optional_values)
def _add_input(site: Site, value: Any) -> None:
    assert site.item is not None
    adapter, allowed = site.mutant.adapter, site.item.dtypes
    present = [one.meta.dtype for one in operands(site.node) if one.meta.dtype is not None]
    dtype: Any = next(
        (one for one in present if not allowed or one.name in allowed), (*allowed, "float32")[0]
    )
    if isinstance(value, str):
        shape = sizes(site.operand)
        data = arbitrary(site.name, shape[-1:] if value == "one per channel" else shape, dtype)
    elif isinstance(value, float):
        data = np.array(value if np.dtype(dtype).kind not in "iu" else int(abs(value) * 4)).astype(dtype)
    else:
        integers = adapter.index_dtype if adapter.index_dtype in allowed or not allowed else allowed[0]
        data = np.array(value).astype(bool if isinstance(value, bool) else integers)  # a huge one wraps
    if site.item.variadic and adapter.number_shape:
        parts = [
            site.mutant.add_const(site.name.lower(), np.array([part])) for part in data.flat[:MAX_SETTING]
        ]
        site.mutant.connect(site.node, site.name, parts)
    else:
        site.put(data if data.ndim else data.reshape(adapter.number_shape))


@mutator(Edit.ADD_RUN_TIME_INPUT, "inputs", optional_values)
def _add_run_time_input(site: Site, value: Any) -> None:
    _add_input(site, value)
    site.replace(site.mutant.add_input(site.name.lower(), site.array(), held=True))


@mutator(
    Edit.DROP_INPUT, "inputs", when(lambda site: site.value and (site.item.optional or site.item.variadic))
)
def _drop_input(site: Site, _: None) -> None:
    values = site.node.inputs.get(site.name, ())
    site.mutant.connect(site.node, site.name, values[: site.at] + values[site.at + 1 :])


def _lacks_output(site: Site) -> bool:
    return site.value is None and site.mutant.adapter.side_outputs


@mutator(Edit.ADD_OUTPUT, "outputs", when(_lacks_output), nested=False)
def _add_output(site: Site, _: None) -> None:
    site.mutant.fetch(site.mutant.add_output(site.node, site.name))
