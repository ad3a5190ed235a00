"""Constraints that the guards of both dialects use."""

from dataclasses import dataclass
from typing import Any

from opdef.passes.common.layout import broadcasts_into
from opdef.rewrite import FLOATS, Const, Constraint, Context, Satisfies, Trigger, Value

# Folding constants together in 16 bits rounds enough to show in the result.
WIDE = ("float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")

# An op with a run-time operand here is another pattern, not a near miss.
CONSTANT = Trigger(Const())
SINGLE = Const() & Satisfies("a single number", lambda value: value.meta.size == 1)
VECTOR = Const(rank=1, dtype=FLOATS)
RANKED = Satisfies("a tensor of known rank", lambda x: isinstance(x, Value) and x.meta.rank is not None)
ALONE = Trigger(Satisfies("one tensor", lambda values: isinstance(values, tuple) and len(values) == 1))


@dataclass(frozen=True)
class BroadcastsInto(Constraint):
    """An operand that, in every run, leaves the shape of the node's input `slot` as it is."""

    slot: str

    def accepts(self, actual: Any, context: Context) -> bool:
        others = context.view.inputs.get(self.slot, ()) if context.view else ()
        if not isinstance(actual, Value) or len(others) != 1:
            return False
        return broadcasts_into(actual.meta.shape, others[0].meta.shape)

    def found(self, actual: Any, context: Context) -> str:
        return str(actual.meta) if isinstance(actual, Value) else super().found(actual, context)

    def __str__(self) -> str:
        return f"a tensor that does not grow {self.slot} by broadcasting"
