"""Writing files so that a failure loses nothing."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from opdef.errors import InputError

# Bytes, a function that writes them, or None for a file that must no longer exist.
Content = bytes | Callable[[BinaryIO], object] | None


def write_files(contents: Mapping[Path, Content]) -> None:
    """Replace all of the files, or none of them. Missing folders are made."""
    token = os.urandom(4).hex()
    # Resolved, so that a link keeps pointing at the file it named.
    targets = {path: Path(os.path.realpath(path)) for path in contents}
    staged = {
        path: target.with_name(f".opdef-{token}-{i}.new") for i, (path, target) in enumerate(targets.items())
    }
    begun: list[Path] = []
    try:
        for path, content in contents.items():
            _stage(targets[path], staged[path], content)
        for path, target in targets.items():
            if len(targets) > 1 and target.exists():
                target.replace(staged[path].with_suffix(".old"))
            begun.append(path)
            if contents[path] is None:
                target.unlink(missing_ok=True)
            else:
                staged[path].replace(target)
    except BaseException as error:
        if len(targets) > 1:
            for done in begun:
                _restore(targets[done], staged[done].with_suffix(".old"))
        if isinstance(error, OSError):
            raise InputError(f"{path}: cannot write: {error.strerror or error}") from None
        raise
    else:
        for temporary in staged.values():
            temporary.with_suffix(".old").unlink(missing_ok=True)
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()


def _stage(target: Path, temporary: Path, content: Content) -> None:
    if target.exists() and not target.is_file():
        raise OSError("it exists and is not a regular file")
    if content is None:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with temporary.open("xb") as stream:
        if isinstance(content, bytes):
            stream.write(content)
        else:
            content(stream)
        stream.flush()
        os.fsync(stream.fileno())
    if target.exists():
        shutil.copymode(target, temporary)


def _restore(target: Path, backup: Path) -> None:
    if backup.exists():
        backup.replace(target)
    else:
        target.unlink(missing_ok=True)
