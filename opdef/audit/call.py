"""One run of one op, as plain data."""

import re
import zlib
from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.draws import MIXED, draw
from opdef.graph.meta import Array
from opdef.registry import Key

# An item's value in a call: an attribute's own, a list of tensor specs for an input, or a count of tensors
# for an output. An item that is left out has no entry.
Items = dict[Key, Any]

_SPEC = re.compile(r"(?P<dtype>\w+)(?P<unit>\+)?\[(?P<shape>[\d,]*)\](=(?P<values>\S+))?(?P<lod> lod)?")
_DTYPES = {"f": "float32", "d": "float64", "i": "int32", "l": "int64", "b": "bool", "c": "complex64"}
_STYLE = MIXED._replace(spread=2.0)


class Call(NamedTuple):
    op: str
    items: Items

    def with_item(self, key: Key, value: Any) -> "Call":
        """None leaves the item out."""
        items = self.items | {key: value}
        return Call(self.op, {other: given for other, given in items.items() if given is not None})


def tensor(spec: str, name: str) -> tuple[Array, bool]:
    """A spec's array, and whether it holds two sequences. starts.toml gives the notation."""
    parts = _SPEC.fullmatch(spec)
    assert parts, spec
    dtype = np.dtype(_DTYPES.get(parts["dtype"], parts["dtype"]))
    shape = [int(size) for size in parts["shape"].split(",") if size]
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if parts["values"]:
        array = np.resize([float(value) for value in parts["values"].split(",")], shape)
    elif dtype.kind in "biu":
        array = draw(shape, bool, _STYLE, random)  # 0 and 1 are valid as indices too
    elif parts["unit"]:
        array = random.uniform(0.1, 0.9, shape)
    else:
        array = draw(shape, dtype, _STYLE, random)
    return np.asarray(array, dtype), bool(parts["lod"])
