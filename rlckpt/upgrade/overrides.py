"""The edits that users ask for themselves: `--set` and `--cpu`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import DICT_SPELLINGS, Config
from rlckpt.agent.secrets import display
from rlckpt.errors import RlckptError
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, Persistent, dig, mapping
from rlckpt.formats.values import fresh, same
from rlckpt.releases import known
from rlckpt.rules import ABSENT, DEPRECATED, Rule, Step, change, holders, loss
from rlckpt.upgrade.registry import renames

_OPTIMIZERS = {
    "optimization.actor_learning_rate": (0,),
    "optimization.critic_learning_rate": (1, 2),
    "optimization.entropy_learning_rate": (-1,),
    "actor_lr": ("_policy", "_actor", 0),
    "critic_lr": ("_qf", "_qf_twin", "_critic", "_value", 1),
    "alpha_lr": ("_alpha",),
}
"""The optimizers that a learning rate drives, by position or by the end of their name."""
_DECIDES_THE_NETWORK = re.compile(
    r"^(framework_str|enable_rl_module_and_learner|enable_env_runner_and_connector_v2|twin_q)$"
    r"|(^|[._])(hiddens|conv_filters|use_lstm|lstm_cell_size|use_attention|dueling|num_atoms)$"
)


class Set(Rule):
    """Give a setting a value in every copy of the config."""

    WHY = "asked for with --set"

    def __init__(self, key: str, value: Any, *, checked: bool = True) -> None:
        """Unless `checked` against the target's keys, it changes only a key that is stored."""
        super().__init__(key, self.WHY, [key])
        self.value, self.checked = value, checked

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        if self.checked and checkpoint.config is None:
            raise RlckptError(f"{checkpoint.root} stores no config", hint="leave out --set")
        key = _current_name(self.name, checkpoint, step) if self.checked else self.name
        if self.checked and checkpoint.config:
            yield from _judge(checkpoint, checkpoint.config, key, self.value)
        for config in checkpoint.configs:
            old = config.get(key, ABSENT)
            if same(old, self.value) or (old is ABSENT and not (config.complete and self.checked)):
                continue
            config[key] = fresh(self.value)
            summary = f"set {key} to {display(key, self.value, 60)}"
            yield change(summary, config.file, name=key, old=old, new=self.value)
        if (key == "lr" or key in _OPTIMIZERS) and isinstance(self.value, int | float):
            yield from self._retune(checkpoint, key)

    def _retune(self, checkpoint: Checkpoint, key: str) -> Iterator[Finding]:
        config = checkpoint.config
        if key == "lr" and config and any(rate in config for rate in _OPTIMIZERS):
            return  # each of its optimizers has a rate of its own
        for file, names, group in _parameter_groups(checkpoint):
            old = group.get("lr")
            if (key == "lr" or names & set(_OPTIMIZERS[key])) and not same(old, self.value):
                group["lr"] = self.value
                why = "restoring an optimizer brings back its own rate, over the config's"
                summary = f"set the stored optimizer's rate to {self.value}"
                yield change(summary, file, name=key, why=why, old=old, new=self.value)


def set_rules(settings: Mapping[str, Any]) -> list[Set]:
    """`lr` goes last, since it depends on whether a schedule is left."""
    return [Set(key, settings[key]) for key in sorted(settings, key=lambda key: key == "lr")]


def _judge(checkpoint: Checkpoint, config: Config, key: str, value: Any) -> Iterator[Finding]:
    """Refuse a value that Ray would ignore or choke on."""
    old, parent = config.get(key, ABSENT), config.get(key.rpartition(".")[0], {})
    is_number = type(old) in (bool, int, float) and not key.startswith("env_config.")
    if is_number and isinstance(value, str) and value != "auto":
        raise RlckptError(f"{key} is {old}, so it cannot be {value!r}", hint=f"--set {key}={old}")
    if not (parent is None or isinstance(parent, dict) or mapping(parent)):
        hint = f"--set {key.rpartition('.')[0]}=VALUE"
        raise RlckptError(f"there is no {key}: that setting is no dict", hint=hint)
    if key == "lr" and config.get("lr_schedule"):
        raise RlckptError("lr_schedule would override lr", hint="add --set lr_schedule=None")
    per_learner = (config.get(f"{each}train_batch_size_per_learner") for each in ("", "_"))
    if key == "train_batch_size" and agent.stack(checkpoint) == "new" and any(per_learner):
        hint = f"--set train_batch_size_per_learner={value}"
        raise RlckptError("Ray would ignore train_batch_size for this agent", hint=hint)
    if _DECIDES_THE_NETWORK.search(key) and old is not ABSENT and not same(old, value):
        why = "the stored weights were made for the old value"
        yield loss(f"with another {key}, the weights will not load", name=key, why=why, old=old)


