"""What code that works in every dialect may ask of one. The built-in dialects are in `opdef.dialects`."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from opdef.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from opdef.files import Content
    from opdef.graph.conformance import Violation
    from opdef.graph.ir import Graph, Model, Node, Value
    from opdef.graph.meta import MetaTensor
    from opdef.registry import Op


class Dialect(ABC):
    """A family of ops, with its file formats, shape inference and engines."""

    name: ClassVar[str]
    title: ClassVar[str]  # its name in a sentence
    # The format that each file suffix holds. The first suffix of a format is the one that is written.
    formats: ClassVar[Mapping[str, str]]
    # The op that passes a tensor on unchanged.
    copy_op: ClassVar[UnaryOp]
    # Each engine that runs its models, by name, as `module:class`. The first is the default.
    engines: ClassVar[Mapping[str, str]] = {"opdef": "opdef.runtime.executor:OpdefEngine"}
    # The name of the engine whose results count as true.
    oracle: ClassVar[str] = "opdef"
    version_word: ClassVar[str] = "op version"
    boolean_attributes: ClassVar[bool] = True  # or else True is written as the integer 1
    # Whether an op with a body lists the outer values that the body uses among its own inputs.
    lists_captures: ClassVar[bool] = False
    # The class names of the in-memory messages that `from_proto` and `node_from_proto` take.
    model_message: ClassVar[str | None] = None
    node_message: ClassVar[str | None] = None
    # The modules that higher layers keep for this dialect: "passes", "sizes", "proof" and "fuzz".
    parts: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def owns(self, domain: str) -> bool:
        """Whether the ops of this domain belong in its models."""

    @abstractmethod
    def read(self, path: Path) -> Model: ...

    @abstractmethod
    def write(self, model: Model, path: Path) -> None: ...

    @abstractmethod
    def infer_node(self, node: Node, model: Model) -> list[MetaTensor]:
        """What is known of each output. Raises InputError if the node is ill-formed."""

    def infer_model(self, model: Model) -> None:
        for node in model.graph:
            for value, meta in zip(node.output_values, self.infer_node(node, model), strict=True):
                value.meta = meta

    def version_of(self, op: Op, model: Model) -> int | None:
        """The version at which a new node of this op would stand in the model; None if it cannot."""
        return model.versions.get(op.type, op.newest) if self.owns(op.domain) else None

    def oldest_version(self, domain: str) -> int:
        """The oldest version of an op that a guard accepts, unless the guard says otherwise."""
        return 0

    def contents(self, model: Model, path: Path) -> Mapping[Path, Content] | None:
        """What `write` would put in each file. With None, `write` is called in a scratch folder instead."""
        return None

    def file_faults(self, model: Model) -> Iterable[tuple[Node, Violation]]:
        """What stops the file from loading, beyond what breaks its OpDefs."""
        return ()

    def editable_blocks(self, node: Node) -> Iterable[Graph]:
        """The node's bodies in which a right rewrite cannot change what the engine computes."""
        return node.blocks.values()

    def fix_input(self, value: Value, meta: MetaTensor) -> None:
        """Declare that every run gives a model's input this shape."""
        value.meta = meta

    def declare_shapes(self, model: Model) -> None:  # noqa: B027
        """Make the file declare the shapes that inference has found, where the writer would not."""

    def advice(self, model: Model, format: str) -> list[str]:
        """What a user should know before running an optimised model that is saved in this format."""
        return []

    def engine_has(self, node: Node) -> bool:
        """Whether its engine registers this op, though the registry lacks it."""
        return False

    def is_model(self, path: Path) -> bool:
        """Whether a file that was found in a folder is the graph file of one of its models."""
        return path.suffix.lower() in self.formats

    def from_proto(self, proto: Any) -> Model:
        raise UnsupportedError(f"{self.title} models are read only from files")

    def node_from_proto(self, proto: Any, version: int | None) -> Node:
        raise UnsupportedError(f"{self.title} nodes are read only as part of a model")

    def part(self, name: str) -> Any:
        """The module in `parts`, or None if the dialect has none."""
        return importlib.import_module(self.parts[name]) if name in self.parts else None


class UnaryOp(NamedTuple):
    """An op with one input slot and one output slot."""

    domain: str
    type: str
    input: str
    output: str


_DIALECTS: dict[str, Dialect] = {}


def register_dialect(dialect: Dialect) -> None:
    """Make a dialect known to `load`, `optimize`, `verify` and `probe`."""
    _DIALECTS[dialect.name] = dialect
    dialect_of_format.cache_clear()
    dialect_of_domain.cache_clear()


def all_dialects() -> list[Dialect]:
    """The newest first, so that a user's dialect can claim a domain that ONNX would accept."""
    importlib.import_module("opdef.dialects")  # the built-in ones register like any other
    return list(reversed(_DIALECTS.values()))


def find_dialect(name: str) -> Dialect:
    known = {dialect.name: dialect for dialect in all_dialects()}
    if name not in known:
        raise InputError(f"dialect is {name!r}; it must be {' or '.join(map(repr, sorted(known)))}")
    return known[name]


def dialect_of(model: Model) -> Dialect:
    return dialect_of_format(model.format)


@cache
def dialect_of_format(format: str) -> Dialect:
    for dialect in all_dialects():
        if format in dialect.formats.values():
            return dialect
    raise InputError(f"no dialect has the format {format!r}")


@cache
def dialect_of_domain(domain: str) -> Dialect:
    return next(dialect for dialect in all_dialects() if dialect.owns(domain))
