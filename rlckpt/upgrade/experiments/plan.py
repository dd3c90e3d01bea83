"""The one plan for Tune's state that inspect, check and migrate all show."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from rlckpt.agent.agent import Agent
from rlckpt.agent.experiment import Experiment
from rlckpt.agent.journal import change, loss, note
from rlckpt.agent.layouts.configs import is_config
from rlckpt.agent.layouts.tune_files import StoredExperiment
from rlckpt.agent.layouts.tune_folders import TUNER, ExperimentFolder
from rlckpt.agent.layouts.tune_logs import sampled_results
from rlckpt.agent.layouts.tune_placeholders import Placeholders
from rlckpt.agent.layouts.tune_search import Spec
from rlckpt.agent.layouts.tune_storage import Place
from rlckpt.agent.layouts.tune_trial import StoredTrial, folder_of
from rlckpt.agent.layouts.tune_tuner import StoredTuner
from rlckpt.findings import Finding, Kind
from rlckpt.releases import resolve
from rlckpt.rules import Platform
from rlckpt.store.parallel import for_each
from rlckpt.store.storage import Location, Remote
from rlckpt.upgrade.edits import Edits
from rlckpt.upgrade.experiments import source as sources
from rlckpt.upgrade.experiments.code import calls_in, stale_names_in_code
from rlckpt.upgrade.experiments.donor import Donor
from rlckpt.upgrade.experiments.metrics import Metrics
from rlckpt.upgrade.experiments.searches import Searches, searcher_loss
from rlckpt.upgrade.experiments.settings import Carrier
from rlckpt.upgrade.experiments.trials import (
    MigratedTrial,
    TrialJob,
    TrialMigration,
    starts_elsewhere,
)
from rlckpt.upgrade.plan import Options, Plan, judged, target_of
from rlckpt.upgrade.source import Source

EARLIEST = "2.5"
"""Before it, Tune's state has no placeholders, and a Tuner cannot be given its trainable."""


@dataclass(frozen=True)
class Migrated:
    """Tune's state as it is to be written."""

    stored: StoredExperiment
    place: Place
    trials: dict[str, MigratedTrial]
    """By the name of its folder."""
    metrics: Metrics
    trainable: str
    donor: Location | None
    """One of its checkpoints."""
    needs_param_space: bool


@dataclass(frozen=True)
class ExperimentPlan(Plan):
    folder: ExperimentFolder = field(kw_only=True)
    migrated: Migrated | None = None
    """None if there is no state to write."""


def plan_experiment(
    folder: ExperimentFolder, options: Options, destination: Location | None = None
) -> ExperimentPlan | None:
    """Migrate Tune's state in memory. None if its trials have nothing to do with RLlib."""
    source = sources.by_checkpoints(folder, options.from_release)
    if source and (options.edits.reshapes or source.platform.release < resolve(EARLIEST)):
        return _without_state(folder, source, options)
    if source is None and _reports_something_else(folder):
        return None
    stored = StoredExperiment(folder)
    if (sample := stored.sample()) is None:
        return None
    if (source := source or sources.by_state(stored, sample, options.from_release)) is None:
        return None
    if source.platform.release < resolve(EARLIEST):
        return _without_state(folder, source, options)
    if options.edits:  # They concern the checkpoints alone.
        to = str(source.platform.release) if options.stays else options.to
        options = replace(options, to=to, edits=Edits())
    planner = _Planner(stored, sample, source, options, destination)
    migrated = planner.run()
    findings = [judged(each, options.accept) for each in _once(planner.findings)]
    return ExperimentPlan(source, planner.target, findings, migrated, folder=folder)


