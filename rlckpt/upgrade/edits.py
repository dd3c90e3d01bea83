"""What a user asks to have taken out of an agent, put into it, or changed about it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rlckpt.agent.layouts.listing import list_files
from rlckpt.agent.layouts.locate import locate
from rlckpt.agent.layouts.single_file import UNFIT_FOR_A_FOLDER
from rlckpt.errors import RlckptError
from rlckpt.store import staging
from rlckpt.store.storage import PathLike, shown

PARTS = ("replay-buffer", "optimizer")
SUCCESSOR = "PPO"
PREDECESSORS = ("A2C", "A3C", "PG", "BC", "MARWIL")
_ENDS_IN_A_PORT = re.compile(r"://.*[?&]endpoint_override=(\w+://)?[^:&]+:\d+$")


@dataclass(frozen=True)
class Edits:
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    add: Mapping[str, str] = field(default_factory=dict)
    """By the id that it is to have, `CHECKPOINT[:POLICY]`."""
    strip: Sequence[str] = ()
    algorithm: str | None = None

    def __post_init__(self) -> None:
        for part in self.strip:
            if part not in PARTS:
                hint = " or ".join(f"--strip {each}" for each in PARTS)
                raise RlckptError(f"there is no part {part!r} to strip", hint)
        if self.algorithm not in (None, SUCCESSOR):
            raise RlckptError(f"no agent can go on as {self.algorithm}", f"--algorithm {SUCCESSOR}")
        for name in (*self.rename.values(), *self.add):
            if UNFIT_FOR_A_FOLDER.search(name):
                hint = "a policy's id names its folder: use letters, digits, _ and -"
                raise RlckptError(f"{name!r} cannot be the id of a policy", hint)
        for name, given in self.add.items():
            if not given:
                hint = f"write --add-policy {name}=CHECKPOINT"
                raise RlckptError(f"--add-policy {name} names no checkpoint", hint)

    def __bool__(self) -> bool:
        return bool(self.strip) or self.reshapes

    @property
    def reshapes(self) -> bool:
        """Whether the result no longer fits the config that it was trained with."""
        return bool(self.keep or self.drop or self.rename or self.add or self.algorithm)

    @property
    def donors(self) -> list[str]:
        return [donor_of(given)[0] for given in self.add.values()]

    @cached_property
    def recorded(self) -> dict[str, Any]:
        """For the record's options. A donor's digest tells a rerun from another edit."""
        added = {name: _recorded_donor(given) for name, given in self.add.items()}
        options = {
            "keep_policy": sorted({*self.keep}),
            "drop_policy": sorted({*self.drop}),
            "rename_policy": dict(self.rename),
            "add_policy": added,
            "strip": sorted({*self.strip}),
            "algorithm": self.algorithm,
        }
        return {name: value for name, value in options.items() if value}


def _recorded_donor(given: str) -> dict[str, str]:
    path, policy = donor_of(given)
    origin = ":".join(filter(None, [shown(path), policy]))
    return {"from": origin, "digest": digest_of(path)}


def digest_of(donor: PathLike) -> str:
    return staging.digest(list_files(locate(donor), ()))


def donor_of(given: str) -> tuple[str, str | None]:
    """The parts of `CHECKPOINT[:POLICY]`. A URL, a drive or a folder may have a colon too."""
    path, _, policy = given.rpartition(":")
    is_whole = not path or not policy or UNFIT_FOR_A_FOLDER.search(policy) or os.path.exists(given)
    return (given, None) if is_whole or _ENDS_IN_A_PORT.search(given) else (path, policy)
