"""Running models on an engine, without holding two large sessions at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from opdef.equivalence.side import MAX_OPEN_BYTES, Side
from opdef.errors import OpdefError
from opdef.graph import Model, Value
from opdef.runtime.engine import Engine, Session
from opdef.runtime.errors import prefixed

MAX_OPEN = 12  # sessions
MAX_CAPTURED = 1 << 25  # one run returns about this many elements of inner tensors, at most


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

    def returning(self, values: Iterable[str]) -> Runner:
        return Runner(self.side, self.engine, self.sessions, values)

    def configured(self, **options: Any) -> Runner:
        """The same model, on the engine with other options."""
        return Runner(self.side, self.engine.configured(**options), self.sessions)

    def captured(
        self, groups: Sequence[Sequence[Value]], inputs: Mapping[str, Any]
    ) -> Iterator[dict[Value, Any]]:
        """What each group of the root graph's values holds, from as few runs as memory allows."""
        guess = max((max(getattr(one, "shape", None) or [1]) for one in inputs.values()), default=1)
        start = 0
        while start < len(groups):
            end, elements = start, 0
            while end < len(groups) and elements < MAX_CAPTURED:
                elements += sum(_elements(value, guess) for value in groups[end])
                end += 1
            wanted = {value.name: None for group in groups[start:end] for value in group}
            known = self.side.defaults | dict(inputs)
            if computed := [name for name in wanted if name not in known]:
                known |= self.returning(computed).run_once(inputs)
            for group in groups[start:end]:
                yield {value: known[value.name] for value in group}
            start = end

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except OpdefError as error:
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
