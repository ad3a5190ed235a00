"""Storing a matrix once where a model also holds its transpose, as a language model does its embeddings."""

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.constraints import RANKED
from opdef.passes.onnx.matmul import any_gemm
from opdef.rewrite import ANY, Builder, Const, Match, OneOf, OpCompat, Pass, Satisfies, Trigger, Value, rule

MIN_ELEMENTS = 1 << 14  # a smaller matrix is not worth one more node
BLOCK = 256  # rows that are compared at a time

MATRIX = Trigger(Const(rank=2) & Satisfies("a large matrix", lambda x: (x.meta.size or 0) >= MIN_ELEMENTS))


def _is_transpose(a: Array, b: Array) -> bool:
    """Bit for bit, and with no copy of either."""
    bits = f"u{a.itemsize}"
    blocks = [slice(1), *(slice(start, start + BLOCK) for start in range(0, len(a), BLOCK))]
    return all(np.array_equal(a[rows].view(bits), b[:, rows].view(bits).T) for rows in blocks)


def _first_line(data: Array) -> tuple[object, ...]:
    return (data.dtype, data.shape, data[0, :16].tobytes(), data[:16, 0].tobytes())


def _twin(m: Match, weights: Value) -> Value | None:
    """Another constant of the main graph that holds the transpose."""
    if "index" not in m.memo:
        matrices = (one for one in m.model.graph.weights if one.is_const and one.meta.rank == 2)
        large = (one for one in matrices if (one.meta.size or 0) >= MIN_ELEMENTS)
        m.memo["index"] = {_first_line(one.const): one for one in large if one.const is not None}
    data = weights.const
    if data is None or data.dtype.kind not in "biuf":
        return None
    twin: Value | None = m.memo["index"].get(_first_line(data.T))
    if twin is None or twin is weights or twin.const is None or not twin.users:
        return None
    if (weights, twin) not in m.memo:
        m.memo[weights, twin] = _is_transpose(data, twin.const)
    return twin if m.memo[weights, twin] else None


def _is_only_looked_up(table: Value) -> bool:
    return all(user.type == "Gather" and not user.attrs.get("axis") for user in table.users)


def _table_twin(m: Match) -> Value | None:
    table = m.root.input("data")
    twin = _twin(m, table) if _is_only_looked_up(table) else None
    return twin if twin and not _is_only_looked_up(twin) else None


lookup = OpCompat(
    "Gather",
    inputs={"data": MATRIX, "indices": RANKED},
    attrs={"axis": Trigger(OneOf(0))},
    outputs={"output": ANY},
)


@rule(lookup, when=_table_twin)
def gather_from_transposed_weight(m: Match, new: Builder) -> Value:
    """The few rows that are looked up are transposed, so the product keeps the layout that suits it."""
    columns = new.clone(m.root, data=_table_twin(m), axis=1)
    rank = m.root.input("indices").meta.rank or 0
    return new.op("Transpose", {"data": columns}, {"perm": [*range(1, rank + 1), 0]}) if rank else columns


def _factor_twin(m: Match) -> Value | None:
    return _twin(m, m.root.input("B")) if len(m.root.input("B").users) == 1 else None


@rule(any_gemm.add_input("B", MATRIX), when=_factor_twin, rounds=True)
def multiply_by_transposed_weight(m: Match, new: Builder) -> Value:
    return new.clone(m.root, B=_factor_twin(m), transB=1 - m.root.attr("transB"))


PASSES = (
    Pass(
        "tied_weights",
        [gather_from_transposed_weight, multiply_by_transposed_weight],
        "Store a matrix once where the model also holds its transpose.",
    ),
)
