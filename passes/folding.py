"""Computing at optimisation time what depends on constants alone, in any dialect."""

from typing import Any

import numpy as np

from opdef.graph import Node
from opdef.rewrite import AnyOp, Builder, Match, Pass, Refuse, Value, Where, rule

# A node that was left alone, for its size or its precision, may still fold together with those after it.
MAX_CHAIN = 32
MAX_CHAIN_BYTES = 64 << 20  # in the tensors between its nodes

SHORT_FLOATS = ("float16", "bfloat16")

repeatable = AnyOp()


def _chain(node: Node, known: dict[Any, Any], depth: int = 0) -> list[Node] | None:
    """The nodes that compute this one from constants, in running order. None if it needs more than that."""
    if node.blocks or any(value.pinned for value in node.output_values):
        return None
    # Engines look for the quantising ops to choose integer kernels, so folding one undoes the quantisation.
    if node.has("quantize", "dequantize"):
        return None
    # How long strings are is known only once they are computed, so no chain can be bounded in advance.
    if depth and any(value.meta.dtype == object for value in node.output_values):
        return None
    chain: dict[Node, None] = {}
    for value in node.input_values:
        source = value.producer
        if value.is_const or source in chain:
            continue
        if source is None or source in known or depth == MAX_CHAIN or source.graph is not node.graph:
            return None
        earlier = _chain(source, known, depth + 1)
        if earlier is None or len(earlier) + len(chain) >= MAX_CHAIN or not repeatable.judge(source):
            known[source] = None
            return None
        chain |= dict.fromkeys(earlier)
    return [*chain, node]


def _is_foldable(m: Match) -> bool:
    node = m.root.node
    # An output needs a node of its own, so folding the node that makes one from nothing gains nothing.
    gainless = not node.inputs and any(value.is_output for value in node.output_values)
    m.memo["chain"] = chain = None if m.weights_fixed or gainless else _chain(node, m.memo)
    if chain is None:
        return False
    # An engine may keep a short float in 32 bits from op to op, so such a chain folds at its end.
    users = [user for value in node.output_values for user in value.users]
    return not (
        _is_short_arithmetic(m)
        and all(user is not user.graph.result and _chain(user, m.memo) for user in users)
    )


def _is_short_arithmetic(m: Match) -> bool:
    def computes(node: Node) -> bool:
        return not node.has("layout") and any("float" in str(one.meta.dtype) for one in node.input_values)

    is_short = any(str(value.meta.dtype) in SHORT_FLOATS for value in m.root.node.output_values)
    return is_short and any(map(computes, m.memo["chain"]))


def _rounds(m: Match) -> bool:
    """An engine packs the stored weights of a product in advance, and then sums in another order."""
    node = m.root.node
    floats = (value for value in node.output_values if "float" in str(value.meta.dtype))
    feeds_product = any(user.has("product", "convolution") for value in floats for user in value.users)
    return _is_short_arithmetic(m) or (feeds_product and not _holds_its_result(node))


def _bytes(values: list[Value]) -> int:
    return sum(value.meta.nbytes for value in values)


def _results(nodes: list[Node]) -> list[Value]:
    return [value for node in nodes for value in node.output_values if value.users]


def _holds_its_result(node: Node) -> bool:
    """As a Constant does, but not an op that fills a shape with one number."""
    size = sum(value.meta.size or 0 for value in node.output_values)
    return node.has("constant") and not node.inputs and size <= sum(map(np.size, node.attrs.values()))


def _has_known_sizes(m: Match) -> bool:
    computed = _results([node for node in m.memo["chain"] if not _holds_its_result(node)])
    return all(value.meta.size is not None and value.meta.dtype is not None for value in computed)


@rule(
    repeatable,
    Where("the size of the result is known before it is computed", _has_known_sizes),
    Where(
        f"the tensors on the way take at most {MAX_CHAIN_BYTES >> 20} MiB",
        lambda m: _bytes(_results(m.memo["chain"][:-1])) <= MAX_CHAIN_BYTES,
    ),
    when=_is_foldable,
    rounds=_rounds,
)
def fold_constants(m: Match, new: Builder) -> dict[Value, Value]:
    *earlier, last = chain = m.memo["chain"]
    if not _holds_its_result(last):
        read = {value for node in chain for value in node.input_values if value.is_const}
        freed = [value for value in read if all(user in chain for user in value.users)]
        new.reserve(_bytes(_results([last])) - _bytes(freed))
    arrays = new.evaluate(m.root, after=earlier)
    if _is_short_arithmetic(m) and not all(np.isfinite(array).all() for array in arrays.values()):
        raise Refuse("the result overflows its short format, though an engine may hold it in a longer one")
    return {value: new.const(array) for value, array in arrays.items()}


PASS = Pass("fold_constants", [fold_constants], "Compute nodes whose inputs are all constant.")
