"""Computing nodes whose inputs are all constant, within bounds, and without risk to this process."""

from collections.abc import Sequence

from opdef.graph.dialect import dialect_of
from opdef.graph.ir import Model, Node, Value, reads
from opdef.graph.meta import Array
from opdef.runtime.engine import find_engine
from opdef.runtime.executor import OpdefEngine

# What a fold may use however small it is, and what it gets for each byte of its tensors.
_SECONDS, _SECONDS_PER_BYTE = 2.0, 2e-8
_MEMORY, _MEMORY_PER_BYTE = 512 << 20, 8


def evaluate(node: Node, model: Model) -> list[Array | None]:
    """The outputs of a node whose inputs are all constant; None for one that no kernel computes."""
    return evaluate_nodes([node], node.output_values, model)


def evaluate_nodes(
    nodes: Sequence[Node], outputs: Sequence[Value], model: Model, *, seconds: float = _SECONDS
) -> list[Array | None]:
    """The `outputs` of nodes, in running order, that read only constants and each other.

    They run together, so float16 values between them are as exact as in a run of the whole model.
    Raises Aborted if that crashes, or takes too much memory or more than about `seconds` of CPU time.
    """
    size = sum(value.meta.nbytes for node in nodes for value in (*reads(node), *node.output_values))
    engine = find_engine(
        dialect_of(model),
        isolated=True,
        cpu_seconds=seconds + size * _SECONDS_PER_BYTE,
        memory=_MEMORY + size * _MEMORY_PER_BYTE,
    )
    if not isinstance(engine, OpdefEngine):
        engine = OpdefEngine(**vars(engine))
    return engine.evaluate(model, nodes, outputs)
