"""What a checkpoint says about its agent, wherever its layout keeps that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import CONSTRUCTOR, SINGLE_FILE
from rlckpt.agent.spaces import Space, read_space
from rlckpt.formats.arrays import Array, as_array, scalar
from rlckpt.formats.graph import dig, mapping
from rlckpt.formats.values import name_of

Stack = Literal["old", "hybrid", "new"]
DEFAULT_POLICY = "default_policy"
MODULES = "learner_group/learner/rl_module/"
_SAMPLED = "num_env_steps_sampled_lifetime"


@dataclass(frozen=True)
class Policy:
    """A Policy of the old stack, or an RLModule of the new one."""

    id: str
    file: str
    """The one that holds its weights."""
    class_name: str | None
    stored_weights: Any
    stored_observation_space: Any
    stored_action_space: Any

    @property
    def weights(self) -> dict[str, Array]:
        return dict(_arrays(self.stored_weights))

    @property
    def observation_space(self) -> Space | None:
        return read_space(self.stored_observation_space)

    @property
    def action_space(self) -> Space | None:
        return read_space(self.stored_action_space)


def algorithm_state(checkpoint: Checkpoint) -> dict[Any, Any]:
    single_file = next(filter(SINGLE_FILE.fullmatch, checkpoint.files), None)
    return mapping(checkpoint.get(single_file or checkpoint.state_file("algorithm_state")))


def algorithm_class(checkpoint: Checkpoint) -> Any:
    stored = algorithm_state(checkpoint).get("algorithm_class")
    if stored is None and checkpoint.kind == "algorithm":
        return dig(checkpoint.get(CONSTRUCTOR), "class")
    return stored


def tune_metadata(checkpoint: Checkpoint) -> dict[Any, Any]:
    names = (name for name in checkpoint.files if name.endswith(".tune_metadata"))
    return mapping(checkpoint.get(next((name for name in names if "/" not in name), None)))


def stated_release(checkpoint: Checkpoint) -> str | None:
    """The Ray version that the checkpoint claims, which may be `3.0.0.dev0`."""
    described = (checkpoint[name] for name in checkpoint.documents if name.endswith(".json"))
    claims = (dig(each, "ray_version") for each in (*described, tune_metadata(checkpoint)))
    return next((claim for claim in claims if isinstance(claim, str)), None)


def stack(checkpoint: Checkpoint) -> Stack:
    """The API stack. A hybrid samples through Policies, and learns through RLModules."""
    config = checkpoint.config
    if config is None:
        return "new" if checkpoint.kind == "module" else "old"
    # -1 means unset, yet is truthy.
    flags = ("enable_rl_module_and_learner", "_enable_new_api_stack", "_enable_rl_module_api")
    if not any(config.get(flag) is True for flag in flags):
        return "old"
    if "enable_env_runner_and_connector_v2" in config:
        return "new" if config["enable_env_runner_and_connector_v2"] else "hybrid"
    runner = config.get("env_runner_cls")
    return "new" if runner and "RolloutWorker" not in (name_of(runner) or str(runner)) else "hybrid"


def framework(checkpoint: Checkpoint) -> str:
    """`torch`, `tf` or `tf2`."""
    # A user's own trainer can leave the default in its policies' config, whatever the trial said.
    config = checkpoint.config
    trial = checkpoint.get("params.json") if "params.json" in checkpoint.documents else None
    for stated in (dig(trial, "framework"), config and config.get("framework_str")):
        if isinstance(stated, str):
            return stated
    names = " ".join(policy.class_name or "" for policy in policies(checkpoint))
    return "tf2" if "Tf" in names or "TF" in names else "torch"


def iteration(checkpoint: Checkpoint) -> int | None:
    stored = algorithm_state(checkpoint).get("training_iteration")
    return _count(stored) or _count(tune_metadata(checkpoint).get("iteration")) or _count(stored)


def env_steps(checkpoint: Checkpoint) -> int | None:
    state = algorithm_state(checkpoint)
    places = (
        dig(state, "counters", "num_env_steps_sampled"),
        dig(checkpoint.state("env_runner/state"), _SAMPLED),
        *_logged_steps(dig(state, "metrics_logger", "stats")),
        dig(tune_metadata(checkpoint), "last_result", "timesteps_total"),
        dig(tune_metadata(checkpoint), "timesteps_total"),
        dig(state, "train_exec_impl", "counters", "num_steps_sampled"),
        dig(checkpoint.state("policy_state"), "global_timestep"),
    )
    return next(filter(None, map(_count, places)), None)


def _logged_steps(stats: Any) -> Iterator[Any]:
    """The only count where remote runners did the sampling, in each release's spelling."""
    for key in ((_SAMPLED,), ("env_runners", _SAMPLED), f"env_runners--{_SAMPLED}"):
        yield dig(stats, key, "lifetime_sum")
        if isinstance(values := dig(stats, key, "values"), list):
            yield sum(filter(None, map(_count, values)))


