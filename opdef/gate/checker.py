"""Runs the rules over files and folders, and mends what it can."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opdef.errors import InputError
from opdef.gate.file_check import FileCheck
from opdef.gate.findings import RULES, Finding
from opdef.gate.sources import load_source
from opdef.registry import bundled, current_registry
from opdef.registry.facts import Facts, matches
from opdef.registry.folders import Neighbours, by_folder, facts_beside, files_in, opdef_files
from opdef.registry.opdef_file import SUFFIX
from opdef.registry.registry import StrPath
from opdef.registry.schema import History
from opdef.registry.snapshot import Snapshot
from opdef.registry.text import did_you_mean


class Outcome(NamedTuple):
    findings: list[Finding]  # those that remain
    files: int
    fixable: int  # how many of the findings `fix` would mend
    fixed: list[Path]  # the files changed or created


def validate(
    paths: StrPath | Iterable[StrPath] = (),
    against: StrPath | None = None,
    *,
    require_all: bool = False,
    exempt: Iterable[str] = (),
    ignore: Iterable[str] = (),
    fix: bool = False,
) -> list[Finding]:
    """Check OpDef files and folders (by default, the bundled ones) against a source of schemas.

    With no `against`, each file is checked against the registry's op of its name. `exempt` adds op names or
    patterns that `require_all` skips, and `ignore` names rules to leave out. With `fix`, files are mended in
    place, and the result is what remains. Raises InputError if a path or the source is unusable.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    return Gate(against, require_all, exempt, ignore).run(list(map(Path, paths)), fix).findings


class Gate:
    def __init__(
        self,
        against: StrPath | Snapshot | None = None,
        require_all: bool = False,
        exempt: Iterable[str] = (),
        ignore: Iterable[str] = (),
    ) -> None:
        self._ignore = set(ignore)
        for name in sorted(self._ignore - RULES.keys()):
            raise InputError(f"there is no rule {name!r} to ignore{did_you_mean(name, RULES)}")
        self._require_all, self._exempt = require_all, list(exempt)
        self._registry = current_registry()
        self._source = against if against is None or isinstance(against, Snapshot) else load_source(against)
        base = list(map(bundled.snapshot, bundled.DIALECTS)) if self._source is None else [self._source]
        self._snapshots = [*self._registry.snapshots, *base]
        self._own_facts: list[dict[str, Any]] = []
        self._facts: dict[str, Facts] = {}

    def run(self, paths: Sequence[Path], fix: bool = False) -> Outcome:
        if fix and not paths:
            raise InputError("name the files or folders to fix")
        paths = paths or self.bundled_folders()
        self._own_facts = facts_beside(paths)
        self._facts = {}
        # An empty or absent folder is no mistake where the run is to fill it.
        checks, missing = self._check(
            paths, may_be_empty=fix and self._require_all and self._source is not None
        )
        fixable = sum(len(check.edits) for check in checks) + len(missing)
        mended: dict[Path, bytes] = {}
        if fix and fixable:
            from opdef.files import write_files
            from opdef.gate.render import classified_file

            mended = {check.path: check.mended() for check in checks if check.edits}
            mended |= {
                path: classified_file(op, self.facts(op.domain)).encode() for path, op in missing.items()
            }
            write_files(mended)
            checks, missing = self._check(paths, may_be_empty=True)
            fixable = 0
        findings = [finding for check in checks for finding in check.findings]
        for path, op in missing.items():
            text = f"op {op.type!r} has no OpDef file; write one with --fix or `opdef scaffold`, or exempt it"
            findings.append(Finding("missing-file", "error", op.type, None, None, str(path), 1, 1, text))
        return Outcome(findings, len(checks), fixable, list(mended))

    def facts(self, domain: str) -> Facts:
        if domain not in self._facts:
            self._facts[domain] = self._registry.facts(domain).extended(self._own_facts)
        return self._facts[domain]

    def bundled_folders(self) -> list[Path]:
        wanted = {
            bundled.dialect_of(domain) for snapshot in self._snapshots for domain, _ in snapshot.names()
        }
        if folders := [bundled.ROOT / dialect for dialect in bundled.DIALECTS if dialect in wanted]:
            return folders
        raise InputError("no bundled OpDef file is for those schemas; name a folder to check")

    def _check(
        self, paths: Sequence[Path], may_be_empty: bool = False
    ) -> tuple[list[FileCheck], dict[Path, History]]:
        checks: list[FileCheck] = []
        places: list[tuple[Neighbours, set[str]]] = []
        for folder, files in _collect(paths, may_be_empty).items():
            # The whole folder counts, so that a file gets the same findings alone as with the rest.
            types = {name.removesuffix(SUFFIX) for name in _listing(folder) if name.endswith(SUFFIX)}
            neighbours = Neighbours(folder, types, self._snapshots)
            found = [FileCheck(path, neighbours, self.facts, self._ignore) for path in files]
            places.append((neighbours, types.union(check.type for check in found)))
            checks += found
        wanted = self._require_all and "missing-file" not in self._ignore
        return checks, dict(self._missing(places) if wanted else ())

    def _missing(self, places: list[tuple[Neighbours, set[str]]]) -> Iterator[tuple[Path, History]]:
        """Each op that needs a file and has none, with the path that the file should have."""
        present: set[tuple[str, str]] = set()
        folders: dict[Snapshot, Path] = {}  # the first that holds files for each snapshot
        for neighbours, types in places:
            for type in types:
                if home := neighbours.home(type):
                    present.add((home[1], type))
                    folders.setdefault(home[0], neighbours.folder)
        required = self._registry.snapshots + ([] if self._source is None else [self._source])
        if not self._registry.snapshots or any(folder.parent == bundled.ROOT for folder in folders.values()):
            required += folders
        for snapshot in dict.fromkeys(required):
            for domain, type in snapshot.names():
                if (
                    (domain, type) in present
                    or matches(type, self._exempt)
                    or self.facts(domain).is_exempt(type)
                ):
                    continue
                if op := snapshot.get(domain, type):
                    yield folders.get(snapshot, places[0][0].folder) / f"{type}{SUFFIX}", op


def _collect(paths: Sequence[Path], may_be_empty: bool) -> dict[Path, list[Path]]:
    """The files by folder, each once however it was named."""
    spellings: dict[Path, Path] = {}
    folders: dict[Path, dict[str, Path]] = {}
    for path in paths:
        is_empty = may_be_empty and (not os.path.exists(path) or (path.is_dir() and not opdef_files(path)))  # noqa: PTH110
        for folder, files in ({path: []} if is_empty else by_folder(files_in(path))).items():
            known = folders.setdefault(spellings.setdefault(folder.resolve(), folder), {})
            known |= {file.name: file for file in files if file.name not in known}
    return {folder: list(files.values()) for folder, files in folders.items()}


def _listing(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - only the names are needed
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{folder}: cannot read: {error.strerror}") from None
