"""What Paddle's two formats share: size limits, dynamic dimensions, and batch_norm's in-place statistics."""

from collections.abc import Iterable, Mapping
from typing import Any

from opdef.errors import InputError
from opdef.graph.meta import MetaTensor, Shape

MAX_GRAPH_BYTES = 128 << 20
MAX_NESTING = 32  # control flow within control flow
MAX_RANK = 32

_BATCH_NORMS = ("batch_norm", "sync_batch_norm")


def statistics(type: str) -> dict[str, str]:
    """The outputs that Paddle stores in place of an input, each with that input."""
    return {"MeanOut": "Mean", "VarianceOut": "Variance"} if type in _BATCH_NORMS else {}


def keeps_statistics(type: str, attrs: Mapping[str, Any]) -> bool:
    """Whether a batch_norm only reads its statistics, so that they are still constants after it."""
    is_test = attrs.get("is_test") and not attrs.get("trainable_statistics")
    return type.removesuffix("_") in _BATCH_NORMS and bool(is_test or attrs.get("use_global_stats"))


def shape_of(dims: Iterable[int]) -> Shape:
    shape = tuple([None if dim < 0 else dim for dim in dims])
    if len(shape) > MAX_RANK:
        raise InputError(f"a tensor has {len(shape)} dimensions; the limit is {MAX_RANK}")
    return shape


def dims_of(meta: MetaTensor) -> list[int]:
    """Neither format can say that a rank is unknown; Paddle writes one dynamic dimension then."""
    return [-1] if meta.shape is None else [dim if isinstance(dim, int) else -1 for dim in meta.shape]
