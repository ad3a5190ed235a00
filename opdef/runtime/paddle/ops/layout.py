"""Ops that rearrange, join, cut or repeat tensors. Many give views."""

import itertools
from typing import Any

from opdef.graph.meta import Array, MetaTensor
from opdef.infermeta.unary_layout import pad3d_pairs
from opdef.kernels import pixel
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in
from opdef.runtime.paddle.ops.creation import dims


@built_in("reshape reshape2 flatten2 flatten_contiguous_range squeeze2 unsqueeze2", ignores="use_quantizer")
def reshape(x: Array, out: MetaTensor) -> Array:
    return x.reshape(dims(out))


@built_in("transpose transpose2", data_format="AnyLayout")
def transpose(x: Array, axis: list[int]) -> Array:
    return x.transpose(axis)


@built_in("concat")
def concat(x: list[Array], axis: int) -> Any:
    return namespace(x[0]).concatenate(x, axis)


@built_in("stack")
def stack(x: list[Array], axis: int) -> Any:
    return namespace(x[0]).stack(x, axis)


@built_in("split")
def split(x: Array, sections: list[int], num: int, axis: int) -> Any:
    sizes = [x.shape[axis] - sum(sections) - 1 if size == -1 else size for size in sections]
    return list(namespace(x).split(x, list(itertools.accumulate(sizes[:-1])) if sizes else num, axis))


@built_in("unbind unstack", ignores="num")
def unbind(x: Array, axis: int) -> list[Array]:
    return list(namespace(x).moveaxis(x, axis, 0))


@built_in("expand_v2 expand_as_v2", ignores="Y")
def expand(x: Array, out: MetaTensor) -> Any:
    return namespace(x).broadcast_to(x, dims(out))


@built_in("broadcast_tensors")
def broadcast_tensors(x: list[Array]) -> list[Array]:
    return list(namespace(x[0]).broadcast_arrays(*x))


@built_in("tile")
def tile(x: Array, repeat_times: list[int]) -> Any:
    return namespace(x).tile(x, repeat_times)


@built_in("expand")
def expand_v1(x: Array, expand_times: list[int]) -> Any:
    return tile(x, expand_times)


@built_in("repeat_interleave", ignores="output_size")
def repeat_interleave(x: Array, repeats_tensor: Array | None, Repeats: int, dim: int) -> Array:
    return x.repeat(Repeats if repeats_tensor is None else repeats_tensor.tolist(), dim)


@built_in("diagonal")
def diagonal(x: Array, offset: int, axis1: int, axis2: int) -> Array:
    return x.diagonal(offset, axis1, axis2)


@built_in("meshgrid")
def meshgrid(x: list[Array]) -> list[Array]:
    return list(namespace(x[0]).meshgrid(*(each.reshape(-1) for each in x), indexing="ij"))


@built_in("flip")
def flip(x: Array, axis: list[int]) -> Any:
    return namespace(x).flip(x, tuple(axis)) if x.ndim else x


@built_in("roll")
def roll(x: Array, shifts: list[int], axis: list[int]) -> Any:
    return namespace(x).roll(x, tuple(shifts), tuple(axis)) if axis else namespace(x).roll(x, shifts[0])


@built_in("tril_triu")
def tril_triu(x: Array, diagonal: int, lower: bool) -> Any:
    return (namespace(x).tril if lower else namespace(x).triu)(x, diagonal)


def _pad(x: Array, paddings: list[Any], mode: str, **options: Any) -> Any:
    """A negative padding cuts, after the others have been added."""
    pairs = list(zip(paddings[::2], paddings[1::2], strict=True))
    padded = namespace(x).pad(
        x, [(max(before, 0), max(after, 0)) for before, after in pairs], mode, **options
    )
    return padded[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]


@built_in("pad")
def pad(x: Array, paddings: list[Any], pad_value: float) -> Any:
    return _pad(x, paddings, "constant", constant_values=pad_value) if x.ndim else x


@built_in("pad3d")
def pad3d(x: Array, paddings: list[int], mode: str, value: float, data_format: str) -> Any:
    pairs = pad3d_pairs(paddings, data_format)
    if mode == "constant":
        return pad(x, pairs, value)
    return _pad(x, pairs, {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode])


@built_in("pixel_shuffle")
def pixel_shuffle(x: Array, upscale_factor: int, data_format: str) -> Array:
    return pixel.shuffle(x, upscale_factor, channels_last=data_format == "NHWC")


@built_in("pixel_unshuffle")
def pixel_unshuffle(x: Array, downscale_factor: int, data_format: str) -> Array:
    return pixel.unshuffle(x, downscale_factor, channels_last=data_format == "NHWC")


@built_in("channel_shuffle")
def channel_shuffle(x: Array, groups: int, data_format: str) -> Array:
    axis = data_format.index("C")
    grouped = x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return grouped.swapaxes(axis, axis + 1).reshape(x.shape)


@built_in("shuffle_channel")
def shuffle_channel(x: Array, group: int) -> Array:
    return channel_shuffle(x, group, "NCHW")
