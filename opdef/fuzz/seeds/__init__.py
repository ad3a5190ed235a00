"""Where seeds come from: written patterns, the registry, a rule's guards, and regions of whole models."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opdef.fuzz.adapter import Adapter
from opdef.fuzz.case import Seed
from opdef.fuzz.mutant import Mutant
from opdef.fuzz.seeds.sketch import Call, build, op_types, x

if TYPE_CHECKING:
    from opdef.fuzz.targets.base import Target


@dataclass(frozen=True)
class Written:
    """One of the adapter's patterns or models."""

    name: str

    def build(self, adapter: Adapter, target: "Target") -> Mutant:
        return build(adapter.patterns().get(self.name) or adapter.models()[self.name], adapter)


class _Copy:
    def build(self, adapter: Adapter, target: "Target") -> Mutant:
        return build(Call(adapter.dialect.copy_op.type, (x(2, 3),)), adapter)


SIMPLEST = Seed("one copy", _Copy())


def pattern_seeds(adapter: Adapter, roots: set[str] | None = None) -> list[Seed]:
    """So ordered that a slow target soon meets each common op, and each common pair of ops.

    With `roots`, only those that hold one of these op types.
    """
    unseen = {name: op_types(sketch, adapter) for name, sketch in adapter.patterns().items()}
    if roots is not None:
        unseen = {name: parts for name, parts in unseen.items() if any((root,) in parts for root in roots)}
    worth = Counter(part for parts in unseen.values() for part in parts)
    order = []
    while unseen:
        order.append(max(unseen, key=lambda name: sum(map(worth.__getitem__, unseen[name]))))
        seen = unseen.pop(order[-1])
        for parts in unseen.values():
            parts -= seen
    return [Seed(name, Written(name)) for name in order]
