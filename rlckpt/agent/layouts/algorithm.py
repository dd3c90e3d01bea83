"""Where an algorithm keeps its own state, in each layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.components import MODULES, RUNNER, Component
from rlckpt.agent.layouts.layout import CONSTRUCTOR, SINGLE_FILE
from rlckpt.agent.layouts.optimizers import LEARNER_STATE
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call, dig, edit_items, mapping

SAMPLED = "num_env_steps_sampled_lifetime"
TRAINED = "num_env_steps_trained_lifetime"
TUNE_METADATA = ".tune_metadata"


class StoredAlgorithm:
    """The half of `Agent` that knows files and keys. What a checkpoint lacks is empty or None."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.raw = checkpoint
        """The door to the files themselves."""

    @property
    def single_file(self) -> str | None:
        """The one file of a checkpoint from Ray 2.0 or earlier."""
        files = self.raw.parsed
        return next(
            (n for n in files if n.startswith("checkpoint-") and SINGLE_FILE.fullmatch(n)), None
        )

    @property
    def state(self) -> Entries:
        return self.raw.entries(self.raw.state_file("algorithm_state") or self.single_file)

    @property
    def worker(self) -> Entries:
        """The state of the old stack's local worker."""
        return self.state.part("worker", subject="worker")

    @property
    def worker_filters(self) -> Entries:
        """By policy id. They are the live ones only where there are no connectors."""
        return self.worker.part("filters", subject="filter")

    @property
    def runner(self) -> Component:
        """The new stack's local env runner."""
        return Component(self.raw, RUNNER)

    @property
    def learner_group(self) -> Component:
        return Component(self.raw, "learner_group/")

    @property
    def learners_specs(self) -> Entries:
        """By its id, what the learner built each module from. Empty before Ray 2.38."""
        return Component(self.raw, MODULES).keywords.part("rl_module_specs")

    @property
    def algorithm_class(self) -> Any:
        stored = self.state.get("algorithm_class")
        if stored is None and self.raw.kind == "algorithm":
            return Component(self.raw, "").stored_class
        return stored

    def store_config(self, stored: Any) -> None:
        """Put this in the place of the copy that Ray builds from."""
        if (top := Component(self.raw, "")).exists:
            top.set_arguments((stored,), top.keywords.stored)
        else:
            self.state["config"] = stored

    @property
    def can_store_objects(self) -> bool:
        """A checkpoint in msgpack holds only data in its state."""
        return CONSTRUCTOR in self.raw or self.state.place.endswith(".pkl")

    @property
    def named_classes(self) -> list[Any]:
        """The classes that Ray builds the algorithm and its parts from, some given as text."""
        specs = [label.part("module_spec_dict") for label in self.labels]
        modules = (spec.get("module_class") for spec in specs)
        catalogs = (spec.at("module_config", "catalog_class_path") for spec in specs)
        return [self.algorithm_class, *modules, *catalogs]

    @property
    def params(self) -> Entries:
        """What the trial of a single-file checkpoint was started with."""
        name = "params.json"
        return self.raw.entries(name if name in self.raw.parsed else None)

    @property
    def tune_metadata(self) -> Entries:
        names = (name for name in self.raw.parsed if name.endswith(TUNE_METADATA))
        return self.raw.entries(next((name for name in names if "/" not in name), None))

    @property
    def labels(self) -> list[Entries]:
        """The JSON files in which Ray describes the checkpoint and its parts."""
        return [self.raw.entries(n, "label") for n in self.raw.parsed if n.endswith(".json")]

    @property
    def stated_release(self) -> str | None:
        """The Ray version that the checkpoint claims, which may be `3.0.0.dev0`."""
        for name in self.raw.parsed:
            if name.endswith(".json") and (claim := self.raw.entries(name).get("ray_version")):
                return str(claim)
        claim = self.tune_metadata.get("ray_version")
        return claim if isinstance(claim, str) else None

    @property
    def stated_commits(self) -> list[Any]:
        return [label.get("ray_commit") for label in self.labels]

    @property
    def layout_span(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The first and last minor release that write these files."""
        names, last = self.raw.files, (99, 0)
        if self.single_file:
            return ((2, 0), (2, 0)) if self.worker.get("policy_config") else ((0, 0), (1, 13))
        if not any(name.endswith(CONSTRUCTOR) for name in names):
            return ((2, 4), (2, 32)) if self.raw.kind == "module" else ((2, 1), last)
        if any(name.endswith("module_state.pt") for name in names):
            return (2, 33), (2, 40)
        return ((2, 41) if any("module_state." in name for name in names) else (2, 33)), last

    @property
    def iteration(self) -> int | None:
        stored = _count(self.state.get("training_iteration"))
        return stored or _count(self.tune_metadata.get("iteration")) or stored

    def store_iteration(self, iteration: int) -> None:
        self.state.setdefault("training_iteration", iteration)

    @property
    def env_steps(self) -> int | None:
        places = (
            self.counters.get("num_env_steps_sampled"),
            self.runner.state.get(SAMPLED),
            *self._logged_steps(),
            self.tune_metadata.at("last_result", "timesteps_total"),
            self.tune_metadata.get("timesteps_total"),
            self.execution_plan.at("counters", "num_steps_sampled"),
            self.raw.state("policy_state").get("global_timestep"),
        )
        return next(filter(None, map(_count, places)), None)

    @property
    def execution_plan(self) -> Entries:
        return self.state.part("train_exec_impl")

    @property
    def counters(self) -> Entries:
        """The old stack's step counts."""
        return self.state.part("counters", subject="counters")

    def drop_counters(self) -> None:
        self.state.pop("counters", None)

    @property
    def metrics(self) -> Entries:
        """The new stack's: by its key, the state of each metric."""
        return self.state.part("metrics_logger", "stats", subject="metrics")

    def start_metrics(self, metrics: dict[Any, Any]) -> None:
        self.state["metrics_logger"] = {"stats": metrics}

    @property
    def learner_metrics(self) -> Entries:
        return self.raw.state(LEARNER_STATE).part("metrics_logger", "stats", subject="metrics")

    def store_evaluation_mapping(self, function: Any) -> None:
        self.state["eval_policy_mapping_fn"] = function

    @property
    def replay_buffer(self) -> Entries:
        return self.state.part("local_replay_buffer", subject="replay buffer")

    def drop_replay_buffer(self) -> None:
        self.state.pop("local_replay_buffer", None)

    def edit_replayed_batches(self, column: str, edit: Callable[[Call], bool]) -> None:
        """`edit` says whether it changed a batch. It reaches skipped ones as they are written."""

        def edit_item(item: Any) -> bool:
            # In lockstep mode, an item holds one batch for each policy.
            batches = mapping(dig(item, "policy_batches")).values() or [item]
            return any([edit(batch) for batch in batches if isinstance(batch, Call)])  # noqa: C419

        whole = self.replay_buffer
        for buffer in mapping(whole.get("replay_buffers")).values() or [whole.stored]:
            if whole.file and edit_items(steps := dig(buffer, "_storage") or [], edit_item):
                whole.file.record(whole.subject, column, new=steps)

    def _logged_steps(self) -> Iterator[Any]:
        """The only count where remote runners did the sampling, in each release's spelling."""
        for key in ((SAMPLED,), ("env_runners", SAMPLED), f"env_runners--{SAMPLED}"):
            yield self.metrics.at(key, "lifetime_sum")
            if isinstance(values := self.metrics.at(key, "values"), list):
                yield sum(filter(None, map(_count, values)))


def _count(value: Any) -> int | None:
    value = scalar(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1 << 63 else None
