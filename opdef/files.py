"""Writing files so that a failure, Ctrl-C or a kill loses nothing."""

import filecmp
import os
import shutil
import signal
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from opdef.errors import InputError

# Bytes, a function that writes them, or None for a file that must no longer exist.
Content = bytes | Callable[[BinaryIO], object] | None

_PREFIX = ".opdef-"


def write_files(contents: Mapping[Path, Content], graph: Path | None = None) -> None:
    """Replace all of the files, or none of them. Missing folders are made. `Draft` explains `graph`."""
    with Draft(graph) as draft:
        draft.write(contents)
        draft.commit()


class Draft:
    """New files, kept in a hidden folder beside their places until `commit` renames each one there.

    `graph` is the file through which a model's other files are found. It never stands beside the wrong ones.
    Those come before it, and the old files that are no longer needed come after it.
    A model's links are replaced, since their targets may be shared, as in a download cache. Any other link
    keeps pointing at the file that it named.
    """

    def __init__(self, graph: Path | None = None) -> None:
        self._graph = graph
        self._name = _PREFIX + os.urandom(4).hex()
        self._targets: dict[Path, Path] = {}  # in the order in which they are switched
        self._scratch: set[Path] = set()
        self._made: list[Path] = []  # the folders that did not exist

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _interrupts_deferred():
            for folder in self._scratch:
                shutil.rmtree(folder, ignore_errors=True)
            for folder in reversed(self._made):
                with suppress(OSError):
                    folder.rmdir()  # unless a commit has filled it

    def place(self, path: Path) -> Path:
        """Where to write the file that will become `path`. If nothing is written there, `path` is removed."""
        with _naming(path):
            if path not in self._targets:
                if path.exists() and not path.is_file():
                    raise OSError("it exists and is not a regular file")
                self._targets[path] = path if self._graph else Path(os.path.realpath(path))
                self._prepare(self._targets[path].parent)
        return self._copy(path, "new")

    def write(self, contents: Mapping[Path, Content]) -> None:
        for path, content in contents.items():
            place = self.place(path)
            if content is None:
                continue
            with _naming(path), place.open("xb") as stream:
                stream.write(content) if isinstance(content, bytes) else content(stream)

    def switch_last(self, path: Path) -> None:
        self._targets[path] = self._targets.pop(path)

    def commit(self) -> None:
        """Switch to the new files, in the order given. After an error, all are as they were."""
        changes = []
        for path in self._targets:
            with _naming(path):
                if self._finish(path):
                    changes.append(path)
        leftovers: list[Path] = []
        if self._graph in changes:
            end = changes.index(self._graph) + 1
            changes, leftovers = changes[:end], changes[end:]
        # A kill between two renames must leave no graph, rather than a graph with another's weights.
        withdrawn = self._graph if any(map(os.path.lexists, changes[:-1])) else None
        begun = []
        with _interrupts_deferred():
            try:
                for path in changes if len(changes) > 1 else ():
                    with _naming(path):
                        _keep(self._targets[path], self._copy(path, "old"))
                if withdrawn:
                    begun.append(withdrawn)
                    with _naming(withdrawn):
                        withdrawn.unlink(missing_ok=True)
                for path in changes:
                    begun.append(path)
                    with _naming(path):
                        _move(self._copy(path, "new"), self._targets[path])
            except BaseException:
                if len(changes) > 1:
                    self._roll_back(begun)
                raise
            for path in leftovers:
                with suppress(OSError):
                    _move(self._copy(path, "new"), path)

    def _copy(self, path: Path, which: str) -> Path:
        target = self._targets[path]
        return target.parent / self._name / which / target.name

    def _prepare(self, folder: Path) -> None:
        scratch = folder / self._name
        if scratch not in self._scratch:
            self._made += [one for one in (*reversed(folder.parents), folder) if not one.exists()]
            self._scratch.add(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            scratch.mkdir(0o700)
            for which in ("new", "old"):
                (scratch / which).mkdir()

    def _finish(self, path: Path) -> bool:
        """Give a new file the old one's owner and mode, and flush it. False if there is nothing to switch."""
        new, target = self._copy(path, "new"), self._targets[path]
        if not new.exists():
            return os.path.lexists(target)
        if self._graph not in (None, path) and target.exists() and filecmp.cmp(new, target, shallow=False):
            return False
        with new.open("r+b") as stream:
            os.fsync(stream.fileno())
        # A private model's new data file is private too.
        if like := next((one for one in (target, self._graph) if one and one.exists()), None):
            _copy_owner_and_mode(like.stat(), new)
        return True

    def _roll_back(self, paths: list[Path]) -> None:
        # The graph comes back last, once its own weights are there.
        ordered = sorted(dict.fromkeys(reversed(paths)), key=lambda path: path == self._graph)
        scratch, self._scratch = self._scratch, set()  # if this fails too, the old files must survive
        for path in ordered:
            old = self._copy(path, "old")
            with _naming(path, f"; the earlier file is {old}"):
                _move(old, self._targets[path])
        self._scratch = scratch


def holds(path: Path, pieces: Iterable[bytes | memoryview]) -> bool:
    """Whether a file exists and has exactly this content."""
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return False
    with _naming(path), path.open("rb") as stream:
        return all(stream.read(len(piece)) == bytes(piece) for piece in pieces) and not stream.read(1)


def interrupted_saves(folder: Path) -> list[Path]:
    """The folders in which a process that was killed while it saved has left the earlier files."""
    with suppress(OSError):
        return sorted({path.parent for path in folder.glob(f"{_PREFIX}*/old/*")})
    return []


def _keep(target: Path, backup: Path) -> None:
    if os.path.lexists(target):
        try:
            os.link(target, backup, follow_symlinks=False)
        except (OSError, NotImplementedError):  # some file systems have no hard links
            shutil.copy2(target, backup, follow_symlinks=False)


def _move(source: Path, target: Path) -> None:
    if os.path.lexists(source):
        source.replace(target)
    else:
        target.unlink(missing_ok=True)


def _copy_owner_and_mode(status: os.stat_result, path: Path) -> None:
    # Only root can give a file away, but anyone can keep a group that they belong to.
    for owner in (status.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(path, owner, status.st_gid)
            break
    with suppress(PermissionError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def _naming(path: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}{advice}") from None


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. Only the main thread ever receives it."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)
