"""Stoppers, callbacks and PBT's `custom_explore_fn` look up metrics and settings by name."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import Any

from rlckpt.agent.experiment import Experiment
from rlckpt.agent.journal import loss, note
from rlckpt.findings import Finding
from rlckpt.formats.code_objects import is_code
from rlckpt.formats.graph import walk
from rlckpt.store.storage import Location
from rlckpt.upgrade.closing import CALLS
from rlckpt.upgrade.experiments.metrics import Metrics
from rlckpt.upgrade.needs import calls_on_load
from rlckpt.upgrade.python import stored_code
from rlckpt.upgrade.python.stored import Names
from rlckpt.upgrade.registry import renames

_MADE_BY_TUNE = re.compile(
    r"itertools\.chain|builtins\.iter|ray\.train\._internal\.storage\.get_fs_and_path"
    r"|(the method _reconstruct of )?pyarrow\._\w*fs\.\w*FileSystem(\._reconstruct|\._from_uri)?"
)


def stale_names_in_code(part: Experiment, metrics: Metrics) -> Iterator[Finding]:
    """Of the code that is stored by value. `rlckpt port` sees to the rest."""
    settings = renames(metrics.source, metrics.target)
    for code in stored_code(part):
        label = shlex.quote(Names(part).label(code))
        for name in sorted(set(_constants(code.node))):
            if (new := settings.get(name) or metrics.followed(name)) != name:
                yield loss(
                    f"the {code.kind} {code.name} looks up {name}, which is {new or 'gone'}",
                    name="tune-code",
                    why="Tune calls it with the target's results and configs",
                    hint=f"port it, and bind it with --replace {label}=module:attribute",
                )


def _constants(node: object) -> Iterator[str]:
    for code in filter(is_code, walk(node)):
        # A code object's tuples are its constants, and then its names.
        constants = next((each for each in code.args if type(each) is tuple), ())
        yield from (each for each in constants if type(each) is str)


def calls_in(root: Location, name: str, pickles: Any) -> Iterator[Finding]:
    """What loading the original would call, also in parts that a migration makes anew."""
    for need in calls_on_load(Experiment(root, {name: pickles})):
        if not _MADE_BY_TUNE.fullmatch(need.name):
            why = "that is more than rebuilding data"
            yield note(f"loading it would call {need.name}", name, name=CALLS, why=why)
