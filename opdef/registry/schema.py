"""What a framework declares about an op, before anyone has sorted it into def and extra."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Kind = Literal["inputs", "outputs", "attrs"]
KINDS: tuple[Kind, ...] = ("inputs", "outputs", "attrs")
NOUNS: Mapping[Kind, str] = {"inputs": "input", "outputs": "output", "attrs": "attribute"}

# An ONNX name can be an attribute in one version and an input in another, so the kind is part of the key.
Key = tuple[Kind, str]


class Item(NamedTuple):
    """One input, output or attribute."""

    kind: Kind
    name: str
    type: str = ""  # for an attribute, the name of an `OpDef.AttrType`
    optional: bool = False  # a node may leave it out
    variadic: bool = False  # the slot holds a list of tensors
    extra: bool = False  # the framework's own flag
    default: Any = None  # in the form of `Node.attrs`; None where the schema has none
    dtypes: tuple[str, ...] = ()  # NumPy names of the element types allowed; empty where not stated

    @property
    def key(self) -> Key:
        return (self.kind, self.name)


class Schema(NamedTuple):
    """One version of one op."""

    since: int  # the first ONNX opset with this form; 0 for Paddle
    items: Mapping[Key, Item]  # inputs and outputs stand in positional order
    hints: Mapping[str, Any]  # run-time attributes that models carry beyond `items`, with their defaults
    deprecated: bool = False

    def names(self, kind: Kind) -> list[str]:
        return [name for item_kind, name in self.items if item_kind == kind]


class History(NamedTuple):
    """Every version of one op that a snapshot knows."""

    domain: str
    type: str
    schemas: tuple[Schema, ...]  # oldest first
    newest: int  # the last Paddle op version, or ONNX opset, that the source knew

    def items(self) -> Mapping[Key, Item]:
        """The union over all versions, each item in its latest form."""
        if len(self.schemas) == 1:
            return self.schemas[0].items
        union: dict[Key, Item] = {}
        for schema in reversed(self.schemas):
            union |= {key: item for key, item in schema.items.items() if key not in union}
        return union


def describe(key: Key) -> str:
    """An item as messages name it: `attribute 'axis'`."""
    return f"{NOUNS[key[0]]} {key[1]!r}"
