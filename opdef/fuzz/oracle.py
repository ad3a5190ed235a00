"""Running a case on the oracle, which decides whether it is valid and what its true outputs are."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opdef.difftest import noise
from opdef.errors import InputError, UnsupportedError
from opdef.fuzz.adapter import Adapter
from opdef.fuzz.case import Arrays, Rejected
from opdef.fuzz.feeds import input_sets
from opdef.fuzz.mutant import Mutant, result
from opdef.fuzz.stored import Stored
from opdef.graph import MetaTensor, Model
from opdef.graph.conformance import is_random
from opdef.graph.meta import Array
from opdef.infermeta import infer_model
from opdef.runtime.engine import Engine
from opdef.runtime.extract import with_outputs

MAX_ITERATIONS = 1000  # a mutation can make a loop endless


class LoadedModel:
    """Files loaded in an engine. Whatever the engine refuses raises Rejected.

    `model` is what they hold, if it is at hand, which spares reading them.
    """

    def __init__(self, engine: Engine, stored: Stored, model: Model | None = None) -> None:
        self._path = ""
        with self._refusals():
            if not engine.has_passes:  # opdef's own engine takes the IR
                self.session = engine.load(stored.load(), max_iterations=MAX_ITERATIONS)
                return
            with stored.on_disk() as path:
                self._path, source = str(path), replace(model, path=path) if model else path
                self.session = engine.load(source, max_iterations=MAX_ITERATIONS, from_file=True)

    def run(self, feeds: Arrays) -> Arrays:
        with self._refusals():
            return self.session.run(self.taken(feeds))

    def taken(self, feeds: Arrays) -> Arrays:
        """A pass may drop an input that nothing uses."""
        return {name: array for name, array in feeds.items() if name in self.session.inputs}

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except (InputError, UnsupportedError) as error:
            raise Rejected(str(error).removeprefix(f"{self._path}: ")) from None


class OracleRun(NamedTuple):
    feeds: Arrays
    outputs: Arrays


class Baseline:
    """A valid case: its files, its inputs and its true outputs. Raises an OpdefError for any other."""

    def __init__(self, mutant: Mutant, format: str, seed: int = 0) -> None:
        self.mutant, self.adapter, self.format = mutant, mutant.adapter, format
        self.model = mutant.finished()
        if not self.model.graph.outputs:
            raise Rejected("the graph has no outputs")
        plain = self.adapter.store(self.model, format)
        self.runner = LoadedModel(self.adapter.oracle, plain, self.model)
        self._sets = input_sets(mutant, self.model, seed)
        self.first = self._first_run()
        self.stored = self.adapter.encode(plain, mutant, self.first.outputs)
        if mutant.encodings:
            self.runner = LoadedModel(self.adapter.oracle, self.stored, self.written)
            self.first = self._run(self.first.feeds)

    @cached_property
    def written(self) -> Model:
        """The graph as the target gets it."""
        return self.stored.load()

    @cached_property
    def runs(self) -> list[OracleRun]:
        return [self.first, *filter(None, map(self.run, self._sets))]

    def run(self, feeds: Arrays) -> OracleRun | None:
        """None if the graph cannot take these inputs, or then belies the shapes that it declares."""
        with suppress(Rejected):
            run = self._run(feeds)
            pairs = zip(self.written.graph.outputs, run.outputs.values(), strict=False)
            if not any(value.meta.conflicts(MetaTensor(array.shape)) for value, array in pairs):
                return run
        return None

    @cached_property
    def study(self) -> "Study":
        return Study(self.adapter, self.model, self.format)

    def is_defined(self, run: OracleRun | None = None) -> bool:
        return self.adapter.is_defined(self.stored, *run or self.first)

    def is_telling(self) -> bool:
        """Whether some run gives finite numbers, so that a wrong result could show."""

        def is_finite(run: OracleRun) -> bool:
            return all(
                one.size and (one.dtype.kind != "f" or np.isfinite(one).all()) for one in run.outputs.values()
            )

        return is_finite(self.first) or any(map(is_finite, self.runs))

    def _first_run(self) -> OracleRun:
        failures = []
        for feeds in self._sets:
            try:
                return self._run(feeds)
            except Rejected as error:
                failures.append(error)
                if len(failures) > 1:
                    break
        raise failures[0]

    def _run(self, feeds: Arrays) -> OracleRun:
        feeds = self.runner.taken(self.adapter.encoded_feeds(feeds) if self.mutant.encodings else feeds)
        outputs = self.runner.run(feeds)
        if not all(isinstance(array, np.ndarray) for array in outputs.values()):
            raise Rejected("an output is not a tensor")
        return OracleRun(feeds, outputs)


class Study:
    """A closer look at the original: its inner tensors, and how far rounding moves its outputs.

    Each copy of the graph is loaded once, since many runs may need it.
    """

    def __init__(self, adapter: Adapter, model: Model, format: str) -> None:
        self._adapter, self._format, self._original = adapter, format, model
        self._runners: dict[int | str, LoadedModel] = {}
        self.model = model.copy()
        infer_model(self.model)

    def tensors(self, run: OracleRun) -> Arrays:
        inner = [result(node).name for node in self.model.graph if result(node).meta.dtype is not None]
        model = with_outputs(self._original, inner)
        arrays = self._run("inner tensors", model, run.feeds)
        return {**run.feeds, **dict(zip(model.output_names, arrays, strict=True))}

    def nudged(self, run: OracleRun) -> Iterator[Arrays]:
        for number, (model, feeds) in enumerate(noise.nudged(self.model, run.feeds)):
            key = number if _weights(model) != _weights(self.model) else "only the inputs move"
            with suppress(Rejected):
                yield dict(zip(run.outputs, self._run(key, model, feeds), strict=False))

    def _run(self, key: int | str, model: Model, feeds: Arrays) -> Iterable[Array]:
        # A seeded random op gives the same numbers only in the first run of each session.
        if key not in self._runners or any(map(is_random, model.graph.walk())):
            stored = self._adapter.store(model, self._format)
            self._runners[key] = LoadedModel(self._adapter.oracle, stored, model)
        return self._runners[key].run(feeds).values()


def _weights(model: Model) -> list[int]:
    return [id(value.weight) for value in model.graph.values()]
