"""The file of findings that a project has accepted for now, so that only new ones fail."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from opdef.errors import InputError
from opdef.gate.findings import Finding
from opdef.gate.layout import is_within, real_path
from opdef.registry.text import FileError, read_json

FORMAT, VERSION = "opdef-baseline", 1
MAX_BYTES = 16 << 20
NO_FILE = "(no file)"  # stands for the path of an OpDef file that is missing

Entries = dict[str, Counter[str]]  # "rule op kind:item", by file


class Baseline:
    """A finding is known by its file, rule, op and item. Its line plays no part, so code may move."""

    def __init__(self, path: Path | None = None, records: bool = False) -> None:
        self.path, self.records = path, records
        self._folder = (path or Path()).parent.resolve()  # paths in the file count from here
        self._known: Entries = {}

    @classmethod
    def open(cls, path: Path | None, update: bool = False) -> "Baseline":
        """A file that does not exist yet is written by `record`."""
        if path is None:
            if update:
                raise InputError("there is no baseline to update; name its file with --baseline")
            return cls()
        exists = os.path.exists(path)  # noqa: PTH110 - Path.exists raises on a name that is too long
        baseline = cls(path, update or not exists)
        if exists:
            baseline._known = _read(path)
        return baseline

    def new(self, findings: Sequence[Finding]) -> list[Finding]:
        """Where more findings look alike than were recorded, any may be the new one, so all are given."""
        if self.records or not self._known:
            return list(findings)
        found = self._entries(findings)
        known = self._known | self._renamed(found)
        surplus = {file: entries - known.get(file, Counter()) for file, entries in found.items()}
        return [finding for finding in findings if _entry(finding) in surplus[self._file(finding)]]

    def record(self, findings: Sequence[Finding], checked: Sequence[Path], sought_missing: bool) -> None:
        """Write the file. What it says of files outside `checked` stays, unless they are gone."""
        from opdef.files import write_files

        def stays(file: str) -> bool:
            if file == NO_FILE:
                return not sought_missing
            return not self._is_gone(file) and not is_within(self._folder / file, checked)

        entries = {file: known for file, known in self._known.items() if stays(file)}
        entries |= self._entries(findings)
        listed = {file: sorted(entries[file].elements()) for file in sorted(entries)}
        text = json.dumps(
            {"format": FORMAT, "version": VERSION, "files": listed}, indent=1, ensure_ascii=False
        )
        if self.path:
            write_files({self.path: f"{text}\n".encode(errors="backslashreplace")})

    def _renamed(self, found: Entries) -> Entries:
        """An unlisted file takes the place of one that is gone, if it has all of that one's findings."""
        unlisted = [file for file in found if file not in self._known and file != NO_FILE]
        gone = [file for file in self._known if self._is_gone(file)] if unlisted else []
        renamed: Entries = {}
        for old in sorted(gone, key=lambda file: -self._known[file].total()):
            heirs = [file for file in unlisted if file not in renamed and self._known[old] <= found[file]]
            if heirs:
                renamed[max(heirs, key=lambda file: Path(file).name == Path(old).name)] = self._known[old]
        return renamed

    def _is_gone(self, file: str) -> bool:
        return file != NO_FILE and not os.path.lexists(self._folder / file)

    def _entries(self, findings: Sequence[Finding]) -> Entries:
        entries: Entries = {}
        for finding in findings:
            entries.setdefault(self._file(finding), Counter())[_entry(finding)] += 1
        return entries

    def _file(self, finding: Finding) -> str:
        if finding.rule == "missing-file":
            return NO_FILE
        return Path(os.path.relpath(real_path(Path(finding.path)), self._folder)).as_posix()


def _entry(finding: Finding) -> str:
    return " ".join(
        filter(None, [finding.rule, finding.op, finding.item and f"{finding.kind}:{finding.item}"])
    )


def _read(path: Path) -> Entries:
    document = read_json(path, MAX_BYTES, "baseline", VERSION, "`opdef validate --baseline` writes one")
    files = document.get("files")
    if not isinstance(files, dict) or not all(
        isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)
        for entries in files.values()
    ):
        raise FileError(path, '"files" must hold a list of strings for each file')
    return {file: Counter(entries) for file, entries in files.items()}
