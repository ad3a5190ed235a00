"""Reading the small text files that describe ops, and wording messages about them."""

import json
import re
import tomllib
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from opdef.errors import InputError

MAX_TOML_BYTES = 1 << 20
_JSON_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "a list", dict: "an object"}

T = TypeVar("T")


class FileError(InputError):
    """A text file is unusable. The gate turns this into a finding; elsewhere it is the message."""

    def __init__(self, path: Path, cause: str, line: int = 0, column: int = 0) -> None:
        super().__init__(f"{path}:{line}:{column}: {cause}" if line else f"{path}: {cause}")
        self.cause, self.line, self.column = cause, line, column


def read_text(path: Path, limit: int) -> str:
    """The file as UTF-8, less any byte order mark, with its line ends as they are."""
    try:
        if not path.is_file():
            raise FileError(path, "not a regular file" if path.exists() else "no such file")
        size = path.stat().st_size
        if size > limit:
            raise FileError(path, f"the file has {size:,} bytes, past the size limit of {limit:,}")
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise FileError(path, f"cannot read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode()
        cause = f"the file is not UTF-8 (byte 0x{error.object[error.start]:02x}); save it as UTF-8"
        raise FileError(path, cause, *Lines(before).position(len(before))) from None
    if "\0" in text:
        cause = "the file holds NUL bytes, so it is not UTF-8 text (UTF-16?); save it as UTF-8"
        raise FileError(path, cause, *Lines(text).position(text.index("\0")))
    return text


class Lines:
    def __init__(self, text: str) -> None:
        self._starts = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", text))]

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column, both from 1."""
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1


def did_you_mean(name: str, known: Iterable[str], count: int = 1) -> str:
    """The end of a message that suggests the closest known names, or nothing if none is close."""
    import difflib

    by_lower_case: dict[str, list[str]] = {}
    for other in known:
        by_lower_case.setdefault(other.lower(), []).append(other)
    close = difflib.get_close_matches(name[:200].lower(), by_lower_case, count, cutoff=0.7)
    matches = [other for match in close for other in by_lower_case[match]][:count]
    return f"; did you mean {' or '.join(map(repr, matches))}?" if matches else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def first_few(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def read_json(path: Path, limit: int, kind: str, version: int, origin: str) -> dict[str, Any]:
    """A file of our own format `opdef-<kind>`. `origin` tells the user where to get one."""
    text = read_text(path, limit)
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise FileError(path, f"not a {kind}: bad JSON: {error.msg}", error.lineno, error.colno) from None
    except (RecursionError, ValueError):
        raise FileError(path, f"not a {kind}: it nests too deeply or holds an endless number") from None
    if not isinstance(document, dict) or document.get("format") != f"opdef-{kind}":
        raise FileError(path, f'not a {kind}: it lacks "format": "opdef-{kind}"; {origin}')
    if (found := document.get("version")) != version:
        raise FileError(path, f"{kind} version {found!r:.40} is unknown; this opdef reads version {version}")
    return document


def field(record: Any, key: str, expected: type[T], default: T | None = None) -> T:
    """A field of an untrusted JSON object, which must have exactly this type."""
    if type(record) is not dict:
        raise InputError(f'expected an object with "{key}", found {record!r:.40}')
    value = record.get(key, default)
    if type(value) is not expected:
        found = f"is {value!r:.40}" if key in record else "is absent"
        raise InputError(f'"{key}" must be {_JSON_NAMES[expected]}, but {found}')
    return value


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"bad TOML: {error}") from None
