"""Loading a user's own Python code: passes, kernels and targets of the prober."""

import importlib
import runpy
from functools import reduce
from pathlib import Path
from typing import Any

from opdef.errors import InputError, OpdefError


def load_module(source: str) -> dict[str, Any]:
    """The names that `file.py` or `package.module` defines."""
    # As with `python -m`, a module in the current folder needs no installing.
    local = Path(source if source.endswith(".py") else source.replace(".", "/") + ".py")
    if source.endswith(".py") and not local.is_file():
        raise InputError(f"cannot import {source}: no such file")
    try:
        return runpy.run_path(str(local)) if local.is_file() else vars(importlib.import_module(source))
    except OpdefError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {source}: {type(error).__name__}: {error}") from error


def load_object(reference: str) -> Any:
    """What `file.py:name` or `package.module:name.attribute` refers to."""
    source, _, name = reference.rpartition(":")
    first, *attributes = name.split(".")
    namespace = load_module(source)
    try:
        return reduce(getattr, attributes, namespace[first])
    except (KeyError, AttributeError):
        raise InputError(f"{source} defines no {name!r}") from None
