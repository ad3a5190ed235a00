"""What schemas leave out, from `compat/<dialect>.facts.toml` and a user's own `facts.toml`."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from opdef.registry.op import Legal
from opdef.registry.schema import KINDS, History, Key
from opdef.registry.text import FileError, did_you_mean, read_toml
from opdef.registry.traits import TRAITS, Trait

VERSION = 1

_LISTS = ("framework_wide", "annotations", "exempt", "declared_in_cpp", "side_effects")
# Each maps op names, separated by spaces and with * for any text, to a table by item name.
_TABLES = ("def", "extra", "legal", "inert", "random", "renamed")


class Facts:
    """Where two files, or two tables of one file, speak of the same item, the later wins."""

    def __init__(self, documents: Iterable[Mapping[str, Any]] = ()) -> None:
        self.documents = list(documents)
        self.framework_wide = frozenset(self._list("framework_wide"))
        self.annotations = frozenset(self._list("annotations"))
        self.declared_in_cpp = self._list("declared_in_cpp")
        self._exempt = self._list("exempt")
        self._side_effects = self._list("side_effects")
        self.newest = {op: v for document in self.documents for op, v in document.get("newest", {}).items()}
        self._tables = {
            name: _ByOp(pair for document in self.documents for pair in document.get(name, {}).items())
            for name in _TABLES
        }

    def extended(self, documents: Sequence[Mapping[str, Any]]) -> "Facts":
        return Facts([*self.documents, *documents]) if documents else self

    def _list(self, name: str) -> list[str]:
        return [
            word for document in self.documents for text in document.get(name, ()) for word in text.split()
        ]

    def is_exempt(self, op: str) -> bool:
        return matches(op, self._exempt)

    def has_side_effects(self, op: str) -> bool:
        return matches(op, self._side_effects)

    def random_unless(self, op: str) -> dict[str, Any] | None:
        """None if the op is never random."""
        if not self._tables["random"].find(op):
            return None
        return {name: _legal(v) if isinstance(v, dict) else v for name, v in self._get("random", op).items()}

    def traits(self, op: str) -> dict[Trait, frozenset[str]]:
        """Each trait of the op, with the input slots that it is about. Empty means all of them."""
        slots: dict[Any, frozenset[str]] = {}
        for entry in self._traits.find(op):
            for trait, slot in entry.items():
                slots[trait] = slots.get(trait, frozenset()) | frozenset(slot.split())
        return slots

    @cached_property
    def _traits(self) -> "_ByOp":
        entries = (
            (trait, *word.partition(":"))
            for document in self.documents
            for trait, text in document.get("traits", {}).items()
            for word in text.split()
        )
        return _ByOp((op, {trait: slot}) for trait, op, _, slot in entries)

    def legal(self, op: str) -> dict[str, Legal]:
        return {name: _legal(value) for name, value in self._get("legal", op).items()}

    def inert(self, op: str) -> dict[str, Any]:
        return self._get("inert", op)

    def renamed(self, op: str) -> dict[str, str]:
        """Old names, mapped to the names that replaced them."""
        return self._get("renamed", op)

    def must_be_def(self, op: History) -> dict[Key, str]:
        """The items that may look extra but are known to change results, with the reasons."""
        reasons = self._get("def", op.type)
        return {key: reason for key in op.items() if (reason := _reason(reasons, key))} if reasons else {}

    def why_extra(self, op: History, key: Key) -> str | None:
        """The evidence that an item cannot change an inference result. With none, it is def."""
        if _reason(self._get("def", op.type), key):
            return None
        if reason := _reason(self._get("extra", op.type), key):
            return reason
        item = op.items().get(key)
        if item is not None and item.extra:
            return "the schema flags it as extra"
        if key[0] == "attrs" and key[1] in self.framework_wide:
            return "framework-wide"
        if key[0] == "attrs" and key[1] in op.schemas[-1].hints:
            return "a run-time hint"
        if key[0] == "attrs" and key[1] in self.annotations:
            return "a note that no kernel reads"
        return None

    def _get(self, table: str, op: str) -> dict[str, Any]:
        return {name: value for found in self._tables[table].find(op) for name, value in found.items()}


class _ByOp:
    """Tables under op names and patterns."""

    def __init__(self, tables: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        self._tables: list[Mapping[str, Any]] = []
        self._exact: dict[str, list[int]] = {}
        self._patterns: list[tuple[str, int]] = []
        for index, (ops, table) in enumerate(tables):
            self._tables.append(table)
            for op in ops.split():
                if "*" in op:
                    self._patterns.append((op, index))
                else:
                    self._exact.setdefault(op, []).append(index)

    def find(self, op: str) -> list[Mapping[str, Any]]:
        found = self._exact.get(op, []) + [i for pattern, i in self._patterns if fnmatchcase(op, pattern)]
        return [self._tables[index] for index in sorted(found)]


def matches(op: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(op, pattern) if "*" in pattern else op == pattern for pattern in patterns)


def _reason(reasons: Mapping[str, str], key: Key) -> str | None:
    return reasons.get(key[1]) or reasons.get(f"{key[0]}:{key[1]}")


def _legal(value: list[Any] | dict[str, float]) -> Legal:
    return Legal(tuple(value)) if isinstance(value, list) else Legal((), value.get("min"), value.get("max"))


def read_facts(path: Path) -> dict[str, Any]:
    document = read_toml(path)
    if document.pop("version", None) != VERSION:
        raise FileError(path, f"a facts file starts with `version = {VERSION}`")
    for name, value in document.items():
        if name in _LISTS:
            if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
                raise FileError(path, f"{name} must be a list of strings")
        elif name == "newest":
            if not isinstance(value, dict) or not all(type(version) is int for version in value.values()):
                raise FileError(path, "newest must hold an integer for each op")
        elif name == "traits":
            if not isinstance(value, dict) or not all(isinstance(ops, str) for ops in value.values()):
                raise FileError(path, "traits must hold a string of op names for each trait")
            if unknown := next((trait for trait in value if trait not in TRAITS), None):
                raise FileError(path, f"unknown trait {unknown!r}{did_you_mean(unknown, TRAITS)}")
        elif name not in _TABLES:
            raise FileError(path, f"unknown key {name!r}{did_you_mean(name, _LISTS + _TABLES)}")
        elif not isinstance(value, dict) or not all(isinstance(table, dict) for table in value.values()):
            raise FileError(path, f"{name} must hold a table for each op")
        else:
            for ops, table in value.items():
                for item, fact in table.items():
                    if expected := _expected(name, item, fact):
                        raise FileError(path, f"{name}.{ops!r}.{item} must be {expected}")
    return document


def _expected(table: str, item: str, fact: Any) -> str | None:
    """What a malformed fact should have been."""
    if table == "legal" or (table == "random" and isinstance(fact, dict)):
        bounds = isinstance(fact, dict) and fact.keys() <= {"min", "max"}
        if isinstance(fact, list) or (bounds and all(type(bound) in (int, float) for bound in fact.values())):
            return None
        return "a list of values, or {min = ..., max = ...}"
    if table in ("def", "extra", "renamed") and not (isinstance(fact, str) and fact):
        return "a string"
    if ":" in item and item.partition(":")[0] not in KINDS:
        return "named NAME, inputs:NAME, outputs:NAME or attrs:NAME"
    return None
