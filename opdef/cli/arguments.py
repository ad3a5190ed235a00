"""Options that the commands which run a model share."""

import os
from pathlib import Path

import click

from opdef.errors import InputError


def parse_shapes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    return dict(_named_sizes(text, "NAME=1,3,224,224") for text in texts)


def _parse_dims(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    dims: dict[str, tuple[int, ...]] = {}
    for text in texts:
        name, sizes = _named_sizes(text, "NAME=0,64", least=1)
        dims[name] = (*dims.get(name, ()), *sizes)
    return dims


def _named_sizes(text: str, form: str, least: int = 0) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    sizes = [size.strip() for size in listed.strip("[]() ").replace("x", ",").split(",") if size.strip()]
    if not name or len(sizes) < least or not all(size.isdecimal() and len(size) < 19 for size in sizes):
        raise click.BadParameter(f"{text!r} is not of the form {form}")
    return name, tuple(map(int, sizes))


def _check_report(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """So that a slip cannot put the page over a model, its weights or the inputs."""
    if path and not os.path.realpath(path).lower().endswith((".html", ".htm")):
        raise InputError(f"{path}: the name of a report must end in .html")
    return path


PATH = click.Path(path_type=Path)

inputs_option = click.option(
    "--inputs",
    type=PATH,
    multiple=True,
    metavar="IN.npz|DIR",
    help="Real inputs: an .npz file, or a folder of those or of test_data_set_* folders. May be repeated.",
)
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,3,224,224",
    callback=parse_shapes,
    help="The shape to generate for an input with dynamic sizes.",
)
dim_option = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=0,64",
    callback=_parse_dims,
    help="The values to generate for a named size. Each is run.",
)
require_proof_option = click.option(
    "--require-proof", is_flag=True, help="Exit with 3 if the models were only tested, and not proved equal."
)
report_option = click.option(
    "--report",
    type=PATH,
    metavar="OUT.html",
    callback=_check_report,
    help="Also write a self-contained page.",
)
