"""Checks a caller's arrays against a graph's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdef.errors import InputError
from opdef.graph.ir import Value
from opdef.graph.meta import Array, MetaTensor
from opdef.infermeta.dims import unknown
from opdef.infermeta.support import sizes_are_hints


def checked_inputs(inputs: Sequence[Value], given: Mapping[str, Any]) -> list[Array]:
    """One read-only array for each input. A dynamic dimension takes any size."""
    names = {value.name for value in inputs}
    faults = [f"it has no input named {name!r}" for name in given if name not in names]
    faults += [f"input {value.name!r} is missing" for value in inputs if value.name not in given]
    if faults:
        wanted = ", ".join(f"{value.name!r} {value.meta}" for value in inputs) or "no inputs"
        raise InputError(f"{'; '.join(faults)}; the model takes {wanted}")
    arrays = []
    for value in inputs:
        try:
            array = np.asarray(given[value.name])
        except (ValueError, TypeError) as error:
            raise InputError(f"input {value.name!r} is not an array: {error}") from None
        array = array.astype(array.dtype.newbyteorder("="), copy=False).view()
        array.flags.writeable = False
        meta, sized = MetaTensor.of(array), not sizes_are_hints(value)
        if meta.conflicts(MetaTensor(value.meta.shape if sized else unknown(value.meta.rank))):
            faults.append(_difference(value, meta, "the wrong shape"))
        elif meta.conflicts(MetaTensor(None, value.meta.dtype)):
            faults.append(_difference(value, meta, "the wrong dtype"))
        arrays.append(array)
    if faults:
        raise InputError("; ".join(faults))
    return arrays


def undeclared_sizes(inputs: Sequence[Value], arrays: Sequence[Array]) -> list[str]:
    """A line for each input that was let in at other sizes than its file declares."""
    metas = [(v, MetaTensor.of(array)) for v, array in zip(inputs, arrays, strict=True) if sizes_are_hints(v)]
    return [_difference(value, meta, "another shape") for value, meta in metas if meta.conflicts(value.meta)]


def detached(inputs: Sequence[Value]) -> list[Value]:
    """Twins of a graph's inputs, which do not keep the graph and its weights alive."""
    twins = [Value(value.name, value.meta, origin=value.origin) for value in inputs]
    for twin, value in zip(twins, inputs, strict=True):
        twin.overridable = value.overridable
    return twins


def _difference(value: Value, given: MetaTensor, what: str) -> str:
    return f"input {value.name!r} has {what}: it is {given}, and the model declares {value.meta}"
