"""The OpProtos that Paddle's build generates from `ops.yaml` and the files beside it."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from opdef.errors import InputError, require
from opdef.gate.layout import ops_yaml_in
from opdef.gate.sources.signature import ATTR_TYPES, Argument, arguments, default_value, split
from opdef.registry import KINDS, PADDLE, Item, Kind, Schema, bundled
from opdef.registry.schema import History
from opdef.registry.snapshot import Snapshot
from opdef.registry.text import FileError, read_text

MAX_BYTES, MAX_DEPTH = 8 << 20, 16

Record = dict[str, Any]

_STATIC = ("static_ops.yaml", "legacy/static_ops.yaml")
# These declare PIR ops, whose OpProtos are written in C++ or declared in another file.
_PIR_ONLY = "inconsistent/static_ops.yaml"
_OTHERS = ("fused_ops.yaml", "sparse_ops.yaml", *_STATIC)
COMPANIONS = ("op_compat.yaml", "op_version.yaml", "legacy/ops_exclude.yaml", _PIR_ONLY, *_OTHERS)


def read(path: Path) -> Snapshot:
    """`path` is an ops.yaml, or a checkout."""
    main = ops_yaml_in(path) if path.is_dir() else path
    if main is None:
        raise InputError(f"{path}: not a Paddle checkout: it holds no paddle/phi/ops/yaml/ops.yaml")
    if not (shared := _records(main)):
        raise FileError(main, "the file declares no op; restore it, or name another source")
    folder = main.parent
    if not (folder / "op_compat.yaml").exists():
        raise InputError(f"{main}: op_compat.yaml must stand beside it, since that gives the OpProto's names")
    if not (compats := _compats(folder / "op_compat.yaml")):
        raise FileError(folder / "op_compat.yaml", "the file names no op; restore it, or name another source")
    versions = {
        record["op"]: len(record.get("version", ())) for record in _if_any(folder / "op_version.yaml")
    }

    def declared(file: Path, records: Iterable[Record]) -> Iterator[tuple[str, History]]:
        sparse = file.name == "sparse_ops.yaml"
        for record in records:
            if "kernel" not in record and ("invoke" in record or "composite" in record):
                continue  # it is made of other ops, and has no OpProto
            name = "sparse_" * sparse + _names(record)[0]
            try:
                op = _op(record, _sparse_compat(name) if sparse else compats.get(name, {"op": name}))
            except ValueError as error:
                raise FileError(file, f"op {record['op']}: {error}") from None
            yield name, op._replace(newest=versions.get(name, 0))

    is_whole = any((folder / name).exists() for name in _STATIC)
    excluded = _excluded(folder / "legacy/ops_exclude.yaml", is_whole)
    ops: dict[str, History] = {}
    pir_ops = list(declared(folder / _PIR_ONLY, _if_any(folder / _PIR_ONLY)))
    for name, op in declared(main, shared):
        if excluded(name, op):
            pir_ops.append((name, op))
        else:
            ops[op.type] = op
    for file in (folder / name for name in _OTHERS):
        ops |= {op.type: op for _, op in declared(file, _if_any(file))}
    ops = _declared_in_cpp(pir_ops, is_whole) | ops
    return Snapshot(f"paddle {main.name}", ops.values())


def _excluded(path: Path, is_whole: bool) -> Callable[[str, History], bool]:
    """The test for an op of ops.yaml that gets no OpProto from it."""
    if path.exists():
        names = {str(name).rstrip("_") for name in _load(path)}
        return lambda name, op: name in names
    # A copy of the folder may lack the list. The bundled release then tells which ops it would hold.
    in_cpp, known = bundled.facts("paddle").declared_in_cpp, bundled.snapshot("paddle")
    return lambda name, op: (
        is_whole and (op.type in in_cpp or bool(_pir_items(name) and not known.get(PADDLE, op.type)))
    )


def _declared_in_cpp(pir_ops: list[tuple[str, History]], is_whole: bool) -> dict[str, History]:
    """The bundled OpProtos of the ops that C++ declares, with any item that their PIR form has gained."""
    known, in_cpp = bundled.snapshot("paddle"), bundled.facts("paddle").declared_in_cpp
    ops = {name: op for name in in_cpp if is_whole and (op := known.get(PADDLE, name))}
    for name, op in pir_ops:
        had, proto = _pir_items(name), ops.get(op.type) or known.get(PADDLE, op.type)
        if proto and had:
            had |= proto.schemas[0].hints.keys()
            # The inputs that stand for a Scalar or IntArray have other names in C++.
            had |= {stem + end for stem in map(_pascal, had) for end in ("Tensor", "TensorList")}
            gained = {key: item for key, item in op.items().items() if item.name not in had}
            items = {**proto.items(), **{key: gained[key] for key in gained if key not in proto.items()}}
            ops[op.type] = proto._replace(schemas=(proto.schemas[0]._replace(items=items),))
        elif not had:
            ops[op.type] = proto or op
    return ops


def _pir_items(name: str) -> set[str]:
    """The items of a bundled PIR op and of its in-place form, under both their new and their old names."""
    forms = [bundled.pir_signatures().get(form, {}) for form in (name, f"{name}_")]
    old = {word for form in forms for word in form.get("legacy", {}).get("names", {}).values()}
    return old | {word for form in forms for kind in KINDS for word in form.get(kind, ())}


def _load(path: Path) -> list[Any]:
    yaml = require("yaml", "pyyaml")
    text = read_text(path, MAX_BYTES)
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # every scalar stays a string
    try:
        depth = 0
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise FileError(path, f"the file nests past the limit of {MAX_DEPTH}")
        document = yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        raise FileError(path, f"bad YAML: {error.problem}", mark.line + 1, mark.column + 1) from None
    except yaml.YAMLError as error:
        raise FileError(path, f"bad YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(document or [], list):
        raise FileError(path, "expected a list of `- op : name` entries")
    return document or []


def _records(path: Path) -> list[Record]:
    records = _load(path)
    for index, record in enumerate(records):
        name = record.get("op") if isinstance(record, dict) else None
        if not isinstance(name, str) or not re.match(r"\w", name):
            raise FileError(path, f"entry {index + 1} does not start with `op : name`")
    return records


def _if_any(path: Path) -> list[Record]:
    return _records(path) if path.exists() else []


def _names(record: Record) -> list[str]:
    """The new name and the OpProto's, from `add (elementwise_add)`. A last underscore only marks in place."""
    return [name.removesuffix("_") or name for name in re.findall(r"\w+", record["op"])]


