"""Some settings are migrated by what the weights show, as the convolutions for an image are.

A config has no weights, so a checkpoint of the experiment stands in for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.experiment import holding
from rlckpt.agent.layouts.locate import Folder
from rlckpt.agent.search_space import Path, value_at, with_value
from rlckpt.formats.values import same
from rlckpt.releases import Release
from rlckpt.rules import facts_of
from rlckpt.store.parallel import UNREADABLE
from rlckpt.store.record import RECORD
from rlckpt.store.storage import Location, Remote
from rlckpt.upgrade.experiments.dicts import Config, as_dict
from rlckpt.upgrade.plan import Options, plan
from rlckpt.upgrade.source import identify


@dataclass(frozen=True)
class Donor:
    path: Location
    is_own: bool
    """Whether the config is that of the trial which saved it."""
    by_weights: tuple[tuple[Path, Any, Any], ...]
    """Each setting that its weights decide: as it is migrated without them, and with them."""

    @classmethod
    def of(cls, folder: Folder, saved_by: Release, options: Options, is_own: bool) -> Donor | None:
        """None if it cannot be read, which its own migration reports."""
        path = folder.path
        backup = path.parent / f".{path.name}-backup-ray{saved_by.minor}"
        if RECORD in folder.files and not isinstance(backup, Remote) and backup.is_dir():
            path = backup  # An earlier run has migrated it in place, and not the experiment.
        try:
            agent = Agent(Checkpoint(path))
            # Its weights take the place of pretrained ones only for the trial that saved them.
            for spec in () if is_own else agent.having("load_state_path", "settings"):
                spec["load_state_path"] = None
            return cls(path, is_own, tuple(_by_weights(agent, options)))
        except UNREADABLE:
            return None

    def fitted(self, config: Config) -> Config:
        for path, without, with_weights in self.by_weights:
            if same(value_at(config, path), without):
                config = with_value(config, path, deepcopy(with_weights))
        return config


def _by_weights(agent: Agent, options: Options) -> Iterator[tuple[Path, Any, Any]]:
    if agent.config is None or (options.stack and agent.stack != "new"):
        return
    source = identify(agent.raw, options.from_release)
    stored = deepcopy(agent.config.owner or agent.config.entries.stored)
    alone = Agent(holding(agent.root, "settings", {"config": stored}))
    plans = [plan(each, options, source) for each in (alone, agent)]
    if alone.config and agent.config and not any(each.stuck for each in plans):
        facts = facts_of(plans[0].target.release, source.algorithm)
        yield from _differences(as_dict(alone.config, facts), as_dict(agent.config, facts))


def _differences(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    if type(old) is type(new) is dict and (not path or old.keys() <= new.keys()):
        for key in new:
            yield from _differences(old.get(key), new[key], (*path, key))
    elif not same(old, new):
        yield path, old, new
