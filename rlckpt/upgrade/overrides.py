"""The edits that users ask for themselves: `--set` and `--cpu`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import roster, runners
from rlckpt.agent.secrets import display
from rlckpt.agent.settings import DICT_SPELLINGS, Settings
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Persistent, dig, walk
from rlckpt.formats.values import fresh, same
from rlckpt.releases import known
from rlckpt.rules import ABSENT, DEPRECATED, Rule, Step, Transform, change, loss
from rlckpt.upgrade.registry import renames

_ROLES = {
    "optimization.actor_learning_rate": ("policy",),
    "optimization.critic_learning_rate": ("qf", "qf_twin", "alpha_prime"),
    "optimization.entropy_learning_rate": ("alpha",),
    "actor_lr": ("policy", "actor"),
    "critic_lr": ("qf", "qf_twin", "critic", "value"),
    "alpha_lr": ("alpha",),
}
"""The optimizers that each learning rate drives."""
_CONNECTORS_AT_THE_TOP = (2, 49)
_DECIDES_THE_NETWORK = re.compile(
    r"^(framework_str|enable_rl_module_and_learner|enable_env_runner_and_connector_v2|twin_q)$"
    r"|(^|[._])(hiddens|conv_filters|use_lstm|lstm_cell_size|use_attention|dueling|num_atoms)$"
)


@dataclass(frozen=True)
class Set(Rule):
    """Give the setting `name` a value in every copy of the config."""

    value: Any
    _: KW_ONLY
    why: str = "asked for with --set"
    checked: bool = True
    """Against the target's keys. Otherwise it changes only a key that is stored."""

    def describe(self) -> str:
        return f"set {self.name} to {display(self.name, self.value, 60)}"

    def apply(self, agent: Agent, step: Step) -> Iterator[Finding]:
        key = self.name
        if self.checked:
            if agent.config is None:
                raise RlckptError(f"{agent.root} stores no config", hint="leave out --set")
            key = _current_name(key, agent, step)
            yield from _judge(agent, agent.config, key, self.value)
        for config in agent.configs:
            old = config.get(key, ABSENT)
            is_wanted = old is not ABSENT or (config.complete and self.checked)
            if is_wanted and not same(old, self.value):
                config[key] = fresh(self.value)
                yield change(f"set {key} to {display(key, self.value, 60)}", name=key)
        if (key == "lr" or key in _ROLES) and isinstance(self.value, int | float):
            yield from self._retune(agent, key)
        if key in ("num_env_runners", "create_local_env_runner"):
            yield from _follow_runners(agent, step)
        if key == "policies_to_train":
            for holder, name in roster.trained_places(agent):
                if not same(holder[name], self.value):
                    holder[name] = fresh(self.value)
            yield change(f"set {key} in the stored state too", why="it overrules the config")

    def _retune(self, agent: Agent, key: str) -> Iterator[Finding]:
        if key == "lr" and agent.config and any(rate in agent.config for rate in _ROLES):
            return  # each of its optimizers has a rate of its own
        why = "restoring an optimizer brings back its own rate, over the config's"
        for optimizer in agent.optimizers:
            for group in optimizer.groups if key == "lr" or optimizer.role in _ROLES[key] else ():
                if not same(group.get("lr"), self.value):
                    group["lr"] = self.value
                    yield change(
                        f"set the stored optimizer's rate to {self.value}", name=key, why=why
                    )


def _follow_runners(agent: Agent, step: Step) -> Iterator[Finding]:
    """Ray looks for connectors beside the local runner if there is one, and else at the top."""
    config = agent.config
    if not (config and agent.learner_group.exists) or config.is_offline:
        return
    if runners.has_local_runner(config):
        runners.give_connectors_to_local_runner(agent, config)
    elif step.after.version.release >= _CONNECTORS_AT_THE_TOP:
        runners.take_connectors_from_local_runner(agent)
    elif agent.runner.exists and runners.has_connector_state(agent):
        raise RlckptError(
            f"with no local runner, Ray {step.after.minor} would not find the connectors' state",
            hint="add --set create_local_env_runner=True, or migrate --to 2.49 or later",
        )
    yield change("move the connectors to where Ray now looks", why="a filter is among their state")


def set_rules(settings: Mapping[str, Any]) -> list[Set]:
    """`lr` goes last, since it depends on whether a schedule is left."""
    return [Set(key, settings[key]) for key in sorted(settings, key=lambda key: key == "lr")]


