"""A float32 model computed in float64, which tells its rounding errors from its real results."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opdef.graph import MetaTensor, Model, Weight
from opdef.runtime.extract import extract


def in_float64(model: Model) -> Model:
    """A copy of an inferred model. An engine refuses it if some op still gives float32, as a cast may."""
    # What is extracted no longer has the types that the file declares.
    model = replace(extract(model, model.graph, model.graph.outputs), output_names=list(model.output_names))
    for graph in model.graph.graphs():
        for node in [node for node in graph if node.has("constant")]:
            node.attrs = {name: lengthened(held) for name, held in node.attrs.items()}
    for value in list(model.graph.values()):
        if value.meta.dtype == np.float32:
            value.meta, value.origin = MetaTensor(value.meta.shape, np.dtype(np.float64)), None
            if value.weight:
                value.weight = Weight(partial(lengthened, value.weight.array))
    return model


def lengthened(array: Any) -> Any:
    return array.astype(np.float64) if isinstance(array, np.ndarray) and array.dtype == np.float32 else array
