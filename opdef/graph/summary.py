"""The sizes of a model's stored tensors and files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opdef.graph.ir import Model
from opdef.graph.meta import MetaTensor
from opdef.graph.weights import byte_size


@dataclass(frozen=True)
class Tensors:
    """The tensors that a model stores: its weights, and the arrays in its nodes' attributes."""

    elements: Counter[str]  # by dtype
    bytes: int


def stored(model: Model) -> Tensors:
    """Reads nothing from disk. Weights whose file is absent count as their graph declares them."""
    elements: Counter[str] = Counter()
    total = 0
    for meta, size in _tensors(model):
        is_text = meta.dtype is not None and meta.dtype.kind in "OSU"
        elements["string" if is_text else str(meta.dtype)] += meta.size or 0
        total += size
    return Tensors(elements, total)


def weight_bytes(model: Model) -> int:
    return stored(model).bytes


def file_bytes(model: Model) -> int | None:
    """The size of the files that a model was loaded from, as they are now. None if it has none."""
    if model.path is None:
        return None
    try:
        return sum(path.stat().st_size for path in (model.path, *model.data_files))
    except OSError:
        return None


def _tensors(model: Model) -> Iterator[tuple[MetaTensor, int]]:
    for part in (model, *model.functions.values()):
        for value in part.graph.all_weights():
            meta = value.meta
            if value.weight is not None:
                # An input that has a default may be declared with dynamic sizes.
                yield MetaTensor.of(value.weight.array) if meta.size is None else meta, value.weight.nbytes
            elif meta.dtype is not None:
                yield meta, meta.nbytes
    for node in model.all_nodes():
        for attribute in node.attrs.values():
            if isinstance(attribute, np.ndarray):
                yield MetaTensor.of(attribute), byte_size(attribute)
