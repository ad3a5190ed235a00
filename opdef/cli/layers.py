"""The options that put a user's own ops and OpDef files over the bundled ones."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from opdef.cli.common import PATH


def layer_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --opdefs and --schemas, and run the command with that registry. Goes below `@click.command`."""

    @functools.wraps(command)
    def layered(*args: Any, opdefs: tuple[Path, ...], schemas: tuple[Path, ...], **kwargs: Any) -> Any:
        from opdef.gate.settings import find_settings
        from opdef.registry import current_registry, use_registry

        settings = find_settings()
        opdefs, schemas = settings.opdefs + opdefs, settings.schemas + schemas
        registry = current_registry()
        with use_registry(registry.layered(opdefs, schemas) if opdefs or schemas else registry):
            return command(*args, **kwargs)

    return opdefs_option(schemas_option(layered))


opdefs_option = click.option(
    "--opdefs",
    multiple=True,
    metavar="DIR",
    type=PATH,
    help="A folder of your own OpDef files, which win over the bundled ones.",
)
schemas_option = click.option(
    "--schemas",
    multiple=True,
    metavar="FILE",
    type=PATH,
    help="A snapshot file of your own ops.",
)
