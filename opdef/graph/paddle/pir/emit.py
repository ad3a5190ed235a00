"""The JSON of single ops, with ids numbered as Paddle numbers them."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from opdef.errors import UnsupportedError
from opdef.graph.ir import Value
from opdef.graph.meta import MetaTensor
from opdef.graph.paddle.dtypes import dtype_code
from opdef.graph.paddle.pir import syntax
from opdef.graph.paddle.pir.reader import ValueOrigin
from opdef.graph.paddle.pir.syntax import Json, encode

_NEW_PARAMETER: Json = {"#": "p", "A": [0, 1, 1, ""], "DA": [], "O": {}, "OA": [1, 1, 0], "QA": []}


class Ref(NamedTuple):
    id: int
    type: Json


def declared_type(value: Value) -> Json:
    return syntax.type_of(value.meta, value.origin.type if isinstance(value.origin, ValueOrigin) else None)


def _declaration(value: Value, *tags: str) -> Json | None:
    """The op that declared an input or a weight in the file."""
    op = value.origin.op if isinstance(value.origin, ValueOrigin) else None
    return op if op and op["#"] in tags else None


class Emitter:
    def __init__(self) -> None:
        self.ops: list[Json] = []  # of the block being written
        self._ids = count(1)

    def build(
        self,
        tag: str,
        attrs: dict[str, Json],
        operands: Sequence[Ref | None],
        types: list[Json],
        origin: Json | None,
    ) -> tuple[Json, list[Ref]]:
        results = [Ref(next(self._ids), type) for type in types]
        op = {"#": tag, "A": [], "I": [], "O": [], "OA": []} | (origin or {})
        if len(op["O"]) != len(results):  # OA has an entry for each result.
            op["OA"] = []
        op["#"], op["A"] = tag, syntax.named(attrs)
        op["I"] = [{"%": ref.id if ref else 0} for ref in operands]
        op["O"] = [{"%": ref.id, "TT": ref.type} for ref in results]
        return op, results

    def op(
        self,
        tag: str,
        attrs: dict[str, Json],
        operands: Sequence[Ref],
        types: list[Json],
        origin: Json | None = None,
    ) -> list[Ref]:
        attrs = (syntax.attributes_of(origin) if origin else {}) | attrs
        op, results = self.build(tag, attrs, operands, types, origin)
        self.ops.append(op)
        return results

    def parameter(self, value: Value) -> Ref:
        op = _declaration(value, "p") or _NEW_PARAMETER
        ref = Ref(next(self._ids), declared_type(value))
        self.ops.append(op | {"A": [*op["A"][:-1], value.name], "O": {"%": ref.id, "TT": ref.type}})
        return ref

    def data(self, value: Value) -> Ref:
        origin, type = _declaration(value, "1.data", "1.feed"), declared_type(value)
        attrs = {"name": encode(value.name)}
        if origin is None or (origin["#"] == "1.data" and type != value.origin.type):
            if value.meta.dtype is None:
                raise UnsupportedError(f"the input {value.name!r} has no dtype")
            attrs["shape"] = encode(type["D"][1], "intarray")
            attrs |= {"dtype": encode(dtype_code(value.meta.dtype), "dtype"), "place": syntax.ANYWHERE}
        return self.op(origin["#"] if origin else "1.data", attrs, [], [type], origin)[0]

    def copy(self, ref: Ref) -> Ref:
        return self.op("1.assign", {}, [ref], [ref.type])[0] if ref.type["#"] == syntax.TENSOR else ref

    def combine(self, refs: list[Ref]) -> Ref:
        return self.op("0.combine", {}, refs, [{"#": syntax.LIST, "D": [ref.type for ref in refs]}])[0]

    def parts(self, ref: Ref) -> list[Ref]:
        """The tensors of a list, or the one tensor."""
        return self.op("0.split", {}, [ref], ref.type["D"]) if ref.type["#"] == syntax.LIST else [ref]

    def constant(self, value: Any, form: str, single: bool) -> Ref:
        """A mutable operand. `single` makes a scalar float32."""
        value = np.asarray(value).tolist()
        if form == "intarray":
            items = value if isinstance(value, list) else [value]
            tag, meta = "1.full_int_array", MetaTensor([len(items)], "int64")
            attrs = {"value": encode(items, "i64[]")}
        elif isinstance(value, int | float):
            tag, meta = "1.full", MetaTensor([1], "float32" if single else np.asarray(value).dtype)
            attrs = {"shape": encode([1], "intarray"), "value": encode(value)}
        else:
            raise UnsupportedError(f"{value!r:.60} cannot be written as a PIR scalar")
        attrs |= {"dtype": encode(dtype_code(meta.dtype), "dtype"), "place": syntax.CPU}
        return self.op(tag, attrs, [], [syntax.type_of(meta)])[0]
