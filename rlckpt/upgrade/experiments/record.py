"""The record that a migration leaves at the top of an experiment."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from rlckpt.errors import RlckptError
from rlckpt.store.storage import Location

RECORD = "rlckpt_experiment.json"


@dataclass(frozen=True)
class Record:
    source: dict[str, str | None]
    target: dict[str, str | None]
    """The versions of Ray, Python and libraries, which nothing in Tune's state tells."""
    state: str
    """The name of the state file. Tune writes another each time that it is run."""
    original: str
    """The SHA-256 of that file in the original."""
    losses: list[str]
    format: int = 1

    def encode(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode() + b"\n"


def read_record(folder: Location) -> Record | None:
    if not (path := folder / RECORD).is_file():
        return None
    try:
        return Record(**json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise RlckptError(
            f"{path} is damaged, or from a newer rlckpt",
            hint="restore it, or move it away and name the experiment's release with --from",
        ) from error
