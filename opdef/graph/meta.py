"""What is known of a tensor without computing it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

# A size, a name shared by dimensions that are equal at run time, or None when unknown.
Dim = int | str | None
Shape = tuple[Dim, ...]


@dataclass(frozen=True, slots=True, init=False)
class MetaTensor:
    """A shape and a dtype. Either is None when unknown; a dimension given as -1 becomes None."""

    shape: Shape | None
    dtype: np.dtype[Any] | None

    def __init__(self, shape: Shape | list[Any] | None = None, dtype: DTypeLike | None = None) -> None:
        if shape is not None:
            shape = tuple([None if dim == -1 else dim for dim in shape] if -1 in shape else shape)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", None if dtype is None else np.dtype(dtype))

    @classmethod
    def of(cls, array: Any) -> "MetaTensor":
        return cls(array.shape, array.dtype)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, if every dimension is known."""
        sizes = [dim for dim in self.shape or () if isinstance(dim, int)]
        return math.prod(sizes) if len(sizes) == self.rank else None

    @property
    def nbytes(self) -> int:
        """The bytes that it takes in memory, or 0 if its size or dtype is unknown."""
        return 0 if self.dtype is None else (self.size or 0) * self.dtype.itemsize

    def conflicts(self, other: "MetaTensor") -> bool:
        """Whether no tensor could fit both."""
        if self.dtype is not None and other.dtype is not None and self.dtype != other.dtype:
            return True
        if self.shape is None or other.shape is None or self.shape == other.shape:
            return False
        return len(self.shape) != len(other.shape) or any(
            isinstance(a, int) and isinstance(b, int) and a != b
            for a, b in zip(self.shape, other.shape, strict=True)
        )

    def refined(self, other: "MetaTensor") -> "MetaTensor":
        """This, with its gaps filled from `other`, which must not conflict with it."""
        if self == other:
            return self
        shape = other.shape if self.shape is None else self.shape
        if self.shape is not None and other.shape is not None:
            pairs = zip(self.shape, other.shape, strict=True)
            shape = tuple(b if a is None or isinstance(b, int) else a for a, b in pairs)
        return MetaTensor(shape, other.dtype if self.dtype is None else self.dtype)

    def __str__(self) -> str:
        dims = "..." if self.shape is None else ", ".join("?" if d is None else str(d) for d in self.shape)
        return f"{'?' if self.dtype is None else self.dtype}[{dims}]"


UNKNOWN = MetaTensor()
