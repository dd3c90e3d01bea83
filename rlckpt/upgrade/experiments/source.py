"""What wrote an experiment. Tune's state does not say, so its checkpoints have to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from packaging.version import Version

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.experiment import holding
from rlckpt.agent.layouts.configs import is_config
from rlckpt.agent.layouts.locate import Folder
from rlckpt.agent.layouts.tune_files import StoredExperiment
from rlckpt.agent.layouts.tune_folders import ExperimentFolder
from rlckpt.agent.layouts.tune_logs import labelled_release
from rlckpt.agent.layouts.tune_trial import StoredTrial
from rlckpt.store.parallel import UNREADABLE
from rlckpt.store.record import RECORD, read_history
from rlckpt.upgrade.experiments.record import read_record
from rlckpt.upgrade.source import Source, identify


def by_checkpoints(folder: ExperimentFolder, given_release: str | None) -> Source | None:
    """None if it has no checkpoint of RLlib's that can be read."""
    last = [trial.checkpoints[-1] for trial in folder.trials.values() if trial.checkpoints]
    others = [each for each in folder.folders if each.is_checkpoint]
    # If a later Ray has resumed it, the state is that Ray's.
    for checkpoint in [*sorted(last, key=_recency, reverse=True), *others]:
        try:
            agent, history = Agent(Checkpoint(checkpoint.path)), read_history(checkpoint.path)
            source = identify(agent.raw, given_release)
        except UNREADABLE:
            continue
        record = read_record(folder.top.path)
        if record and (history or Version(source.ray) <= Version(str(record.target["ray"]))):
            return _as_recorded(agent, record.target, given_release)
        # A checkpoint may have been migrated without the state around it.
        return _as_recorded(agent, history[0]["source"], given_release) if history else source
    return None


def by_state(stored: StoredExperiment, sample: StoredTrial, given: str | None) -> Source | None:
    """By the keys of a whole config, if a trial has one."""
    configs = [*filter(is_config, (sample.last_result.config, sample.config))]
    if not configs:
        return None
    values = {"config": configs[0], **stored.pickles}
    agent = Agent(holding(stored.root, "settings", values))
    record = read_record(stored.root)
    return _as_recorded(agent, record.target, given) if record else identify(agent.raw, given)


def _recency(checkpoint: Folder) -> tuple[bool, Version]:
    try:
        release = Version(labelled_release(checkpoint) or "0")
    except (*UNREADABLE, ValueError):
        release = Version("0")
    return RECORD not in checkpoint.files, release


def _as_recorded(agent: Agent, versions: dict[str, Any], given_release: str | None) -> Source:
    libraries = {key: versions[key] for key in versions if key not in ("ray", "python", "digest")}
    source = replace(identify(agent.raw, given_release or versions["ray"]), libraries=libraries)
    if not versions.get("python"):
        return replace(source, python=None)
    python = Version(versions["python"])
    return replace(source, python=(python.major, python.minor))
