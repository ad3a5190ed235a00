"""The OpProtos that Paddle's build generates from `ops.yaml` and the files beside it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opdef.errors import InputError, require
from opdef.gate.sources import ops_yaml_in
from opdef.gate.sources.cpp import ATTR_TYPES, Argument, arguments, default_value, split
from opdef.registry import KINDS, PADDLE, Item, Kind, Schema, bundled
from opdef.registry.schema import History
from opdef.registry.snapshot import Snapshot
from opdef.registry.text import FileError, read_text

MAX_BYTES, MAX_DEPTH = 8 << 20, 16


def read(path: Path) -> Snapshot:
    """`path` is an ops.yaml, or a checkout."""
    main = ops_yaml_in(path) if path.is_dir() else path
    if main is None:
        raise InputError(f"{path}: not a Paddle checkout: it holds no paddle/phi/ops/yaml/ops.yaml")
    declared = {main: _records(main)}
    folder = main.parent
    if not (folder / "op_compat.yaml").exists():
        raise InputError(f"{main}: op_compat.yaml must stand beside it, since that gives the OpProto's names")
    compat = {_names(record)[0]: record for record in _records(folder / "op_compat.yaml")}
    if (listed := folder / "legacy/ops_exclude.yaml").exists():
        excluded = _load(listed)
        declared[main] = [record for record in declared[main] if record["op"] not in excluded]
    others = ("fused_ops.yaml", "sparse_ops.yaml", "static_ops.yaml", "legacy/static_ops.yaml")
    declared |= {folder / name: _records(folder / name) for name in others if (folder / name).exists()}

    ops: list[History] = []
    if any(file.name == "static_ops.yaml" for file in declared):
        # A whole checkout also has ops that no YAML file declares.
        known = bundled.snapshot("paddle")
        ops += filter(None, (known.get(PADDLE, name) for name in bundled.facts("paddle").declared_in_cpp))
    versions = _versions(folder / "op_version.yaml")
    for file, records in declared.items():
        for record in records:
            if "invoke" in record and "kernel" not in record:
                continue  # an alias of another op, with no OpProto
            try:
                op = _op(record, compat, sparse=file.name == "sparse_ops.yaml")
            except ValueError as error:
                raise FileError(file, f"op {record['op']}: {error}") from None
            ops.append(op._replace(newest=versions.get(op.type, 0)))
    return Snapshot(f"paddle {main.name}", ops)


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


def _records(path: Path) -> list[dict[str, Any]]:
    records = _load(path)
    for index, record in enumerate(records):
        name = record.get("op") if isinstance(record, dict) else None
        if not isinstance(name, str) or not re.match(r"\w", name):
            raise FileError(path, f"entry {index + 1} does not start with `op : name`")
    return records


def _versions(path: Path) -> dict[str, int]:
    records = _records(path) if path.exists() else []
    return {record["op"]: len(record.get("version", ())) for record in records}


def _names(record: dict[str, Any]) -> list[str]:
    """The new name and the OpProto's, from `add (elementwise_add)`."""
    return re.findall(r"\w+", record["op"])


def _get(record: dict[str, Any], key: str, expected: type[Any]) -> Any:
    value = record.get(key) or expected()
    if not isinstance(value, expected):
        raise ValueError(f"`{key}` must be {'text' if expected is str else f'a {expected.__name__}'}")
    return value


def _op(record: dict[str, Any], compats: dict[str, dict[str, Any]], sparse: bool) -> History:
    name = "sparse_" * sparse + _names(record)[0]
    compat = compats.get(name) or (sparse and compats.get(name.removesuffix("_"))) or {"op": name}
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
        if not (
            found := re.fullmatch(r"(?s)(Tensor\s*(?:\[\])?)\s*(?:\(\s*(\w+)\s*\))?\s*(\{.*\})?", output)
        ):
            raise ValueError(f"cannot read the output {output!r:.80}")
        items.append(slot("outputs", found[1], found[2] or "out"))
    for argument in declared:
        if not argument.type.startswith("Tensor"):
            items += _attribute(argument, renamed("attrs", argument.name), compat)
    hints = arguments(",".join(hint for hint in _get(extra, "attrs", list) if isinstance(hint, str)))
    defaults = {hint.name: default_value(hint.default, _attr_type(hint.type)) for hint in hints}
    items = sorted([*items, *_common_attributes()], key=lambda item: KINDS.index(item.kind))
    schema = Schema(0, {item.key: item for item in items}, defaults)
    return History(PADDLE, _names(compat)[-1].removesuffix("_"), (schema,), 0)


def _common_attributes() -> list[Item]:
    """op_role and the rest, which Paddle gives to every op. `abs` has no others."""
    plain = bundled.snapshot("paddle").get(PADDLE, "abs")
    return [item for item in plain.items().values() if item.kind == "attrs"] if plain else []


def _attribute(argument: Argument, name: str, compat: dict[str, Any]) -> Iterator[Item]:
    """The attribute, after the optional inputs through which a Scalar or IntArray can arrive at run time."""
    attr_type = _attr_type(argument.type)
    is_array = argument.type == "IntArray"
    if is_array or re.fullmatch(r"Scalar(\(\w+\))?", argument.type):
        options = _get(_get(compat, "int_array" if is_array else "scalar", dict), argument.name, dict)
        if element := _get(options, "data_type", str):
            attr_type = _attr_type(element + "[]" * is_array)
        if not options:
            stem = "".join(word.capitalize() for word in argument.name.split("_"))
            options = {"tensor_name": f"{stem}Tensor", "tensors_name": f"{stem}TensorList" * is_array}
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
