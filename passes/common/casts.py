"""Which conversions between dtypes lose nothing."""

import numpy as np

from opdef.rewrite import Value


def same_dtype(a: Value, b: Value) -> bool:
    return a.meta.dtype is not None and b.meta.dtype is not None and a.meta.dtype == b.meta.dtype


def is_lossless(source: Value, result: Value) -> bool:
    """Whether the dtype of `result` has every value that the dtype of `source` has."""
    old, new = source.meta.dtype, result.meta.dtype
    if old is None or new is None or old.kind not in "biuf" or new.kind not in "biuf":
        return False
    # NumPy calls int64 to float64 safe, though it rounds.
    return bool(np.can_cast(old, new)) and (
        old.kind == new.kind or old.kind == "b" or old.itemsize < new.itemsize
    )
