"""A module that acts as one policy does, under the checkpoint's own Ray and with nothing else."""

from __future__ import annotations

import ast
import sys
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import parts
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.layouts.validation import require_whole
from rlckpt.agent.policy import Policy
from rlckpt.agent.secrets import display
from rlckpt.errors import RlckptError
from rlckpt.formats.graph import Global, walk
from rlckpt.printed.exporting import serving
from rlckpt.printed.literals import is_name, quoted
from rlckpt.printed.serving import Serving, UnservableError
from rlckpt.printed.serving_policy import is_rays_policy
from rlckpt.store.archives import Packed
from rlckpt.store.storage import Remote
from rlckpt.upgrade.needs import needs
from rlckpt.upgrade.source import Source

_FOR_TRAINING = (
    "env",
    "input_",
    "callbacks_class",
    "custom_evaluation_function",
    "env_task_fn",
    "policy_mapping_fn",
)
_FOR_ACTING = (
    *("model", "policies", "_rl_module_spec"),
    *("_env_to_module_connector", "_module_to_env_connector"),
)
_STANDARD_LIBRARY = {
    "io": "import io",
    "pickle": "import pickle",
    "sys": "import sys",
    "tempfile": "import tempfile",
    "partial": "from functools import partial",
    "Path": "from pathlib import Path",
    "SimpleNamespace": "from types import SimpleNamespace",
    "mock": "from unittest import mock",
}
_RAYS_PICKLE = "from ray.cloudpickle.compat import pickle"
_LIBRARIES = {
    "np": "import numpy as np",
    "pyarrow": "import pyarrow.fs",
    "torch": "import torch",
    "tree": "import tree",
    "spaces": "from gymnasium import spaces",
}
_RLLIB = {
    "agents.registry": ["get_trainer_class"],
    "algorithms.algorithm_config": ["AlgorithmConfig"],
    "core.rl_module.rl_module": ["RLModule"],
    "env.multi_agent_episode": ["MultiAgentEpisode"],
    "env.single_agent_episode": ["SingleAgentEpisode"],
    "models": ["ModelCatalog"],
    "policy.policy": ["Policy", "PolicySpec"],
    "policy.sample_batch": ["SampleBatch"],
    "utils": ["merge_dicts"],
    "utils.checkpoints": ["try_import_msgpack"],
    "utils.framework": ["try_import_tf"],
    "utils.numpy": ["convert_to_numpy"],
    "utils.spaces.space_utils": [
        *("clip_action", "flatten_to_single_ndarray", "get_base_struct_from_space"),
        *("unbatch", "unsquash_action"),
    ],
    "utils.tf_utils": ["get_tf_eager_cls_if_necessary"],
    "utils.torch_utils": ["convert_to_torch_tensor"],
    "utils.typing": ["ActionConnectorDataType", "AgentConnectorDataType"],
}


@dataclass(frozen=True)
class Script:
    text: str
    usage: str
    """Python that acts with it."""
    notes: list[str]


def served_script(
    agent: Agent,
    policy: Policy,
    source: Source,
    name: str,
    imports: Sequence[str] = (),
    folder: Path | None = None,
) -> Script:
    """The module `name`. `imports` are the user's modules that register what it is built from.

    `folder` is where those, and the others that the checkpoint names, are found.
    """
    release = source.platform.release
    plan = _planned(agent, policy, source, name)
    registered = (each for each in needs(agent) if each.registered and each.kind != "environment")
    missing = [f"{each.kind} {display('', each.name, 60)}" for each in registered if not imports]
    preamble = [*_user_imports(imports, folder)]
    preamble += [f"# First register your {each}, as you did for training." for each in missing]
    left_out = _training_only(agent, policy, plan.values.get("has_agents", False))
    if plan.template == "module_alone":  # it reads no config
        left_out = []
    body = _template(plan.template).render(
        plan.values,
        id=policy.id,
        framework=agent.framework.replace("tfe", "tf2"),
        location=str(agent.root),
        is_remote=isinstance(agent.root, Remote),
        preamble=preamble + [""] * bool(preamble),
        reward=plan.reward,
        takes_info=plan.takes_info,
        training_only=left_out and f"[{', '.join(map(quoted, left_out))}]",
        unpickle="unpickle" if left_out else "pickle.loads",
    )
    title = f'"""A trained agent, for Ray {release}. It needs no environment."""'
    notes = [f"register your {each} before Agent(), or export with --import" for each in missing]
    text = "\n\n".join([title, *_imports(body, source), body])
    return Script(text, "\n".join(_usage(plan, name)), notes + plan.notes)


