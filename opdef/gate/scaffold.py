"""Writing the unclassified base files that people then sort into def and extra."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opdef.errors import InputError
from opdef.files import write_files
from opdef.gate.render import base_file
from opdef.registry import current_registry
from opdef.registry.opdef_file import SUFFIX
from opdef.registry.schema import History


class Scaffolded(NamedTuple):
    written: list[Path]
    kept: list[Path]  # they were there already


def scaffold(names: Iterable[str], folder: Path) -> Scaffolded:
    """Nothing is written unless every name is known."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    ops: dict[Path, History] = {}
    for op in map(current_registry().find, names):
        path = folder / f"{op.type}{SUFFIX}"
        if path in ops and ops[path].domain != op.domain:
            raise InputError(
                f"{ops[path].domain} and {op.domain} both have {op.type}; give each its own folder"
            )
        ops[path] = History(op.domain, op.type, op.schemas, op.newest)
    kept = [path for path in ops if path.exists() or path.is_symlink()]
    contents = {path: base_file(op).encode() for path, op in ops.items() if path not in kept}
    write_files(contents)
    return Scaffolded(list(contents), kept)
