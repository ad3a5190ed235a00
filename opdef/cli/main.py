"""The `opdef` command: finds the subcommand, adds the shared options, and turns errors into exit codes."""

import gc
import importlib
import os
import sys
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import click

from opdef.cli.common import UNUSABLE, literal
from opdef.errors import OpdefError

# Each is the function of that name in the module of that name. A module imports nothing heavy at its top.
COMMANDS = (
    "validate", "scaffold", "show", "diff", "snapshot", "check", "inspect",
    "run", "optimize", "verify", "passes", "probe", "audit",
)  # fmt: skip

INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def _set_quiet(context: click.Context, _: click.Parameter, value: bool) -> None:
    if value:
        context.meta["quiet"] = True


quiet_option = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=_set_quiet,
    help="Print results and errors only.",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS and cmd_name not in self.commands:
            command = getattr(importlib.import_module(f"opdef.cli.{cmd_name}"), cmd_name)
            self.add_command(quiet_option(command), cmd_name)
        return self.commands.get(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            for near in get_close_matches(args[0], COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if os.environ.get("NO_COLOR"):
            ctx.color = False
        # By default the collector scans a large graph again and again, which takes longer than the work.
        ctx.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
        gc.set_threshold(200_000)
        try:
            return super().invoke(ctx)
        except OpdefError as error:
            click.echo("error: " + "\n".join(map(literal, str(error).split("\n"))), err=True)
            ctx.exit(UNUSABLE)
        except MemoryError as error:
            click.echo(f"error: out of memory: {literal(error)}".removesuffix(": "), err=True)
            ctx.exit(UNUSABLE)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            # Python flushes stdout again as it exits.
            sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
            ctx.exit(PIPE_CLOSED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opdef", message="%(prog)s %(version)s")
@quiet_option
def main() -> None:
    """Stop graph passes from silently changing a Paddle or ONNX model.

    Exit status: 0 clean, 1 findings, 2 unusable input or usage, 3 inconclusive.
    """
