"""The record that a migration leaves at the top of an experiment."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from rlckpt.errors import RlckptError
from rlckpt.formats.blob import FormatError
from rlckpt.formats.shapes import require_shape
from rlckpt.store.record import VERSIONS
from rlckpt.store.storage import Location

RECORD = "rlckpt_experiment.json"
_SHAPE = {"source": VERSIONS, "target": VERSIONS, "state": str, "original": str, "losses": [str]}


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
        fields = json.loads(path.read_bytes())
        require_shape(fields, _SHAPE, "it")
        return Record(**fields)
    except (FormatError, ValueError, TypeError, RecursionError) as error:
        raise RlckptError(
            f"{path} is damaged, or from a newer rlckpt ({error})",
            hint="restore it, or move it away and name the experiment's release with --from",
        ) from error
