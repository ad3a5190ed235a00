"""Arithmetic and checks on dimensions that may be unknown or symbolic."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from opdef.graph.meta import Dim, MetaTensor, Shape
from opdef.graph.paddle.dtypes import DTYPES
from opdef.infermeta.enforce import InvalidArgument, enforce, enforce_one_of

# A list attribute that arrives at run time can have unknown elements, or be unknown as a whole.
Ints = Sequence[int | None] | None
DType = np.dtype[Any] | None


def dtype_of(code: int) -> np.dtype[Any]:
    enforce(code in DTYPES, f"dtype is {code}, which is not the code of an element type")
    return DTYPES[code]


def known(values: Ints) -> list[int] | None:
    """The list, if every element is known."""
    return None if values is None or None in values else [value for value in values if value is not None]


def unknown(rank: int | None) -> Shape | None:
    return None if rank is None else (None,) * rank


def ranked(x: MetaTensor, rank: int, name: str) -> Shape:
    """The shape of a tensor that must have this rank."""
    if x.shape is None:
        return (None,) * rank
    if len(x.shape) != rank:
        raise InvalidArgument(f"{name} must have rank {rank}, but is {x}")
    return x.shape


def same(a: Dim, b: Dim, what: str) -> Dim:
    """The better known of two dimensions that must be equal."""
    if isinstance(a, int):
        if isinstance(b, int) and a != b:
            raise InvalidArgument(f"{what} must be equal, but are {a} and {b}")
        return a
    return a if b is None else b


def product(dims: Iterable[Dim]) -> Dim:
    factors = [dim for dim in dims if dim != 1]
    sizes = [dim for dim in factors if isinstance(dim, int)]
    if len(sizes) == len(factors) or 0 in sizes:
        return math.prod(sizes)
    return factors[0] if len(factors) == 1 else None


def total(dims: Iterable[Dim]) -> Dim:
    terms = [dim for dim in dims if dim != 0]
    sizes = [dim for dim in terms if isinstance(dim, int)]
    if len(sizes) == len(terms):
        return sum(sizes)
    return terms[0] if len(terms) == 1 else None


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """The shape with one dimension replaced by any number of others."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def broadcast(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None:
        return None
    if a == b:
        return a
    dims = []
    for p, q in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if p == q or q == 1:
            dims.append(p)
        elif p == 1:
            dims.append(q)
        elif isinstance(p, int) and isinstance(q, int):
            raise InvalidArgument(f"shapes {list(a)} and {list(b)} do not broadcast")
        else:
            dims.append(p if isinstance(p, int) else q if isinstance(q, int) else None)
    return tuple(reversed(dims))


def join(a: MetaTensor, b: MetaTensor) -> MetaTensor:
    """What is true of a tensor that may be either."""
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = [p if p == q else None for p, q in zip(a.shape, b.shape, strict=True)]
    return MetaTensor(
        shape, a.dtype if a.dtype is not None and b.dtype is not None and a.dtype == b.dtype else None
    )


def common_dtype(*tensors: MetaTensor | None) -> DType:
    """The dtype of tensors that must all have the same one."""
    dtypes = {x.dtype for x in tensors if x is not None and x.dtype is not None}
    if len(dtypes) > 1:
        raise InvalidArgument(
            f"its inputs must have one dtype, but have {' and '.join(sorted(map(str, dtypes)))}"
        )
    return dtypes.pop() if dtypes else None


def channels_last(layout: str, name: str = "data_format") -> bool:
    last = ("NHWC", "NDHWC")
    enforce_one_of(name, layout, ("NCHW", "NCDHW", "AnyLayout", *last))
    return layout in last
