"""`opdef inspect`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.common import PATH, format_option, literal, say, say_json
from opdef.cli.layers import layer_options

if TYPE_CHECKING:
    from opdef.graph import MetaTensor

Facts = dict[str, Any]
# Each section's rows, by their labels. A cell is a number or a text.
Sections = dict[str, dict[str, int | str]]


@click.command()
@click.argument("model", type=PATH)
@click.argument("other", type=PATH, required=False)
@format_option
@layer_options
def inspect(model: Path, other: Path | None, format_: str) -> None:
    """Show a model's inputs, outputs, ops and size.

    With OTHER, the two models are shown side by side.

    \b
    Example:
      opdef inspect model.onnx small.onnx
    """
    models = [_facts(path) for path in (model, other) if path is not None]
    if format_ == "json":
        say_json({"models": models})
    else:
        _print([facts["path"] for facts in models], list(map(_sections, models)))


def _facts(path: Path) -> Facts:
    from collections import Counter

    from opdef.graph import load
    from opdef.graph.dialect import dialect_of
    from opdef.graph.summary import file_bytes, stored

    model = load(path)
    dialect, tensors = dialect_of(model), stored(model)
    nodes = list(model.all_nodes())
    used = {name for node in map(model.as_written, nodes) for name in (node.domain, node.type)}
    ops = Counter(node.type for node in nodes)
    return {
        "path": str(model.path),
        "dialect": dialect.name,
        "format": model.format,
        "version_word": dialect.version_word,
        "versions": {name: version for name, version in model.versions.items() if name in used},
        "inputs": [
            _tensor(value.name, value.meta) | {"has_default": value.overridable}
            for value in model.graph.inputs
        ],
        "outputs": list(map(_tensor, model.output_names, model.declared_outputs())),
        "nodes": len(nodes),
        "functions": len(model.functions),
        "ops": dict(sorted(ops.items(), key=lambda pair: (-pair[1], pair[0]))),
        "parameters": tensors.elements.total(),
        "parameters_by_dtype": dict(tensors.elements.most_common()),
        "weight_bytes": tensors.bytes,
        "file_bytes": file_bytes(model),
        "missing_weights": len(model.missing_weights),
    }


def _tensor(name: str, meta: MetaTensor) -> Facts:
    dtype = None if meta.dtype is None else "string" if meta.dtype.kind == "O" else meta.dtype.name
    return {"name": name, "dtype": dtype, "shape": meta.shape}


def _sections(facts: Facts) -> Sections:
    def typed(tensor: Facts) -> str:
        shape = tensor["shape"]
        dims = "..." if shape is None else ", ".join("?" if dim is None else str(dim) for dim in shape)
        return f"{tensor['dtype']}[{dims}]" if tensor["dtype"] else "not a tensor, or not declared"

    rare = {
        "local functions": facts["functions"],
        "inputs with a default": sum(tensor["has_default"] for tensor in facts["inputs"]),
        "weights with no file": facts["missing_weights"],
    }
    totals = {
        name.replace("_", " "): facts[name] for name in ("nodes", "parameters", "weight_bytes", "file_bytes")
    }
    return {
        "model": {"format": facts["format"], **totals, **{name: n for name, n in rare.items() if n}},
        f"{facts['version_word']}s": {name: str(version) for name, version in facts["versions"].items()},
        "inputs": {tensor["name"]: typed(tensor) for tensor in facts["inputs"] if not tensor["has_default"]},
        "outputs": {tensor["name"]: typed(tensor) for tensor in facts["outputs"]},
        "parameters": facts["parameters_by_dtype"],
        "ops": facts["ops"],
    }


def _print(paths: list[str], models: list[Sections]) -> None:
    from rich.cells import cell_len

    rows: list[tuple[list[str], dict[str, Any]]] = [(["", *paths, ""], {"bold": True})]
    for title in dict.fromkeys(title for sections in models for title in sections):
        columns = [sections.get(title, {}) for sections in models]
        if any(columns):
            rows.append(([title, *[""] * len(models), ""], {"bold": True}))
        for label in dict.fromkeys(label for column in columns for label in column):
            cells = [column.get(label) for column in columns]
            shown = [
                "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell for cell in cells
            ]
            first, last = (cell or 0 for cell in (cells[0], cells[-1]))
            differs = cells[0] != cells[-1]
            change = f"{last - first:+,}" if isinstance(first, int) and isinstance(last, int) else "differs"
            rows.append(([f"  {label}", *shown, change * differs], {"fg": "yellow"} if differs else {}))
    table = [list(map(literal, cells)) for cells, _ in rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for line, (_, style) in zip(table, rows, strict=True):
        padded = (text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        say("  ".join(padded).rstrip(), **style)
