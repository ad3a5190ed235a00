"""Variations that come from the registry: each def item over its legal values, present and absent."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdef.fuzz.mutations.kind import kind, when
from opdef.fuzz.seeds.sketch import arbitrary
from opdef.fuzz.specimen import Rejected, Site, Specimen, operands, result, schema_of, sizes
from opdef.graph import Node, Value
from opdef.registry import KINDS as SIDES
from opdef.registry import ONNX, Item, Legal, Schema

# Opsets at which exporters and optimisers change their ways, beside those at which a graph's own ops change.
COMMON_OPSETS = (9, 11, 13, 17, 20, 23)
OLDEST_OPSET = 7
TO_THE_END = int(np.iinfo(np.int64).max)

# Paddle's schemas give no dtypes, so these are known by name.
_INTEGER_SLOTS = re.compile("shape|size|ax[ie]s|starts|ends|strides|paddings|seed|times", re.IGNORECASE)


def _rank(site: Site) -> int:
    return (site.subject.meta.rank if site.subject else None) or 2


def _legal(site: Site) -> Legal:
    return site.node.op.legal.get(site.name, Legal()) if site.node.op else Legal()


def _integers(now: int, rank: int) -> list[int]:
    return [0, 1, 2, -1, -2, now - 1, now + 1, now - rank, rank - 1]


def _lists(now: Sequence[int], rank: int) -> Iterator[Sequence[int]]:
    """Lists near this one, whether it holds axes, an order, sizes or amounts."""
    now = list(now)
    yield from ([value * factor for value in now] for factor in (0, 2, 3, -1))
    yield from ([value + step for value in now] for step in (1, -rank))
    yield from (now[::-1], now[1:] + now[:1], now[1:], now[:-1], [], [*now, 1], [1, *now])
    yield from ([*now, axis] for axis in (0, rank - 1) if axis not in now)
    for at, value in enumerate(now):
        yield [*now[:at], *now[at : at + 2][::-1], *now[at + 2 :]]
        for other in (value + 1, value - 1, 0, -1):
            yield [*now[:at], other, *now[at + 1 :]]


def _new_lists(rank: int) -> Iterator[Sequence[int]]:
    """For a list that is absent: a number or a pair for each spatial axis, or a choice of axes."""
    spatial, axes = max(rank - 2, 1), list(range(rank))
    yield from ([value] * length for value in (1, 2) for length in (spatial, 2 * spatial))
    yield from ([2] + [1] * (spatial - 1), [0] * spatial + [1] * spatial, [0], [-1], [1])
    yield from (axes, axes[::-1], axes[-2:], axes[:2], axes[2:] + axes[:2], axes[-2:][::-1])
    yield axes[:-2] + axes[-2:][::-1]


def _others(site: Site, now: Any, candidates: Any) -> list[Any]:
    legal = _legal(site)
    found = [list(value) if isinstance(value, list | tuple) else value for value in candidates]
    found = [value for value in found if value != now and legal.allows(value)]
    return list(dict.fromkeys(tuple(value) if isinstance(value, list) else value for value in found))


def _attribute_values(site: Site) -> list[Any]:
    assert site.item is not None
    now, type, rank = site.setting, site.item.type, _rank(site)
    usual = site.item.default if now is None else now
    candidates: list[Any] = []
    if type in ("INTS", "LONGS"):
        candidates += _lists(usual, rank) if usual else _new_lists(rank)
    elif type in ("FLOATS", "STRINGS"):
        candidates += [now[::-1]] if now else []
    elif choices := _legal(site).choices:
        candidates += choices
    elif type == "BOOLEAN":
        candidates += [False, True]
    elif type in ("INT", "LONG"):
        candidates += _integers(usual or 0, rank)
    elif type in ("FLOAT", "FLOAT64", "SCALAR"):
        # A negative epsilon may pass the checker, but no tool need make sense of it.
        candidates += [0.0, 1.0, 0.5, 4.0, *(() if site.name == "epsilon" else (-1.0, -4.0))]
        candidates += [usual * factor for factor in (1.01, 2.0)] if usual and abs(usual) < 1e30 else []
    if candidates and site.item.default is not None:
        candidates.append(site.item.default)
    return _others(site, now, candidates) if candidates else []


@kind("set to", "attrs", _attribute_values, together=True)
def _set_attribute(site: Site, value: Any) -> None:
    site.node.attrs[site.name] = list(value) if isinstance(value, tuple) else value


def _may_leave_out(site: Site) -> bool:
    return site.specimen.is_onnx and site.setting is not None and bool(site.item and site.item.optional)


@kind("left to its default", "attrs", when(_may_leave_out), together=True)
def _drop_attribute(site: Site, _: None) -> None:
    site.node.attrs.pop(site.name, None)


def _may_be_tensor(site: Site) -> bool:
    types = ("FLOAT", "INT", "INTS", "LONGS", "SCALAR")
    return not site.specimen.is_onnx and bool(site.item and site.item.type in types) and site.setting != []


@kind("given as a tensor", "attrs", when(lambda site: site.setting is not None and _may_be_tensor(site)))
def _attribute_as_tensor(site: Site, _: None) -> None:
    data = np.atleast_1d(site.node.attrs.pop(site.name))
    data = data.astype(np.float32) if data.dtype.kind == "f" else data
    site.replace(site.specimen.add_input(site.name, data, held=True))


def _integer_values(site: Site) -> list[Any]:
    now, data = site.setting, site.data
    if now is None or data is None or data.dtype.kind not in "ib" or data.ndim > 1 or data.size > 16:
        return []
    if data.dtype.kind == "b":
        return _others(site, now, [(~data).tolist()])
    if data.ndim == 0:
        return _others(site, now, _integers(now, _rank(site)))
    if any(abs(value) > 2**31 for value in now):
        return _others(site, now, [[size] * len(now) for size in (-TO_THE_END, -1, 1, 2, 3)])
    open_ended = [[end] * len(now) for end in (TO_THE_END, -TO_THE_END) if site.name == "ends"]
    return _others(site, now, [*_lists(now, _rank(site)), *open_ended])


@kind("changed to", "inputs", _integer_values, together=True)
def _set_integers(site: Site, value: Any) -> None:
    if site.data is None:
        raise Rejected("the input is not a constant")
    site.put(np.array(value, site.data.dtype))


def _optional_values(site: Site) -> Sequence[Any]:
    assert site.item is not None
    dtypes = site.item.dtypes
    if site.value is not None or not site.item.optional:
        return ()
    if dtypes == ("bool",):
        return (False, True)
    if set(dtypes) <= {"int32", "int64"} if dtypes else _INTEGER_SLOTS.search(site.name):
        lists = [value for value in site.node.attrs.values() if isinstance(value, list) and value]
        near = [other for value in lists for other in (value[::-1], [2 * value[0], *value[1:]])]
        near += [[1] * len(value) for value in lists] + [list(sizes(result(site.node))[::-1])]
        return _others(site, None, [*_new_lists(_rank(site)), *near])
    return (0.0, 0.75, -1.5, "one per channel")


@kind("added as", "inputs", _optional_values)
def _add_input(site: Site, value: Any) -> None:
    assert site.item is not None
    dtype = (site.subject and site.subject.meta.dtype) or np.dtype(np.float32)
    if isinstance(value, str):
        data = arbitrary(site.name, sizes(site.subject)[-1:], dtype)
    elif isinstance(value, float):
        data = np.array(value).astype(dtype)
    else:
        data = np.array(
            value, bool if isinstance(value, bool) else "int64" if site.specimen.is_onnx else "int32"
        )
    if site.item.variadic and not site.specimen.is_onnx:
        parts = [site.specimen.add_const(site.name.lower(), np.array([part])) for part in data.flat]
        site.specimen.connect(site.node, site.name, parts)
    else:
        site.put(data if site.specimen.is_onnx else np.atleast_1d(data))


@kind("added at run time as", "inputs", _optional_values)
def _add_run_time_input(site: Site, value: Any) -> None:
    _add_input(site, value)
    assert site.data is not None
    site.replace(site.specimen.add_input(site.name.lower(), site.data, held=True))


@kind("left out", "inputs", when(lambda site: site.value and (site.item.optional or site.item.variadic)))
def _drop_input(site: Site, _: None) -> None:
    values = site.node.inputs.get(site.name, ())
    site.specimen.connect(site.node, site.name, values[: site.at] + values[site.at + 1 :])


@kind("added and fetched", "outputs", when(lambda site: site.value is None and site.specimen.is_onnx))
def _add_output(site: Site, _: None) -> None:
    site.specimen.fetch(site.specimen.add_output(site.node, site.name))


def _opsets(specimen: Specimen) -> list[int]:
    ops = [node.op for node in specimen.model.graph.walk() if node.domain == ONNX and node.op]
    if not ops:
        return []
    versions = {*COMMON_OPSETS, *(max(schema.since, OLDEST_OPSET) for op in ops for schema in op.schemas)}
    versions.discard(specimen.model.versions[ONNX])
    return [version for version in sorted(versions) if all(op.schema(version) for op in ops)]


@kind("at opset", "graph", _opsets)
def _set_opset(specimen: Specimen, opset: int) -> None:
    """Respell each item as that opset has it. The meaning may change, which does no harm."""
    specimen.model.versions = specimen.model.versions | {ONNX: opset}
    for node in list(specimen.model.graph.walk()):
        if node.domain == ONNX and node.op:
            old, new = schema_of(node), node.op.schema(opset)
            if old is None or new is None:
                raise Rejected(f"opset {opset} has no {node.type}")
            if old is not new:
                _respell(specimen, node, new)
            node.version = opset


def _respell(specimen: Specimen, node: Node, new: Schema) -> None:
    assert node.op is not None
    subject = next(iter(operands(node)), None)
    for side, given in zip(SIDES, (node.inputs, node.outputs, node.attrs), strict=True):
        for name, content in list(given.items()):
            item = node.op.locate((side, name), new)
            if item is not None and item.key == (side, name):
                continue
            if side == "attrs":
                del node.attrs[name]
                if item is not None and item.kind == "attrs":
                    node.attrs[item.name] = content
                elif item is not None:
                    data = _as_tensor(content, item, subject)
                    specimen.connect(node, item.name, [specimen.add_const(item.name, data)])
            elif item is None:
                raise Rejected(f"{node.type} has no {name} at that opset")
            elif side == "outputs":
                node.outputs = {item.name if slot == name else slot: v for slot, v in node.outputs.items()}
            elif item.kind == "inputs":
                specimen.connect(node, item.name, content)
                specimen.connect(node, name, ())
            elif (data := content[0].const) is None:
                raise Rejected(f"{name} must be a constant at that opset")
            else:
                node.attrs[item.name] = float(data.item()) if item.type == "FLOAT" else data.tolist()
                specimen.connect(node, name, ())


def _as_tensor(setting: Any, item: Item, subject: Value | None) -> Any:
    data = np.array(setting)
    if data.dtype.kind != "f" or not data.size:
        return data.astype(np.int64)
    dtype = subject.meta.dtype if subject else None
    return data.astype(dtype if dtype is not None and dtype.name in item.dtypes else np.float32)
