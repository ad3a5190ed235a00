"""The options for sizes, inputs and reports."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from opdef.cli.common import PATH
from opdef.errors import InputError

MAX_DIGITS = 18  # of a size that surely fits in 64 bits
SHAPE = "NAME=1,3,224,224"


def _named_sizes(text: str, form: str, least: int = 0, most: float = math.inf) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    sizes = [size.strip() for size in listed.strip("[]() ").replace("x", ",").split(",") if size.strip()]
    are_sizes = all(size.isdecimal() and len(size) <= MAX_DIGITS for size in sizes)
    if not (name and are_sizes and least <= len(sizes) <= most):
        raise click.BadParameter(f"{text!r} is not of the form {form}")
    return name, tuple(map(int, sizes))


def _one_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given twice, as {found[name]} and as {value}")
    return found


def _shapes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    return dict(_named_sizes(text, SHAPE) for text in texts)


def _dims(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    dims: dict[str, tuple[int, ...]] = {}
    for text in texts:
        name, sizes = _named_sizes(text, "NAME=0,64", least=1)
        dims[name] = (*dims.get(name, ()), *sizes)
    return dims


def _fixed_shapes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    return _one_each(_named_sizes(text, SHAPE) for text in texts)


def _fixed_dims(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    named = (_named_sizes(text, "NAME=1", least=1, most=1) for text in texts)
    return _one_each((name, size) for name, (size,) in named)


def _check_report(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """So that a mistyped command cannot write the page over a model, its weights or the inputs."""
    if path and not os.path.realpath(path).lower().endswith((".html", ".htm")):
        raise InputError(f"{path}: the name of a report must end in .html")
    return path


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
    metavar=SHAPE,
    callback=_shapes,
    help="Test with this shape for an input. The model is not changed.",
)
dim_option = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=0,64",
    callback=_dims,
    help="Test with each of these values for a named size.",
)
set_shape_option = click.option(
    "--set-shape",
    multiple=True,
    metavar=SHAPE,
    callback=_fixed_shapes,
    help="Fix an input's shape, and fold what follows from it.",
)
set_dim_option = click.option(
    "--set-dim",
    multiple=True,
    metavar="NAME=1",
    callback=_fixed_dims,
    help="Fix a named size in every input.",
)
require_proof_option = click.option(
    "--require-proof", is_flag=True, help="Exit with 3 if the models were only tested, and not proved equal."
)
report_option = click.option(
    "--report",
    type=PATH,
    metavar="OUT.html",
    callback=_check_report,
    help="Also write the result as an HTML page.",
)
