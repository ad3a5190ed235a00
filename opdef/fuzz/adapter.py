"""What the prober needs of a dialect, beyond the `Dialect` itself.

This class serves any dialect from the registry alone. A dialect's `fuzz` part may give a subclass,
under the name `ADAPTER`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from opdef.fuzz.case import Arrays, Edit, Mode, Rejected
from opdef.fuzz.stored import Stored
from opdef.graph import Graph, Model, Node, Value
from opdef.graph.conformance import model_violations
from opdef.graph.dialect import Dialect, dialect_of_domain, dialect_of_format
from opdef.registry import Op, current_registry
from opdef.runtime.engine import Engine, find_engine

if TYPE_CHECKING:
    from opdef.fuzz.mutant import Mutant
    from opdef.fuzz.mutations.mutator import Mutator
    from opdef.fuzz.mutations.repair import Repair
    from opdef.fuzz.seeds.sketch import Sketch


class Adapter:
    dtypes: ClassVar[tuple[str, ...]] = ("float64",)  # to try in place of float32
    index_dtype: ClassVar[str] = "int64"
    number_shape: ClassVar[tuple[int, ...]] = ()  # how its exporters write one number
    arithmetic: ClassVar[Mapping[str, str]] = {}  # its ops for +, -, *, / and **, by those signs
    dtype_attributes: ClassVar[tuple[str, ...]] = ()  # the attributes that hold the code of a dtype
    # Values to try for attributes, by name, where the facts give no complete list.
    words: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    side_outputs: ClassVar[bool] = True  # whether a node's other outputs hold results too
    oracle_tries: ClassVar[int] = 12  # the runs to spend at first on finding a valid graph for one op
    repairs: ClassVar[Mapping[str, Repair]] = {}  # by op type
    mutators: ClassVar[Mapping[Edit, Mutator]] = {}  # those that only this dialect has

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.domain = dialect.copy_op.domain
        self.modes = tuple(map(Mode, dict.fromkeys(dialect.formats.values())))

    @cached_property
    def oracle(self) -> Engine:
        """The engine whose results count as true; opdef's own where that one is not installed."""
        engine = find_engine(self.dialect, self.dialect.oracle, threads=1)
        return engine if engine.is_installed() else find_engine(self.dialect)

    # Seeds

    def patterns(self) -> Mapping[str, Sketch]:
        """Small graphs that optimisers commonly rewrite."""
        return {}

    def models(self) -> Mapping[str, Sketch]:
        """Whole models at toy size, to harvest regions from."""
        return {}

    def examples(self, op: Op) -> Mapping[str, Callable[[], Mutant]]:
        """Graphs of this op that the framework itself supplies, by name."""
        return {}

    def ops(self) -> list[Op]:
        """Those that are worth a seed, and safe to run on made-up arguments."""
        registry = current_registry()
        ops = (registry.op(*name) for name in registry.names() if dialect_of_domain(name[0]) is self.dialect)
        return [op for op in ops if op and self.may_run(op)]

    def may_run(self, op: Op) -> bool:
        return not op.side_effects

    def versions(self, ops: Sequence[Op], hints: Iterable[float] = ()) -> list[int | None]:
        """The opsets at which to try a graph of these ops, the likeliest first."""
        return [None]

    # Building graphs

    def new_node(self, op: Op, version: int | None) -> Node:
        return Node(op.domain, op.type, {}, {})

    def new_model(self, version: int | None) -> Model:
        return Model(Graph(), self.modes[0].format, [])

    def dtype_code(self, dtype: np.dtype[Any]) -> int:
        raise Rejected(f"{self.dialect.title} has no code for {dtype}")

    def cast(self, mutant: Mutant, value: Value, dtype: str, before: Node | None = None) -> Value:
        raise Rejected(f"{self.dialect.title} cannot cast to {dtype}")

    # Files

    def store(self, model: Model, format: str) -> Stored:
        """The files, with the types of all values as an exporter would declare them."""
        for _, violation in model_violations(model):
            raise Rejected(violation.message)
        self.dialect.infer_model(model)
        return Stored.of(model, format)

    def encode(self, stored: Stored, mutant: Mutant, outputs: Arrays) -> Stored:
        """The files as the target gets them, given what a run gave. Raises Rejected unless they are valid."""
        return stored

    def encoded_feeds(self, feeds: Arrays) -> Arrays:
        """With a value for each input that `encode` may add."""
        return feeds

    def check(self, stored: Stored) -> None:
        """Raise Rejected if the framework's checker refuses the files."""

    def as_text(self, stored: Stored) -> str | None:
        """The graph in the framework's own text syntax, if it has one."""
        return None

    # Second opinions

    def is_defined(self, stored: Stored, feeds: Arrays, outputs: Arrays) -> bool:
        """False if the oracle's outputs are not to be trusted on this graph."""
        return True

    def reference(self, stored: Stored, feeds: Arrays) -> tuple[str, Arrays] | None:
        """The name of an independent implementation and its outputs, if there is one for this graph."""
        return None


@cache
def adapter_of(dialect: Dialect) -> Adapter:
    adapter: Adapter = getattr(dialect.part("fuzz"), "ADAPTER", Adapter)(dialect)
    return adapter


def adapter_for(mode: Mode) -> Adapter:
    return adapter_of(dialect_of_format(mode.format))
