"""Which items of an ONNX op are one thing under different names or kinds in different versions."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from opdef.registry.schema import History, Key


def find_synonyms(op: History, renamed: Mapping[str, str]) -> dict[Key, tuple[Key, ...]]:
    groups: dict[Key, tuple[Key, ...]] = {}
    for old, new in _candidates(op, renamed):
        group = tuple(dict.fromkeys(groups.get(new, (new,)) + groups.get(old, (old,))))
        if all(sum(key in schema.items for key in group) <= 1 for schema in op.schemas):
            groups |= dict.fromkeys(group, group)
    return {key: group for key, group in groups.items() if len(group) > 1}


def _candidates(op: History, renamed: Mapping[str, str]) -> Iterator[tuple[Key, Key]]:
    operands = [key for key in op.items() if key[0] != "outputs"]
    for old in operands:
        yield from ((old, new) for new in operands if new != old and new[1] in (old[1], renamed.get(old[1])))
    for before, after in pairwise(op.schemas):
        for kind in ("inputs", "outputs"):
            for old_name, new_name in zip(before.names(kind), after.names(kind), strict=False):
                if (kind, old_name) not in after.items and (kind, new_name) not in before.items:
                    yield (kind, old_name), (kind, new_name)
