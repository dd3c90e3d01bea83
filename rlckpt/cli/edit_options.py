"""The options of `migrate` that edit the agent."""

from __future__ import annotations

from typing import Annotated

from typer import Option

_EDITING = "Editing the agent (each but --algorithm is repeatable)"

Keep = Annotated[
    list[str] | None,
    Option(
        "--keep-policy",
        metavar="ID",
        help="Drop all others. Takes wildcards.",
        rich_help_panel=_EDITING,
    ),
]
Drop = Annotated[
    list[str] | None,
    Option(
        "--drop-policy",
        metavar="ID",
        help="Drop a policy. Takes wildcards.",
        rich_help_panel=_EDITING,
    ),
]
Rename = Annotated[
    list[str] | None,
    Option(
        "--rename-policy",
        metavar="OLD=NEW",
        help="Give a policy another id.",
        rich_help_panel=_EDITING,
    ),
]
Add = Annotated[
    list[str] | None,
    Option(
        "--add-policy",
        metavar="ID=PATH[:POLICY]",
        help="Take one from another checkpoint.",
        rich_help_panel=_EDITING,
    ),
]
Strip = Annotated[
    list[str] | None,
    Option(
        "--strip",
        metavar="PART",
        help="Drop replay-buffer or optimizer.",
        rich_help_panel=_EDITING,
        autocompletion=lambda: ["replay-buffer", "optimizer"],
    ),
]
Algorithm = Annotated[
    str | None,
    Option(
        metavar="PPO",
        help="From A2C, A3C, PG, BC or MARWIL.",
        rich_help_panel=_EDITING,
        autocompletion=lambda: ["PPO"],
    ),
]
