"""The commands, and the single error boundary."""

from __future__ import annotations

import io
import os
import sys
from typing import Annotated

from typer import Exit, Option, Typer

import rlckpt
from rlckpt.cli.check import check
from rlckpt.cli.diff import diff
from rlckpt.cli.envs import envs
from rlckpt.cli.export import export
from rlckpt.cli.facts import facts
from rlckpt.cli.inspect import inspect
from rlckpt.cli.migrate import migrate
from rlckpt.cli.output import line
from rlckpt.cli.verify import verify

app = Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (inspect, diff, migrate, verify, check, export):
    app.command()(command)
app.add_typer(envs, name="envs")
app.command(hidden=True)(facts)


def _print_version(asked: bool) -> None:
    if asked:
        line(f"rlckpt {rlckpt.__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Let a trained RLlib agent outlive the Ray release that saved it."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rlckpt")
    except Exception as error:
        if os.environ.get("RLCKPT_DEBUG"):
            raise
        cause, hint = _explain(error)
        line(("error: ", "bold red"), cause, stderr=True)
        if hint:
            line(("hint: ", "bold"), hint, stderr=True)
        sys.exit(2)


def _explain(error: Exception) -> tuple[str, str | None]:
    from rlckpt.formats.blob import FormatError

    if isinstance(error, rlckpt.RlckptError):
        return str(error), error.hint
    if isinstance(error, FormatError):
        return f"the checkpoint is refused: {error}", "docs/formats.md states the limits"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}", "check that path, and its permissions"
    return f"{type(error).__name__}: {error}", "RLCKPT_DEBUG=1 shows where; please report it"
