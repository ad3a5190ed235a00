"""One file's findings, each with its place, and its mended text."""

import codecs
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from opdef.gate import rules
from opdef.gate.findings import RULES, Finding
from opdef.gate.rules import Edit, Problem
from opdef.registry.facts import Facts
from opdef.registry.folders import Neighbours
from opdef.registry.opdef_file import MAX_BYTES, SUFFIX, Entry, parse_opdef
from opdef.registry.text import FileError, Lines, did_you_mean, read_text

if TYPE_CHECKING:
    from opdef.gate.syntax import Field


class FileCheck:
    def __init__(
        self, path: Path, neighbours: Neighbours, facts: Callable[[str], Facts], ignore: set[str]
    ) -> None:
        self.path = path
        self.type = path.name.partition(".")[0] if path.suffix != SUFFIX else path.stem
        self.edits: list[Edit] = []
        try:
            self._text = read_text(path, MAX_BYTES)
            problems = [
                problem for problem in self._problems(neighbours, facts) if problem.rule not in ignore
            ]
        except FileError as error:
            place = str(path), error.line or 1, error.column or 1
            found = [Finding("parse-error", "error", self.type, None, None, *place, error.cause)]
            if path.suffix != SUFFIX:
                text = f"only <op>{SUFFIX} is loaded; rename the file to {self.type}{SUFFIX}"
                found.append(Finding("file-name", "error", self.type, None, None, str(path), 1, 1, text))
            self.findings = [finding for finding in found if finding.rule not in ignore]
            return
        self.findings = sorted(
            map(self._placed, problems),
            key=lambda finding: (finding.line, finding.column, finding.kind or ""),
        )
        # Under a wrong name, the type may be what is wrong, and so the schema.
        if path.name == self.type + SUFFIX:
            self.edits = [problem.edit for problem in problems if problem.edit]

    def mended(self) -> bytes:
        from opdef.gate.edits import apply_edits

        mark = codecs.BOM_UTF8 if self.path.read_bytes().startswith(codecs.BOM_UTF8) else b""
        return mark + apply_edits(self._text, self.edits).encode()

    def _problems(self, neighbours: Neighbours, facts: Callable[[str], Facts]) -> Iterator[Problem]:
        listing = parse_opdef(self._text, self.path)
        self.type = listing.type or self.type
        if self.path.name != self.type + SUFFIX:
            remedy = f"rename it to {self.type}{SUFFIX}" + ", or correct the type" * (
                self.path.stem != self.type
            )
            yield Problem(
                "file-name", f"the file is named {self.path.name} but defines {self.type!r}; {remedy}"
            )
        op = neighbours.history(self.type)
        yield from rules.check_form(listing, op)
        if op:
            yield from rules.check_items(listing.entries, op, facts(op.domain))
        elif listing.type:
            remedy = did_you_mean(self.type, neighbours.known_types())
            remedy = remedy or "; remove the file, or give the op's schema with --schemas"
            yield Problem("unknown-op", f"there is no schema for op {self.type!r}{remedy}")

    def _placed(self, problem: Problem) -> Finding:
        if isinstance(problem.at, Entry):
            block = self._outline.block(problem.at.section, problem.at.kind, problem.at.position)
            field = block.find("type" if problem.rule == "type-mismatch" else "name") or block
        else:
            field = self._outline.find(problem.at) or self._outline
        kind, item = problem.key or (problem.at.kind if isinstance(problem.at, Entry) else None, None)
        place = str(self.path), *self._lines.position(field.span[0])
        return Finding(
            problem.rule, RULES[problem.rule].severity, self.type, kind, item, *place, problem.message
        )

    @cached_property
    def _outline(self) -> "Field":
        from opdef.gate.syntax import outline

        return outline(self._text)

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self._text)
