"""The names that a model gives to the dynamic sizes of its inputs."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from opdef.graph import MetaTensor, Model


def size_names(model: Model) -> list[str]:
    dims = (dim for value in model.graph.inputs for dim in value.meta.shape or ())
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))


def contradicted(model: Model, input_sets: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names that stand for two different sizes in one set of inputs."""
    names: dict[str, None] = {}
    for arrays in input_sets:
        seen: dict[str, int] = {}
        for value in model.graph.inputs:
            given = getattr(arrays.get(value.name), "shape", ())
            for dim, size in zip(value.meta.shape or (), given, strict=False):
                if isinstance(dim, str) and seen.setdefault(dim, size) != size:
                    names[dim] = None
    return list(names)


def forget(model: Model, names: Collection[str]) -> None:
    """Leave the sizes of these names unnamed, all through the model."""
    for value in model.graph.values() if names else ():
        if shape := value.meta.shape:
            value.meta = MetaTensor([None if dim in names else dim for dim in shape], value.meta.dtype)
