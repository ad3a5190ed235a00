"""What every command shares: exit statuses, printing, progress bars and common options."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

CLEAN, FINDINGS, UNUSABLE, INCONCLUSIVE = range(4)

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

PATH = click.Path(path_type=Path)

format_option = click.option(
    "--format",
    "format_",
    type=click.Choice(["text", "json"]),
    default="text",
    help="How to print the result.",
)


def literal(text: object) -> str:
    """One line of users' text, with the characters that would steer a terminal spelt out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(line: object = "", **style: Any) -> None:
    """Print one line of the result. `style` goes to `click.style`."""
    click.secho(literal(line), **style)


def say_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2, allow_nan=False))


def chatter(line: object) -> None:
    """Print one line that is not the result: to stderr, and not under --quiet."""
    if not _quiet():
        click.echo(literal(line), err=True)


@contextmanager
def progress(title: str) -> Iterator[Callable[[float, float | None], None]]:
    """Yield a function of (done, total) that moves a bar, which shows only on a terminal."""
    if _quiet() or not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(literal(title)), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _quiet() -> bool:
    return bool(click.get_current_context().meta.get("quiet"))
