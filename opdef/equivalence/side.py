"""A model under test, and running it without holding two large sessions at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.graph import Model, Node, Value, load
from opdef.graph.ir import reads
from opdef.graph.summary import weight_bytes
from opdef.infermeta import infer_model
from opdef.infermeta.sizes import Sizes
from opdef.runtime.engine import Engine, Session
from opdef.runtime.errors import prefixed

if TYPE_CHECKING:
    from opdef.graph.io import Source

# Sessions stay open together only while their weights are within this many bytes.
MAX_OPEN_BYTES, MAX_OPEN = 48 << 20, 12
# One run returns about this many elements of inner tensors, at most.
MAX_CAPTURED = 1 << 25


class Side:
    """`file` holds the model, and is what an engine is given. Messages call it `name`, if it has one."""

    def __init__(self, model: Model, file: Path | None = None, name: str | None = None) -> None:
        self.declared, self.file, self.name = model, file, name

    @classmethod
    def of(cls, source: Side | Model | Source) -> Side:
        if isinstance(source, Side | Model):
            return source if isinstance(source, Side) else cls(source)
        model = load(source)
        return cls(model, model.path)

    @cached_property
    def model(self) -> Model:
        """A copy to analyse, with local functions inlined."""
        try:
            return self.declared.copy().inlined()
        except UnsupportedError:
            return self.declared.copy()

    @cached_property
    def inferred(self) -> Model:
        """`model`, once its values have their shapes and dtypes."""
        with suppress(InputError):  # the engine judges an ill-formed model, and says more about it
            infer_model(self.model)
        return self.model

    @cached_property
    def settled(self) -> set[str]:
        """The small tensors of integers or truth values that are the same in every run."""
        sizes = Sizes(self.inferred)
        known = ((value.name, sizes[value].values) for value in self.model.graph.values())
        return {
            name for name, held in known if held is not None and all(isinstance(one, int) for one in held)
        }

    @cached_property
    def weight_bytes(self) -> int:
        return weight_bytes(self.declared)

    @property
    def is_heavy(self) -> bool:
        return 2 * self.weight_bytes > MAX_OPEN_BYTES


class Sessions:
    """The open sessions of one verification. Loading a large model closes the others first."""

    def __init__(self) -> None:
        self._open: dict[Runner, Session] = {}  # the least recently used first

    def get(self, runner: Runner) -> Session:
        if runner in self._open:
            self._open[runner] = self._open.pop(runner)
            return self._open[runner]
        while self._open and (
            len(self._open) >= MAX_OPEN
            or sum(one.side.weight_bytes for one in (runner, *self._open)) > MAX_OPEN_BYTES
        ):
            self.close(next(iter(self._open)))
        self._open[runner] = runner.load()
        return self._open[runner]

    def close(self, runner: Runner) -> None:
        if session := self._open.pop(runner, None):
            session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for runner in list(self._open):
            self.close(runner)


class Runner:
    """A side on an engine, loaded when it is needed. Its runs also return the named inner `values`."""

    def __init__(self, side: Side, engine: Engine, sessions: Sessions, values: Iterable[str] = ()) -> None:
        self.side, self.engine, self.sessions, self.values = side, engine, sessions, tuple(values)
        self._inputs = {value.name for value in side.declared.graph.inputs}

    def load(self) -> Session:
        side = self.side
        with self._named():
            if self.values:
                return self.engine.load(side.model, values=self.values)
            if side.file in (None, side.declared.path):
                return self.engine.load(side.declared, from_file=side.file is not None)
            return self.engine.load(side.file or side.declared)

    def open(self) -> Session:
        return self.sessions.get(self)

    def run(self, inputs: Mapping[str, Any], seconds: float | None = None) -> dict[str, Any]:
        """Inputs that the model does not have are left out."""
        session = self.open()
        with self._named():
            return session.run({k: v for k, v in inputs.items() if k in self._inputs}, seconds=seconds)

    def run_once(self, inputs: Mapping[str, Any], seconds: float | None = None) -> dict[str, Any]:
        try:
            return self.run(inputs, seconds)
        finally:
            self.sessions.close(self)

    def on(self, model: Model, values: Iterable[str] = ()) -> Runner:
        """Another model on the same engine."""
        return Runner(Side(model), self.engine, self.sessions, values)

    def captured(
        self, groups: Sequence[Sequence[Value]], inputs: Mapping[str, Any]
    ) -> Iterator[dict[Value, Any]]:
        """What each group of the root graph's values holds, from as few runs as memory allows."""
        guess = max((max(getattr(one, "shape", None) or [1]) for one in inputs.values()), default=1)
        defaults = {one.name: one.weight.array for one in self.side.model.graph.inputs if one.weight}
        start = 0
        while start < len(groups):
            end, elements = start, 0
            while end < len(groups) and elements < MAX_CAPTURED:
                elements += sum(_elements(value, guess) for value in groups[end])
                end += 1
            wanted = {value.name: None for group in groups[start:end] for value in group}
            known = defaults | dict(inputs)
            if computed := [name for name in wanted if name not in known]:
                known |= Runner(self.side, self.engine, self.sessions, computed).run_once(inputs)
            for group in groups[start:end]:
                yield {value: known[value.name] for value in group}
            start = end

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except OpdefError as error:
            # Of the commands that stop a loop, only `run` has an option for the limit.
            error.args = (str(error).removesuffix("; raise it with --max-iterations"),)
            if self.side.name is None:
                raise
            error.args = (str(error).removeprefix(f"{self.side.declared.path}: "),)
            raise prefixed(f"{self.side.name}: ", error) from None


def _elements(value: Value, guess: int) -> int:
    """A rough count. A first dynamic size is taken for a batch, and later ones for `guess` at most."""
    count, dynamic = 1, 0
    for dim in value.meta.shape if value.meta.shape is not None else (None, None, None):
        dynamic += not isinstance(dim, int)
        count *= dim if isinstance(dim, int) else 2 if dynamic == 1 else min(guess, 64)
    return min(count, MAX_CAPTURED // 8) if dynamic else count


def upstream(values: Iterable[Value]) -> set[Node]:
    """The nodes that these values are computed by, however indirectly."""
    waiting, found = list(values), set()
    while waiting:
        if (node := waiting.pop().producer) and node not in found:
            found.add(node)
            waiting += reads(node)
    return found


def with_inner(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes, and those in their blocks."""
    for node in nodes:
        yield node
        for block in node.blocks.values():
            yield from block.walk()
