"""Everything that reaches the terminal goes through here, so a checkpoint's text stays text."""

from __future__ import annotations

import dataclasses
import json
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

    from rich.console import Console

Styled = str | tuple[str, str]
"""Text, or text with a rich style."""
_MOST_PATHS = 5


def printable(text: str) -> str:
    """Escape codes, line breaks and direction overrides are spelled out, not obeyed."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@cache
def console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def line(*parts: Styled, stderr: bool = False) -> None:
    """One line, never broken, so that a path or a command can be copied."""
    stream = sys.stderr if stderr else sys.stdout
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    if stream.isatty():
        from rich.text import Text

        console(stderr).print(Text.assemble(*((printable(text), style) for text, style in styled)))
    else:
        print(printable("".join(text for text, _ in styled)).rstrip(), file=stream)


def paragraph(lead: Styled, text: str, style: str = "", hang: int = 0) -> None:
    """`text` after `lead`, wrapped under itself in a terminal, and whole in a pipe."""
    indent = len(lead if isinstance(lead, str) else lead[0])
    width = max(console().width - indent, 20) if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=" " * hang, break_on_hyphens=False, break_long_words=False
    )
    for index, row in enumerate(wrapper.wrap(printable(text)) or [""]):
        # A long dotted name moves left, so that the terminal need not break it.
        margin = max(indent - max(0, len(row) - width), min(indent, 4))
        line(" " * margin if index else lead, (row, style))


def heading(text: str) -> None:
    line()
    line((text, "bold"))


def table(rows: Iterable[tuple[str, str]], indent: int = 2) -> None:
    """Labels and their values. A label too long to line up pushes its own value along."""
    listed = [(printable(label), value) for label, value in rows]
    width = max((len(label) for label, _ in listed if len(label) <= 40), default=0)
    for label, value in listed:
        paragraph((f"{' ' * indent}{label:{width}}  ", "cyan"), value)


def print_paths(paths: list[str], style: str, verbose: bool) -> None:
    for path in paths[: None if verbose else _MOST_PATHS]:
        line("  ", (path, style))
    if paths[_MOST_PATHS:] and not verbose:
        line("  ", (f"and {len(paths) - _MOST_PATHS:,} more; -v lists them", style))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def print_json(report: Any) -> None:
    from rlckpt.store.storage import Remote

    def plain(value: Any) -> Any:
        if versions := getattr(value, "versions", None):
            return versions
        is_report = dataclasses.is_dataclass(value) and not isinstance(value, Remote)
        return vars_of(value) if is_report else str(value)

    def vars_of(value: Any) -> dict[str, Any]:
        """Its fields, and the verdicts that it works out from them."""
        members = (each for kind in type(value).__mro__ for each in vars(kind).items())
        derived = (name for name, held in members if isinstance(held, property))
        names = (*(field.name for field in dataclasses.fields(value)), *derived)
        return {name: getattr(value, name) for name in names if not name.startswith("_")}

    print(json.dumps(report, default=plain, indent=2))


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that says what is happening now: a spinner, or plain lines in a log."""
    if not sys.stderr.isatty():
        yield lambda text: line(text, stderr=True)
        return
    from rich.text import Text

    with console(stderr=True).status("") as status:
        yield lambda text: status.update(Text(printable(text)))


@contextmanager
def progress_bar(what: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes how many are done, of how many. It is silent in a log."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Refreshing by itself takes a thread, and the work is done in forks.
    bar = Progress(*columns, console=console(stderr=True), transient=True, auto_refresh=False)
    task, shown = bar.add_task(what), 0.0

    def advance(done: int, total: int) -> None:
        nonlocal shown
        if done == total:
            bar.stop()
        elif time.monotonic() > shown + 0.1:
            bar.update(task, completed=done, total=total)
            bar.start()
            bar.refresh()
            shown = time.monotonic()

    try:
        yield advance
    finally:
        bar.stop()