class Cpu(Rule):
    """Move tensors off CUDA, and ask for no GPU."""

    def __init__(self) -> None:
        super().__init__("cpu", "asked for with --cpu", ())

    def edit(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        keys = {key for each in checkpoint.configs for key in each if key.startswith("num_gpus")}
        for key in sorted(keys):
            for config in holders(checkpoint, key):
                if (old := config[key]) and not same(old, DEPRECATED):
                    config[key] = 0
                    yield change(f"set {key} to 0", config.file, name=key, old=old, new=0)
        for file, index in checkpoint.indexes.items():
            if [node for node in index.nodes if _moved_to_cpu(node)]:
                yield change("move tensors from the GPU to the CPU", file, old="cuda", new="cpu")
        for file, _, group in _parameter_groups(checkpoint):
            if group.get("capturable") is True:
                group["capturable"] = False
                yield change("run the optimizer without CUDA graphs", file, old=True, new=False)


def _moved_to_cpu(node: Any) -> bool:
    if type(node) is Persistent and dig(node.key, 0) == "storage":
        if dig(node.key, 3) not in ("cpu", None):
            node.key = (*node.key[:3], "cpu", *node.key[4:])
            return True
    elif type(node) is Call and node.path == "torch.device" and dig(node.args, 0) != "cpu":
        node.args = ("cpu",)
        return True
    return False


def _parameter_groups(checkpoint: Checkpoint) -> Iterator[tuple[str, set[Any], dict[Any, Any]]]:
    """Each group of each torch optimizer, with its file and what that optimizer goes by."""
    for file in checkpoint.documents:
        state = checkpoint[file]
        listed = dig(state, "_optimizer_variables")
        listed = listed if isinstance(listed, list) else []
        optimizers: list[tuple[set[Any], Any]] = [({f"_{file.rpartition('_')[2][:-3]}"}, state)]
        for index, optimizer in enumerate(listed):
            # SAC's last optimizer is alpha's, however many critics come before it.
            last = index == len(listed) - 1 and index > 1
            optimizers.append(({-1} if last else {index}, optimizer))
        for name, optimizer in mapping(dig(state, "optimizer")).items():
            endings = {str(name)[at:] for at in range(len(str(name)))[-20:]}
            optimizers += [(endings, optimizer), (endings, dig(optimizer, "state"))]
        for names, optimizer in optimizers:
            groups = dig(optimizer, "param_groups")
            for group in groups if isinstance(groups, list) else ():
                yield file, names, mapping(group)


def _current_name(key: str, checkpoint: Checkpoint, step: Step) -> str:
    """The attribute that `key` means in the target, or an error that suggests one."""
    from difflib import get_close_matches

    top, dot, nested = key.partition(".")
    facts = step.new
    top = next((name for name, spelled in DICT_SPELLINGS.items() if spelled == top), top)
    usable = {name for name, value in facts.defaults.items() if not same(value, DEPRECATED)}
    usable -= facts.rejected
    # A user's own config class has keys that Ray does not know.
    usable |= {name for name in checkpoint.config or () if name not in facts.defaults}
    if top not in usable and f"_{top}" in usable:  # a property, stored under another name
        top = f"_{top}"
    # Ray checks the keys of `model`; other dicts are open.
    candidates = usable | {f"model.{name}" for name in mapping(facts.defaults.get("model"))}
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
