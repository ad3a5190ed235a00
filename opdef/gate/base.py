"""`--base`: how the def items of each op differ from those at a git revision."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from opdef.errors import InputError
from opdef.gate.definitions import Definitions
from opdef.gate.diff import item_changes
from opdef.gate.file_check import FileCheck
from opdef.gate.findings import Finding
from opdef.gate.layout import ops_yaml_in
from opdef.gate.revision import Revision
from opdef.gate.rules import Problem
from opdef.gate.sources import load_source
from opdef.gate.sources.paddle_yaml import COMPANIONS
from opdef.registry import Key, current_registry
from opdef.registry.opdef_file import parse_opdef
from opdef.registry.registry import Name
from opdef.registry.schema import History, describe
from opdef.registry.snapshot import Snapshot
from opdef.registry.text import FileError

if TYPE_CHECKING:
    from opdef.gate.cpp.index import PassIndex, Use


class ChangedOp(NamedTuple):
    domain: str
    op: str
    changes: list[str]
    uses: list["Use"]


class _Change(NamedTuple):
    name: Name
    key: Key
    text: str
    rule: str | None = None  # of the warning, if it gets one
    file: Path = Path()  # where the warning goes if the op has no OpDef file


_WARNINGS = {
    "changed-default": "{item} of {op} {change} since {base}, "
    "so a node that leaves it out computes something else",
    "def-to-extra": "{item} of {op} was def at {base} and is now extra, so guards no longer check it; "
    "move it back if it can change a result",
}


def compare(
    revision: Revision,
    checks: Sequence[FileCheck],
    sources: Sequence[Path],
    definitions: Definitions,
    passes: "PassIndex | None",
) -> tuple[list[Finding], list[ChangedOp]]:
    """The warnings, and each op whose def items have changed. `sources` are the files that give schemas."""
    files = {(check.op.domain, check.op.type): check for check in checks if check.op}
    changes = list(_in_sources(revision, sources, definitions))
    # A file that only follows its schema's change is no second change.
    known = {change[:2] for change in changes}
    changes += [one for one in _in_files(revision, files, definitions) if one.rule or one[:2] not in known]

    findings = []
    ops: dict[Name, ChangedOp] = {}
    for name, key, text, rule, file in changes:
        if name not in ops:
            ops[name] = ChangedOp(*name, [], passes.uses(name[1]) if passes else [])
        ops[name].changes.append(f"{describe(key)} {text}")
        if rule is None:
            continue
        message = _WARNINGS[rule].format(item=describe(key), op=name[1], change=text, base=revision.name)
        if users := dict.fromkeys(use.name for use in ops[name].uses):
            message += f"; the passes to look at are {', '.join(users)}"
        if (check := files.get(name)) and check.listing:
            entries = (entry for entry in check.listing.entries if (entry.kind, entry.name) == key)
            findings.append(check.placed(Problem(rule, message, key, next(entries, "type"))))
        else:
            findings.append(Finding.of(rule, name[1], key, (str(file), 1, 1), message))
    return findings, [ops[name] for name in sorted(ops)]


def _in_sources(revision: Revision, sources: Sequence[Path], definitions: Definitions) -> Iterator[_Change]:
    seen: set[Name] = set()  # the first source that has an op wins
    for source in sources:
        file = (ops_yaml_in(source) if source.is_dir() else None) or source
        for old in _source_at(revision, file) or ():
            name = old.domain, old.type
            if name in seen or not (new := definitions.get(*name)):
                continue
            seen.add(name)
            for key, change, text in _schema_changes(old, new.op):
                was_def = change == "removed" and not new.facts.why_extra(old, key)
                if was_def or new.matters(key):
                    yield _Change(name, key, text, "changed-default" if change == "default" else None, file)


def _in_files(
    revision: Revision, files: dict[Name, FileCheck], definitions: Definitions
) -> Iterator[_Change]:
    paths = {name: path for name, check in files.items() if (path := revision.former_path(check.path))}
    old_files = revision.read(paths.values())
    for name, check in files.items():
        if name not in paths or check.listing is None:
            continue
        now_def, now_extra = check.listing.keys("def"), check.listing.keys("extra")
        was_def = _def_before(old_files.get(paths[name]), check.path, name)
        for key in (key for key in was_def if key not in now_def):
            if key in now_extra or key[1] in definitions.facts(name[0]).framework_wide:
                yield _Change(name, key, "moved to extra", "def-to-extra")
            else:
                yield _Change(name, key, "removed from def")
        yield from (_Change(name, key, "added to def") for key in now_def if key not in was_def)


def _def_before(data: bytes | None, path: Path, name: Name) -> Sequence[Key]:
    """By the old file, or by the bundled one where there was none that loaded."""
    if data is not None:
        try:
            return parse_opdef(data.decode("utf-8-sig"), path).keys("def")
        except (FileError, UnicodeDecodeError):
            pass
    op = current_registry().op(*name)
    return op.def_items if op else ()


def _schema_changes(old: History, new: History) -> Iterator[tuple[Key, str, str]]:
    was, now = old.schemas[-1].items, new.schemas[-1].items
    for key in {**was, **now}:
        if key in was and key in now:
            yield from ((key, *change) for change in item_changes(was[key], now[key], types_only=False))
        else:
            change = "added" if key in now else "removed"
            yield key, change, change


def _source_at(revision: Revision, file: Path) -> Snapshot | None:
    """None if the revision has no such file. A YAML file comes with the others of its folder."""
    relative = revision.former_path(file)
    if relative is None:
        return None
    is_yaml = relative.suffix.lower() in (".yaml", ".yml")
    contents = revision.read([relative, *(relative.parent / name for name in COMPANIONS if is_yaml)])
    if relative not in contents:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        for path, data in contents.items():
            (scratch / path).parent.mkdir(parents=True, exist_ok=True)
            (scratch / path).write_bytes(data)
        try:
            return load_source(scratch / relative)
        except InputError as error:
            raise InputError(str(error).replace(f"{scratch}/", f"{revision.name}:")) from None
