"""Moving blocks of pixels into channels, and back.

The pixel at row i, column j of a block in channel c goes to channel (c * r + i) * r + j in the order "CRD"
(Paddle, PyTorch), and to (i * r + j) * C + c in the order "DCR" (TensorFlow, and ONNX by default).
"""

import math

from opdef.kernels.arrays import Array, contiguous, on_input_device
from opdef.kernels.dispatch import backend

__all__ = ["shuffle", "unshuffle"]


def unshuffle(x: Array, factor: int, *, channels_last: bool = False, order: str = "CRD") -> Array:
    """(N, C, H * r, W * r) to (N, C * r * r, H, W)."""
    n, c, h, w = x.transpose(0, 3, 1, 2).shape if channels_last else x.shape
    spread, packed = _layouts(channels_last, order)
    sizes = {"n": n, "c": c, "h": h // factor, "w": w // factor, "i": factor, "j": factor}
    return _rearrange(x, spread, packed, sizes)


def shuffle(x: Array, factor: int, *, channels_last: bool = False, order: str = "CRD") -> Array:
    """(N, C * r * r, H, W) to (N, C, H * r, W * r)."""
    n, c, h, w = x.transpose(0, 3, 1, 2).shape if channels_last else x.shape
    spread, packed = _layouts(channels_last, order)
    sizes = {"n": n, "c": c // factor**2, "h": h, "w": w, "i": factor, "j": factor}
    return _rearrange(x, packed, spread, sizes)


def _layouts(channels_last: bool, order: str) -> tuple[list[str], list[str]]:
    """What each of the four axes is made of, with the blocks spread over the image and packed in channels."""
    depth = {"CRD": "cij", "DCR": "ijc"}[order]
    if channels_last:
        return ["n", "hi", "wj", "c"], ["n", "h", "w", depth]
    return ["n", "c", "hi", "wj"], ["n", depth, "h", "w"]


@on_input_device
def _rearrange(x: Array, source: list[str], target: list[str], sizes: dict[str, int]) -> Array:
    before, after = "".join(source), "".join(target)
    shape = [math.prod(sizes[part] for part in axis) for axis in target]
    if not x.size:
        return x.copy().reshape(shape)
    split, axes = [sizes[part] for part in before], [before.index(part) for part in after]
    if x.dtype.hasobject or x.itemsize not in (1, 2, 4, 8):
        return x.reshape(split).transpose(axes).copy().reshape(shape)
    # Only the width of an element matters, so one compiled kernel serves several dtypes.
    bits = contiguous(x, x.dtype).view(f"u{x.itemsize}").reshape(split)
    return backend(x, "transpose").transpose(bits, axes).view(x.dtype).reshape(shape)
