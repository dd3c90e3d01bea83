"""The arguments that several commands share."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Argument, Option

import rlckpt
from rlckpt.errors import RlckptError


def releases() -> list[str]:
    """What the shell completes a Ray to."""
    from rlckpt.releases import minors

    return [*(release.minor for release in minors()), "latest"]


# Text and not a Path, which would turn s3:// into s3:/.
CheckpointPath = Annotated[
    str,
    Argument(
        metavar="[PATH]",
        help="A checkpoint, a file inside one, a folder above, or an archive. Default: here.",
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
    Option(metavar="VERSION|PATH", help="The target Python, as a version or an interpreter."),
]
From = Annotated[
    str | None,
    Option(
        "--from",
        metavar="V",
        help="The Ray that saved it, if the checkpoint does not say.",
        autocompletion=releases,
    ),
]
Accept = Annotated[
    list[str] | None, Option(metavar="NAME", help="Go on despite this loss. Repeatable.")
]
Exclude = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Folders to pass over. Repeatable.")
]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Your code, to import before Ray loads. Repeatable."),
]
Source = Annotated[
    str | None, Option("--source", metavar="DIR", help="Your project's folder, with its code.")
]
AgainstSource = Annotated[
    str | None,
    Option(
        metavar="DIR|REVISION", help="Your code as it was for the original: a folder, or in git."
    ),
]
AgainstPython = Annotated[
    str | None, Option(metavar="VERSION|PATH", help="The Python that runs the original.")
]
Trust = Annotated[bool, Option("--trust", help="Run the checkpoint's code without asking.")]
Pick = Annotated[
    str | None,
    Option(
        metavar="latest|max:METRIC|min:METRIC",
        help="Take one checkpoint out of an experiment or a store.",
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
