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
        help="Drop all other policies. Takes wildcards.",
        rich_help_panel=_EDITING,
    ),
]
Drop = Annotated[
    list[str] | None,
    Option(
        "--drop-policy",
        metavar="ID",
        help="Leave out a policy. Takes wildcards.",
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
        metavar="ID=CHECKPOINT[:POLICY]",
        help="Take a policy from another checkpoint.",
        rich_help_panel=_EDITING,
    ),
]
Strip = Annotated[
    list[str] | None,
    Option(
        "--strip",
        metavar="PART",
        help="Leave out the replay-buffer, or the optimizer's state.",
        rich_help_panel=_EDITING,
        autocompletion=lambda: ["replay-buffer", "optimizer"],
    ),
]
Algorithm = Annotated[
    str | None,
    Option(
        metavar="PPO",
        help="Have A2C, A3C, PG, BC or MARWIL go on as PPO.",
        rich_help_panel=_EDITING,
        autocompletion=lambda: ["PPO"],
    ),
]
