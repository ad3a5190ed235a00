"""What changed between two sources of schemas, or two folders of OpDef files."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opdef.errors import InputError
from opdef.gate.layout import ops_yaml_in
from opdef.gate.sources import is_named_source, load_source
from opdef.registry import PADDLE, Item, Key, Kind, Registry, Schema, current_registry
from opdef.registry.folders import Neighbours, by_folder, opdef_files
from opdef.registry.opdef_file import read_opdef
from opdef.registry.registry import Name
from opdef.registry.schema import History, describe
from opdef.registry.snapshot import Snapshot


class Change(NamedTuple):
    domain: str
    op: str
    change: str  # added, removed, moved, type, default, optional, variadic, dtypes, version or deprecated
    kind: Kind | None  # None where the op itself changed
    item: str | None
    touches_def: bool
    message: str


class Side:
    """A source or a folder, as the ops that it has, and as the registry that adopting it would give."""

    def __init__(self, source: str) -> None:
        path = Path(source)
        self.is_folder = not is_named_source(source) and path.is_dir() and not ops_yaml_in(path)
        if self.is_folder:
            self.ops = self.whole = _folder_ops(path)
            known = current_registry()
            own = Snapshot(source, (op for op in self.ops if not known.history(op.domain, op.type)))
            self.registry: Registry = known.layered([path], [own])
        else:
            self.ops = load_source(source)
            # Guards span opsets, so they are judged against all of them.
            self.whole = load_source(source.partition("@")[0]) if is_named_source(source) else self.ops
            self.registry = current_registry().layered(schemas=[self.whole])

    def has(self, name: Name, key: Key | None) -> bool:
        """Whether any version has the op, or its item."""
        op = self.whole.get(*name)
        return op is not None and (key is None or key in op.items())

    def is_def(self, op: History, key: Key) -> bool:
        if self.is_folder:
            return not op.items()[key].extra
        known = self.registry.op(op.domain, op.type)
        return known is None or key in known.def_items


def _folder_ops(folder: Path) -> Snapshot:
    """Each file as a schema, with the items of extra flagged."""
    ops = []
    snapshots = list(current_registry().all_snapshots())
    for parent, files in by_folder(opdef_files(folder)).items():
        neighbours = Neighbours(parent, (path.stem for path in files), snapshots)
        usual = max(neighbours.domains, key=neighbours.domains.__getitem__, default=PADDLE)
        for listing in map(read_opdef, files):
            items: dict[Key, Item] = {}
            for entry in listing.entries:
                item = Item(entry.kind, entry.name, entry.type, extra=entry.section == "extra")
                items.setdefault(item.key, item)
            home = neighbours.home(listing.type)
            ops.append(History(home[1] if home else usual, listing.type, (Schema(0, items, {}),), 0))
    if not ops:
        raise InputError(f"{folder}: the folder holds no OpDef file (<op>.pbtxt) and no ops.yaml")
    return Snapshot(str(folder), ops)


def diff(old: Side, new: Side) -> Iterator[Change]:
    for name in sorted({*old.ops.names(), *new.ops.names()}):
        before, after = old.ops.get(*name), new.ops.get(*name)
        if before and after:
            yield from _op_changes(old, before, new, after)
        elif old.is_folder == new.is_folder or not new.registry.facts(name[0]).is_exempt(name[1]):
            change = "added" if after else "removed"
            yield Change(*name, change, None, None, True, f"op {change}")


def _op_changes(old: Side, before: History, new: Side, after: History) -> Iterator[Change]:
    name = after.domain, after.type
    # A file holds the union over versions, and only names and types.
    files = old.is_folder or new.is_folder
    was, now = (op.items() if files else op.schemas[-1].items for op in (before, after))
    if not files:
        yield from (
            Change(*name, change, None, None, False, text) for change, text in _versions(before, after)
        )
    for key in {**was, **now}:
        was_def, is_def = key in was and old.is_def(before, key), key in now and new.is_def(after, key)
        touches = was_def or is_def
        if key in was and key in now:
            if was_def != is_def:
                yield Change(
                    *name, "moved", *key, True, f"{describe(key)} moved to {'def' if is_def else 'extra'}"
                )
            for change, text in item_changes(was[key], now[key], files):
                yield Change(*name, change, *key, touches, f"{describe(key)} {text}")
        elif touches or not files or key[1] not in new.registry.facts(after.domain).framework_wide:
            change, item = ("added", now[key]) if key in now else ("removed", was[key])
            details = [
                item.type,
                f"default {item.default!r}" if item.default is not None else "optional" * item.optional,
            ]
            detail = f" ({', '.join(filter(None, details))})" if any(details) else ""
            yield Change(*name, change, *key, touches, f"{describe(key)}{detail} {change}")


def _versions(before: History, after: History) -> Iterator[tuple[str, str]]:
    old, new = (op.schemas[-1].since or op.newest for op in (before, after))
    if old != new:
        yield "version", f"version {old} became {new}"
    if before.schemas[-1].deprecated != after.schemas[-1].deprecated:
        yield "deprecated", "op deprecated" if after.schemas[-1].deprecated else "op no longer deprecated"


def item_changes(was: Item, now: Item, types_only: bool) -> Iterator[tuple[str, str]]:
    if was.type != now.type:
        yield "type", f"changed type from {was.type} to {now.type}"
    if types_only:
        return
    # NaN differs from itself, so its text decides.
    if was.default != now.default and repr(was.default) != repr(now.default):
        old, new = ("none" if item.default is None else repr(item.default) for item in (was, now))
        yield "default", f"changed default from {old} to {new}"
    elif was.optional != now.optional:
        yield "optional", f"became {'optional' if now.optional else 'required'}"
    if was.variadic != now.variadic:
        yield "variadic", f"now takes {'a list of tensors' if now.variadic else 'one tensor'}"
    if was.dtypes and (lost := [dtype for dtype in was.dtypes if now.dtypes and dtype not in now.dtypes]):
        yield "dtypes", f"no longer takes {', '.join(lost)}"
