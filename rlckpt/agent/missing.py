"""What Ray wrote and would need, but is not here. Ray passes over much of it in silence."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import CONSTRUCTOR, RECORD
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import dig, mapping


def missing_files(checkpoint: Checkpoint) -> list[str]:
    stems = dict.fromkeys([*_states(checkpoint), *_components(checkpoint)])
    missing = [stem + ".pkl" for stem in stems if not checkpoint.state_file(stem)]
    if CONSTRUCTOR not in checkpoint or missing:
        return missing
    if not agent.policies(checkpoint):
        return [agent.MODULES if checkpoint.kind == "algorithm" else "module_state.pkl"]
    return list(_folders(checkpoint))


def _states(checkpoint: Checkpoint) -> Iterator[str]:
    described = mapping(checkpoint.get("rllib_checkpoint.json"))
    if checkpoint.kind == "algorithm" and not agent.algorithm_state(checkpoint):
        yield "policy_state" if described.get("type") == "Policy" else "algorithm_state"
    ids, worker = described.get("policy_ids"), agent.worker_state(checkpoint)
    if ids is None and "state" not in mapping(worker) and not _trainable_only(checkpoint):
        ids = dig(worker, "policy_ids")
    if isinstance(ids, list | set) and agent.stack(checkpoint) != "new":
        yield from (f"policies/{scalar(each)}/policy_state" for each in ids)


def _components(checkpoint: Checkpoint) -> Iterator[str]:
    """Each component of the new stack names its own two files."""
    for name in checkpoint.documents:
        described = checkpoint[name] if name.endswith(".json") else None
        if dig(described, "class_and_ctor_args_file"):
            folder = name[: name.rfind("/") + 1]
            yield folder + str(dig(described, "state_file")).partition(".")[0]
            yield folder + CONSTRUCTOR.removesuffix(".pkl")


def _folders(checkpoint: Checkpoint) -> Iterator[str]:
    config = checkpoint.config
    if config is None or checkpoint.kind != "algorithm" or agent.stack(checkpoint) != "new":
        return
    named = config.get("policies") if not _trainable_only(checkpoint) else None
    for name in named if isinstance(named, dict | set | list) else ():
        # Ray leaves the default id in the config of an agent whose spec names its own modules.
        folder = f"{agent.MODULES}{scalar(name)}/"
        if not checkpoint.state_file(f"{folder}module_state") and name != agent.DEFAULT_POLICY:
            yield folder
    # Only a pipeline of the user's own, such as a filter, has state to lose. One that was migrated
    # from before Ray 2.33 never had any.
    has_pipeline = config.get("_env_to_module_connector") and config.get("input_") == "sampler"
    if (
        has_pipeline
        and RECORD not in checkpoint
        and not checkpoint.glob("*env_to_module_connector/*")
    ):
        yield "env_runner/env_to_module_connector/"


def _trainable_only(checkpoint: Checkpoint) -> bool:
    return bool(checkpoint.config and checkpoint.config.get("checkpoint_trainable_policies_only"))
