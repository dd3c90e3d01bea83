"""Migrate one trial of an experiment. Each stands by itself, so many can be done at once."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from rlckpt.agent.experiment import Experiment
from rlckpt.agent.journal import loss, note
from rlckpt.agent.layouts import tune_logs
from rlckpt.agent.layouts.tune_folders import (
    ERROR,
    PARAMS,
    PARAMS_AS_TEXT,
    TrialFolder,
    checkpoint_number,
)
from rlckpt.agent.layouts.tune_placeholders import Placeholders
from rlckpt.agent.layouts.tune_storage import Place
from rlckpt.agent.layouts.tune_trial import SavedCheckpoint, StoredTrial, TrialText, pickles_of
from rlckpt.findings import Finding
from rlckpt.formats.blob import FormatError
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps
from rlckpt.formats.values import same
from rlckpt.upgrade.experiments.code import calls_in
from rlckpt.upgrade.experiments.dicts import Config
from rlckpt.upgrade.experiments.donor import Donor
from rlckpt.upgrade.experiments.metrics import Metrics
from rlckpt.upgrade.experiments.pick import logged_with
from rlckpt.upgrade.experiments.settings import Carrier
from rlckpt.upgrade.experiments.space import Moves


@dataclass(frozen=True)
class TrialJob:
    text: TrialText
    folder: TrialFolder | None


@dataclass
class MigratedTrial:
    findings: list[Finding]
    text: TrialText = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """Those that are written anew in its folder."""
    saved_at: dict[int | None, str] = field(default_factory=dict)
    """The name of each checkpoint of its own, by iteration."""
    needs: str | None = None
    """The checkpoint that it goes on from."""
    has_placeholders_of_the_space: bool = True


@dataclass(frozen=True)
class TrialMigration:
    """What all the trials of an experiment share."""

    carrier: Carrier
    moves: Moves
    metrics: Metrics
    placeholders: Placeholders
    place: Place | None
    """None if nothing is to be written."""
    file: str
    started: str
    present: frozenset[str]
    """The folders in the folders of the trials."""

    def __call__(self, job: TrialJob) -> MigratedTrial:
        trial, done = StoredTrial(job.text), MigratedTrial([])
        carrier = self._carrier_for(trial, job.folder)
        given = trial.config
        whole, done.findings = carrier.carry(given, self.file)
        config = carrier.thinned(whole, given, self.moves.destinations)
        of_results = self._configs_of_results(trial, carrier, given, whole)
        if self.place is None:  # The original may stay in use.
            done.findings += calls_in(carrier.root, self.file, pickles_of(job.text))
        trial.store_chosen(self.moves.chosen(trial.chosen))
        trial.store_config(None, None)
        trial.detach()

        part = Experiment(
            carrier.root, {self.file: trial.parts}, started=self.started, trials=[trial]
        )
        planned = carrier.plan_state(part)
        done.findings += planned.findings
        if planned.stuck:
            return done
        for result, result_config in of_results:
            result.store_config(result_config)
        done.findings += self._reconcile(trial, job)
        self._rename_metrics(trial, part, done)
        if job.folder and ERROR in job.folder.folder.files:
            done.files |= _error_file(job.folder, carrier)
        if (latest := trial.latest_checkpoint) and not trial.is_finished:
            done.needs = latest.place
        elif trial.starting_point and not trial.is_finished:
            done.findings.append(starts_elsewhere(trial.starting_point))
        if self.place:
            self._finish(trial, carrier, config, self.place, done)
        return done

    def _carrier_for(self, trial: StoredTrial, folder: TrialFolder | None) -> Carrier:
        carrier = self.carrier.of(trial.trainable)
        # Only a trial that goes on needs more than the experiment's donor shows.
        needs_own = carrier.options.stack or not trial.is_finished
        if not (needs_own and carrier.is_algorithm and folder and folder.checkpoints):
            return carrier
        own = Donor.of(folder.checkpoints[-1], carrier.source.nearest, carrier.options, is_own=True)
        return replace(carrier, donor=own or carrier.donor)

    def _configs_of_results(
        self, trial: StoredTrial, carrier: Carrier, given: Config, whole: Config
    ) -> list[tuple[tune_logs.Result, Any]]:
        """Take out the copy that each result has, and migrate it. Most are all the same."""
        known, carried = [(given, whole)], []
        for result in filter(lambda each: each.config, trial.results):
            config = next((new for old, new in known if same(old, result.config)), None)
            if config is None:
                config = (
                    whole if carrier.options.stack else carrier.carry(result.config, self.file)[0]
                )
                known.insert(0, (result.config, config))
            carried.append((result, config))
        for result, _ in carried:
            result.store_config(None)
        return carried

    def _reconcile(self, trial: StoredTrial, job: TrialJob) -> list[Finding]:
        """Tune saves its state only now and then, and users delete checkpoints to make room."""
        if not trial.storages:
            return []
        saved = job.folder.checkpoints if job.folder else []
        trial.storages[0].skip_to(checkpoint_number(saved[-1].name) or 0 if saved else -1)
        kept = [each for each in trial.checkpoints if each.place in self.present]
        latest, findings = trial.latest_checkpoint, []
        if latest and latest.place not in self.present:
            logged = list(tune_logs.results(job.folder)) if job.folder else []
            result = logged_with(saved[-1], logged) if saved else None
            latest = SavedCheckpoint(str(saved[-1].path), result) if result else None
            if not trial.is_finished:
                start = "the last checkpoint that is there" if latest else "the beginning"
                why = "the one that Tune's state names is missing"
                findings.append(note(f"a trial goes on from {start}", name="trial-start", why=why))
        if latest != trial.latest_checkpoint or len(kept) < len(trial.checkpoints):
            trial.keep_checkpoints(kept, latest)
        return findings

    def _rename_metrics(self, trial: StoredTrial, part: Experiment, done: MigratedTrial) -> None:
        done.findings += self.metrics.follow(part, [trial.stop])
        for result in trial.results:
            result.rename(self.metrics.renamed)
        for by_metric in trial.statistics:
            self.metrics.rename_keys(by_metric)

    def _finish(
        self,
        trial: StoredTrial,
        carrier: Carrier,
        config: Config,
        place: Place,
        done: MigratedTrial,
    ) -> None:
        unresolved, done.has_placeholders_of_the_space = self.placeholders.injected(
            carrier.without_usual_objects(config)
        )
        trial.store_config(config, unresolved)
        trial.rename_trainable(carrier.trainable(trial.trainable))
        if ERROR not in done.files:
            trial.forget_error_file()
        trial.attach(place)
        done.text = trial.text()
        done.files |= {PARAMS: dumps(config), PARAMS_AS_TEXT: tune_logs.settings_text(config)}
        for saved in filter(None, [*trial.checkpoints, trial.latest_checkpoint]):
            folder, _, name = saved.place.partition("/")
            if folder == trial.folder:
                done.saved_at[saved.result.iteration] = name


def starts_elsewhere(checkpoint: str) -> Finding:
    return loss(
        f"trials that have no checkpoint yet start from {checkpoint}, which is not migrated",
        name="restore",
        why="it is not part of the experiment",
        hint="migrate that one with --in-place, and then --accept restore",
    )


def _error_file(folder: TrialFolder, carrier: Carrier) -> dict[str, bytes]:
    """The exception that it failed with. If that would not load, its text is still there."""
    try:
        error = read_pickle((folder.folder.path / ERROR).read_bytes())
    except FormatError:
        return {}
    planned = carrier.plan_state(Experiment(carrier.root, {ERROR: error}))
    return {} if planned.stuck else {ERROR: dumps(error)}
