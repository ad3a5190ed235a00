"""The installed Paddle as an engine. It prints and may abort, so it always runs in a child process."""

import re
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from opdef.errors import InputError, MissingDependencyError
from opdef.graph import Model, save
from opdef.runtime.backend import Loaded, Opener, Scratch
from opdef.runtime.engine import Engine, Session
from opdef.runtime.extract import with_outputs
from opdef.runtime.feeds import checked_inputs, detached
from opdef.runtime.paddle.native import PaddleSession, import_paddle
from opdef.runtime.sandbox import inside_sandbox

_PROVIDERS = ("cpu", "onednn")
_ROUTINE = re.compile("shadow|inplace|placement|dead_code")  # these report a match in nearly every graph


class PaddleInference(Engine):
    name = "paddle"
    has_passes = True
    starts_quickly = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.provider is not None and self.provider.lower() not in _PROVIDERS:
            raise InputError(f"unknown provider {self.provider!r}; Paddle has {', '.join(_PROVIDERS)}")

    def _load(self, model: Model, file: Path | None, values: tuple[str, ...], max_iterations: int) -> Session:
        if not self.is_installed():
            raise MissingDependencyError("paddle is not installed; run: pip install paddlepaddle")
        if missing := model.missing_weights:
            raise InputError(f"it has no weights file, and needs one for {missing[0].name!r}")
        exposed, inputs = with_outputs(model, values), detached(model.graph.inputs)
        as_it_is = file.absolute() if file and exposed is model else None
        source, names = as_it_is or exposed, exposed.output_names

        def prepare(scratch: Scratch) -> Opener:
            path = source if isinstance(source, Path) else save(source, scratch.path("model"))
            return partial(_Backend, self, path, names)

        def check(given: Mapping[str, Any]) -> dict[str, Any]:
            return {v.name: array for v, array in zip(inputs, checked_inputs(inputs, given), strict=True)}

        return Session(self, model, prepare, check)

    def variants(self) -> list[Self]:
        if self.provider or not self.optimize:
            return [self]
        return [self.configured(provider=provider) for provider in _PROVIDERS]

    def is_installed(self) -> bool:
        return find_spec("paddle") is not None

    def preload(self) -> None:
        import_paddle()
        if inside_sandbox():  # on a crash, Paddle's handler takes long to print the stack, and can deadlock
            import_module("paddle").disable_signal_handler()

    @property
    def _disturbs_the_process(self) -> bool:
        return True


class _Backend:
    def __init__(self, engine: PaddleInference, path: Path, names: list[str]) -> None:
        engine.preload()
        # With no provider, Paddle's passes run as they do by default, and a plain run uses no oneDNN.
        onednn = None if engine.optimize else False
        if engine.provider:
            onednn = engine.provider.lower() == "onednn"
        self._names = names
        self._session = session = PaddleSession(
            path, None if engine.optimize else (), without=engine.skip, onednn=onednn, threads=engine.threads
        )
        # No model runs without the passes that turn its feeds and fetches into shadows.
        passes = tuple(name for name in session.ran if "shadow" not in name)
        self.loaded = Loaded(passes, tuple(name for name in session.matched if not _ROUTINE.search(name)))

    def run(self, feeds: Mapping[str, Any], seconds: float | None) -> dict[str, Any]:
        results = self._session.outputs(feeds)
        if len(results) != len(self._names):
            raise InputError(f"Paddle gives {len(results)} outputs, and the model has {len(self._names)}")
        return dict(zip(self._names, results, strict=True))
