"""One file's findings, each with its place, and its mended text."""

import codecs
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from opdef.gate import portable, rules
from opdef.gate.findings import Finding
from opdef.gate.rules import Edit, MakePortable, Problem
from opdef.registry.facts import Facts
from opdef.registry.folders import Neighbours
from opdef.registry.opdef_file import MAX_BYTES, SUFFIX, Entry, Listing, parse_opdef
from opdef.registry.schema import History
from opdef.registry.text import FileError, Lines, did_you_mean, read_text

if TYPE_CHECKING:
    from opdef.gate.syntax import Field


class FileCheck:
    def __init__(
        self, path: Path, neighbours: Neighbours, facts: Callable[[str], Facts], ignore: set[str]
    ) -> None:
        self.path = path
        self.type = path.name.partition(".")[0] if path.suffix != SUFFIX else path.stem
        self.listing: Listing | None = None
        self.op: History | None = None
        self.edits: list[tuple[Finding, Edit]] = []  # each with the finding that it mends
        try:
            self._text = read_text(path, MAX_BYTES)
            problems = [
                problem for problem in self._problems(neighbours, facts) if problem.rule not in ignore
            ]
        except FileError as error:
            place = str(path), error.line or 1, error.column or 1
            found = [Finding.of("parse-error", self.type, None, place, error.cause)]
            if path.suffix != SUFFIX:
                text = f"only <op>{SUFFIX} is loaded; rename the file to {self.type}{SUFFIX}"
                found.append(Finding.of("file-name", self.type, None, (str(path), 1, 1), text))
            self.findings = [finding for finding in found if finding.rule not in ignore]
            return
        placed = [(self.placed(problem), problem.edit) for problem in problems]
        self.findings = sorted(
            (finding for finding, _ in placed),
            key=lambda finding: (finding.line, finding.column, finding.kind or ""),
        )
        # Under a wrong name, the type may be what is wrong, and so the schema.
        if path.name == self.type + SUFFIX:
            self.edits = [(finding, edit) for finding, edit in placed if edit]

    def mended(self, edits: list[Edit]) -> bytes:
        from opdef.gate.edits import apply_edits

        structural = [edit for edit in edits if not isinstance(edit, MakePortable)]
        text = apply_edits(self._text, structural) if structural else self._text
        if len(structural) < len(edits):
            return portable.made_portable(text).encode()
        return codecs.BOM_UTF8 * self._has_mark() + text.encode()

    def _has_mark(self) -> bool:
        with self.path.open("rb") as stream:
            return stream.read(3) == codecs.BOM_UTF8

    def _problems(self, neighbours: Neighbours, facts: Callable[[str], Facts]) -> Iterator[Problem]:
        listing = self.listing = parse_opdef(self._text, self.path)
        self.type = listing.type or self.type
        if self.path.name != self.type + SUFFIX:
            remedy = f"rename it to {self.type}{SUFFIX}"
            if self.path.stem != self.type:
                remedy += ", or correct the type"
            yield Problem(
                "file-name", f"the file is named {self.path.name} but defines {self.type!r}; {remedy}"
            )
        op = self.op = neighbours.history(self.type)
        yield from rules.check_form(listing, op)
        if op:
            yield from rules.check_items(listing.entries, op, facts(op.domain))
            yield from portable.check_text(self._text, self._has_mark(), op)
        elif listing.type:
            remedy = did_you_mean(self.type, neighbours.known_types())
            remedy = remedy or "; remove the file, or give the op's schema with --schemas"
            yield Problem("unknown-op", f"there is no schema for op {self.type!r}{remedy}")

    def placed(self, problem: Problem) -> Finding:
        if isinstance(problem.at, int):
            offset = problem.at
        elif isinstance(problem.at, Entry):
            block = self._outline.block(problem.at.section, problem.at.kind, problem.at.position)
            offset = (block.find("type" if problem.rule == "type-mismatch" else "name") or block).span[0]
        else:
            offset = (self._outline.find(problem.at) or self._outline).span[0]
        place = str(self.path), *self._lines.position(offset)
        finding = Finding.of(problem.rule, self.type, problem.key, place, problem.message)
        return finding._replace(kind=problem.at.kind) if isinstance(problem.at, Entry) else finding

    @cached_property
    def _outline(self) -> "Field":
        from opdef.gate.syntax import outline

        return outline(self._text)

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self._text)
