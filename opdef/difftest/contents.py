"""The elements of one generated input, legal for the ops that read it."""

from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.draws import LARGE, POSITIVE, WIDE, Style, draw, is_integer
from opdef.difftest.needs import Needs
from opdef.graph.meta import Array


class Context(NamedTuple):
    """What one set of inputs is made with."""

    style: Style
    random: np.random.Generator
    length: int  # of the shortest sequence among the inputs
    cautious: bool  # integers are 0 or 1, and settings are 1


def contents(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    needs: Needs,
    legal: tuple[int, int] | None,
    context: Context,
) -> Array:
    style, random = context.style, context.random
    if needs.categories:
        # An encoder may refuse what it does not know, so few sets risk it.
        known = random.choice(np.array(needs.categories, dtype), shape)
        return _mixed(known, draw(shape, dtype, style, random), 0.3 * (style is LARGE), random)
    if is_integer(dtype):
        data = np.asarray(_integers(shape, dtype, needs, legal, context)).astype(dtype)
    elif needs.is_setting and dtype.kind == "f":
        return np.asarray(np.ones(shape) if context.cautious else random.uniform(0.6, 1.4, shape), dtype)
    else:
        data = draw(shape, dtype, style, random)
    if dtype.kind != "f" and not (needs.is_mask or needs.is_length or context.cautious):
        constants = [each for each in needs.constants if legal is None or legal[0] <= each <= legal[1]]
        if constants:
            data = _mixed(data, random.choice(np.array(constants, dtype), shape), 0.3, random)
    return np.where(data == 0, 1, data).astype(dtype) if needs.is_divisor and is_integer(dtype) else data


def _integers(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    needs: Needs,
    legal: tuple[int, int] | None,
    context: Context,
) -> Any:
    style, random, count = context.style, context.random, int(np.prod(shape))
    if legal is not None:
        data = np.asarray(random.integers(legal[0], legal[1] + 1, shape))
        if not style.ordinary:  # the first and the last row of a table are the likeliest to be wrong
            data.flat[:2] = legal[::-1][: min(count, 2)] or 0
        return data
    if needs.is_axis:
        return np.arange(count).reshape(shape)
    if needs.is_length:
        data = random.integers(1, max(context.length, 1) + 1, shape)
        data.flat[:1] = context.length
        return np.minimum(data, context.length)
    if needs.is_mask or context.cautious:
        return _mask(shape, style, random)
    if needs.is_setting:
        return random.integers(1, 5, shape)
    is_list = len(shape) < 2 and count <= 8  # it may well be a shape or a count
    return draw(shape, dtype, LARGE if style is WIDE and is_list else style, random)


def _mask(shape: tuple[int, ...], style: Style, random: np.random.Generator) -> Array:
    """Each row starts with a 1, so that something is attended to. Zeros are scattered, or pad the end."""
    if style is POSITIVE or not shape or not shape[-1]:
        return np.ones(shape, bool)
    if style.sign:
        return np.arange(shape[-1]) < random.integers(1, max(shape[-1], 2), (*shape[:-1], 1))
    mask = random.random(shape) < 0.7
    mask[..., -1], mask[..., 0] = mask[..., -1] & ~mask.all(-1), True
    return mask


def _mixed(usual: Any, other: Any, share: float, random: np.random.Generator) -> Array:
    return np.asarray(np.where(random.random(np.shape(usual)) < share, other, usual), other.dtype)


def overridden(default: Array, risky: bool, random: np.random.Generator) -> Array | None:
    """Other data for an input that has a default. Another integer may well be illegal."""
    if default.dtype.kind == "f":
        # Each keeps its sign, since it may be a variance.
        moved = np.where(default == 0, 0.5, default) * random.uniform(0.4, 0.8, default.shape)
        return np.asarray(moved, default.dtype)
    if risky and default.dtype.kind in "biu":
        return np.asarray(~default if default.dtype.kind == "b" else default + 1, default.dtype)
    return None
