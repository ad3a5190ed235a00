"""Files as they were at a git revision."""

import os
import shlex
import subprocess
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from opdef.errors import InputError
from opdef.gate.layout import repository_of


def git(root: Path, *arguments: str, given: bytes = b"") -> bytes:
    """The command's output. If it fails, raises InputError with git's own message."""
    # A hook may have these set relative to another folder.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")
    }
    command = ["git", "--literal-pathspecs", "-C", str(root), *arguments]
    try:
        run = subprocess.run(command, input=given, capture_output=True, env=environment, check=False)
    except OSError as error:
        raise InputError(f"cannot run git: {error.strerror}; install it, or put it on the PATH") from None
    if run.returncode:
        raise InputError(f"{root}: git {arguments[0]} failed: {run.stderr.decode(errors='replace').strip()}")
    return run.stdout


class Revision:
    def __init__(self, name: str, inside: Path) -> None:
        """`inside` is any path in the repository."""
        root = repository_of(inside)
        if root is None:
            raise InputError(
                f"{inside}: not in a git repository, so there is no revision {name!r} to compare with"
            )
        self.name, self.root = name, root
        is_shallow = git(root, "rev-parse", "--is-shallow-repository").strip() == b"true"
        try:
            found = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        except InputError:
            raise InputError(f"{root}: there is no revision {name!r}; {_advice(name, is_shallow)}") from None
        self._commit = found.decode().strip()

    def former_path(self, file: Path) -> Path | None:
        """Where a file stood at the revision, from the top of the repository. None if it is outside that."""
        full = file.resolve()
        if not full.is_relative_to(self.root):
            return None
        path = full.relative_to(self.root)
        if path in self._files:
            return path
        # Git knows no rename of a file that is not staged yet, or is much changed. Its name then decides.
        namesakes = [old for old in self._by_name.get(path.name, ()) if not (self.root / old).exists()]
        return namesakes[0] if len(namesakes) == 1 else self._renames.get(path, path)

    @cached_property
    def _files(self) -> set[Path]:
        return set(self._paths("ls-tree", "-r", "-z", "--name-only", self._commit))

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for path in self._files:
            files.setdefault(path.name, []).append(path)
        return files

    @cached_property
    def _renames(self) -> dict[Path, Path]:
        """The old path of each file that git sees as renamed."""
        fields = self._paths("diff", "-M", "--diff-filter=R", "--name-status", "-z", self._commit, "--")
        return dict(zip(fields[2::3], fields[1::3], strict=True))

    def _paths(self, *command: str) -> list[Path]:
        return [Path(os.fsdecode(name)) for name in git(self.root, *command).split(b"\0") if name]

    def read(self, paths: Iterable[Path]) -> dict[Path, bytes]:
        """Those of these files that the revision has. Paths count from the top of the repository."""
        wanted = set(paths)
        folders = sorted({f"{path.parent.as_posix()}/" for path in wanted})
        listed = git(self.root, "ls-tree", "-z", self._commit, "--", *folders) if folders else b""
        blobs = {}
        for entry in filter(None, listed.split(b"\0")):
            details, _, name = entry.partition(b"\t")
            mode, _, blob = details.split()
            # Other modes are those of links, folders and submodules.
            if mode.startswith(b"100") and (path := Path(os.fsdecode(name))) in wanted:
                blobs[path] = blob
        data = git(self.root, "cat-file", "--batch", given=b"".join(blob + b"\n" for blob in blobs.values()))
        files, at = {}, 0
        for path in blobs:
            start = data.index(b"\n", at) + 1
            size = data[at:start].split()[-1]
            if not size.isdigit():
                raise InputError(
                    f"{self.root}: this clone lacks {path} at {self.name}; run `git fetch --refetch`"
                )
            files[path], at = data[start : start + int(size)], start + int(size) + 1
        return files


def _advice(name: str, is_shallow: bool) -> str:
    branch = name.removeprefix("origin/")
    wanted = f"{branch}:refs/remotes/{name}" if branch != name else f"{name}:{name}"
    is_commit = all(letter in "0123456789abcdef" for letter in name)
    is_branch = name and not is_commit and not any(mark in name for mark in "~^@:") and name[0] != "-"
    fetch = f"git fetch origin {shlex.quote(wanted)}" if is_branch else "git fetch origin"
    if not is_shallow:
        return f"check its name, or get it with `{fetch}`"
    fetch = fetch.replace("fetch", "fetch --unshallow", 1)
    return f"this clone is shallow, so get it with `{fetch}` (in actions/checkout, set fetch-depth: 0)"
