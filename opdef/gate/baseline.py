"""The file of findings that a project has accepted for now, so that only new ones fail."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from opdef.errors import InputError
from opdef.gate.findings import Finding
from opdef.registry.text import FileError, read_json

FORMAT, VERSION = "opdef-baseline", 1
MAX_BYTES = 16 << 20


class Baseline:
    """A finding is known by its rule, file, op and item. Its line plays no part, so code may move."""

    def __init__(self, path: Path | None = None, records: bool = False) -> None:
        self.path, self.records = path, records
        self._known: Counter[tuple[str, str]] = Counter()

    @classmethod
    def open(cls, path: Path | None, update: bool = False) -> "Baseline":
        """A file that does not exist yet is written by `settle`."""
        if path is None:
            if update:
                raise InputError("there is no baseline to update; name its file with --baseline")
            return cls()
        exists = os.path.exists(path)  # noqa: PTH110 - Path.exists raises on a name that is too long
        baseline = cls(path, update or not exists)
        if exists:
            known = _read(path)  # even for an update, so that a mistyped name cannot overwrite another file
            baseline._known = Counter() if update else known
        return baseline

    def new(self, findings: Sequence[Finding]) -> list[Finding]:
        """Where more findings look alike than were recorded, any may be the new one, so all are given."""
        if not self._known:
            return list(findings)
        keys = list(map(self._key, findings))
        surplus = Counter(keys) - self._known
        return [finding for finding, key in zip(findings, keys, strict=True) if key in surplus]

    def settle(self, findings: Sequence[Finding]) -> list[Finding]:
        """The new findings. When recording, it writes the file, and none is new."""
        if not (self.path and self.records):
            return self.new(findings)
        from opdef.files import write_files

        by_rule: dict[str, list[str]] = {}
        for rule, entry in sorted(map(self._key, findings)):
            by_rule.setdefault(rule, []).append(entry)
        document = {"format": FORMAT, "version": VERSION, "findings": by_rule}
        write_files({self.path: f"{json.dumps(document, indent=1)}\n".encode()})
        return []

    def _key(self, finding: Finding) -> tuple[str, str]:
        words = [finding.op, finding.item and f"{finding.kind}:{finding.item}"]
        if self.path and finding.rule != "missing-file":
            file = Path(finding.path).parent.resolve() / Path(finding.path).name
            words.insert(0, Path(os.path.relpath(file, self.path.parent.resolve())).as_posix())
        return finding.rule, " ".join(filter(None, words))


def _read(path: Path) -> Counter[tuple[str, str]]:
    by_rule = read_json(path, MAX_BYTES, "baseline", VERSION, "`opdef validate --baseline` writes one").get(
        "findings"
    )
    if not isinstance(by_rule, dict) or not all(
        isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)
        for entries in by_rule.values()
    ):
        raise FileError(path, '"findings" must hold a list of strings for each rule')
    return Counter((rule, entry) for rule, entries in by_rule.items() for entry in entries)
