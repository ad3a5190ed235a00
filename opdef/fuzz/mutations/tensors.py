"""Mutations of a tensor: a constant's values, its shape and broadcasting, its dtype, and when it is known."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdef.fuzz.case import Edit, Rejected
from opdef.fuzz.mutant import Mutant, Site, operands, resized, result, schema_of, sizes
from opdef.fuzz.mutations.items import MAX_SETTING
from opdef.fuzz.mutations.mutator import mutator, when
from opdef.graph import MetaTensor, Value
from opdef.graph.meta import Array

TINY = 1e-9

_BYTES = ("int8", "uint8")


def is_const(site: Site) -> bool:
    return site.value is not None and site.value.is_const


def _is_float_const(site: Site) -> bool:
    return is_const(site) and site.array().dtype.kind == "f" and site.array().size > 0


def _is_data_const(site: Site) -> bool:
    """Whether the constant holds numbers to compute with, as against axes or sizes."""
    if not is_const(site) or not (data := site.array()).size or data.dtype.kind not in "fiub":
        return False
    is_setting = data.dtype in ("int32", "int64", "bool") and data.ndim < 2 and data.size <= MAX_SETTING
    return not is_setting or site.node.has("elementwise", "product", "convolution", "dequantize")


def _is_input(site: Site) -> bool:
    """Whether the site is the first use of an input that takes any data, so that each is varied once."""
    value = site.value
    if value is None or value.name not in site.mutant.examples or value.name in site.mutant.held:
        return False
    return next(iter(value.users)) is site.node


def _is_scale(site: Site) -> bool:
    """No tool need make sense of a quantisation step that is zero or infinite."""
    return site.node.has("quantize", "dequantize") and site.value is not site.operand


def _fills(site: Site) -> list[float]:
    if not _is_data_const(site):
        return []
    data = site.array()
    values: tuple[float, ...] = (0, 1)
    if data.dtype.kind == "f" and _is_scale(site):
        values = (1.0, 4.0)
    elif data.dtype.kind == "f":
        values = (0.0, 1.0, -1.0, *((4.0, -4.0, math.inf, -math.inf) if data.size == 1 else ()))
    elif data.dtype.itemsize <= 2 and data.dtype.kind != "b":
        limits = np.iinfo(data.dtype)
        values = (0, 7, limits.max // 2 + 1, limits.max, limits.min)
    return [value for value in dict.fromkeys(values) if (data != value).any()]


@mutator(Edit.FILL, "inputs", _fills, together=True)
def _fill(site: Site, value: float) -> None:
    site.put(np.full(site.array().shape, value).astype(site.array().dtype))


@mutator(
    Edit.MULTIPLY,
    "inputs",
    when(lambda site: _is_float_const(site) and site.data.any(), -1.0, 1.01, 2.0, 0.1),
)
def _multiply(site: Site, factor: float) -> None:
    site.put(np.asarray(_numbers(site) * factor).astype(site.array().dtype))


def _numbers(site: Site) -> Array:
    """An earlier mutation may have left strings, or nothing, where numbers were."""
    if (data := site.array()).dtype.kind not in "fiub" or not data.size:
        raise Rejected(f"{site.name} holds no numbers")
    return data


@mutator(Edit.CHANGE_ONE, "inputs", when(lambda site: _is_data_const(site) and site.data.size > 1))
def _change_one(site: Site, _: None) -> None:
    data = _numbers(site).copy()
    data.flat[-1:] = ~data.flat[-1:] if data.dtype.kind == "b" else data.flat[-1:] + 1
    site.put(data)


def _is_zero(site: Site) -> bool:
    return _is_float_const(site) and not site.array().any()


@mutator(Edit.MAKE_TINY, "inputs", when(_is_zero))
def _make_tiny(site: Site, _: None) -> None:
    """A number that is nearly zero matters only beside others like it."""
    site.put(np.full_like(_numbers(site), TINY))
    site.mutant.magnitude = TINY


def _ranks(site: Site) -> list[tuple[int, ...]]:
    """One axis fewer, or one more."""
    if not (_is_data_const(site) or _is_input(site)):
        return []
    now = site.array().shape
    return [shape for shape in dict.fromkeys([now[1:], (2, *now)]) if shape != now]


def _shapes(site: Site) -> list[tuple[int, ...]]:
    if not (ranks := _ranks(site)):
        return []
    now = site.array().shape
    shapes = [(1, *now), now[-1:], now[:-1], (*now, 1)]
    if len(now) > 1 or _is_input(site):
        shapes += [(*now[:at], size, *now[at + 1 :]) for at in range(len(now)) for size in (1, now[at] + 1)]
        shapes += [tuple(size + 2 * at for at, size in enumerate(now))]
    values = operands(site.node)
    is_addend = site.node.has("product", "normalization") and len(values) <= 3 and site.value is not values[0]
    if is_addend or (site.node.has("elementwise") and len(values) > 1):
        shapes += _broadcasts(sizes(result(site.node)))
    elif not now:  # such as a zero point, which may be one for each row or column
        shapes += [(size,) for size in sizes(result(site.node))]
    return [shape for shape in dict.fromkeys(shapes) if shape not in (now, *ranks)]


def _broadcasts(full: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    rank = len(full)
    yield from ((), (1,), (1,) * rank, (1,) * (rank + 1), (2,) + (1,) * rank, full, full[1:], full[-2:])
    for axis, size in enumerate(full):
        alone = (size if size > 1 else 3,) + (1,) * (rank - axis - 1)
        yield from (alone, (1,) * axis + alone)


@mutator(Edit.RANK, "inputs", _ranks)
@mutator(Edit.SHAPE, "inputs", _shapes)
def _reshape(site: Site, shape: tuple[int, ...]) -> None:
    site.put(resized(site.array(), shape))


def _spreads(site: Site) -> list[tuple[int, ...]]:
    is_number = _is_data_const(site) and site.array().size == 1
    return [shape for shape in (*_ranks(site), *_shapes(site)) if math.prod(shape) > 1] if is_number else []


@mutator(Edit.SPREAD, "inputs", _spreads)
def _spread(site: Site, shape: tuple[int, ...]) -> None:
    data = resized(_numbers(site), shape, uniform=False)
    data.flat[0] = site.array().flat[0]
    if data.dtype.kind == "b":
        data.flat[-1] = not data.flat[0]
    site.put(data)


def _axis_attribute(site: Site) -> str | None:
    schema = schema_of(site.node) if site.node.has("quantize", "dequantize") else None
    return next((name for name in (schema.names("attrs") if schema else ()) if name.endswith("axis")), None)


def _quantisation_axes(site: Site) -> range:
    return range(len(sizes(site.operand)) if _axis_attribute(site) else 0)


@mutator(Edit.PER_AXIS, "node", _quantisation_axes, together=True)
def _per_axis(site: Site, axis: int) -> None:
    shape, name, schema = sizes(site.operand), _axis_attribute(site), schema_of(site.node)
    if name is None or schema is None or axis >= len(shape):
        return
    site.node.attrs[name] = axis
    for slot in schema.names("inputs")[1:3]:
        place = Site(site.mutant, site.node, schema.items["inputs", slot])
        if is_const(place):
            data = np.resize(place.array(), shape[axis])
            place.put(
                data * np.linspace(1, 2, data.size, dtype=data.dtype) if data.dtype.kind == "f" else data
            )


def _dynamic_axes(site: Site) -> list[tuple[int, ...]]:
    if not _is_input(site):
        return []
    axes = tuple(range(site.array().ndim))
    return list(dict.fromkeys(filter(None, [*((axis,) for axis in axes), axes[:2], axes[-2:], axes])))


@mutator(Edit.DYNAMIC, "inputs", _dynamic_axes)
def _make_dynamic(site: Site, axes: tuple[int, ...]) -> None:
    shape, name = site.array().shape, site.tensor().name
    site.mutant.declared[name] = tuple(
        f"{name}_{at}" if at in axes else size for at, size in enumerate(shape)
    )


def _axes(site: Site) -> range:
    return range(site.array().ndim if _is_input(site) else 0)


@mutator(Edit.EMPTY, "inputs", _axes)
def _make_empty(site: Site, axis: int) -> None:
    if axis >= site.array().ndim:
        raise Rejected(f"{site.name} has no axis {axis}")
    site.put(site.array().take([], axis))


@mutator(Edit.EMPTY_AT_RUN_TIME, "inputs", _axes)
def _feed_empty(site: Site, axis: int) -> None:
    _make_empty(site, axis)
    _make_dynamic(site, (axis,))


def _may_contain_nan(mutant: Mutant) -> bool:
    """A test or a selection keeps NaN out by definition. Kernels differ in what Relu makes of it."""
    nodes = [node for node in mutant.model.graph.walk() if node.output_values]
    selects = any(node.has("layout") or result(node).meta.dtype == np.bool_ for node in nodes)
    return selects and any(one.dtype.kind == "f" for one in mutant.examples.values())


@mutator(Edit.NAN, "graph", when(_may_contain_nan))
def _feed_nan(mutant: Mutant, _: None) -> None:
    mutant.with_nan = True


@mutator(Edit.RUN_TIME, "inputs", when(is_const))
def _make_input(site: Site, _: None) -> None:
    site.replace(site.mutant.add_input(site.name.lower(), site.array(), held=True))


@mutator(Edit.CONSTANT, "inputs", when(lambda site: _is_input(site) and len(site.mutant.examples) > 1))
def _make_const(site: Site, _: None) -> None:
    site.replace(site.mutant.add_const(site.name.lower(), site.array()))


def _converted(data: Array, dtype: str) -> Array:
    if data.dtype.kind not in "fiub":
        raise Rejected(f"{data.dtype} cannot become {dtype}")
    if np.dtype(dtype).kind == "O":
        return np.asarray(data.astype(str).astype(object))
    if np.dtype(dtype).kind not in "iu":
        return data.astype(dtype)
    whole = np.rint(np.nan_to_num(data.astype(np.float64)))
    return np.asarray(np.clip(whole, max(np.iinfo(dtype).min, -100), 100), dtype)


def _input_dtypes(site: Site) -> list[str]:
    is_cast = _is_input(site) and site.node.has("cast")
    return [one for one in site.mutant.adapter.dtypes if is_cast and np.dtype(one).isbuiltin == 1]


@mutator(Edit.INPUT_DTYPE, "inputs", _input_dtypes)
def _retype_input(site: Site, dtype: str) -> None:
    site.put(_converted(site.array(), dtype))


def _dtypes(mutant: Mutant) -> list[str]:
    """Those that each op takes, as far as its schema says."""
    floats = [value for value in mutant.model.graph.values() if value.meta.dtype == np.float32]
    data = [value for value in floats if not value.is_const]
    return [one for one in mutant.adapter.dtypes if floats and all(_accepted(value, one) for value in data)]


@mutator(Edit.DTYPE, "graph", _dtypes)
def _retype(mutant: Mutant, dtype: str) -> None:
    graph, adapter = mutant.model.graph, mutant.adapter
    # An engine may compute in a type that it cannot take from NumPy, so casts stand at both ends.
    is_foreign = np.dtype(dtype).isbuiltin != 1
    fed = [value for value in graph.inputs if value.meta.dtype == np.float32 and is_foreign]
    for value in list(graph.values()):
        if value.meta.dtype != np.float32 or value.producer or value in fed:
            continue
        # A constant, such as the scales of Resize, may keep its dtype whatever the data's.
        if (data := mutant.data(value)) is None:
            value.meta = MetaTensor(value.meta.shape, dtype)
        elif not value.is_const or _accepted(value, dtype):
            mutant.set_data(value, _converted(data, dtype))
    _recode(mutant, "float32", dtype)
    for value in fed:
        stand_in = Value("")
        value.replace_uses(stand_in)
        stand_in.replace_uses(adapter.cast(mutant, value, dtype, before=next(iter(graph))))
    if is_foreign:
        ends = [(value, value.meta.dtype == np.float32) for value in graph.outputs]
        graph.outputs = [adapter.cast(mutant, value, "float32") if cast else value for value, cast in ends]


def _recode(mutant: Mutant, old: str, new: str) -> None:
    adapter = mutant.adapter
    for node in mutant.model.graph.walk():
        for name in filter(node.attrs.__contains__, adapter.dtype_attributes):
            if node.attrs[name] == adapter.dtype_code(np.dtype(old)):
                node.attrs[name] = adapter.dtype_code(np.dtype(new))


def _accepted(value: Value, dtype: str) -> bool:
    items: list[Any] = [
        schema.items.get(("inputs", slot))
        for node in value.users
        if (schema := schema_of(node))
        for slot, values in node.inputs.items()
        if value in values
    ]
    return all(dtype in item.dtypes for item in items if item and item.dtypes)


def _other_bytes(mutant: Mutant) -> list[str]:
    present = {value.meta.dtype.name for value in mutant.model.graph.values() if value.meta.dtype is not None}
    return [one for one, other in zip(_BYTES, _BYTES[::-1], strict=True) if other in present]


@mutator(Edit.SIGNEDNESS, "graph", _other_bytes)
def _resign(mutant: Mutant, dtype: str) -> None:
    [old] = set(_BYTES) - {dtype}
    for value in list(mutant.model.graph.values()):
        if value.meta.dtype == old and (data := mutant.data(value)) is not None:
            mutant.set_data(value, np.asarray(data.view(np.uint8) ^ 128).view(dtype))
    _recode(mutant, old, dtype)
