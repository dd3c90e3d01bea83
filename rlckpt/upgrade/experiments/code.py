"""Stoppers, callbacks and PBT's `custom_explore_fn` look up metrics and settings by name."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.experiment import Experiment
from rlckpt.agent.journal import loss
from rlckpt.findings import Finding
from rlckpt.formats.code_objects import is_code
from rlckpt.formats.graph import walk
from rlckpt.upgrade.experiments.metrics import Metrics
from rlckpt.upgrade.python import stored_code
from rlckpt.upgrade.registry import renames


def stale_names_in_code(part: Experiment, metrics: Metrics) -> Iterator[Finding]:
    """Of the code that is stored by value. `rlckpt port` sees to the rest."""
    settings = renames(metrics.source, metrics.target)
    for code in stored_code(part):
        for name in sorted(set(_constants(code.node))):
            if (new := settings.get(name) or metrics.followed(name)) != name:
                yield loss(
                    f"the {code.kind} {code.name} looks up {name}, which is {new or 'gone'}",
                    name="tune-code",
                    why="Tune calls it with the target's results and configs",
                    hint=f"port it, and bind it with --replace {code.name}=module:attribute",
                )


def _constants(node: object) -> Iterator[str]:
    for code in filter(is_code, walk(node)):
        # A code object's tuples are its constants, and then its names.
        constants = next((each for each in code.args if type(each) is tuple), ())
        yield from (each for each in constants if type(each) is str)
