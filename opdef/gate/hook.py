"""`--changed`: choosing what to check from the files that a commit touches."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opdef.gate.layout import CPP_SUFFIXES, PASS_MARKS, is_within, ops_yaml_in, repository_of
from opdef.gate.revision import git
from opdef.gate.sources import is_named_source
from opdef.registry import current_registry
from opdef.registry.folders import FACTS_FILE
from opdef.registry.opdef_file import COMMENT, MAX_BYTES, SUFFIX

_DEF_BLOCK = re.compile(r"\b(def|extra)\s*:?\s*[{<]\s*((inputs|outputs|attrs)\b|[}>])")


class Scope(NamedTuple):
    paths: Sequence[Path]
    against: str | None
    guards: Sequence[Path]


def scope_of(changed: Sequence[Path], configured: Scope, inputs: Sequence[Path]) -> Scope | None:
    """None if no changed file matters. What the project has configured is checked whole.

    `inputs` are the other files that the findings depend on, such as snapshots and the baseline.
    """
    passes = [path for path in changed if path.name.lower().endswith(CPP_SUFFIXES) and _is_pass(path)]
    passes = [path for path in passes if not configured.guards or is_within(path, configured.guards)]
    yaml = [found for path in changed if (found := _ops_yaml_of(path))]
    if configured.against and not is_named_source(configured.against):
        inputs = [*inputs, Path(configured.against)]
    read = {path.resolve() for path in inputs}
    affects_all = bool(yaml) or any(path.resolve() in read or path.name == FACTS_FILE for path in changed)
    others = [
        path for path in changed if not path.name.lower().endswith((*CPP_SUFFIXES, ".yaml", ".json", ".toml"))
    ]
    if configured.paths:
        opdefs = [path for path in others if is_within(path, configured.paths)]
    else:
        opdefs = list(filter(_is_opdef, others))
    if not (passes or affects_all or opdefs):
        return None
    paths = configured.paths or list(dict.fromkeys([*opdefs, *(_tracked() if passes or affects_all else ())]))
    guards = configured.guards or passes
    against = configured.against or next(map(str, yaml), None)
    return Scope(paths, against, guards) if paths or guards else None


def _is_pass(path: Path) -> bool:
    data = _start_of(path, -1).replace(b"\0", b"")  # UTF-16 too
    return any(mark in data for mark in PASS_MARKS)


def _ops_yaml_of(path: Path) -> Path | None:
    """The ops.yaml that this file belongs with, if it is one of Paddle's."""
    folders = (path.parent, path.parent.parent) if path.suffix == ".yaml" else ()
    return next((ops_yaml_in(folder) for folder in folders if (folder / "op_compat.yaml").exists()), None)


def _is_opdef(path: Path) -> bool:
    """Other tools use .pbtxt too. Ours have a def block, or if broken, at least an op's name."""
    text = re.sub(COMMENT, "", _start_of(path, MAX_BYTES).replace(b"\0", b"").decode(errors="replace"))
    if _DEF_BLOCK.search(text):
        return True
    stem = path.name.partition(".")[0]
    is_named = any(snapshot.domains(stem) for snapshot in current_registry().all_snapshots())
    return is_named and (not text.strip() or re.match(r"\W*type\b", text) is not None)


def _tracked() -> list[Path]:
    if repository_of(Path()) is None:
        return []
    names = map(os.fsdecode, git(Path(), "ls-files", "-z").split(b"\0"))
    return [
        path for name in names if name.endswith(SUFFIX) and (path := Path(name)).exists() and _is_opdef(path)
    ]


def _start_of(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(size)
    except OSError:
        return b""
