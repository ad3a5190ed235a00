"""What a change does to def items, compared with a git revision."""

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


def compare(
    revision: Revision,
    checks: Sequence[FileCheck],
    sources: Sequence[Path],
    definitions: Definitions,
    passes: "PassIndex | None",
) -> tuple[list[Finding], list[ChangedOp]]:
    """The warnings, and each op whose def items have changed. `sources` are the files that give schemas."""
    files = {(check.op.domain, check.op.type): check for check in checks if check.op}
    changes: dict[Name, dict[Key, list[str]]] = {}
    findings = []

    def uses(name: Name) -> list["Use"]:
        return passes.uses(name[1]) if passes else []

    def warn(rule: str, name: Name, key: Key, text: str, elsewhere: Path) -> None:
        if names := dict.fromkeys(use.name for use in uses(name)):
            text += f"; the passes to look at are {', '.join(names)}"
        if (check := files.get(name)) and check.listing:
            entry = next(
                (entry for entry in check.listing.entries if (entry.kind, entry.name) == key), "type"
            )
            findings.append(check.placed(Problem(rule, text, key, entry)))
        else:
            findings.append(Finding.of(rule, name[1], key, (str(elsewhere), 1, 1), text))

    old_ops: dict[Name, History] = {}
    for source in sources:
        file = (ops_yaml_in(source) if source.is_dir() else None) or source
        for old in _source_at(revision, file) or ():
            name = old.domain, old.type
            if old_ops.setdefault(name, old) is not old or not (new := definitions.get(*name)):
                continue
            for key, change, text in _schema_changes(old, new.op):
                if (
                    key in new.def_items
                    or key in new.reasons()
                    or (change == "removed" and not new.facts.why_extra(old, key))
                ):
                    changes.setdefault(name, {}).setdefault(key, []).append(text)
                    if change == "default":
                        text = f"{describe(key)} of {old.type} {text} since {revision.name}"
                        warn(
                            "changed-default",
                            name,
                            key,
                            f"{text}, so a node that leaves it out computes something else",
                            file,
                        )

    old_files = revision.read(filter(None, (revision.relative(check.path.parent) for check in checks)))
    for name, check in files.items():
        relative = revision.relative(check.path)
        if relative is None or check.listing is None:
            continue
        now_def, now_extra = check.listing.keys("def"), check.listing.keys("extra")
        was_def = _def_before(old_files.get(relative), check.path, name)
        for key in (key for key in was_def if key not in now_def):
            if key in now_extra or key[1] in definitions.facts(name[0]).framework_wide:
                changes.setdefault(name, {}).setdefault(key, []).append("moved to extra")
                text = (
                    f"{describe(key)} of {name[1]} was def at {revision.name} and is now extra, so guards no "
                )
                warn(
                    "def-to-extra",
                    name,
                    key,
                    text + "longer check it; move it back if it can change a result",
                    check.path,
                )
            else:
                changes.setdefault(name, {}).setdefault(key, ["removed from def"])
        for key in (key for key in now_def if key not in was_def):
            changes.setdefault(name, {}).setdefault(key, ["added to def"])

    return findings, [
        ChangedOp(*name, [f"{describe(key)} {text}" for key in items for text in items[key]], uses(name))
        for name, items in sorted(changes.items())
    ]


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
    relative = revision.relative(file)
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
