"""Options that the commands which run a model share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click


def _parse_shapes(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        name, _equals, sizes = text.rpartition("=")
        dims = [size.strip() for size in sizes.strip("[]() ").replace("x", ",").split(",") if size.strip()]
        if not name or not all(dim.isdecimal() for dim in dims):
            raise click.BadParameter(f"{text!r} is not of the form NAME=1,3,224,224")
        shapes[name] = tuple(map(int, dims))
    return shapes


def read_inputs(path: Path | None) -> Mapping[str, Any] | None:
    from opdef.runtime import read_arrays

    return None if path is None else read_arrays(path)


PATH = click.Path(path_type=Path)

inputs_option = click.option(
    "--inputs", type=PATH, metavar="IN.npz", help="Real inputs to verify on, beside the generated ones."
)
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,3,224,224",
    callback=_parse_shapes,
    help="The shape to generate for an input with dynamic dimensions.",
)
report_option = click.option(
    "--report", type=PATH, metavar="OUT.html", help="Also write a self-contained page."
)
