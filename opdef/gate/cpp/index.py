"""Every guard and pattern in a framework's C++ files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from opdef.gate.cpp.drr import Matched, read_drr
from opdef.gate.cpp.guards import CppGuard, read_guards
from opdef.gate.cpp.pir_names import Counterpart, counterpart
from opdef.gate.cpp.rewrite_patterns import read_rewrite_patterns
from opdef.gate.cpp.source import Place, Source, Unreadable, normalised
from opdef.gate.layout import CPP_SUFFIXES, PASS_MARKS
from opdef.registry.folders import walk_files
from opdef.registry.text import FileError

MAX_BYTES = 16 << 20  # Paddle's largest pass has 250 kB


class PatternOp(NamedTuple):
    """One op of one PIR pattern."""

    op: Counterpart
    pass_name: str
    place: Place
    form: Literal["drr", "rewrite-pattern"]
    matched: Matched


class Gap(NamedTuple):
    """A guard or pattern that could not be read."""

    rule: str
    place: Place
    cause: str


class Use(NamedTuple):
    """A place where a pass depends on an op."""

    name: str  # of the pass
    form: str  # guard, drr or rewrite-pattern
    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.name} ({self.form})"


@dataclass
class PassIndex:
    guards: list[CppGuard] = field(default_factory=list)
    patterns: list[PatternOp] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def uses(self, op: str, naming: tuple[str | None, str | None] | None = None) -> list[Use]:
        """The guards, then each pattern once. With `naming`, only the guards that name that kind and item."""
        guards = [guard for guard in self.guards if guard.op == op]
        guards = [guard for guard in guards if not naming or any(m.key == naming for m in guard.mentions)]
        found = [Use(guard.pass_name, "guard", *guard.place[:2]) for guard in guards]
        first: dict[tuple[str, str], Use] = {}
        for one in (one for one in self.patterns if one.op.type == op and not naming):
            first.setdefault(
                (one.place.path, one.matched.pattern), Use(one.pass_name, one.form, *one.place[:2])
            )
        return found + list(first.values())

    def pattern_count(self) -> int:
        return len({(one.place.path, one.matched.pattern) for one in self.patterns})

    def add(self, source: Source) -> None:
        def note(rule: str, error: Unreadable) -> None:
            if (gap := Gap(rule, source.place(error.offset), str(error))) not in self.gaps:
                self.gaps.append(gap)

        for guard in read_guards(source):
            if isinstance(guard, Unreadable):
                note("guard-unreadable", guard)
            else:
                self.guards.append(guard)
        passes: dict[str, str] = {}
        drr = dict.fromkeys(read_drr(source))
        for found in (*drr, *dict.fromkeys(read_rewrite_patterns(source))):
            if isinstance(found, Unreadable):
                note("pattern-unreadable", found)
            elif op := counterpart(found.name):
                if found.pattern not in passes:
                    passes[found.pattern] = source.pass_of(found.pattern)
                form: Literal["drr", "rewrite-pattern"] = "drr" if found in drr else "rewrite-pattern"
                place = source.place(found.offset)
                self.patterns.append(PatternOp(op, passes[found.pattern], place, form, found))


def read_passes(paths: Iterable[Path]) -> PassIndex:
    """`paths` are C++ files, or folders to search. Files that mention no guard or pattern are not parsed."""
    index, seen = PassIndex(), set()
    for file in (file for path in paths for file in _cpp_files(path)):
        data = _read(file)
        if any(mark in data for mark in PASS_MARKS) and (real := file.resolve()) not in seen:
            seen.add(real)
            if len(data) > MAX_BYTES:
                raise FileError(file, f"the file is past the size limit of {MAX_BYTES:,} bytes")
            index.add(Source(file, data))
    return index


def _read(path: Path) -> bytes:
    try:
        return normalised(path.read_bytes())
    except OSError as error:
        raise FileError(path, f"cannot read: {error.strerror}") from None


def _cpp_files(path: Path) -> Iterator[Path]:
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        raise FileError(path, "no such file or folder")
    files = [path] if path.is_file() else []
    if path.is_dir():
        files = [file for file in walk_files(path) if file.name.lower().endswith(CPP_SUFFIXES)]
    if not files:
        raise FileError(path, "the folder holds no C++ file (.cc or .h)")
    return (file for file in files if file.is_file())
