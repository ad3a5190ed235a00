"""What the user has added to opdef, carried along to a child process: ops, kernels and dialects."""

from collections.abc import Mapping
from contextvars import Context
from typing import Any

from opdef.graph.dialect import all_dialects, register_dialect
from opdef.registry import Registry, current_registry, use_registry
from opdef.runtime import dispatch
from opdef.runtime.backend import Backend, Opener


class Extensions:
    """The registry, kernels and dialects that are in force now. It can be sent to a sandbox."""

    def __init__(self) -> None:
        self._layered = None if current_registry() is _bundled() else current_registry()
        self._kernels = dispatch.registered_kernels()
        self._dialects = all_dialects()

    @property
    def registry(self) -> Registry:
        """The receiver works inside `use_registry` of this. It has the bundled one already."""
        return self._layered or _bundled()

    def install(self) -> None:
        known = {dialect.name: type(dialect) for dialect in all_dialects()}
        for dialect in reversed(self._dialects):
            if known.get(dialect.name) is not type(dialect):
                register_dialect(dialect)
        dispatch.replace_registered(self._kernels)


class InContext:
    """An opener whose backend works with the user's extensions."""

    def __init__(self, opener: Opener) -> None:
        self._opener, self._extensions = opener, Extensions()

    def __call__(self) -> Backend:
        self._extensions.install()
        with use_registry(self._extensions.registry):
            self._backend = self._opener()
        self.loaded = self._backend.loaded
        return self

    def run(self, feeds: Mapping[str, Any], seconds: float | None) -> dict[str, Any]:
        with use_registry(self._extensions.registry):
            return self._backend.run(feeds, seconds)


def _bundled() -> Registry:
    """An empty context is outside every `use_registry`."""
    return Context().run(current_registry)
