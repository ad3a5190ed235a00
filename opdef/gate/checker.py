"""Runs the rules over files and folders, and mends what it can."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from opdef.errors import InputError
from opdef.gate.baseline import Baseline
from opdef.gate.definitions import Definitions
from opdef.gate.file_check import FileCheck
from opdef.gate.findings import RULES, Finding
from opdef.gate.layout import opdefs_around
from opdef.gate.sources import is_named_source, load_source
from opdef.registry import bundled, current_registry
from opdef.registry.facts import Facts, matches
from opdef.registry.folders import Neighbours, by_folder, facts_beside, files_in, opdef_files
from opdef.registry.opdef_file import SUFFIX
from opdef.registry.registry import StrPath
from opdef.registry.schema import History
from opdef.registry.snapshot import Snapshot
from opdef.registry.text import did_you_mean

if TYPE_CHECKING:
    from opdef.gate.base import ChangedOp
    from opdef.gate.cpp.index import PassIndex


class Outcome(NamedTuple):
    findings: list[Finding]  # those that remain, less those in the baseline
    files: int
    fixable: int  # how many of the findings `fix` would mend
    fixed: list[Path]  # the files changed or created
    passes: "PassIndex | None"
    changed: list["ChangedOp"]  # since the base revision
    accepted: int  # how many findings the baseline holds back


def validate(
    paths: StrPath | Iterable[StrPath] = (),
    against: StrPath | None = None,
    *,
    require_all: bool = False,
    exempt: Iterable[str] = (),
    ignore: Iterable[str] = (),
    fix: bool = False,
    guards: StrPath | Iterable[StrPath] = (),
    base: str | None = None,
    baseline: StrPath | None = None,
    update_baseline: bool = False,
) -> list[Finding]:
    """Check OpDef files and folders (by default, the bundled ones) against a source of schemas.

    With no `against`, each file is checked against the registry's op of its name. `exempt` adds op names or
    patterns that `require_all` skips, and `ignore` names rules to leave out. With `fix`, files are mended in
    place, and the result is what remains. `guards` names C++ files or folders whose passes to check, and
    `base` a git revision to compare with. Findings in the `baseline` file are left out; that file is written
    if it does not exist, or with `update_baseline`. Raises InputError if a path or the source is unusable.
    """
    gate = Gate(against, require_all, exempt, ignore)
    known = Baseline.open(None if baseline is None else Path(baseline), update_baseline)
    return gate.run(_paths(paths), fix, _paths(guards), base, known).findings


def _paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    return list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))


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
        # The sources that are files, and so may differ at the base revision.
        self._source_paths = [Path(path) for _, schemas in self._registry.layers for path in schemas][::-1]
        if isinstance(against, os.PathLike) or (isinstance(against, str) and not is_named_source(against)):
            self._source_paths.append(Path(against))
        self._own_facts: list[dict[str, Any]] = []
        self._facts: dict[str, Facts] = {}

    def run(
        self,
        paths: Sequence[Path],
        fix: bool = False,
        guards: Sequence[Path] = (),
        base: str | None = None,
        baseline: Baseline | None = None,
    ) -> Outcome:
        """With `guards` alone, only the passes are checked. The OpDef files of their checkout still apply."""
        definers = paths or list(filter(None, map(opdefs_around, guards)))
        if fix and not paths:
            raise InputError("name the files or folders to fix")
        if base is not None and not (paths := definers):
            raise InputError(f"name the OpDef files or folders to compare with {base}")
        if not paths and not guards:
            paths = definers = self.bundled_folders()
        self._own_facts = facts_beside(definers)
        self._facts = {}
        baseline = baseline or Baseline()
        # All that can refuse its input comes before anything is written.
        passes = revision = None
        if guards:
            from opdef.gate.cpp.index import read_passes

            passes = read_passes(guards)
        if base is not None:
            from opdef.gate.revision import Revision

            revision = Revision(base, paths[0])
        # An empty or absent folder is no mistake where the run is to fill it.
        may_be_empty = fix and self._require_all and self._source is not None
        checks, missing = self._check(paths, may_be_empty)
        fixable, mended = self._repairs(checks, missing, baseline, fix)
        if mended:
            from opdef.files import write_files

            write_files(mended)
            checks, missing = self._check(paths, may_be_empty=True)
            fixable = 0

        findings = [finding for check in checks for finding in check.findings] + list(missing)
        changed: list[ChangedOp] = []
        if passes or revision:
            folders = [*(check.path.parent for check in checks), *([] if paths else definers)]
            definitions = Definitions(self._snapshots, folders, self.facts)
            if revision:
                from opdef.gate.base import compare

                warnings, changed = compare(revision, checks, self._source_paths, definitions, passes)
                findings += warnings
            if passes:
                from opdef.gate.cpp.rules import check_passes

                findings += check_passes(passes, definitions)
        findings = [finding for finding in findings if finding.rule not in self._ignore]
        # These can give wrong numbers, and a CI service may show only the first few findings.
        findings.sort(key=lambda finding: finding.rule != "guard-ignores-item")
        if baseline.records:
            baseline.record(findings, [*paths, *guards], bool(paths) and self._require_all)
        new = [] if baseline.records else baseline.new(findings)
        fixable *= bool(new)
        return Outcome(new, len(checks), fixable, list(mended), passes, changed, len(findings) - len(new))

    def _repairs(
        self, checks: list[FileCheck], missing: dict[Finding, History], baseline: Baseline, fix: bool
    ) -> tuple[int, dict[Path, bytes]]:
        """How many of the new findings can be mended, and with `fix`, the mended files."""
        new = set(baseline.new([*(finding for check in checks for finding in check.findings), *missing]))
        edits = {check: [edit for finding, edit in check.edits if finding in new] for check in checks}
        absent = {Path(finding.path): op for finding, op in missing.items() if finding in new}
        mended = {}
        if fix:
            from opdef.gate.render import classified_file

            mended = {check.path: check.mended(wanted) for check, wanted in edits.items() if wanted}
            mended |= {
                path: classified_file(op, self.facts(op.domain)).encode() for path, op in absent.items()
            }
        return sum(map(len, edits.values())) + len(absent), mended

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
    ) -> tuple[list[FileCheck], dict[Finding, History]]:
        checks: list[FileCheck] = []
        places: list[tuple[Neighbours, set[str]]] = []
        for folder, files in _collect(paths, may_be_empty).items():
            # The whole folder counts, so that a file gets the same findings alone as with the rest.
            types = {name.removesuffix(SUFFIX) for name in _listing(folder) if name.endswith(SUFFIX)}
            neighbours = Neighbours(folder, types, self._snapshots)
            found = [FileCheck(path, neighbours, self.facts, self._ignore) for path in files]
            places.append((neighbours, types.union(check.type for check in found)))
            checks += found
        wanted = places and self._require_all and "missing-file" not in self._ignore
        return checks, dict(self._missing(places) if wanted else ())

    def _missing(self, places: list[tuple[Neighbours, set[str]]]) -> Iterator[tuple[Finding, History]]:
        """Each op that needs a file and has none, at the path that the file should have."""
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
                    path = folders.get(snapshot, places[0][0].folder) / f"{type}{SUFFIX}"
                    text = f"op {type!r} has no OpDef file; "
                    text += "write one with --fix or `opdef scaffold`, or exempt it"
                    yield Finding.of("missing-file", type, None, (str(path), 1, 1), text), op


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
