"""Write the installed Ray's algorithms and their configs as JSON: `python algorithms.py OUTPUT`."""

from __future__ import annotations

import copy
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any
from unittest.mock import MagicMock

if TYPE_CHECKING:
    from rlckpt.verify.probe import no_cluster
    from tools.facts.probe import config_facts
else:
    import config_facts
    import no_cluster

BUILD_SECONDS = 60
ABSTRACT = {"GenericOffPolicyTrainer"}

# These cannot be built here, so they count unless Ray itself says that they are gone.
NEEDS_MORE = {
    "a cluster": "A3C ARS AlphaStar Apex ApexDDPG ApexDQN DDPPO ES MAML MBMPO",
    "a special environment": "AlphaZero BanditLinTS BanditLinUCB DREAMER Dreamer LeelaChessZero "
    "MADDPG QMix SlateQ",
    "offline data": "CQL CRR DT IQL",
    "TensorFlow": "DreamerV3",
}

# So does a stack on which an algorithm fails only for want of actors.
WANTS_ACTORS = re.compile("RaySystemError|this Learner should be remote")

# Each release has some of these, under the one name or the other.
STACK_FLAGS = (
    "_enable_rl_module_api",
    "_enable_learner_api",
    "_enable_new_api_stack",
    "enable_rl_module_and_learner",
    "enable_env_runner_and_connector_v2",
)
SMALL = {
    "framework_str": "torch",
    "framework": "torch",
    "num_workers": 0,
    "num_rollout_workers": 0,
    "num_env_runners": 0,
    "num_learners": 0,
    "num_learner_workers": 0,
    "num_gpus": 0,
    "disable_env_checking": True,
    "dataset_num_iters_per_learner": 1,
}
RECURRENT_MODELS = {
    "R2D2": ["model"],
    "RNNSAC": ["policy_model_config", "q_model_config", "policy_model", "Q_model"],
}


def import_leniently(path: str) -> ModuleType:
    """Import a module of Ray's even where an optional library that it names is not installed."""
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        missing = str(error.name)
        if missing.startswith("ray.") or missing in sys.modules:
            raise
    sys.modules[missing] = MagicMock()
    try:
        return import_leniently(path)
    finally:
        del sys.modules[missing]


def algorithm_classes() -> tuple[type, type, list[Any]]:
    """The base config class, and every algorithm in the package: the registry omits some."""
    import ray.rllib

    root = Path(ray.rllib.__file__).parent
    package, module, name = ("algorithms", "algorithm", "Algorithm")
    if not (root / package).exists():
        package, module, name = ("agents", "trainer", "Trainer")
    base = getattr(importlib.import_module(f"ray.rllib.{package}.{module}"), name)
    configs = importlib.import_module(f"ray.rllib.{package}.{module}_config")
    found = []
    for file in sorted((root / package).glob("*/*.py")):
        if file.parent.name != "tests" and b"def get_default_config(" in file.read_bytes():
            path = f"ray.rllib.{package}.{file.parent.name}.{file.stem}"
            members = vars(import_leniently(path)).values()
            found += [
                member
                for member in members
                if isinstance(member, type)
                and issubclass(member, base)
                and member.__module__ == path
                and member.__name__ not in ABSTRACT
            ]
    return base, getattr(configs, f"{name}Config"), found


def short_name(algorithm: type) -> str:
    return re.sub("Trainer$", "", algorithm.__name__)


def default_config(algorithm: Any) -> Any:
    """A config object, or a dict where the algorithm has no config class yet."""
    config = algorithm.get_default_config()
    if isinstance(config, dict):
        kind = getattr(sys.modules[algorithm.__module__], f"{short_name(algorithm)}Config", None)
        return kind() if kind else config
    return config


