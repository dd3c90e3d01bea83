"""Prove, with no cluster, that the target's Tune lists and restores the same trials."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.experiment import Experiment
from rlckpt.agent.layouts.configs import is_config
from rlckpt.agent.layouts.tune_files import StoredExperiment
from rlckpt.agent.layouts.tune_folders import READ_BY_TUNE, ExperimentFolder, experiment_at
from rlckpt.agent.layouts.tune_storage import Place
from rlckpt.agent.layouts.tune_trial import StoredTrial, pickles_of
from rlckpt.errors import RlckptError
from rlckpt.releases import algorithm_name
from rlckpt.rules import Platform
from rlckpt.store.storage import PathLike
from rlckpt.upgrade.experiments import source as sources
from rlckpt.upgrade.experiments.record import read_record
from rlckpt.upgrade.source import Source, identify
from rlckpt.upgrade.target import resolve_target
from rlckpt.verify.child import Reply
from rlckpt.verify.probe.differences import some
from rlckpt.verify.prober import Prober
from rlckpt.verify.report import LEVELS, Level, StepResult, VerifyReport
from rlckpt.verify.steps import NO_ORIGINAL, step_result
from rlckpt.verify.verifier import target_of_proof

_SAME = ("status", "iteration", "scores")


def verify_experiment(
    verifier: Prober,
    folder: ExperimentFolder,
    against: PathLike | None,
    level: Level,
    *,
    to: str | None,
    python: str | None,
    against_python: str | None,
    from_release: str | None,
) -> VerifyReport:
    """`config` lists it, `load` restores it, `act` compares its trials, and `train` goes on."""
    record = read_record(folder.top.path)
    subject = _Subject(verifier, StoredExperiment(folder), None if against else from_release)
    target, original = target_of_proof(subject.source, to, python), None
    if against is not None:
        if (earlier := experiment_at(against)) is None:
            raise RlckptError(f"{against} is no Tune experiment", hint="give the original's folder")
        # The backup of a migration in place has no checkpoints to tell its release.
        recorded = record.source["ray"] if record and not earlier.has_checkpoints else None
        original = _Subject(verifier, StoredExperiment(earlier), from_release or recorded)
    jobs = {
        "config": lambda: subject.ask(target, "listed"),
        "load": lambda: subject.ask(target, "restored"),
        "act": lambda: _compared(subject, target, original, against_python),
        "train": lambda: subject.train(target),
    }
    steps: list[StepResult] = []
    for name in LEVELS:
        if failed := [step.name for step in steps if step.traceback and step.name != "act"]:
            steps.append(StepResult(name, "not run", f"{failed[0]} failed"))
        elif LEVELS.index(name) > LEVELS.index(level):
            steps.append(StepResult(name, "not run", f"the level is {level}"))
        else:
            steps.append(step_result(name, jobs[name]()))
    facts = (folder.top.path, target, original.stored.root if original else None, level, steps)
    losses = record.losses if record else []
    return VerifyReport(*facts, subject.notes, losses, is_experiment=True)


@dataclass
class _Subject:
    verifier: Prober
    stored: StoredExperiment
    from_release: str | None

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self.verifier.require_trust(self.stored.root, self._parts())

    @cached_property
    def source(self) -> Source:
        source = sources.by_checkpoints(self.stored.folder, self.from_release)
        return (
            source
            or sources.by_state(self.stored, self._sample, self.from_release)
            or _refuse(self.stored)
        )

    def ask(self, target: Platform, job: str) -> Reply:
        with self._request(target) as request:
            return self.verifier.ask_target(target, f"experiment.{job}", **request)

    def train(self, target: Platform) -> Reply:
        """One that Tune would go on with, or else a finished one, which tries the user's code."""
        saved = (each for each in self.stored.trials(whole=False) if each.latest_checkpoint)
        trial = min(saved, key=lambda each: each.is_finished, default=None)
        if trial is None or trial.latest_checkpoint is None:
            return {"not_run": "no trial has a checkpoint to go on from"}
        checkpoint = Checkpoint(self.stored.root / trial.latest_checkpoint.place)
        is_algorithm = is_config(self._sample.last_result.config)
        with (
            self._request(target) as request,
            self.verifier.prepared(checkpoint, identify(checkpoint), target) as subject,
        ):
            reply = subject.ask(
                "experiment.train", trial=trial.id, is_algorithm=is_algorithm, **request
            )
        self.notes += subject.notes
        return reply

    @cached_property
    def _sample(self) -> StoredTrial:
        return self.stored.sample() or _refuse(self.stored)

    def _parts(self) -> Iterator[Agent]:
        """All that Tune would unpickle."""
        stored = self.stored
        for name, pickles in stored.as_loaded():
            if pickles is None:
                raise RlckptError(
                    f"{stored.root / name} cannot be read, so what it would run is unknown",
                    hint="if you trust its author, add --trust",
                )
            yield Experiment(stored.root, {name: pickles})
        with stored.reading(stored.state_name):
            for text in stored.state.trials:
                yield Experiment(stored.root, {stored.state_name: pickles_of(text)})

    @contextmanager
    def _request(self, target: Platform) -> Iterator[dict[str, Any]]:
        """Tune writes where it restores, so it gets a stand-in for the folder."""
        stored, record = self.stored, read_record(self.stored.root)
        names = [*dict.fromkeys(trial.trainable for trial in stored.trials(whole=False))]
        algorithms = target.release.algorithms
        classes = [
            algorithms.get(algorithm_name(name)) or algorithms.get(self.source.algorithm or "")
            for name in names
        ]
        with tempfile.TemporaryDirectory(prefix="rlckpt-") as scratch:
            copy = Path(scratch, stored.root.name)
            _stand_in(stored.folder, copy)
            yield {
                "experiment": str(copy),
                "place": Place(stored.root).path,
                "is_as_migrated": bool(record and record.state == stored.state_name),
                "trainables": names,
                "classes": [each.path if each else "" for each in classes],
                "metric": stored.metric or self._sample.last_result.name_of_return,
            }


