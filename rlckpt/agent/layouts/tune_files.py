"""The files at the top of an experiment, as Tune would read them to restore it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlckpt.agent.layouts import tune_folders as names
from rlckpt.agent.layouts import tune_json
from rlckpt.agent.layouts.tune_folders import ExperimentFolder
from rlckpt.agent.layouts.tune_search import Search, suggested_search, variant_searches
from rlckpt.agent.layouts.tune_state import StateFile
from rlckpt.agent.layouts.tune_storage import Place
from rlckpt.agent.layouts.tune_trial import StoredTrial
from rlckpt.agent.layouts.tune_tuner import StoredTuner
from rlckpt.errors import RlckptError
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Pickle
from rlckpt.formats.pickle_reader import is_pickle, read_pickle
from rlckpt.formats.pickle_writer import dumps

_RESOLVERS = "_placeholder_resolvers"


class StoredExperiment:
    def __init__(self, folder: ExperimentFolder) -> None:
        self.folder, self.root = folder, folder.top.path
        self.state_name = folder.named(names.STATE)[-1]
        with self.reading(self.state_name):
            self.state = StateFile.read((self.root / self.state_name).read_bytes())
        self.state.controller.pop(_RESOLVERS, None)
        self.pickles: dict[str, Pickle] = {}
        self.tuner: StoredTuner | None = None
        self.searches: list[Search] = []
        self.suggested: Search | None = None
        """The one of `searches` that a searcher runs, such as Optuna's."""
        self.searcher_files: dict[str, Pickle | bytes] = {}
        self._read_pickles()

    @property
    def started(self) -> str:
        return self.state_name.removesuffix(".json").partition("-")[2]

    @property
    def own_values(self) -> dict[str, Any]:
        """By file: everything but the trials and the searcher's own state."""
        return {self.state_name: self.state.controller, **self.pickles}

    @property
    def metric(self) -> str | None:
        """The one by which a trial is the best, if Tune was told."""
        return self.state.controller.get("_metric")

    def trials(self, *, whole: bool = True) -> Iterator[StoredTrial]:
        with self.reading(self.state_name):
            yield from (StoredTrial(text, whole=whole) for text in self.state.trials)

    def sample(self) -> StoredTrial | None:
        """The first trial that has a result, or else the last."""
        trial = None
        for trial in self.trials():
            if trial.last_result.iteration:
                break
        return trial

    def as_loaded(self) -> Iterator[tuple[str, Any]]:
        """By file, all that Tune would load besides the trials. None for what cannot be read."""
        with self.reading(self.state_name):
            yield self.state_name, tune_json.pickles_in((self.root / self.state_name).read_bytes())
        trials = self.folder.trials.items()
        errors = [
            f"{name}/{names.ERROR}" for name, each in trials if names.ERROR in each.folder.files
        ]
        for name in (*self.pickles, *self.searcher_files, *errors):
            data = (self.root / name).read_bytes()
            try:
                yield name, read_pickle(data)
            except FormatError:
                yield name, None

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (FormatError, LookupError, TypeError, AttributeError, ValueError) as error:
            cause = error if isinstance(error, FormatError) else "it is not as Tune saves it"
            earlier = self.folder.named(names.STATE)[:-1] if name == self.state_name else []
            fallback = f", or move it away to go on from {earlier[-1]}" if earlier else ""
            raise RlckptError(
                f"cannot read {self.root / name}: {cause}",
                hint=f"copy it again from where it was saved{fallback}",
            ) from error

    def forget_searcher(self) -> None:
        """Tune then finishes the trials that there are, and starts no others."""
        self.searches = [each for each in self.searches if each is not self.suggested]
        self.pickles.pop(self.folder.newest(names.SUGGESTIONS) or "", None)
        self.suggested, self.searcher_files = None, {}
        if self.tuner:
            self.tuner.store_searcher(None)

    def store_resolvers(self, resolvers: Any) -> None:
        """A restore takes these in the place of those of a `param_space`."""
        self.state.controller[_RESOLVERS] = resolvers

    def detach(self) -> None:
        for part in self._located:
            part.detach()

    def files(self, place: Place) -> dict[str, bytes | Iterator[bytes]]:
        """As they are to be written there. The state comes last, as Tune goes by it."""
        for part in self._located:
            part.attach(place)
        held = {**self.pickles, **self.searcher_files}
        written = {
            name: each if type(each) is bytes else dumps(each) for name, each in held.items()
        }
        return {**written, self.state_name: self.state.pieces()}

    @property
    def _located(self) -> list[Search | StoredTuner]:
        """The parts that say where the experiment is, besides the trials."""
        return [*self.searches, *([self.tuner] if self.tuner else [])]

    def _read_pickles(self) -> None:
        for pattern in (names.TUNER, names.VARIANTS, names.SUGGESTIONS, names.CALLBACKS):
            if not (name := self.folder.newest(pattern)):
                continue
            with self.reading(name):
                self.pickles[name] = read_pickle((self.root / name).read_bytes())
                value = self.pickles[name].value
                if pattern == names.TUNER:
                    self.tuner = StoredTuner(value)
                elif pattern == names.VARIANTS:
                    self.searches += variant_searches(value)
                elif pattern == names.SUGGESTIONS:
                    self.suggested = suggested_search(value)
                    self.searches.append(self.suggested)
        if name := self.folder.newest(names.SEARCHER):
            data = (self.root / name).read_bytes()
            with self.reading(name):  # A searcher saves itself in any way that it likes.
                self.searcher_files[name] = read_pickle(data) if is_pickle(data) else data
