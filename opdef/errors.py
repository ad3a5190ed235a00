"""The errors that opdef reports to its user as one message, with no traceback."""

import importlib
from types import ModuleType


class OpdefError(Exception):
    """Base of every error that opdef raises on purpose."""


class InputError(OpdefError, ValueError):
    """A file or argument is unusable. The message names the file, the place and the cause."""


class UnsupportedError(OpdefError):
    """The input may be legal, but opdef cannot run or write it."""


class MissingDependencyError(OpdefError, ImportError):
    """An optional package is absent. The message says what to install."""


def require(module: str, install: str) -> ModuleType:
    """Import an optional module, or say in one line that `pip install <install>` provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingDependencyError(f"{error.name} is not installed; run: pip install {install}") from None
