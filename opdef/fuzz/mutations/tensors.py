"""Variations of a tensor: a constant's values, shape and broadcasting, dtype, and when it is known."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdef.fuzz.mutations.fit import BROADCASTING, CASTS, dtype_code
from opdef.fuzz.mutations.kind import kind, when
from opdef.fuzz.specimen import Rejected, Site, Specimen, resized, result, schema_of, sizes
from opdef.graph import MetaTensor, Value
from opdef.graph.meta import Array

TINY = 1e-9


def _data(site: Site) -> Array:
    if site.data is None:
        raise Rejected("the tensor is computed")
    return site.data


def _is_const(site: Site) -> bool:
    return site.value is not None and site.value.is_const


def _is_float_const(site: Site) -> bool:
    return _is_const(site) and _data(site).dtype.kind == "f" and _data(site).size > 0


def _is_operand_const(site: Site) -> bool:
    """Whether the constant holds data, as against axes or sizes."""
    is_data = _is_const(site) and site.node.type in BROADCASTING and _data(site).size > 0
    return is_data or _is_float_const(site)


def _is_input(site: Site) -> bool:
    """Whether the site is the first use of an input that takes any data, so that each is varied once."""
    value = site.value
    if value is None or value.name not in site.specimen.examples or value.name in site.specimen.held:
        return False
    return next(iter(value.users)) is site.node


def _fills(site: Site) -> list[float]:
    if not _is_float_const(site):
        return []
    data = _data(site)
    extremes = (4.0, -4.0, math.inf, -math.inf) if data.size == 1 else ()
    return [value for value in (0.0, 1.0, -1.0, *extremes) if (data != value).any()]


@kind("filled with", "inputs", _fills, together=True)
def _fill(site: Site, value: float) -> None:
    site.put(np.full_like(_data(site), value))


@kind(
    "multiplied by", "inputs", when(lambda site: _is_float_const(site) and site.data.any(), -1.0, 1.01, 2.0)
)
def _multiply(site: Site, factor: float) -> None:
    site.put(np.asarray(_data(site) * factor, _data(site).dtype))


@kind(
    "with its last element changed", "inputs", when(lambda site: _is_float_const(site) and site.data.size > 1)
)
def _change_one(site: Site, _: None) -> None:
    data = _data(site).copy()
    data.flat[-1:] += 1
    site.put(data)


@kind(
    "made tiny, like the inputs", "inputs", when(lambda site: _is_float_const(site) and not site.data.any())
)
def _make_tiny(site: Site, _: None) -> None:
    """A number that is nearly zero matters only beside others like it. Dividing the outputs shows it."""
    site.put(np.full_like(_data(site), TINY))
    site.specimen.magnitude = TINY
    graph = site.specimen.model.graph
    divisor = site.specimen.add_const("tiny", np.full([1], TINY, _data(site).dtype))
    graph.outputs = [site.specimen.add_op("Div", value, divisor) for value in graph.outputs]


def _ranks(site: Site) -> list[tuple[int, ...]]:
    """One axis fewer, or one more."""
    if not (_is_operand_const(site) or _is_input(site)):
        return []
    now = _data(site).shape
    return [shape for shape in dict.fromkeys([now[1:], (2, *now)]) if shape != now]


def _shapes(site: Site) -> list[tuple[int, ...]]:
    if not (ranks := _ranks(site)):
        return []
    now = _data(site).shape
    shapes = [(1, *now), now[-1:], now[:-1], (*now, 1)]
    if len(now) > 1 or _is_input(site):
        shapes += [(*now[:at], size, *now[at + 1 :]) for at in range(len(now)) for size in (1, now[at] + 1)]
        shapes += [tuple(size + 2 * at for at, size in enumerate(now))]
    if site.node.type in BROADCASTING:
        shapes += _broadcasts(sizes(result(site.node)))
    return [shape for shape in dict.fromkeys(shapes) if shape not in (now, *ranks)]


def _broadcasts(full: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    rank = len(full)
    yield from ((), (1,), (1,) * rank, (1,) * (rank + 1), (2,) + (1,) * rank, full, full[1:], full[-2:])
    for axis, size in enumerate(full):
        alone = (size if size > 1 else 3,) + (1,) * (rank - axis - 1)
        yield from (alone, (1,) * axis + alone)


@kind("given another rank, as", "inputs", _ranks)
@kind("given the shape", "inputs", _shapes)
def _reshape(site: Site, shape: tuple[int, ...]) -> None:
    site.put(resized(_data(site), shape))


def _spreads(site: Site) -> list[tuple[int, ...]]:
    is_number = _is_operand_const(site) and _data(site).size == 1
    return [shape for shape in (*_ranks(site), *_shapes(site)) if math.prod(shape) > 1] if is_number else []


@kind("made to vary, after its first element, over the shape", "inputs", _spreads)
def _spread(site: Site, shape: tuple[int, ...]) -> None:
    data = resized(_data(site), shape, uniform=False)
    data.flat[0] = _data(site).flat[0]
    if data.dtype.kind == "b":
        data.flat[-1] = not data.flat[0]
    site.put(data)


def _dynamic_axes(site: Site) -> list[tuple[int, ...]]:
    if not _is_input(site):
        return []
    axes = tuple(range(_data(site).ndim))
    return list(dict.fromkeys(filter(None, [*((axis,) for axis in axes), axes[:2], axes[-2:], axes])))


@kind("made dynamic on the axes", "inputs", _dynamic_axes)
def _make_dynamic(site: Site, axes: tuple[int, ...]) -> None:
    shape, name = _data(site).shape, site.value.name if site.value else ""
    dims = (f"{name}_{axis}" if axis in axes else size for axis, size in enumerate(shape))
    site.specimen.declared[name] = tuple(dims)


@kind("given at run time", "inputs", when(_is_const))
def _make_input(site: Site, _: None) -> None:
    site.replace(site.specimen.add_input(site.name.lower(), _data(site), held=True))


@kind("made overridable", "inputs", when(lambda site: _is_const(site) and site.specimen.is_onnx))
def _make_overridable(site: Site, _: None) -> None:
    value, specimen = site.value, site.specimen
    if value is None or value.const is None:
        raise Rejected("the tensor is not a constant")
    specimen.examples[value.name] = value.const
    specimen.held.add(value.name)
    specimen.model.graph.inputs.append(value)
    value.overridable = True


@kind("made constant", "inputs", when(lambda site: _is_input(site) and len(site.specimen.examples) > 1))
def _make_const(site: Site, _: None) -> None:
    site.replace(site.specimen.add_const(site.name.lower(), _data(site)))


def _converted(data: Array, dtype: str) -> Array:
    if np.dtype(dtype).kind == "f":
        return data.astype(dtype)
    whole = np.rint(np.nan_to_num(data.astype(np.float64)))
    return np.asarray(np.clip(whole, max(np.iinfo(dtype).min, -100), 100), dtype)


def _dtypes(specimen: Specimen) -> tuple[str, ...]:
    return ("float64", "int32", "int64", *(("float16", "int8", "uint8") if specimen.is_onnx else ()))


@kind(
    "cast from", "inputs", lambda site: _dtypes(site.specimen) * (_is_input(site) and site.node.type in CASTS)
)
def _retype_input(site: Site, dtype: str) -> None:
    site.put(_converted(_data(site), dtype))


@kind("in", "graph", _dtypes)
def _retype(specimen: Specimen, dtype: str) -> None:
    graph = specimen.model.graph
    for value in list(graph.values()):
        if value.meta.dtype != np.float32 or value.producer or not _accepted(value, dtype):
            continue
        if (data := specimen.data(value)) is None:
            value.meta = MetaTensor(value.meta.shape, dtype)
        else:
            specimen.set_data(value, _converted(data, dtype))
    old, new = (dtype_code(specimen, np.dtype(name)) for name in ("float32", dtype))
    for node in graph.walk():
        node.attrs |= {name: new for name in ("to", "dtype", "out_dtype") if node.attrs.get(name) == old}


def _accepted(value: Value, dtype: str) -> bool:
    """False for a constant, such as the scales of Resize, whose slot keeps its dtype whatever the data's."""
    items: list[Any] = [
        schema.items.get(("inputs", slot))
        for node in value.users
        if (schema := schema_of(node))
        for slot, values in node.inputs.items()
        if value in values
    ]
    return not value.is_const or all(dtype in item.dtypes for item in items if item and item.dtypes)
