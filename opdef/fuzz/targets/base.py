"""What the prober needs of a target."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from opdef.errors import require
from opdef.fuzz.case import Mode
from opdef.fuzz.oracles import Runner
from opdef.fuzz.stored import Stored
from opdef.rewrite import Rule

MODES = {"onnx": (Mode("onnx"),), "paddle": (Mode("pdmodel"), Mode("pir"))}


class Applied(NamedTuple):
    result: Stored | Runner | None  # a new model, an engine that has loaded the old one, or no change
    fired: tuple[str, ...] = ()
    effect: Hashable = None


class Hung(Exception):
    """The target ran out of time, and was stopped without ending this process."""


class Target:
    name: str
    version = ""
    modes: tuple[Mode, ...] = MODES["onnx"]
    batch = 8  # cases handed to a worker at once
    patience = 150  # trials to spend on shrinking a finding, and again on finding its item
    timeout = 20.0
    rules: Sequence[Rule] = ()  # those whose guards can give starting graphs
    is_engine = False  # it optimises as it loads, and writes no model

    @property
    def deadline(self) -> float:
        """The seconds after which the process that runs `apply` is killed."""
        return self.timeout

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        """Those that can be skipped, in the order that they run."""
        return []

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> Applied:
        raise NotImplementedError

    def script(self) -> str | None:
        """A script's lines that optimise the file `path` into `result`; None if no script can."""
        return None

    def rewritten(self, before: Stored, after: Stored) -> Applied:
        """For a target that does not say whether it fired: it did if the ops or their attributes changed."""
        if before.format == "onnx" and before.proto().graph == after.proto().graph:
            return Applied(None)
        old, new = Counter(_nodes(before)), Counter(_nodes(after))
        if old == new:
            return Applied(after)
        effect = tuple(tuple(sorted({node[0] for node in nodes})) for nodes in (old - new, new - old))
        return Applied(after, (self.name,), effect)


class Package(Target):
    """A target that is installed as the Python package of its name."""

    def __init__(self) -> None:
        self.module: Any = require(self.name, self.name)
        self.version = version(self.name)


def _nodes(stored: Stored) -> Iterator[tuple[str, str]]:
    if stored.format == "onnx":
        return _onnx_nodes(stored.proto().graph)
    return ((node.type, repr(sorted(node.attrs.items()))) for node in stored.load().graph.walk())


def _onnx_nodes(graph: Any) -> Iterator[tuple[str, str]]:
    for node in graph.node:
        if node.op_type != "Constant":
            settings = sorted((one.name, one.i, one.f, one.s, one.ints[:]) for one in node.attribute)
            yield node.op_type, repr((settings, len(node.input)))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _onnx_nodes(attribute.g)
