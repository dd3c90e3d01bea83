"""Where RLModules keep their model config and weights, from Ray 2.23 to 2.39."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import attributes, mapping
from rlckpt.rules import EditData, Refuse, Rule, Step, Transform, change, note, tidy

SINGLE = "ray.rllib.core.rl_module.rl_module"
_MODEL_KEYS = ("model_config_dict", "_model_config_dict")


def model_configs(checkpoint: Checkpoint) -> list[tuple[str, dict[Any, Any]]]:
    """Each model config with its file, whether a config, a spec or a module's JSON holds it."""
    found = {
        id(model): (file, model)
        for file, node in checkpoint.each(dict)
        for key in _MODEL_KEYS
        if type(model := node.get(key)) is dict
    }
    return list(found.values())


def uses(checkpoint: Checkpoint, key: str) -> bool:
    """Whether any model config has this option on."""
    return any(model.get(key) for _, model in model_configs(checkpoint))


def state_dicts(checkpoint: Checkpoint) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Each torch module's live weights, with their file."""
    for file in checkpoint.documents:
        if file.rpartition("/")[2] == "module_state.pt":
            yield file, mapping(checkpoint[file])


def is_stock(checkpoint: Checkpoint) -> bool:
    """Whether all the modules are Ray's own."""
    names = (policy.class_name or "" for policy in agent.policies(checkpoint))
    return all(name.startswith("ray.rllib.algorithms.") for name in names)


def rename_keys(entries: dict[Any, Any], names: Mapping[Any, Any]) -> None:
    """Rename in place and in order: a state dict's order is that of the optimizer's entries."""
    renamed = {names.get(key, key): value for key, value in entries.items()}
    entries.clear()
    entries.update(renamed)


def rename_parts(file: str, weights: dict[Any, Any], parts: Mapping[str, str]) -> Iterator[Finding]:
    """Follow a module's attributes to their new names."""
    for old, new in parts.items():
        names = {key: new + key[len(old) :] for key in weights if key.startswith(f"{old}.")}
        if names:
            rename_keys(weights, names)
            yield change(f"rename the weights of {old} to {new}", file, old=old, new=new)


class AddFields(EditData):
    """Objects of these classes have new attributes."""

    def __init__(self, *classes: str, fields: Mapping[str, Any], why: str) -> None:
        super().__init__(next(iter(fields)), self._add, why=why)
        self.classes, self.fields = classes, fields

    def _add(self, checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        for name in self.classes:
            for file, instance in checkpoint.instances(name):
                state = attributes(instance)
                if missing := {key: self.fields[key] for key in self.fields if key not in state}:
                    state.update(missing)
                    yield tidy(f"add {', '.join(missing)} to each {name}", file, new=missing)


def refuse_tensorflow(*algorithms: str, last: str) -> Rule:
    return Refuse(
        "tensorflow-modules",
        "this release cannot run the agent's TensorFlow RLModules",
        why="it keeps TensorFlow for this algorithm on the old API stack only",
        hint=f"migrate --to {last}",
        when=lambda checkpoint: agent.framework(checkpoint) != "torch",
        covers=[f"ray.rllib.algorithms.{name.lower()}.tf.*" for name in algorithms],
    ).only(*algorithms, stack=("hybrid", "new"))


DQN_LEARNER_MISSING = Refuse(
    "dqn-learner",
    "this release cannot run DQN or SAC on the new API stack",
    why="its wheels leave out their torch learner, and their target networks were renamed since",
    hint="take the weights out with rlckpt export",
).only("DQN", "SAC", stack="new")


def advise_own_modules(name: str, advice: str, *, why: str) -> Rule:
    """A change that the code of the user's own RLModule may have to follow."""

    def advise(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
        if not is_stock(checkpoint):
            yield note(advice)

    return Transform(name, advise, why=why)
