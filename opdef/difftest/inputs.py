"""Inputs for a model that came with none."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.needs import channels, index_limit, is_divisor
from opdef.errors import InputError, UnsupportedError
from opdef.graph import MetaTensor, Model, Value
from opdef.graph.meta import Array
from opdef.infermeta.support import sizes_are_hints

MAX_ELEMENTS = 1 << 28  # in one generated input


class _Style(NamedTuple):
    name: str
    sign: int  # 0 for mixed
    spread: float
    batch: int
    overrides: bool  # whether overridable initializers get other values


# One sign exposes padding and clipping, small values an epsilon, and large ones a threshold.
STYLES = (
    _Style("mixed-sign", 0, 1.0, 2, False),
    _Style("all-negative", -1, 1.0, 1, True),
    _Style("all-positive", 1, 1.0, 3, False),
    _Style("small", 0, 1e-3, 1, True),
    _Style("large", 0, 8.0, 1, True),
)


class _Plan(NamedTuple):
    image: tuple[int, ...]  # sizes for the dynamic dimensions of inputs of rank 4 or more, taken in turn
    other: tuple[int, ...]
    plain: bool = False  # a batch of 1, and integers of 0 and 1 only


# Nothing in a file says which sizes a model can take, so these are tried in order until it runs.
PLANS = (
    _Plan((32, 64), (6, 8, 4)),
    _Plan((64,), (8,)),
    _Plan((32,), (8,), plain=True),
    _Plan((48, 320), (1,), plain=True),
    _Plan((224,), (128,), plain=True),
    _Plan((640,), (3000,), plain=True),
)
# The sizes above are even, which hides how an op rounds, and stay the same from set to set.
_ODD = _Plan((35, 45), (7, 11, 5))


def sample_inputs(
    model: Model, *, seed: int = 0, shapes: Mapping[str, Sequence[int]] | None = None, plan: int = 0
) -> list[dict[str, Array]]:
    """One set of inputs for each of STYLES. `plan` picks the dynamic sizes that `shapes` omits."""
    return [_sample(model, seed, shapes or {}, number, PLANS[plan]) for number in range(len(STYLES))]


def odd_inputs(model: Model, seed: int, shapes: Mapping[str, Sequence[int]]) -> dict[str, Array] | None:
    """A set in which the dynamic sizes are odd. None if only the batch is free."""
    free = (value for value in model.graph.inputs if value.weight is None and value.name not in shapes)
    if all(isinstance(dim, int) for value in free for dim in (value.meta.shape or ())[1:]):
        return None
    return _sample(model, seed, shapes, 0, _ODD)


def _sample(
    model: Model, seed: int, shapes: Mapping[str, Sequence[int]], number: int, plan: _Plan
) -> dict[str, Array]:
    style, random = STYLES[number], np.random.default_rng([seed, number])
    sizes = _named_sizes(model, shapes)
    arrays = {}
    for value in model.graph.inputs:
        if value.weight is not None:
            if style.overrides and (other := _override(value.weight.array, random, number)) is not None:
                arrays[value.name] = other
            continue
        given = shapes.get(value.name)
        shape = tuple(given) if given is not None else _shape(value, sizes, style, plan)
        if _is_setting(value, model):
            arrays[value.name] = random.uniform(0.6, 1.4, shape).astype(value.meta.dtype)
        else:
            arrays[value.name] = _values(value, shape, style, plan, random)
    return arrays


def edge_inputs(model: Model, like: Mapping[str, Array], seed: int) -> dict[str, dict[str, Array]]:
    """Sets that ordinary draws never give, by title. Only the data inputs of `like` change."""
    random = np.random.default_rng([seed, len(STYLES)])
    names = [value.name for value in model.graph.inputs if _is_data(value, like.get(value.name), model)]
    if not names:
        return {}
    return {
        "wide-ranging inputs": {**like, **{name: _wide(like[name], random) for name in names}},
        # These tie with each other, and with the usual thresholds.
        "whole-number inputs": {
            **like,
            **{name: np.round(like[name]).astype(like[name].dtype) for name in names},
        },
    }


def _is_data(value: Value, array: Array | None, model: Model) -> bool:
    if not isinstance(array, np.ndarray) or value.weight is not None or _is_setting(value, model):
        return False
    if array.dtype.kind in "iu":
        # A short list of integers may well be a shape or a count.
        is_list = array.ndim < 2 and array.size <= 8
        return not (is_list or index_limit(value) or is_divisor(value) or "mask" in value.name.lower())
    return array.dtype.kind == "f"


def _wide(like: Array, random: np.random.Generator) -> Array:
    """Every magnitude with both signs, the largest first so that even two elements reach it."""
    largest = 1000 if like.dtype.kind == "f" else min(np.iinfo(like.dtype).max, 1 << 40)
    sizes = np.repeat(np.geomspace(largest, 1, (like.size + 1) // 2), 2)[: like.size]
    sizes *= random.uniform(0.7, 1, like.size)
    sizes[1::2] *= 1 if like.dtype.kind == "u" else -1
    return random.permutation(sizes).reshape(like.shape).astype(like.dtype)


def _named_sizes(model: Model, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Check the caller's shapes, and give the sizes that they fix for named dimensions."""
    inputs = {value.name: value for value in model.graph.inputs}
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise InputError(f"a shape is given for '{name}', but the inputs are: {', '.join(inputs)}")
        if not isinstance(shape, Sequence | np.ndarray) or not all(isinstance(n, Integral) for n in shape):
            raise InputError(f"the shape of '{name}' is {shape!r}; it must be a list of sizes")
        meta = inputs[name].meta
        misfit = meta.conflicts(MetaTensor(tuple(shape))) and not sizes_are_hints(inputs[name])
        if misfit or min(shape, default=0) < 0:
            raise InputError(f"the shape {list(shape)} does not fit input '{name}', which is {meta}")
        sizes |= {
            dim: size for dim, size in zip(meta.shape or (), shape, strict=False) if isinstance(dim, str)
        }
    return sizes


