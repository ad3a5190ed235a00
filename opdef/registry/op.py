"""An op as guards, kernels and the prober see it: its schemas, its def items and its legal values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opdef.registry.schema import Item, Key, Schema
from opdef.registry.traits import Trait

PADDLE = "paddle"
PIR = "pir"  # Paddle ops that only the PIR format has
ONNX = "ai.onnx"


class Legal(NamedTuple):
    """The values that an attribute, or each element of a list attribute, may take."""

    choices: tuple[Any, ...] = ()
    minimum: float | None = None
    maximum: float | None = None

    def allows(self, value: Any) -> bool:
        if isinstance(value, list):
            return all(map(self.allows, value))
        if self.choices:
            return value in self.choices
        above = self.minimum is None or value >= self.minimum
        return above and (self.maximum is None or value <= self.maximum)

    def __str__(self) -> str:
        if self.choices:
            return "one of " + ", ".join(map(repr, self.choices))
        bounds = (("at least", self.minimum), ("at most", self.maximum))
        return " and ".join(f"{word} {bound}" for word, bound in bounds if bound is not None)


@dataclass(frozen=True, eq=False)
class Op:
    """An op with no OpDef file has every item in def, but for those that its schema flags as extra."""

    domain: str  # PADDLE, PIR, or an ONNX domain
    type: str
    schemas: tuple[Schema, ...]  # oldest first
    newest: int  # the last Paddle op version, or ONNX opset, that the snapshot knows
    def_items: tuple[Key, ...]
    extra_items: frozenset[Key]  # with the framework-wide attributes and the schema's hints, unless def
    legal: Mapping[str, Legal] = field(default_factory=dict)
    # Attributes that are harmless at this one value only, such as a retired `fuse_relu` at False.
    inert: Mapping[str, Any] = field(default_factory=dict)
    # Each item that has other spellings in other versions, mapped to all of its spellings.
    synonyms: Mapping[Key, tuple[Key, ...]] = field(default_factory=dict)
    random: bool = False
    # A random op is deterministic when one of these items has (or, if absent, is taken to have) this value.
    random_unless: Mapping[str, Any] = field(default_factory=dict)
    side_effects: bool = False  # it prints, communicates, or changes state, so an unused result still matters
    # Each trait, with the input slots that it is about. Empty means all of them.
    traits: Mapping[Trait, frozenset[str]] = field(default_factory=dict)

    def schema(self, version: int | None = None) -> Schema | None:
        """The form at `version` (None: the latest). None if the op is not in it, or it is too new to know."""
        if version is None:
            return self.schemas[-1]
        if version <= self.newest:
            for schema in self.schemas[::-1]:
                if schema.since <= version:
                    return schema
        return None

    def spellings(self, key: Key) -> tuple[Key, ...]:
        return self.synonyms.get(key, (key,))

    def locate(self, key: Key, schema: Schema) -> Item | None:
        """The item that `key` means in one version, under whichever kind and name it has there."""
        if key in schema.items:
            return schema.items[key]
        return next((schema.items[other] for other in self.spellings(key) if other in schema.items), None)