def _stand_in(experiment: ExperimentFolder, copy: Path) -> None:
    """Its state and logs, and an empty folder for each checkpoint."""
    for place in sorted(experiment.places):
        (copy / place).mkdir(exist_ok=True)
    logs = (
        f"{name}/{file}"
        for name, trial in experiment.trials.items()
        for file in READ_BY_TUNE.intersection(trial.folder.files)
    )
    for name in (*experiment.state_files, *logs):
        (copy / name).write_bytes((experiment.top.path / name).read_bytes())


def _compared(
    subject: _Subject, target: Platform, original: _Subject | None, python: str | None
) -> Reply:
    if original is None:
        return {"not_run": NO_ORIGINAL.summary}
    own = original.source.platform
    replies = [
        original.ask(resolve_target(own, str(own.release), python), "trials"),
        subject.ask(target, "trials"),
    ]
    if "error" in replies[0]:
        return {"not_run": f"the original does not load under its own Ray: {replies[0]['error']}"}
    if "error" in replies[1]:
        return replies[1]
    old, new = (reply["trials"] for reply in replies)
    problems = [
        f"the trial {name} is in only one of them" for name in sorted(old.keys() ^ new.keys())
    ]
    there = subject.stored.folder.places
    for name in filter(new.__contains__, old):
        # One that has been deleted is no longer listed.
        was = old[name] | {"checkpoints": [*filter(there.__contains__, old[name]["checkpoints"])]}
        keys = (*_SAME, "checkpoints", *(["latest"] if was["latest"] in there else []))
        problems += (
            f"the trial {name} has {key} {new[name][key]}, and had {was[key]}"
            for key in keys
            if was[key] != new[name][key]
        )
    summary = (
        f"the same {len(new)} trials: status, iteration, scores, and checkpoints in their rank"
    )
    return {"summary": summary, "problems": some(problems)}


def _refuse(stored: StoredExperiment) -> NoReturn:
    raise RlckptError(f"{stored.root} has no trial of RLlib's", hint="give an RLlib experiment")
