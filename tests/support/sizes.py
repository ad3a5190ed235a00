"""Holds symbolic sizes against what an engine really computes."""

import numpy as np

from opdef.infermeta.polynomial import as_atom, bounds, evaluate, symbols
from opdef.infermeta.sizes import Sizes


def check_run(sizes: Sizes, arrays):
    """Assert what is claimed of each top-level value in `arrays`, by name. Returns how many were in full.

    A fresh symbol takes its value from the first place where it stands alone.
    """
    known, complete = {}, 0
    graph = sizes.model.graph
    for value in [*graph.inputs, *(value for node in graph for value in node.output_values)]:
        tensor, array = sizes[value], arrays.get(value.name)
        if not isinstance(array, np.ndarray) or tensor.shape is None:
            continue
        said = f"{value.producer} gave {array.dtype}{list(array.shape)}, not {tensor}"
        assert array.ndim == tensor.rank, said
        assert tensor.dtype is None or tensor.dtype == array.dtype, said
        pairs = list(zip(tensor.shape, array.shape, strict=True))
        is_open = not symbols(*tensor.shape) <= known.keys()
        if tensor.values is not None:
            said += f", holding {array.ravel().tolist()}"
            assert len(tensor.values) == array.size, said
            pairs += zip(tensor.values, map(int, array.ravel().tolist()), strict=True)
        if tensor.span is not None and array.size:
            pairs += zip(tensor.span, (int(array.min()), int(array.max())), strict=True)
        if tensor.floats is not None:
            np.testing.assert_array_equal(tensor.array, array)
        for size, number in pairs:
            if (atom := as_atom(size)) and not atom.function:
                known.setdefault(atom, number)
            if symbols(size) <= known.keys():
                assert evaluate(size, dict(known)) == number, said
            assert bounds(size)[0] <= number <= bounds(size)[1], said
        complete += not is_open and value.producer is not None
    return complete
