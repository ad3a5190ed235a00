"""The one interface to whatever runs a model: opdef's executor, onnxruntime or Paddle Inference.

engine = find_engine("onnx", "onnxruntime", isolated=True)
with engine.load(Path("model.onnx")) as session:
    outputs = session.run({"x": x})
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from opdef.errors import InputError, UnsupportedError
from opdef.graph import Model, Node, load
from opdef.graph.dialect import Dialect, dialect_of, find_dialect
from opdef.runtime.backend import Limits, Prepare
from opdef.runtime.errors import Aborted, Crash, prefixed
from opdef.runtime.placement import Local, Remote
from opdef.runtime.sandbox import HAS_FORK, inside_sandbox

MAX_ITERATIONS = 100_000  # turns of all loops together, in one run

# Turns a caller's inputs into what the backend takes, or raises InputError.
Check = Callable[[Mapping[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Engine(ABC):
    """An engine with its settings. A dialect lists its engines in `Dialect.engines`."""

    name: ClassVar[str]
    has_passes: ClassVar[bool] = False  # it can optimise a model as it loads it, and has providers
    starts_quickly: ClassVar[bool] = True

    device: str = "cpu"
    provider: str | None = None
    optimize: bool = False  # run the engine's own passes, as it does by default
    skip: Collection[str] = ()  # but not these
    threads: int = 0  # 0 leaves it to the engine
    strict_float16: bool = False  # round every float16 result, even where the engine computes in float32
    # Run in a child process, so that a crash raises Aborted. The limits below hold only there.
    isolated: bool = False
    timeout: float = 600.0  # for a load, and for a run that is given no `seconds`
    cpu_seconds: float | None = None  # for a run
    memory: int | None = None  # the bytes that a run may add

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "cuda"):
            raise InputError(f"device is {self.device!r}; it must be 'cpu' or 'cuda'")
        if self.has_passes and self.device != "cpu":
            raise InputError(f"a device is for the opdef engine; give {self.name} a provider instead")
        if not self.has_passes and (self.optimize or self.provider):
            raise InputError(f"the {self.name} engine has no providers and no passes of its own")

    def load(
        self,
        source: Model | Path,
        *,
        values: Iterable[str] = (),
        max_iterations: int = MAX_ITERATIONS,
        from_file: bool = False,
    ) -> Session:
        """Load a model, or a file from its own bytes. Runs also return the root graph's named `values`.

        `from_file` says that a Model is unedited, so that the engine can read the file at its `path`.
        Raises UnsupportedError if the engine lacks a kernel, InputError if it refuses the model, or Aborted.
        """
        model = source if isinstance(source, Model) else load(source)
        file = model.path if from_file or model is not source else None
        with _placed(model.path):
            return self._load(model, file, tuple(values), max_iterations)

    @abstractmethod
    def _load(self, model: Model, file: Path | None, values: tuple[str, ...], max_iterations: int) -> Session:
        """`file` holds the model as it is, if there is one that does."""

    def configured(self, **options: Any) -> Self:
        return replace(self, **options)

    def variants(self) -> list[Self]:
        """The settings under which the engine runs different passes. The plainest is first."""
        return [self]

    def is_installed(self) -> bool:
        return True

    def preload(self) -> None:  # noqa: B027 (most engines need nothing)
        """Import the engine now, as a sandbox does before it forks its workers."""

    def lacks(self, model: Model) -> bool:
        """Whether it is clear, without loading the model, that the engine cannot run it."""
        return False

    def has_kernel(self, node: Node, model: Model) -> bool | None:
        """Whether it can run the node at its dtypes; None if it cannot tell."""
        return None

    @property
    def _disturbs_the_process(self) -> bool:
        return self.optimize  # the names of the passes come from its log, which is read from stderr


class Session:
    """One model, loaded in one engine. Closing it frees the engine's memory."""

    def __init__(self, engine: Engine, model: Model, prepare: Prepare, check: Check = dict) -> None:
        self.inputs = [value.name for value in model.graph.inputs]  # with those that have a default
        self._name, self._path, self._check = engine.name, model.path, check
        self._held: Local | Remote
        if HAS_FORK and (engine.isolated or (engine._disturbs_the_process and not inside_sandbox())):
            with self._named():
                self._held = Remote(prepare, Limits(engine.timeout, engine.cpu_seconds, engine.memory))
        else:
            self._held = Local(prepare)
        self.passes, self.fired, self.output_types = self._held.loaded

    def run(self, inputs: Mapping[str, Any], *, seconds: float | None = None) -> dict[str, Any]:
        """The outputs, then the values, by name. A sequence is a list, and an empty optional is None.

        Raises InputError for inputs that don't fit or an op that fails, and Aborted after `seconds`.
        """
        with _placed(self._path), self._named():
            return self._held.run(self._check(inputs), seconds)

    def latency(self, inputs: Mapping[str, Any], *, seconds: float = 1.0) -> float:
        """The median seconds of a run, measured for about `seconds` in the process that holds the model."""
        with _placed(self._path), self._named():
            return self._held.time(self._check(inputs), seconds)

    def close(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except Crash as crash:
            raise prefixed(f"engine {self._name}: ", crash) from None
        except MemoryError as error:
            raise Aborted(f"engine {self._name}: out of memory ({error})", "memory") from None


def find_engine(dialect: Dialect | str, name: str | None = None, **options: Any) -> Engine:
    """A dialect's engine of this name, or its first. `options` are the fields of `Engine`."""
    dialect = find_dialect(dialect) if isinstance(dialect, str) else dialect
    return _engine_class(dialect, name or next(iter(dialect.engines)))(**options)


def choose_engine(*models: Model, name: str | None = None, reference: bool = False, **options: Any) -> Engine:
    """The named engine, or else the first that is installed, takes the options and has the kernels.

    With `reference`, the dialect's oracle comes first, unless it is slow to start.
    """
    dialect = dialect_of(models[0])
    if name is not None:
        return find_engine(dialect, name, **options)
    classes = [_engine_class(dialect, known) for known in dialect.engines]
    if reference:
        classes.sort(key=lambda kind: not (kind.name == dialect.oracle and kind.starts_quickly))
    if options.get("optimize") or options.get("provider"):
        classes = [kind for kind in classes if kind.has_passes] or classes
    elif options.get("device", "cpu") != "cpu":
        classes = [kind for kind in classes if not kind.has_passes] or classes
    engines = [kind(**options) for kind in classes]
    able = (engine for engine in engines if engine.is_installed() and not any(map(engine.lacks, models)))
    return next(able, engines[0])


def guilty_pass(passes: Sequence[str], fails: Callable[[Sequence[str]], bool]) -> str | None:
    """The pass that ends the shortest failing run of the first passes. None if it fails with no pass at all.

    `fails(skip)` tells whether the fault shows with those passes skipped. It must show when none is.
    """
    needed = bisect_left(range(len(passes)), True, key=lambda count: fails(passes[count:]))
    return passes[needed - 1] if needed else None


def _engine_class(dialect: Dialect, name: str) -> type[Engine]:
    if name not in dialect.engines:
        known = " or ".join(map(repr, dialect.engines))
        raise InputError(f"engine is {name!r}; for {dialect.title} models it must be {known}")
    module, _, attribute = dialect.engines[name].partition(":")
    kind: type[Engine] = getattr(importlib.import_module(module), attribute)
    return kind


@contextmanager
def _placed(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (InputError, UnsupportedError) as error:
        if path is None or str(error).startswith(f"{path}: "):
            raise
        raise prefixed(f"{path}: ", error) from error.__cause__
