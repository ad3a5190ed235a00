"""The table that the Paddle rules fill, and how they read a setting that may arrive as a tensor."""

from collections.abc import Sequence
from typing import Any

from opdef.equivalence.proof.builder import check, scalar_in, sizes_in
from opdef.equivalence.proof.rules import Rules
from opdef.equivalence.proof.terms import Tensor
from opdef.infermeta.polynomial import Size
from opdef.registry import PADDLE

# The dtypes for which Paddle has CPU kernels, as NumPy's letters.
NUMBERS = "ilfd"
FLOATS = "fd"

Setting = Tensor | Sequence[Tensor] | Sequence[int] | None

rule = Rules(PADDLE, "?" + NUMBERS)


def integers(*sources: Setting) -> list[Size]:
    """A list from the first source that the node has: a tensor, a tensor for each entry, or an attribute."""
    source: Any = next((one for one in sources if one is not None), ())
    if isinstance(source, Tensor) or not any(isinstance(one, Tensor) for one in source):
        return sizes_in(source, (0, 1))
    entries = [sizes_in(one, (0, 1)) for one in source]
    check(all(len(entry) == 1 for entry in entries))
    return [entry[0] for entry in entries]


def number(*sources: Any) -> Any:
    """One number, from the first source that the node has."""
    source: Any = next((one for one in sources if one is not None), None)
    check(isinstance(source, Tensor | int | float))
    return scalar_in(source)