def _shape(value: Value, sizes: dict[str, int], style: _Style, plan: _Plan) -> tuple[int, ...]:
    declared = value.meta.shape
    if declared is None:
        raise UnsupportedError(f"input '{value.name}' declares no shape")
    choices = plan.image if len(declared) >= 4 else plan.other
    shape: list[int] = []
    for axis, dim in enumerate(declared):
        if isinstance(dim, int):
            size = dim
        elif dim in sizes:
            size = sizes[dim]
        elif axis == 0:
            size = 1 if plan.plain else style.batch
        elif dim and (total := _sum_of_named(dim, sizes)):
            size = total
        else:
            size = channels(value, axis) or choices[(axis if dim is None else len(sizes)) % len(choices)]
        if isinstance(dim, str):
            sizes[dim] = size
        shape.append(size)
    return tuple(shape)


def _sum_of_named(dim: str, sizes: Mapping[str, int]) -> int | None:
    """Exporters name some dimensions by a sum, such as "past_length + 1"."""
    terms = [int(term) if term.isdecimal() else sizes.get(term) for term in map(str.strip, dim.split("+"))]
    return sum(filter(None, terms)) if len(terms) > 1 and None not in terms else None


def _is_setting(value: Value, model: Model) -> bool:
    """A few floats beside a sequence of tokens, such as a speed. One far from 1 can exhaust memory."""
    meta = value.meta
    if meta.dtype is None or meta.dtype.kind != "f" or (meta.rank or 0) > 1 or not 0 < (meta.size or 0) <= 4:
        return False
    return any(other.meta.size is None and index_limit(other) for other in model.graph.inputs)


def _values(
    value: Value, shape: tuple[int, ...], style: _Style, plan: _Plan, random: np.random.Generator
) -> Array:
    dtype = value.meta.dtype
    if dtype is None:
        raise UnsupportedError(f"input '{value.name}' is not a tensor of a known dtype")
    if np.prod(shape, dtype=float) > MAX_ELEMENTS:
        raise UnsupportedError(f"input '{value.name}' would have more than {MAX_ELEMENTS:,} elements")
    data: Any
    if dtype.kind == "b":
        # Both values are certain to turn up, so both branches of an `if` run.
        data = np.full(shape, style.sign > 0) if style.sign else random.random(shape) < 0.5
    elif dtype.kind in "iu" or "int" in dtype.name:
        data = _integers(value, shape, style, plan, random)
    elif dtype.kind in "OSU":
        data = random.choice(np.array(["a", "B", "opdef", "1", ""], dtype=object), shape)
    else:
        data = random.normal(0, style.spread, shape)
        data = style.sign * (np.abs(data) + 0.05) if style.sign else data
    return np.asarray(data).astype(dtype)


def _integers(
    value: Value, shape: tuple[int, ...], style: _Style, plan: _Plan, random: np.random.Generator
) -> Any:
    if limit := index_limit(value):
        return random.integers(0, limit, shape)
    if plan.plain or "mask" in value.name.lower():
        mask = np.asarray(random.random(shape) < (1 if style.sign > 0 or is_divisor(value) else 0.7))
        mask[(..., slice(1))[: len(shape) + 1]] = True
        return mask
    unsigned = str(value.meta.dtype).startswith("u")
    high = 256 if value.meta.dtype == np.uint8 else 8
    data = random.integers(1 if style.sign else 0 if unsigned else -high + 1, high, shape)
    data = -data if style.sign < 0 and not unsigned else data
    return np.where(data == 0, 1, data) if is_divisor(value) else data


def _override(default: Array, random: np.random.Generator, number: int) -> Array | None:
    if default.dtype.kind == "f":
        # Each keeps its sign, since it may be a variance.
        moved = np.where(default == 0, 0.5, default) * random.uniform(0.4, 0.8, default.shape)
        return np.asarray(moved, default.dtype)
    # Another integer may well be illegal, so only the last set risks it.
    if number == len(STYLES) - 1 and default.dtype.kind in "biu":
        return np.asarray(~default if default.dtype.kind == "b" else default + 1, default.dtype)
    return None