def _compats(path: Path) -> dict[str, Record]:
    """An op may have several entries, and Paddle applies each."""
    merged: dict[str, Record] = {}
    for record in _records(path):
        names = _names(record)
        compat = merged.setdefault(names[0], {"op": record["op"]})
        for key, value in record.items():
            if isinstance(value, dict) and isinstance(compat.get(key), dict):
                compat[key] = compat[key] | value
            elif key != "op" or names[-1] != names[0]:
                compat[key] = value
    return merged


def _sparse_compat(name: str) -> Record:
    """Paddle's generator of sparse ops reads no op_compat.yaml, and renames one attribute itself."""
    return {"op": name, "attrs": {"data_format": "data_layout"} if name.endswith("batch_norm") else {}}


def _get(record: Record, key: str, expected: type[Any]) -> Any:
    value = record.get(key) or expected()
    if not isinstance(value, expected):
        raise ValueError(f"`{key}` must be {'text' if expected is str else f'a {expected.__name__}'}")
    return value


def _op(record: Record, compat: Record) -> History:
    extra = _get(compat, "extra", dict)
    optional = split(_get(record, "optional", str))
    if "args" not in record:
        raise ValueError("`args` is missing")
    declared = arguments(_get(record, "args", str).strip().removeprefix("(").removesuffix(")"))

    def renamed(kind: Kind, new: str) -> str:
        return str(_get(_get(compat, kind, dict), new, str) or new)

    def slot(kind: Kind, slot_type: str, new: str) -> Item:
        is_extra = new in _get(extra, kind, list)
        return Item(kind, renamed(kind, new), "", new in optional, slot_type.endswith("[]"), is_extra)

    items = [slot("inputs", a.type, a.name) for a in declared if a.type.startswith("Tensor")]
    for output in split(_get(record, "output", str)):
        found = re.fullmatch(r"(?s)(Tensor\s*(?:\[\])?)\s*(?:\(\s*(\w+)\s*\))?\s*(\{.*\})?", output)
        if not found:
            raise ValueError(f"cannot read the output {output!r:.80}")
        items.append(slot("outputs", found[1], found[2] or "out"))
    for argument in declared:
        if not argument.type.startswith("Tensor"):
            items += _attribute(argument, renamed("attrs", argument.name), compat)
    hints = arguments(",".join(hint for hint in _get(extra, "attrs", list) if isinstance(hint, str)))
    defaults = {hint.name: default_value(hint.default, _attr_type(hint.type)) for hint in hints}
    items = sorted([*items, *_common_attributes()], key=lambda item: KINDS.index(item.kind))
    schema = Schema(0, {item.key: item for item in items}, defaults)
    return History(PADDLE, _names(compat)[-1], (schema,), 0)


def _common_attributes() -> list[Item]:
    """op_role and the rest, which Paddle gives to every op. `abs` has no others."""
    plain = bundled.snapshot("paddle").get(PADDLE, "abs")
    return [item for item in plain.items().values() if item.kind == "attrs"] if plain else []


def _attribute(argument: Argument, name: str, compat: Record) -> Iterator[Item]:
    """The attribute, after the optional inputs through which a Scalar or IntArray can arrive at run time."""
    attr_type = _attr_type(argument.type)
    is_array = argument.type == "IntArray"
    if is_array or argument.type.startswith("Scalar"):
        options = _get(_get(compat, "int_array" if is_array else "scalar", dict), argument.name, dict)
        if element := _get(options, "data_type", str):
            attr_type = _attr_type(element + "[]" * is_array)
        stem = _pascal(argument.name)
        if not is_array:
            options = {"tensor_name": f"{stem}Tensor"} | options | {"tensors_name": ""}
        elif not options:
            options = {"tensor_name": f"{stem}Tensor", "tensors_name": f"{stem}TensorList"}
        if _get(options, "support_tensor", str).lower() != "true":
            for key in ("tensor_name", "tensors_name"):
                if tensor := _get(options, key, str):
                    yield Item("inputs", tensor, optional=True, variadic=key == "tensors_name")
    default = default_value(argument.default, attr_type)
    yield Item("attrs", name, attr_type, optional=argument.default is not None, default=default)


def _attr_type(cpp_type: str) -> str:
    if cpp_type not in ATTR_TYPES:
        raise ValueError(f"the type {cpp_type!r:.80} is unknown")
    return ATTR_TYPES[cpp_type]


def _pascal(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))
