"""A part of Tune's state, in a form that rules act on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import tune_before_2_7
from rlckpt.agent.layouts.layout import Kind
from rlckpt.agent.layouts.tune_search import Search, Spec
from rlckpt.agent.layouts.tune_state import StateFile
from rlckpt.agent.layouts.tune_storage import Storage
from rlckpt.agent.layouts.tune_trial import StoredTrial
from rlckpt.formats.documents import PickleFile
from rlckpt.formats.graph import Global, Pickle
from rlckpt.store.storage import Location

_NAMES_A_METRIC = ("metric", "_metric", "_time_attr", "checkpoint_score_attribute")
"""In configs, schedulers, searchers and stoppers, and in users' subclasses of them."""


def holding(root: Location, kind: Kind, values: Mapping[str, Any]) -> Checkpoint:
    """Graph values that have been taken out of files, by the names of those."""
    pickles = {
        name: each if type(each) is Pickle else Pickle(each) for name, each in values.items()
    }
    files = {name: PickleFile(pickle) for name, pickle in pickles.items()}
    checkpoint = Checkpoint.of(root, kind, files)
    for name in files:
        checkpoint.file(name).reindex()  # they have been edited since they were read
    return checkpoint


class Experiment(Agent):
    """It has objects and names like any agent, and no policies.

    An experiment is migrated in parts: once without its trials, and then one trial at a time.
    Its configs have been taken out, and each goes through the rules by itself.
    """

    def __init__(
        self,
        root: Location,
        values: Mapping[str, Any],
        *,
        started: str = "",
        state: StateFile | None = None,
        searches: Sequence[Search] = (),
        trials: Sequence[StoredTrial] = (),
    ) -> None:
        super().__init__(holding(root, "experiment", values))
        self.started = started
        """The date and time, as Tune writes them."""
        self.placeholder_hash = "sha1"
        self._state, self._searches, self._trials = state, searches, trials

    def storages_to_edit(self) -> list[Storage]:
        holders: list[Spec | StoredTrial] = [*self._specs, *self._trials]
        if found := {id(each.node): each for holder in holders for each in holder.storages}:
            self._open_for_editing()
        return [*found.values()]

    def convert_to_storage_contexts(self) -> None:
        if self._trials or self._state:
            self._open_for_editing()
        for trial in self._trials:
            tune_before_2_7.convert_trial(trial)
        for spec in self._specs:
            tune_before_2_7.convert_spec(spec)
        if self._state:
            tune_before_2_7.convert_state(self._state)

    def hash_placeholders_with(self, algorithm: str) -> None:
        if self._state and algorithm != self.placeholder_hash:
            self._open_for_editing()
        self.placeholder_hash = algorithm

    def move_classes(self, names: Sequence[str], old: str, new: str) -> None:
        """From one module to another."""

        def moved(node: Global) -> Global | None:
            return Global(new, node.name) if node.module == old and node.name in names else None

        list(self.rename(moved))

    def leave_gpus(self) -> bool:
        """Of what a trainable of the user's asks for. Says if there were any."""
        factories = self.objects("PlacementGroupFactory")
        wishes = [bundle for factory in factories for bundle in factory.get("_bundles", ())]
        wishes += [spec.resources for spec in self._specs]
        return any([wish.pop(key, 0) for wish in wishes for key in ("GPU", "gpu")])  # noqa: C419

    def named_metrics(self) -> Iterator[tuple[Entries, str]]:
        """Each attribute that holds the name of a metric, or a list of them."""
        for key in _NAMES_A_METRIC:
            yield from ((holder, key) for holder in self.having(key, "metrics") if holder[key])

    @property
    def _specs(self) -> list[Spec]:
        return [spec for search in self._searches for spec in search.specs]

    def _open_for_editing(self) -> None:
        """The layouts edit Tune's state directly, so its first file counts as rewritten."""
        names = [*self.raw.files]
        for name in names:
            self.raw[name]
        self.raw[names[0]] = self.raw[names[0]]
