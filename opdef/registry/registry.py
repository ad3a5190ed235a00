"""Puts an op together from its schemas, its OpDef file and the facts, with a user's layers on top."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from opdef.errors import InputError
from opdef.registry import bundled
from opdef.registry.facts import Facts, read_facts
from opdef.registry.folders import FACTS_FILE, Neighbours, by_folder, opdef_files
from opdef.registry.op import ONNX, PIR, Op
from opdef.registry.opdef_file import SUFFIX, Listing, read_opdef
from opdef.registry.schema import KINDS, History, Key
from opdef.registry.snapshot import Snapshot
from opdef.registry.synonyms import find_synonyms
from opdef.registry.text import did_you_mean

Name = tuple[str, str]  # domain and type
StrPath = str | os.PathLike[str]


class Registry:
    """The bundled ops, under any layers that `layered` has added. An op is read when first asked for."""

    def __init__(self) -> None:
        self.snapshots: list[Snapshot] = []  # the user's, the last layer first
        # The OpDef folders and snapshot files of each call to `layered`, as absolute paths.
        self.layers: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = ()
        self._files: dict[Name, Path] = {}
        self._own_facts: list[dict[str, Any]] = []
        self._facts: dict[str, Facts] = {}
        self._ops: dict[Name, Op | None] = {}

    def op(self, domain: str, type: str) -> Op | None:
        try:
            return self._ops[domain, type]
        except KeyError:
            history = self.history(domain, type)
            return self._ops.setdefault((domain, type), history and self._assemble(history))

    def find(self, name: str) -> Op:
        """The op called `conv2d`, `Conv` or `com.microsoft::Gelu`."""
        domain, separator, type = name.rpartition("::")
        for known in [domain or ONNX] if separator else self._domains_with(type):
            if op := self.op(known, type):
                return op
        if elsewhere := next(self._domains_with(type), None):
            raise InputError(f"unknown op {name!r}; did you mean '{elsewhere}::{type}'?")
        raise InputError(f"unknown op {name!r}{did_you_mean(type, {t for _, t in self.names()}, count=3)}")

    def names(self) -> list[Name]:
        """The domain and type of every op."""
        return list(dict.fromkeys(name for snapshot in self.all_snapshots() for name in snapshot.names()))

    def layered(
        self, opdefs: Iterable[StrPath] = (), schemas: Iterable[StrPath | Snapshot] = ()
    ) -> "Registry":
        """A new registry, in which these OpDef folders and snapshot files win, later over earlier."""
        new = Registry()
        opdefs, schemas = list(opdefs), list(schemas)
        saved = [schema for schema in schemas if not isinstance(schema, Snapshot)]
        new.layers = (*self.layers, (_absolute(opdefs), _absolute(saved)))
        new.snapshots = [s if isinstance(s, Snapshot) else Snapshot.read(Path(s)) for s in schemas][::-1]
        new.snapshots += self.snapshots
        new._files = dict(self._files)
        new._own_facts = list(self._own_facts)
        for folder in map(Path, opdefs):
            if not folder.is_dir():
                raise InputError(f"{folder}: no such folder")
            files = opdef_files(folder)
            if (folder / FACTS_FILE).exists():
                new._own_facts.append(read_facts(folder / FACTS_FILE))
            elif not files:
                raise InputError(f"{folder}: the folder holds no OpDef file (<op>{SUFFIX})")
            for parent, members in by_folder(files).items():
                neighbours = Neighbours(parent, (path.stem for path in members), list(new.all_snapshots()))
                new._files |= {_name_of(path, neighbours): path for path in members}
        return new

    def history(self, domain: str, type: str) -> History | None:
        snapshots = list(self.snapshots)
        if dialect := bundled.dialect_of(domain):
            snapshots.append(bundled.pir_snapshot() if domain == PIR else bundled.snapshot(dialect))
        return next(filter(None, (snapshot.get(domain, type) for snapshot in snapshots)), None)

    def facts(self, domain: str) -> Facts:
        if domain not in self._facts:
            self._facts[domain] = bundled.facts(bundled.dialect_of(domain)).extended(self._own_facts)
        return self._facts[domain]

    def file(self, domain: str, type: str) -> Path | None:
        """The OpDef file in force for a known op."""
        dialect = bundled.dialect_of(domain)
        if (
            (domain, type) in self._files
            or dialect is None
            or not bundled.snapshot(dialect).get(domain, type)
        ):
            return self._files.get((domain, type))
        path = bundled.ROOT / dialect / f"{type}{SUFFIX}"
        return path if path.is_file() else None

    def all_snapshots(self) -> Iterator[Snapshot]:
        yield from self.snapshots
        yield from map(bundled.snapshot, bundled.DIALECTS)
        yield bundled.pir_snapshot()

    def _domains_with(self, type: str) -> Iterator[str]:
        return (domain for snapshot in self.all_snapshots() for domain in snapshot.domains(type))

    def _assemble(self, history: History) -> Op:
        domain, type = history.domain, history.type
        facts, items = self.facts(domain), history.items()
        path = self.file(domain, type)
        listing = read_opdef(path) if path else None
        in_def, in_extra = def_items(history, listing, facts), set(listing.keys("extra") if listing else ())
        known = (*facts.framework_wide, *facts.annotations, *history.schemas[-1].hints)
        in_extra |= {*items, *(("attrs", name) for name in known)}
        random_unless = facts.random_unless(type)
        return Op(
            domain,
            type,
            history.schemas,
            max(history.newest, facts.newest.get(type, 0)),
            def_items=in_def,
            extra_items=frozenset(in_extra.difference(in_def)),
            legal={name: legal for name, legal in facts.legal(type).items() if ("attrs", name) in items},
            inert={name: value for name, value in facts.inert(type).items() if ("attrs", name) not in in_def},
            synonyms=find_synonyms(history, facts.renamed(type)) if len(history.schemas) > 1 else {},
            random=random_unless is not None,
            random_unless=random_unless or {},
            side_effects=facts.has_side_effects(type),
            traits=facts.traits(type),
        )


def def_items(op: History, listing: Listing | None, facts: Facts) -> tuple[Key, ...]:
    """What the file leaves out goes by the evidence, so a stale file cannot hide a new item."""
    in_def, in_extra = (listing.keys("def"), set(listing.keys("extra"))) if listing else ([], set())
    in_def += [key for key in op.items() if key not in in_extra and not facts.why_extra(op, key)]
    return tuple(sorted(dict.fromkeys(in_def), key=lambda key: KINDS.index(key[0])))


def _absolute(paths: Iterable[StrPath]) -> tuple[str, ...]:
    return tuple(str(Path(path).absolute()) for path in paths)


def _name_of(path: Path, neighbours: Neighbours) -> Name:
    """Which op a layer's file is for."""
    type = read_opdef(path).type
    if path.name != type + SUFFIX:
        raise InputError(f"{path}: the file defines {type!r}, so it must be named {type}{SUFFIX}")
    if home := neighbours.home(type):
        return home[1], type
    remedy = did_you_mean(type, neighbours.known_types()) or "; give its schema with --schemas"
    raise InputError(f"{path}: there is no schema for op {type!r}{remedy}")


_BUNDLED = Registry()
_current: ContextVar[Registry] = ContextVar("registry", default=_BUNDLED)


def current_registry() -> Registry:
    """The bundled registry, unless the caller is inside `use_registry`."""
    return _current.get()


@contextmanager
def use_registry(registry: Registry) -> Iterator[Registry]:
    token = _current.set(registry)
    try:
        yield registry
    finally:
        _current.reset(token)
