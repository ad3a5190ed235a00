"""Checks a caller's inputs against an ONNX graph's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdef.errors import InputError
from opdef.graph.ir import Value
from opdef.runtime.feeds import checked_inputs


def checked_feeds(inputs: Sequence[Value], given: Mapping[str, Any]) -> dict[str, Any]:
    """What each input holds. One that has a default, or an optional type, is left out unless it is given."""
    feeds = {v.name: given[v.name] for v in inputs if v.name in given and not _is_tensor(v)}
    checked = [
        v
        for v in inputs
        if v.name not in feeds and (v.name in given or not (v.overridable or is_optional(v)))
    ]
    arrays = {name: _as_onnx_strings(data) for name, data in given.items() if name not in feeds}
    feeds.update(zip((value.name for value in checked), checked_inputs(checked, arrays), strict=True))
    return {name: data for name, data in feeds.items() if data is not None}


def is_optional(value: Value) -> bool:
    return value.origin is not None and value.origin.type.HasField("optional_type")


def _is_tensor(value: Value) -> bool:
    return value.origin is None or value.origin.type.HasField("tensor_type")


def _as_onnx_strings(data: Any) -> Any:
    """An .npz holds strings at a fixed width, and ONNX as objects."""
    return (
        data.astype(str).astype(object) if isinstance(data, np.ndarray) and data.dtype.kind in "SU" else data
    )


def check_named_dimensions(inputs: Sequence[Value], feeds: Mapping[str, Any]) -> None:
    """Passes rely on dimensions of one name being equal, as the standard says they are."""
    first: dict[str, tuple[Value, int]] = {}
    for value in inputs:
        for dim, size in zip(
            value.meta.shape or (), getattr(feeds.get(value.name), "shape", ()), strict=False
        ):
            if isinstance(dim, str) and first.setdefault(dim, (value, size))[1] != size:
                other, expected = first[dim]
                raise InputError(
                    f"dimension {dim!r} is {expected} in input {other.name!r}, but {size} in {value.name!r}"
                )
