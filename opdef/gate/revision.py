"""Files as they were at a git revision."""

import os
import shlex
import subprocess
from collections.abc import Iterable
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

    def relative(self, path: Path) -> Path | None:
        """None for a path outside the repository."""
        full = path.resolve()
        return full.relative_to(self.root) if full.is_relative_to(self.root) else None

    def read(self, paths: Iterable[Path]) -> dict[Path, bytes]:
        """The files at and below these paths. All paths count from the top of the repository."""
        names = [path.as_posix() for path in dict.fromkeys(paths)]
        listed = git(self.root, "ls-tree", "-r", "-z", self._commit, "--", *names) if names else b""
        blobs = {}
        for entry in filter(None, listed.split(b"\0")):
            details, _, name = entry.partition(b"\t")
            mode, _, blob = details.split()
            if mode.startswith(b"100"):  # neither a link nor a submodule
                blobs[Path(os.fsdecode(name))] = blob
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