class _Planner:
    def __init__(
        self,
        stored: StoredExperiment,
        sample: StoredTrial,
        source: Source,
        options: Options,
        destination: Location | None,
    ) -> None:
        self.stored, self.sample = stored, sample
        self.target: Platform = target_of(stored.root, source, options)
        self.findings: list[Finding] = []
        self.folders = stored.folder.trials
        options = replace(options, accept=(), replace_may_miss=True)
        saved = (each.checkpoints[-1] for each in self.folders.values() if each.checkpoints)
        donors = (Donor.of(each, source.nearest, options, is_own=False) for each in saved)
        carrier = Carrier(
            stored.root,
            source,
            self.target.release,
            options,
            is_algorithm=is_config(sample.last_result.config),
            donor=next(filter(None, donors), None),
        )
        self.carrier = carrier.of(sample.trainable)
        self.metrics = Metrics(
            source.nearest, self.target.release, self._stack(options), bool(options.stack)
        )
        storages = sample.storages
        place_at = storages[0].moved_to if storages else Place
        self.place = place_at(destination) if destination else None
        if (
            storages
            and storages[0].is_tied_to_its_pyarrow
            and source.nearest.minor != self.target.release.minor
        ):
            why = "pyarrow 16 and later cannot unpickle it"
            self.findings.append(change("store the filesystem anew", name="filesystem", why=why))

    def run(self) -> Migrated | None:
        stored = self.stored
        with stored.reading(stored.state_name):
            placeholders, searches = self._all_but_trials()
            if placeholders is None:
                return None
            trials = self._trials(searches, placeholders)
        self.findings += (finding for trial in trials for finding in trial.findings)
        is_whole = placeholders.are_known and all(
            each.has_placeholders_of_the_space for each in trials
        )
        if is_whole:
            stored.store_resolvers(placeholders.resolvers())
        else:
            why = "the experiment does not hold all of its functions and objects"
            self.findings.append(
                note("Tuner.restore needs your param_space", name="param_space", why=why)
            )
        if self.place is None:
            return None
        names = [*map(folder_of, stored.state.trials)]
        stored.state.trials = [trial.text for trial in trials]
        by_folder = {name: trial for name, trial in zip(names, trials, strict=True) if name}
        trainable, donor = self.carrier.trainable(self.sample.trainable), self.carrier.donor
        facts = (self.metrics, trainable, donor.path if donor else None, not is_whole)
        return Migrated(stored, self.place, by_folder, *facts)

    def _stack(self, options: Options) -> str | None:
        """A function that reports what `train` returned is taken for RLlib too."""
        if self.carrier.is_algorithm:
            return options.stack or self.carrier.stack(self.sample.config)
        if not (self.sample.last_result.is_from_rllib and self.carrier.donor):
            return None
        return options.stack or Agent.open(self.carrier.donor.path).stack

    def _all_but_trials(self) -> tuple[Placeholders | None, Searches]:
        stored, carrier = self.stored, self.carrier
        for file, pickles in stored.as_loaded() if self.place is None else ():
            self.findings += calls_in(stored.root, file, pickles)
        searches = Searches(stored, self.sample, carrier)
        self.findings += searches.findings
        searcher = self._searcher(searches)
        self.findings += self._has_moved()
        stored.detach()
        part = Experiment(
            stored.root,
            stored.own_values,
            started=stored.started,
            state=stored.state,
            searches=stored.searches,
        )
        planned = carrier.plan_state(part)
        self.findings += planned.findings
        if planned.stuck:
            return None, searches
        specs = [spec for search in stored.searches for spec in search.specs]
        tuners = [stored.tuner] if stored.tuner else []
        runs: list[Spec | StoredTuner] = [*specs, *tuners]
        self.findings += self.metrics.follow(part, [each.stop for each in runs])
        self.findings += stale_names_in_code(part, self.metrics)
        if (name := self.sample.last_result.name_of_return) and self.metrics.renamed(name) != name:
            summary = f"ask for results by the target's names, such as {self.metrics.renamed(name)}"
            self.findings.append(note(summary, name="results", why="each log has those now"))
        for search in stored.searches:
            if search.space.starting_point and (search.will_draw or search.drawn):
                self.findings.append(starts_elsewhere(search.space.starting_point))
        for each in runs:
            each.rename_trainable(carrier.of(each.trainable).trainable(each.trainable))
        for tuner in tuners:
            tuner.store_searcher(searcher)
            tuner.accept_any_space()
        return searches.put_back(part.placeholder_hash), searches

    def _has_moved(self) -> Iterator[Finding]:
        root = self.stored.root
        if self.place and self.place.location != root:
            return
        for search in filter(lambda each: each.will_draw or each.drawn, self.stored.searches):
            for storage in search.space.storages:
                if storage.experiment_path != Place(root).path:
                    yield note(
                        f"as it is, Tune writes new trials to {storage.experiment_path}",
                        name="moved",
                        why="the experiment has been moved from there",
                        hint="a migration points its output at itself, even for the same Ray",
                    )

    def _searcher(self, searches: Searches) -> object:
        """Take it out of the Tuner. Returns it as the target loads it, or None if it would not."""
        stored = self.stored
        held = [stored.tuner.searcher if stored.tuner else None]
        if stored.tuner:
            stored.tuner.store_searcher(None)
        pickles = {
            name: each for name, each in stored.searcher_files.items() if type(each) is not bytes
        }
        part = Experiment(stored.root, {TUNER: held, **pickles})
        planned = self.carrier.plan_state(part)
        blockers = [each.summary for each in planned.findings if each.kind is Kind.BLOCKER]
        losses = [*map(searcher_loss, blockers), *searches.obstacles_to_the_searcher()]
        if not losses:
            self.findings += [*planned.findings, *self.metrics.follow(part, [])]
            return held[0]
        if stored.suggested and stored.suggested.will_draw:
            self.findings += losses
        stored.forget_searcher()
        return None

    def _trials(self, searches: Searches, placeholders: Placeholders) -> list[MigratedTrial]:
        stored = self.stored
        migration = TrialMigration(
            *(self.carrier, searches.moves, self.metrics, placeholders, self.place),
            *(stored.state_name, stored.started, stored.folder.places),
        )
        jobs = [
            TrialJob(text, self.folders.get(folder_of(text) or "")) for text in stored.state.trials
        ]
        return list(for_each(migration, jobs, isinstance(stored.root, Remote)))


def _reports_something_else(folder: ExperimentFolder) -> bool:
    results = (result for trial in folder.trials.values() for result in sampled_results(trial, 1))
    return (first := next(results, None)) is not None and not first.is_from_rllib


def _without_state(
    folder: ExperimentFolder, source: Source, options: Options
) -> ExperimentPlan | None:
    target = target_of(folder.top.path, source, options)
    why = f"Tune's state is migrated from Ray {EARLIEST} on, and this is from {source.ray}"
    if options.edits.reshapes:
        why = "Tune would restore the edited checkpoints into the trials' unedited configs"
    elif source.nearest.minor == target.release.minor:
        return None
    lost = loss(
        "the experiment cannot be resumed or listed, and its state is left out",
        name="resume",
        why=why,
        hint="its checkpoints and logs do migrate; train on from one with restore()",
    )
    return ExperimentPlan(source, target, [judged(lost, options.accept)], folder=folder)


def _once(findings: Iterable[Finding]) -> list[Finding]:
    """What differs only in the values of one trial or another is the same finding."""
    found: dict[tuple[object, ...], Finding] = {}
    for each in findings:
        found.setdefault((each.kind, each.name, each.summary), each)
    return [*found.values()]
