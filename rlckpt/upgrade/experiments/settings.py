"""Carry the config of a trial through the rules that a checkpoint's config goes through."""

from __future__ import annotations

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace

from rlckpt.agent.agent import Agent
from rlckpt.agent.experiment import Experiment, holding
from rlckpt.agent.journal import change
from rlckpt.agent.layouts.configs import is_config
from rlckpt.agent.search_space import Path
from rlckpt.findings import Finding
from rlckpt.releases import Algorithm, Release, algorithm_name
from rlckpt.rules import facts_of
from rlckpt.store.storage import Location
from rlckpt.upgrade.experiments.dicts import Config, completed, thinned, without_usual_objects
from rlckpt.upgrade.experiments.donor import Donor
from rlckpt.upgrade.plan import Options, Plan, plan
from rlckpt.upgrade.source import Source


@dataclass(frozen=True)
class Carrier:
    """For the configs of one trainable."""

    root: Location
    source: Source
    target: Release
    options: Options
    is_algorithm: bool
    """If not, it is the user's own function or class, and its config may mean anything."""
    donor: Donor | None = None

    def of(self, trainable: str) -> Carrier:
        name = algorithm_name(trainable)
        if name not in self.source.nearest.algorithms:
            return self
        donor = self.donor if name == self.source.algorithm else None
        source = replace(self.source, algorithm=name)
        return replace(self, source=source, is_algorithm=True, donor=donor)

    def carry(self, config: Config, file: str) -> tuple[Config, list[Finding]]:
        """The whole config that the target is to train with. `config` stays as it is."""
        config = deepcopy(config)
        if not self.is_algorithm:
            options = self.options if is_config(config) else self._without_settings
            return config, self._plan(config, file, options).findings
        config = self._completed(config)
        if self.options.stack and self.stack(config) != "new":
            from rlckpt.upgrade.experiments.new_stack import converted

            return converted(config, self.donor, self.options, file)
        findings = self._plan(config, file, self.options).findings
        return self.donor.fitted(config) if self.donor else config, findings

    def plan_state(self, part: Experiment) -> Plan:
        """For what is no config, and so is the same for every algorithm."""
        planned = plan(part, self._without_settings, replace(self.source, algorithm=None))
        if self.options.cpu and part.leave_gpus():
            why = "asked for with --cpu"
            planned.findings.append(change("trials ask for no GPU", name="cpu", why=why))
        return planned

    def stack(self, config: Config) -> str:
        whole = self._completed(config)
        return Agent(holding(self.root, "settings", {"config": whole})).stack

    def thinned(self, config: Config, given: Config, searched: Collection[Path]) -> Config:
        """Without the defaults that `carry` has added to what was `given`."""
        if not self.is_algorithm:
            return config
        return thinned(config, given, searched, self._facts(self.target))

    def without_usual_objects(self, config: Config) -> Config:
        if not self.is_algorithm:
            return config
        return without_usual_objects(config, self._facts(self.target))

    def trainable(self, name: str) -> str:
        """Tune registers a class by its name, and Ray has respelled some."""
        if self.source.algorithm not in self.target.algorithms:
            return name
        releases = (self.source.nearest, self.target)
        old, new = (self._facts(release).path.rpartition(".")[2] for release in releases)
        return new if name == old else name

    def _completed(self, config: Config) -> Config:
        return completed(config, self._facts(self.source.nearest), self.source.nearest)

    def _plan(self, config: Config, file: str, options: Options) -> Plan:
        held = holding(self.root, "settings", {file: config})
        return plan(held, replace(options, stack=None), self.source)

    @property
    def _without_settings(self) -> Options:
        return replace(self.options, settings={}, stack=None)

    def _facts(self, release: Release) -> Algorithm:
        return facts_of(release, self.source.algorithm)