def _judge(agent: Agent, config: Settings, key: str, value: Any) -> Iterator[Finding]:
    """Refuse a value that Ray would ignore or choke on."""
    old, parent = config.get(key, ABSENT), config.get(key.rpartition(".")[0], {})
    is_number = type(old) in (bool, int, float) and not key.startswith("env_config.")
    if is_number and isinstance(value, str) and value != "auto":
        raise RlckptError(f"{key} is {old}, so it cannot be {value!r}", hint=f"--set {key}={old}")
    if not (parent is None or isinstance(parent, dict) or Entries(parent)):
        hint = f"--set {key.rpartition('.')[0]}=VALUE"
        raise RlckptError(f"there is no {key}: that setting is no dict", hint=hint)
    if _changes_the_roster(agent, key, value):
        hint = "use --keep-policy, --drop-policy or --add-policy"
        raise RlckptError("Ray loads the stored policies, whatever `policies` says", hint)
    if key == "lr" and config.get("lr_schedule"):
        raise RlckptError("lr_schedule would override lr", hint="add --set lr_schedule=None")
    per_learner = (config.get(f"{each}train_batch_size_per_learner") for each in ("", "_"))
    if key == "train_batch_size" and agent.stack == "new" and any(per_learner):
        hint = f"--set train_batch_size_per_learner={value}"
        raise RlckptError("Ray would ignore train_batch_size for this agent", hint=hint)
    if _DECIDES_THE_NETWORK.search(key) and old is not ABSENT and not same(old, value):
        why = "the stored weights were made for the old value"
        summary, hint = f"with another {key}, the weights will not load", f"leave out --set {key}"
        yield loss(summary, name=key, why=why, old=old, hint=hint)


def _changes_the_roster(agent: Agent, key: str, value: Any) -> bool:
    stored = {policy.id for policy in agent.policies}
    match key.split("."):
        case ["policies"]:
            ids = value if isinstance(value, list | tuple | set | dict) else ()
            return set(map(str, ids)) != stored
        case ["policies", name]:
            return value is None or name not in stored
    return False


def require_trainable(agent: Agent, settings: Mapping[str, Any]) -> None:
    """Ray raises on an id that it does not know. Ask once all policies have come and gone."""
    wanted = settings.get("policies_to_train")
    if agent.kind != "algorithm" or not agent.config or not isinstance(wanted, list | tuple | set):
        return
    ids = {*map(str, agent.config.policy_ids), *(policy.id for policy in agent.policies)}
    if unknown := sorted(set(map(str, wanted)) - ids):
        raise RlckptError(
            f"policies_to_train names {unknown[0]!r}, which is no policy of {agent.root}",
            hint=f"its policies are {', '.join(sorted(ids))}",
        )


def _move_to_cpu(agent: Agent, step: Step) -> Iterator[Finding]:
    keys = {key for each in agent.configs for key in each if key.startswith("num_gpus")}
    for key in sorted(keys):
        for config in agent.holding(key):
            if config[key] and not same(config[key], DEPRECATED):
                config[key] = 0
                yield change(f"set {key} to 0", name=key)
    for file in agent.raw.indexed if agent.raw.mentions("torch.") else ():
        if [node for node in walk(file.document.graph) if _moved_to_cpu(node)]:
            file.record("tensors", "device", "cuda", "cpu")
            yield change("move tensors from the GPU to the CPU")
    for group in (group for optimizer in agent.optimizers for group in optimizer.groups):
        if group.get("capturable") is True:
            group["capturable"] = False
            yield change("run the optimizer without CUDA graphs")


CPU = Transform(
    "cpu",
    _move_to_cpu,
    does="move tensors off CUDA, and ask for no GPU",
    why="asked for with --cpu",
)


def _moved_to_cpu(node: Any) -> bool:
    if type(node) is Persistent and dig(node.key, 0) == "storage":
        if dig(node.key, 3) not in ("cpu", None):
            node.key = (*node.key[:3], "cpu", *node.key[4:])
            return True
    elif type(node) is Call and node.path == "torch.device" and dig(node.args, 0) != "cpu":
        node.args = ("cpu",)
        return True
    return False


def _current_name(key: str, agent: Agent, step: Step) -> str:
    """The attribute that `key` means in the target, or an error that suggests one."""
    from difflib import get_close_matches

    top, dot, nested = key.partition(".")
    facts = step.new
    top = next((name for name, spelled in DICT_SPELLINGS.items() if spelled == top), top)
    usable = {name for name, value in facts.defaults.items() if not same(value, DEPRECATED)}
    usable -= facts.rejected
    # A user's own config class has keys that Ray does not know.
    usable |= {name for name in agent.config or () if name not in facts.defaults}
    if top not in usable and f"_{top}" in usable:  # a property, stored under another name
        top = f"_{top}"
    # Ray checks the keys of `model`; other dicts are open.
    candidates = usable | {f"model.{name}" for name in facts.defaults.get("model", {})}
    name = top + dot + nested
    if (".".join(name.split(".")[:2]) if top == "model" else top) in candidates:
        return name
    # The name may be from an earlier release, or from a later one.
    others = [renames(known()[0], step.after).get(top)]
    others += [old for old, new in renames(step.after, known()[-1]).items() if new == top]
    close = [each for each in others if each in usable]
    close = close or [*get_close_matches(name, sorted(candidates), 1)]
    raise RlckptError(
        f"Ray {step.after.minor} has no setting {key!r} for {step.algorithm or 'this agent'}",
        hint=f"did you mean --set {close[0]}=...?"
        if close
        else "rlckpt inspect lists the settings",
    )
