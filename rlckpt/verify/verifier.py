"""Climb the steps of a proof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.locate import locate
from rlckpt.agent.layouts.tune_folders import experiment_at
from rlckpt.errors import RlckptError
from rlckpt.rules import Platform
from rlckpt.store.record import history_of
from rlckpt.store.storage import PathLike, location
from rlckpt.upgrade.source import Source, identify
from rlckpt.upgrade.target import resolve_target
from rlckpt.verify import exported
from rlckpt.verify.declared import Declared, Migration, require_sound
from rlckpt.verify.donors import find_donors
from rlckpt.verify.episodes import PLAY, side_by_side
from rlckpt.verify.original import Original
from rlckpt.verify.prober import DEFAULT_TIMEOUT, Prober, Trust, is_answers
from rlckpt.verify.project_code import absolute
from rlckpt.verify.report import LEVELS, EpisodesResult, Level, StepResult, VerifyReport, reaches
from rlckpt.verify.steps import Steps

__all__ = ["DEFAULT_TIMEOUT", "Trust", "Verifier", "target_of_proof"]


class Verifier(Prober):
    """Verifies any number of checkpoints. Use it in a `with` block, which ends its processes."""

    def verify(
        self,
        path: PathLike,
        *,
        to: str | None = None,
        against: PathLike | None = None,
        level: Level = "train",
        python: str | None = None,
        against_python: str | None = None,
        against_source: PathLike | None = None,
        config: str | None = None,
        from_release: str | None = None,
        episodes: int = 0,
        donors: Sequence[PathLike] = (),
    ) -> VerifyReport:
        """`from_release` names the release that wrote the original, or else `path` itself."""
        if level not in LEVELS:
            raise RlckptError(f"there is no level {level}", hint=f"use {', '.join(LEVELS)}")
        if config and ":" not in config:
            raise RlckptError(f"--config {config} names no function", hint="write module:function")
        if episodes < 0:
            raise RlckptError(f"{episodes} episodes cannot be played", hint="--episodes 10")
        if against_source is not None and against is None:
            raise RlckptError("--against-source is for the original", hint="add --against ORIGINAL")
        if donors and against is None:
            raise RlckptError(
                "--donor is compared along with the original", "add --against ORIGINAL"
            )
        if experiment := experiment_at(path):
            from rlckpt.verify.experiment import verify_experiment

            if config or episodes:
                hint = "add --pick latest"
                raise RlckptError("--config and --episodes are for one checkpoint", hint)
            releases = {"to": to, "python": python, "from_release": from_release}
            return verify_experiment(
                self, experiment, against, level, against_python=against_python, **releases
            )
        self.code(against_source)  # Refuse a wrong folder or revision before any Ray starts.
        original = None
        if against is not None:
            place = location(against) if is_answers(against) else locate(against)
            original = Original(self, place, from_release, against_python, against_source)
        if episodes and original and is_answers(original.path):
            raise RlckptError("recorded answers play no episodes", hint="give the original itself")
        if str(path).endswith(".onnx"):
            return self._verify_export(path, original, level, python, episodes)

        checkpoint, builder = Checkpoint.open(path), config and absolute(config)
        source = identify(checkpoint, None if original else from_release)
        history: list[Migration] = [*history_of(checkpoint)]
        require_sound(history, checkpoint.root)
        if original and Declared.by(history).gives_up("acting network"):
            original = replace(original, as_learned=True)
        with self.prepared(checkpoint, source, target_of_proof(source, to, python)) as subject:
            # The two releases start up side by side.
            examined = original.examine() if original and reaches(level, "act") else None
            steps = Steps(subject, examined, history, builder)
            if original and examined:
                steps.donors = find_donors(steps.added, donors, original)
            results = [self._step(steps, name, level) for name in LEVELS]
            played = self._episodes(steps, original, episodes) if episodes else None
        losses = [loss.name for loss in steps.since_the_original.losses]
        notes, losses, needs = map(_once_each, (subject.notes, losses, subject.needs))
        facts = (subject.root, subject.target, original.path if original else None, level)
        return VerifyReport(*facts, results, notes, losses, needs, played)

    def _step(self, steps: Steps, name: Level, level: Level) -> StepResult:
        if steps.raised_in:
            return StepResult(name, "not run", f"{steps.raised_in} failed")
        if not reaches(level, name):
            return StepResult(name, "not run", f"the level is {level}")
        subject = steps.subject
        self.progress(f"{name}: {subject.root.name} under Ray {subject.target.release}")
        result: StepResult = getattr(steps, name)()
        return result

    def _episodes(self, steps: Steps, original: Original | None, count: int) -> EpisodesResult:
        if steps.raised_in in ("config", "load"):
            return EpisodesResult("not run", f"{steps.raised_in} failed")
        reference = None
        if original and not any(each.plays_otherwise for each in steps.edits):
            reference = original.play(count)
            for each in steps.edits:
                reference = each.with_later_ids(reference)
        subject = steps.subject
        self.progress(f"episodes: {subject.root.name} under Ray {subject.target.release}")
        earlier = reference and reference.get("episodes")
        return side_by_side(reference, subject.ask(PLAY, episodes=count, earlier=earlier))

    def _verify_export(
        self,
        path: PathLike,
        original: Original | None,
        level: Level,
        python: str | None,
        count: int,
    ) -> VerifyReport:
        file = location(path)
        if not isinstance(file, Path):
            raise RlckptError(f"{file} is no local file", hint="download it first")
        if count and original is None:
            raise RlckptError("an ONNX file has no environment", hint="add --against ORIGINAL")
        interpreter = exported.runtime(python, self.progress)
        return exported.verify_export(file, interpreter, original, level, count)


def _once_each(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def target_of_proof(source: Source, to: str | None, python: str | None) -> Platform:
    """As for every command; but with no target to be found, the checkpoint's own release."""
    try:
        return resolve_target(source.platform, to, python)
    except RlckptError:
        if to is not None:
            raise
        return resolve_target(source.platform, str(source.platform.release), python)
