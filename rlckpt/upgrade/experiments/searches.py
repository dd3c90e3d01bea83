"""Migrate what an experiment has still to try."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from rlckpt.agent.journal import loss
from rlckpt.agent.layouts.tune_files import StoredExperiment
from rlckpt.agent.layouts.tune_placeholders import Placeholders, holds_placeholders, resolved
from rlckpt.agent.layouts.tune_search import Search, Spec
from rlckpt.agent.layouts.tune_trial import StoredTrial
from rlckpt.agent.search_space import (
    Path,
    examples,
    is_grid,
    is_open,
    options,
    value_at,
    with_value,
)
from rlckpt.findings import Finding
from rlckpt.upgrade.experiments import space
from rlckpt.upgrade.experiments.dicts import Config
from rlckpt.upgrade.experiments.settings import Carrier
from rlckpt.upgrade.experiments.space import Move, Moves, converted_options, open_settings

SEARCHER = "searcher"


class Searches:
    """Takes the configs out of the searches and migrates them. `put_back` ends that."""

    def __init__(self, stored: StoredExperiment, sample: StoredTrial, carrier: Carrier) -> None:
        self._stored, self._sample, self._carrier = stored, sample, carrier
        self._objects = _objects_of(stored, sample)
        self.moves = Moves()
        self.findings: list[Finding] = []
        self._configs: list[tuple[Spec, Config]] = []
        for search in stored.searches:
            self._learn_space(search)
        self._follow_mutations()
        self._learn_what_a_searcher_chose()
        for search in stored.searches:
            self._take_out(search)

    def put_back(self, hash_name: str) -> Placeholders:
        spaces = [config for spec, config in self._configs if self._is_space(spec)]
        if not spaces:  # the search was not saved, or is lost
            spaces = [self._carried(self._sample.trainable, self._sample.config)]
        # Several come from `run_experiments`, which makes no placeholders.
        placeholders = Placeholders({} if spaces[1:] else spaces[0], hash_name)
        for spec, config in self._configs:
            is_only_space = config is spaces[0] and not spaces[1:]
            spec.store_config(
                placeholders.space if is_only_space else placeholders.injected(config)[0]
            )
        return placeholders

    def obstacles_to_the_searcher(self) -> Iterator[Finding]:
        """A searcher's own state names the settings and values that it suggests."""
        if not (self._stored.suggested and self._stored.suggested.will_draw):
            return
        for path, move in self.moves.items():
            if move.to != path or move.also or not move.keeps_values:
                name = ".".join(map(str, path))
                yield searcher_loss(f"it suggests {name}, which the target does not take as it is")

    def _learn_space(self, search: Search) -> None:
        given = resolved(search.space.config, self._objects)
        carry = partial(self._carrier.of(search.space.trainable).carry, file=self._file)
        base = space.example_of(given, self._sample.config)
        for path, value in open_settings(given).items():
            found = self.moves.learn(path, examples(value) or [value_at(base, path)], base, carry)
            if search.will_draw:
                self.findings += found
            if search.will_draw and search is not self._stored.suggested:
                self.findings += self.moves.findings(path, value)

    def _follow_mutations(self) -> None:
        for mutations in self._stored.tuner.mutations if self._stored.tuner else ():
            for path, value in space.dict_leaves(mutations):
                listed = list(value) if type(value) in (list, tuple) and not is_open(value) else []
                self.findings += self._learn(path, listed or examples(value))
                self.findings += self.moves.findings(path, value)
            moved = self.moves.nested(mutations, converted_options)
            mutations.clear()
            mutations.update(moved)

    def _learn_what_a_searcher_chose(self) -> None:
        """It may have been given a space of its own."""
        for path in self._sample.chosen.keys() - self.moves.keys():
            self._learn(path, [])

    def _learn(self, path: Path, values: list[Any]) -> list[Finding]:
        config = self._sample.config
        carry = partial(self._carrier.of(self._sample.trainable).carry, file=self._file)
        return self.moves.learn(path, values or [value_at(config, path)], config, carry)

    def _take_out(self, search: Search) -> None:
        for path, value in open_settings(search.space.config).items():
            if is_grid(value) and self.moves.get(path, Move(path)).to is None:
                search.repeat(len(options(value) or ()))
        search.edit_points(lambda point: self.moves.nested(point, Move.converted))
        for chosen, _ in search.drawn:
            moved = self.moves.chosen(chosen)
            chosen.clear()
            chosen.update(moved)
        for spec in search.specs:
            self._configs.append((spec, self._carried(spec.trainable, spec.config)))
            spec.store_config(None)

    def _carried(self, trainable: str, stored: Config) -> Config:
        """A config for the target, with what was open in it open again."""
        carrier, given = self._carrier.of(trainable), resolved(stored, self._objects)
        config, findings = carrier.carry(space.example_of(given, self._sample.config), self._file)
        self.findings += findings
        config = carrier.without_usual_objects(
            carrier.thinned(config, given, self.moves.destinations)
        )
        for path, value in open_settings(given).items():
            if (move := self.moves.get(path, Move(path))).to:
                config = with_value(config, move.to, converted_options(move, value))
        return config

    def _is_space(self, spec: Spec) -> bool:
        return any(spec.fields is search.space.fields for search in self._stored.searches)

    @property
    def _file(self) -> str:
        return self._stored.state_name


def searcher_loss(why: str) -> Finding:
    summary = "the searcher cannot go on, so samples that have not started will not run"
    return loss(summary, name=SEARCHER, why=why, hint="search on in a new experiment")


def _objects_of(stored: StoredExperiment, sample: StoredTrial) -> dict[str, Any]:
    """Only the trials hold the objects of a search space. Most often, any one has them all."""
    objects = sample.objects
    spaces = [search.space.config for search in stored.searches]
    trials = stored.trials()
    while holds_placeholders(resolved(spaces, objects), only_objects=True):
        if (trial := next(trials, None)) is None:
            break
        objects |= trial.objects
    return objects
