"""The arguments that several commands share."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Argument, Option

import rlckpt
from rlckpt.errors import RlckptError

STORES = "Stores and experiments"
CODE = "Your code"
RUNNING = "Running it under real Ray"
"""Groups of options in `--help`."""


def releases() -> list[str]:
    """What the shell completes a Ray to."""
    from rlckpt.releases import minors

    return [*(release.minor for release in minors()), "latest"]


# Text and not a Path, which would turn s3:// into s3:/.
CheckpointPath = Annotated[
    str,
    Argument(
        metavar="[PATH]",
        help="A checkpoint, a folder above, or an archive. Default: here.",
        show_default=False,
    ),
]
To = Annotated[
    str | None,
    Option(
        metavar="V",
        help="The target Ray: 2.9, 2.9.3 or latest. Default: the installed one.",
        autocompletion=releases,
    ),
]
Python = Annotated[
    str | None,
    Option(metavar="PYTHON", help="The target's version or interpreter."),
]
From = Annotated[
    str | None,
    Option(
        "--from",
        metavar="V",
        help="The Ray that saved it, if it does not say.",
        autocompletion=releases,
    ),
]
Accept = Annotated[
    list[str] | None, Option(metavar="NAME", help="Go on despite this loss. Repeatable.")
]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="Folders to pass over. Repeatable.", rich_help_panel=STORES),
]
Imports = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="MODULE",
        help="Import this before loading. Repeatable.",
        rich_help_panel=RUNNING,
    ),
]
Source = Annotated[
    str | None,
    Option("--source", metavar="DIR", help="Your project's folder.", rich_help_panel=CODE),
]
AgainstSource = Annotated[
    str | None,
    Option(
        metavar="DIR|REV", help="Your code as it was: a folder, or in git.", rich_help_panel=RUNNING
    ),
]
AgainstPython = Annotated[
    str | None,
    Option(metavar="PYTHON", help="The Python that runs the original.", rich_help_panel=RUNNING),
]
Trust = Annotated[
    bool,
    Option("--trust", help="Run the checkpoint's code without asking.", rich_help_panel=RUNNING),
]
Pick = Annotated[
    str | None,
    Option(
        metavar="WHICH",
        help="One checkpoint: latest, max:METRIC or min:METRIC.",
        rich_help_panel=STORES,
        autocompletion=lambda: ["latest", "max:", "min:"],
    ),
]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="List every edit, with its files.")]


def picked(path: str, pick: str | None) -> str:
    return path if pick is None else str(rlckpt.pick(path, pick))


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    for each in given or ():
        if "=" not in each[1:]:
            raise RlckptError(f"{option} {each} has no value", hint=f"write {option} {each}=VALUE")
    return {key.strip(): value for key, _, value in (each.partition("=") for each in given or ())}


def literal(text: str) -> Any:
    """A value as Python or JSON writes it. Anything else is text."""
    import ast
    import json

    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError):
            continue
    return text
