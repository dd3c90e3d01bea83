"""Replay buffers up to Ray 2.3: their settings, and the sample batches stored in them."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import Settings
from rlckpt.findings import Finding
from rlckpt.formats.arrays import as_array, scalar, zeros_maker
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import same
from rlckpt.rules import DEPRECATED, Step, change, retire, tidy

BUFFER = "replay_buffer_config"
MOVED_SETTINGS = {
    "buffer_size": "capacity",
    "replay_buffer_size": "capacity",
    "burn_in": "replay_burn_in",
    "zero_init_states": "replay_zero_init_states",
    **{
        key: key
        for key in (
            "learning_starts",
            "no_local_replay_buffer",
            "prioritized_replay_alpha",
            "prioritized_replay_beta",
            "prioritized_replay_eps",
            "replay_buffer_shards_colocated_with_driver",
            "replay_sequence_length",
            "worker_side_prioritization",
        )
    },
}

_PACKAGE = "ray.rllib.utils.replay_buffers"
_PLAIN = f"{_PACKAGE}.multi_agent_replay_buffer.MultiAgentReplayBuffer"
_PRIORITIZED = f"{_PACKAGE}.multi_agent_prioritized_replay_buffer.MultiAgentPrioritizedReplayBuffer"


def nest_settings(agent: Agent, step: Step) -> Iterator[Finding]:
    if BUFFER not in step.new.defaults:
        return
    for config in agent.configs:
        if config.complete:
            config.setdefault(BUFFER, step.new.default(BUFFER))
            yield tidy(f"add {BUFFER}")
            yield from _choose_class(config)
            yield from _keep_batch_size(config)
        for key, name in MOVED_SETTINGS.items():
            if key not in config:
                continue
            value = config[key]
            retire(config, key, step)
            if value is not None and not same(value, DEPRECATED):
                config[f"{BUFFER}.{name}"] = value
                yield change(f"move {key} to {BUFFER}.{name}", name=key)
            yield tidy(f"drop {key}", name=key)
        for key in ("prioritized_replay", "replay_batch_size"):
            if key in config:
                retire(config, key, step)
            config.part(BUFFER).pop(key, None)
        yield tidy("drop the retired settings of the replay buffer")


def _choose_class(config: Settings) -> Iterator[Finding]:
    """Ray 1.13 has two kinds of buffer, and the older one samples by priority if a flag says so."""
    buffer = config.part(BUFFER)
    old = buffer.get("type")
    name = old.name if isinstance(old, Global) else str(old).rpartition(".")[2]
    if name == "MultiAgentReplayBuffer" and not buffer.get("_enable_replay_buffer_api"):
        flag = config.get("prioritized_replay")
        path = _PRIORITIZED if flag is True or buffer.get("prioritized_replay") is True else _PLAIN
    else:
        path = next((each for each in (_PLAIN, _PRIORITIZED) if each.endswith(f".{name}")), "")
    if path and (not isinstance(old, Global) or old.module.startswith("ray.")):
        buffer["type"] = new = Global.of(path)
        yield change(f"the replay buffer is a {new.name}")


def _keep_batch_size(config: Settings) -> Iterator[Finding]:
    """Ray 1.13 drew `replay_batch_size` steps, whatever `train_batch_size` said."""
    given = (config.get("replay_batch_size"), config[BUFFER].get("replay_batch_size"))
    size = next((each for each in given if isinstance(each, int) and each > 0), None)
    if size and not same(size, config["train_batch_size"]):
        config["train_batch_size"] = size
        summary = f"train_batch_size becomes {size}, the replay_batch_size that it trained with"
        yield change(summary, name="train_batch_size")


def add_step_column(agent: Agent, step: Step) -> None:
    """No loss reads `t`, but old and new steps can be joined only if their columns agree."""
    zeros = zeros_maker("<i8")

    def add(batch: Call) -> bool:
        if lacks := "t" not in batch.entries:
            batch.entries["t"] = zeros((scalar(batch.state["count"]),))
        return lacks

    agent.edit_replayed_batches("t", add)


def count_gradient_updates(agent: Agent, step: Step) -> None:
    def add(batch: Call) -> bool:
        batch.state.setdefault("num_grad_updates", None)
        return True

    agent.edit_replayed_batches("num_grad_updates", add)


def split_dones(agent: Agent, step: Step) -> None:
    """Every end of an episode stopped bootstrapping, which only a termination does now."""
    zeros = zeros_maker("|b1")

    def split(batch: Call) -> bool:
        if has_dones := "dones" in batch.entries:
            dones = batch.entries["terminateds"] = batch.entries.pop("dones")
            array = as_array(dones)
            batch.entries["truncateds"] = zeros(array.shape if array else (len(dones),))
        return has_dones

    agent.edit_replayed_batches("terminateds", split)