def _planned(agent: Agent, policy: Policy, source: Source, name: str) -> Serving:
    if not is_name(name) or name in sys.stdlib_module_names or name in ("ray", "torch", "tree"):
        raise RlckptError(f"a module named {name} could not be imported", hint="-o served.py")
    if isinstance(agent.root, Packed):
        raise RlckptError(f"Ray cannot load {agent.root}", hint="unpack it, and export the folder")
    require_whole(agent)
    try:
        return serving(agent, policy, source.algorithm, source.platform.release)
    except UnservableError as error:
        problem = f"no script can act for {agent.root}: the policy {policy.id} {error}"
        raise RlckptError(problem, hint=error.hint) from error


def _training_only(agent: Agent, policy: Policy, maps_agents: bool) -> list[str]:
    """The user's names that a stored config imports, and that this policy has no use for."""
    config = ChainMap(parts.trial_config(agent), agent.config or {})
    names = _names_in(agent.algorithm_class, *map(config.get, _FOR_TRAINING))
    # A Policy of the user's may read these.
    if not isinstance(policy, WorkerPolicy) or is_rays_policy(policy):
        names |= _names_in(config.get("env_config"))
    acting = [*_FOR_ACTING, *["policy_mapping_fn"] * maps_agents]
    names -= _names_in(*map(config.get, acting))
    names |= {each.class_name or "" for each in agent.worker_policies}
    users = {need.name.replace(":", ".") for need in needs(agent) if need.kind == "import"}
    return sorted(names & users - _names_in(policy.stored_class))


def _names_in(*values: Any) -> set[str]:
    return {node.path for node in walk(*values) if type(node) is Global}


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rlckpt.printed"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = quoted
    environment.filters["inside"] = lambda name: (
        "checkpoint" + f" / {quoted(name.rstrip('/'))}" * bool(name)
    )
    environment.filters["contents"] = lambda name: f"(checkpoint / {quoted(name)}).read_bytes()"
    return environment.get_template(f"{name}.py.jinja")


def _imports(body: str, source: Source) -> Iterator[str]:
    """Two paragraphs, for the names that `body` uses."""
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    standard = "\n".join(line for name, line in _STANDARD_LIBRARY.items() if name in used)
    # Ray writes protocol 5 there too, through a backport.
    is_early = source.python == (3, 7)
    yield standard.replace("import pickle", _RAYS_PICKLE) if is_early else standard
    lines = [line for name, line in _LIBRARIES.items() if name in used]
    for module, names in _RLLIB.items():
        if wanted := [name for name in names if name in used]:
            lines.append(f"from ray.rllib.{module} import {', '.join(wanted)}")
    paragraph = "\n".join(lines)
    uses_gym = source.platform.release.version.release < (2, 3)
    yield paragraph.replace("gymnasium", "gym") if uses_gym else paragraph


def _user_imports(imports: Sequence[str], folder: Path | None) -> Iterator[str]:
    if folder:
        yield f"sys.path.append({quoted(str(folder))})"
    for given in imports:
        file = Path(given).expanduser().resolve() if given.endswith(".py") else None
        module = file.stem if file else given
        if not all(map(is_name, module.split("."))) or (file and not file.is_file()):
            raise RlckptError(
                f"--import {given} names nothing that a script can import",
                hint="give a module's dotted name, or its .py file",
            )
        if file:
            yield f"sys.path.append({quoted(str(file.parent))})"
        yield f"import {module}"


def _usage(plan: Serving, name: str) -> list[str]:
    arguments = "obs, reward" if plan.reward else "obs"
    first = "  # reward is 0.0 at first" if plan.reward else ""
    first += "; add info if your code reads it" * plan.takes_info
    return [
        f"from {name} import Agent",
        "",
        f"agent = Agent({plan.arguments})",
        "agent.reset()  # at the start of each episode",
        f"action = agent.act({arguments}){first}",
    ]