def small_config(algorithm: Any, env: str, new_stack: bool) -> Any:
    config = copy.deepcopy(algorithm.get_default_config())
    settings = config if isinstance(config, dict) else vars(config)
    small = {**SMALL, **dict.fromkeys(STACK_FLAGS, new_stack)}
    settings.update({key: value for key, value in small.items() if key in settings}, env=env)
    settings.get("model", {})["fcnet_hiddens"] = [4]
    for model in RECURRENT_MODELS.get(short_name(algorithm), ()):
        settings.get(model, {})["use_lstm"] = True
    if new_stack:
        settings["exploration_config"] = {}
        made = sys.modules["gymnasium"].make(env)  # Offline algorithms do not look for themselves.
        settings.update(observation_space=made.observation_space, action_space=made.action_space)
        if "actor_lr" in settings and "critic_lr" in settings and "alpha_lr" in settings:
            settings.update(lr=None, actor_lr=1e-4, critic_lr=1e-4)
    elif not settings["exploration_config"]:
        settings["exploration_config"] = {"type": "StochasticSampling"}
    if new_stack and "enable_env_runner_and_connector_v2" not in settings:
        with suppress(ImportError):  # Before this flag, one chose the runner by its class.
            from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

            settings["env_runner_cls"] = settings.get("env_runner_cls") or SingleAgentEnvRunner
    buffers = settings.get("replay_buffer_config") or {}
    if new_stack and "Episode" not in str(buffers.get("type", "Episode")):
        buffers["type"] = "PrioritizedEpisodeReplayBuffer"
    elif not new_stack and "Episode" in str(buffers.get("type")):
        buffers["type"] = "MultiAgentPrioritizedReplayBuffer"
    if "capacity" in buffers:
        buffers["capacity"] = 1000
    return config


def failure(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    by_constructor = len(frames) > 1 and frames[-2].name == "patched_init"
    kind = "Removed" if by_constructor else type(error).__name__
    return f"{kind}: {' '.join(str(error).split())[:200]}"


def build(algorithm: Any, new_stack: bool, answer: Any) -> None:
    """Answer with Ray's errors: none if it builds for discrete or continuous actions."""
    errors: list[str] = []
    for env in ("CartPole-v1", "Pendulum-v1"):
        try:
            built = algorithm(config=small_config(algorithm, env, new_stack))
            if (getattr(built, "learner_group", None) is not None) != new_stack:
                raise ValueError("it builds on the other stack")
            errors.clear()
            break
        except Exception as error:
            traceback.print_exc()
            errors.append(failure(error))
            if errors[0].startswith("Removed"):
                break  # Ray says so only once, and would let a second attempt through.
    answer.send(" / ".join(dict.fromkeys(errors)))
    os._exit(0)  # Some algorithms leave threads running.


def build_error(algorithm: Any, new_stack: bool) -> str:
    context = multiprocessing.get_context("fork")
    answer, sender = context.Pipe(duplex=False)
    child = context.Process(target=build, args=(algorithm, new_stack, sender))
    child.start()
    sender.close()
    try:
        if not answer.poll(BUILD_SECONDS):
            raise TimeoutError(f"building {algorithm.__name__} took over {BUILD_SECONDS} s")
        return str(answer.recv())
    finally:
        child.kill()
        child.join()


def examine(algorithm: Any, base: dict[str, Any]) -> dict[str, Any]:
    """The algorithm's facts. It has no `stacks` if it does not build."""
    try:
        config = default_config(algorithm)
    except Exception as error:
        return {"stacks": [], "errors": {"config": failure(error)}}
    if isinstance(config, dict):
        facts = config_facts.describe_dict(config, base)
    else:
        facts = config_facts.describe(config)
    has_learners = any(flag in facts["defaults"] for flag in STACK_FLAGS[1:])
    tried = ("old", "new") if has_learners else ("old",)
    errors = {stack: build_error(algorithm, stack == "new") for stack in tried}
    stacks = [stack for stack in tried if not errors[stack] or WANTS_ACTORS.search(errors[stack])]
    excused = any(short_name(algorithm) in names.split() for names in NEEDS_MORE.values())
    if not stacks and excused and not errors["old"].startswith("Removed"):
        is_new = any(facts["defaults"].get(flag) is True for flag in STACK_FLAGS)
        stacks = ["new" if is_new else "old"]
    errors = {stack: error for stack, error in errors.items() if error}
    return {**facts, "path": config_facts.path_of(algorithm), "stacks": stacks, "errors": errors}


def main(output: str) -> None:
    no_cluster.disable_cluster()
    import ray
    import torch

    # The first optimizer imports much of torch. Do that once, before forking.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    base_class, config_class, algorithms = algorithm_classes()
    base = {"path": config_facts.path_of(base_class), **config_facts.describe(config_class())}
    gym = "gymnasium" if "gymnasium" in sys.modules else "gym"
    examined = {algorithm.__name__: examine(algorithm, base) for algorithm in algorithms}
    stacks = {stack for facts in examined.values() for stack in facts["stacks"]}
    facts = {
        "package": str(Path(ray.__file__).parent),
        "commit": ray.__commit__,
        "libraries": {name: importlib.metadata.version(name) for name in ("numpy", gym)},
        "base": {**base, "stacks": sorted(stacks, reverse=True)},
        "algorithms": examined,
    }
    Path(output).write_text(json.dumps(facts))


if __name__ == "__main__":
    main(sys.argv[1])
