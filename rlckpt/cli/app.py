"""The commands, and the single error boundary."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

from typer import Exit, Option, Typer

import rlckpt
from rlckpt.cli.output import line
from rlckpt.errors import PAST_A_LIMIT, RlckptError, explain
from rlckpt.store.stopping import stop_on_signals

_COMMANDS = ("inspect", "diff", "migrate", "port", "verify", "check", "export", "envs")
"""Each is defined in the module of its name."""


def _build(names: Iterable[str]) -> Typer:
    app = Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in names:
        command = getattr(import_module(f"rlckpt.cli.{name}"), name)
        if isinstance(command, Typer):
            app.add_typer(command, name=name)
        else:
            app.command()(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        line(f"rlckpt {rlckpt.__version__}")
        raise Exit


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
    gc.set_threshold(rlckpt.GC_THRESHOLD)
    atexit.register(gc.freeze)
    stop_on_signals()
    try:
        # Typer prepares every command that it is given, whichever is run.
        asked = [name for name in sys.argv[1:2] if name in _COMMANDS]
        _build(asked or _COMMANDS)(prog_name="rlckpt")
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

    if isinstance(error, RlckptError) or (isinstance(error, OSError) and error.filename):
        return explain(error)
    if isinstance(error, FormatError):
        return f"the checkpoint is refused: {error}", PAST_A_LIMIT
    return f"{type(error).__name__}: {error}", "RLCKPT_DEBUG=1 shows where; please report it"
