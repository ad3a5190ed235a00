"""Finding the OpDef files in a folder, and which op each is for."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from opdef.registry.bundled import dialect_of
from opdef.registry.facts import read_facts
from opdef.registry.opdef_file import SUFFIX
from opdef.registry.schema import History
from opdef.registry.snapshot import Snapshot
from opdef.registry.text import FileError

FACTS_FILE = "facts.toml"

# `.PBTXT`, `.pdtxt`, `.pbtext`, `.prototxt`, `.pbtxt.txt`: files that their authors think are being read.
_NEAR_SUFFIX = re.compile(r"(?i)[.,_](p\w{0,5}te?xt|pbt\w{0,3}|[bd]p?txt|te?xtp(b|roto))(\.txt)?[\s.]*$")
# Names that say little, so the first bytes decide.
_VAGUE_SUFFIX = re.compile(r"(?i)^[^.]+$|\.(te?xt|p\w?|pb\w+|proto)$|\.pbtxt\.")
_TYPE_FIELD = re.compile(rb"""(?m)^\W*type\s*:\s*["']""")


def walk_files(folder: Path) -> Iterator[Path]:
    """The files in and below a folder, in the order of their names. Hidden folders are left out."""

    def refuse(error: OSError) -> None:
        raise FileError(Path(error.filename), f"cannot read: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from map(Path(parent).joinpath, sorted(names))


def opdef_files(folder: Path) -> list[Path]:
    """The OpDef files in and below a folder, misnamed ones included."""
    return [path for path in walk_files(folder) if path.name.endswith(SUFFIX) or _is_misnamed(path)]


def files_in(path: Path) -> list[Path]:
    """The OpDef files of a path that a user named. There is at least one."""
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        raise FileError(path, "no such file or folder")
    if files := opdef_files(path) if path.is_dir() else [path]:
        return files
    raise FileError(path, f"the folder holds no OpDef file (<op>{SUFFIX})")


def facts_beside(paths: Iterable[Path]) -> list[dict[str, Any]]:
    """The facts files in these folders, or next to these files."""
    folders = dict.fromkeys(path if os.path.isdir(path) else path.parent for path in paths)  # noqa: PTH112
    return [read_facts(folder / FACTS_FILE) for folder in folders if (folder / FACTS_FILE).exists()]


def _is_misnamed(path: Path) -> bool:
    if _NEAR_SUFFIX.search(path.name):
        return True
    is_backup = path.with_name(path.name.partition(".")[0] + SUFFIX).exists()
    if is_backup or not _VAGUE_SUFFIX.search(path.name) or not path.is_file():
        return False
    try:
        with path.open("rb") as stream:
            return _TYPE_FIELD.search(stream.read(4096)) is not None
    except OSError:
        return False


class Neighbours:
    """The files of one folder. Where two domains have an op of one name, such as Gelu, the folder picks:
    by its own name, or else by the domain of most of its files, or else by the order of the snapshots."""

    def __init__(self, folder: Path, types: Iterable[str], snapshots: Sequence[Snapshot]) -> None:
        self.folder = folder
        self._snapshots = snapshots
        self._name = folder.resolve().name
        self.domains = Counter(domain for type in types for _, domain in self._candidates(type))

    def home(self, type: str) -> tuple[Snapshot, str] | None:
        """The snapshot and domain of the op, if any has it."""
        return max(self._candidates(type), key=self._rank, default=None)

    def history(self, type: str) -> History | None:
        home = self.home(type)
        return home[0].get(home[1], type) if home else None

    def known_types(self) -> set[str]:
        return {type for snapshot in self._snapshots for _, type in snapshot.names()}

    def _candidates(self, type: str) -> list[tuple[Snapshot, str]]:
        return [(snapshot, domain) for snapshot in self._snapshots for domain in snapshot.domains(type)]

    def _rank(self, candidate: tuple[Snapshot, str]) -> tuple[bool, bool, int]:
        domain = candidate[1]
        return self._name == domain, self._name == dialect_of(domain), self.domains[domain]


def by_folder(files: Iterable[Path]) -> dict[Path, list[Path]]:
    folders: dict[Path, list[Path]] = {}
    for path in files:
        folders.setdefault(path.parent, []).append(path)
    return folders
