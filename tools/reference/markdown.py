"""What both pages are made of."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from rlckpt.rules.rule import Trigger

GENERATED = "<!-- Written by `python -m tools.reference`. Edit the rules, or tools/reference/. -->"

_CODE = re.compile(
    r"`[^`]*`"  # Marked already.
    r"|--(?:to|stack) [\w.]*\w|--[a-z-]+"
    r"|rlckpt export -o \S*\w"
    r"|(?<![\w'])(?=[\w.*/]*(?:[_*]|[a-z]\.[a-zA-Z]{2}|\(\)))[\w.*/]*[\w*](?:\(\w*\))?(?:=\w+)?"
)


def marked(text: str) -> str:
    """A message for a terminal, with its options and identifiers set as code."""
    return _CODE.sub(lambda found: f"`{found[0].strip('`')}`", text)


def sentence(text: str) -> str:
    text = marked(text)
    return f"{text[0].upper()}{text[1:]}." if text else ""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Rows that recur are given once, and with no rows there is no table."""
    lines = dict.fromkeys(" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    head = [" | ".join(header), " | ".join(["---"] * len(header))]
    return "\n".join(f"| {line} |" for line in [*head, *lines]) if lines else ""


def page(*blocks: str) -> str:
    return "\n\n".join(filter(None, [GENERATED, *blocks])) + "\n"


def scope(trigger: Trigger) -> str:
    """Whom a rule concerns, where that is not everyone."""
    stacks = f"{' or '.join(trigger.stacks)} stack" if trigger.stacks else ""
    kind = "Tune's state" if trigger.kind == "experiment" else ""
    final = "as the target" if trigger.final else ""
    return ", ".join(filter(None, [*trigger.algorithms, stacks, kind, final]))


def targets(trigger: Trigger) -> str:
    """Those of a rule that belongs to no single release."""
    since, until = ("{}.{}".format(*each) for each in (trigger.since, trigger.until))
    if trigger.until == Trigger.until:
        return "any" if trigger.since == Trigger.since else f"{since} on"
    return f"{since} to {until}"