def policies(checkpoint: Checkpoint) -> list[Policy]:
    return [*_policy_files(checkpoint)] or [*_in_worker(checkpoint)] or [*_modules(checkpoint)]


def worker_state(checkpoint: Checkpoint) -> Any:
    worker = algorithm_state(checkpoint).get("worker")
    return getattr(worker, "value", worker)


def _policy_files(checkpoint: Checkpoint) -> Iterator[Policy]:
    for name in checkpoint.documents:
        stem = name.rpartition(".")[0]
        if stem.endswith("policy_state") and name == checkpoint.state_file(stem):
            state = checkpoint[name]
            policy_id = stem.removeprefix("policies/").rpartition("/")[0] or DEFAULT_POLICY
            yield _policy(policy_id, name, dig(state, "weights"), dig(state, "policy_spec"))


def _in_worker(checkpoint: Checkpoint) -> Iterator[Policy]:
    worker, file = (
        worker_state(checkpoint),
        next(filter(SINGLE_FILE.fullmatch, checkpoint.files), ""),
    )
    for policy_id, state in mapping(dig(worker, "state")).items():
        weights = mapping(state).get("weights", state)
        yield _policy(str(scalar(policy_id)), file, weights, dig(worker, "policy_specs", policy_id))


def _policy(policy_id: str, file: str, weights: Any, spec: Any) -> Policy:
    names = ("policy_class", "observation_space", "action_space")
    # Up to Ray 1.13 a PolicySpec is a named tuple.
    kind, *spaces = (
        dig(spec, name) or dig(getattr(spec, "args", None), index)
        for index, name in enumerate(names)
    )
    return Policy(
        policy_id, file, kind if isinstance(kind, str) else name_of(kind), weights, *spaces
    )


def _modules(checkpoint: Checkpoint) -> Iterator[Policy]:
    for name in checkpoint.documents:
        stem = name.rpartition(".")[0]
        if not stem.endswith("module_state") or name != checkpoint.state_file(stem):
            continue
        folder = stem.removesuffix("module_state").removesuffix("module_state_dir/")
        weights = checkpoint[name]  # a container of modules has a state too, with none
        if next(_arrays(weights), None) is None or folder.startswith(("env_runner", "eval_")):
            continue
        constructor = checkpoint.get(folder + CONSTRUCTOR)
        arguments = dig(constructor, "ctor_args_and_kwargs")
        spec = dig(checkpoint.get(folder + "rl_module_metadata.json"), "module_spec_dict")
        given = (dig(arguments, 1), dig(arguments, 0, 0), dig(arguments, 1, "config"))
        config: Any = next(
            (each for each in (*given, dig(spec, "module_config")) if dig(each, "action_space")), {}
        )
        yield Policy(
            folder.rstrip("/").rpartition("/")[2] or DEFAULT_POLICY,
            name,
            name_of(dig(constructor, "class")) or dig(spec, "module_class"),
            weights,
            dig(config, "observation_space"),
            dig(config, "action_space"),
        )


def _arrays(stored: Any) -> Iterator[tuple[str, Array]]:
    """TensorFlow's eager policies store a list, and some policies a dict of dicts."""
    pending, seen = [("", stored)], set()
    for name, value in pending:
        if array := as_array(value):
            yield name[1:], array
        elif id(value) not in seen:
            seen.add(id(value))
            held = enumerate(value) if isinstance(value, list | tuple) else mapping(value).items()
            pending += ((f"{name[:1000]}.{scalar(key)}", item) for key, item in held)


def _count(value: Any) -> int | None:
    value = scalar(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1 << 63 else None
