"""Code of Ray's own that was stored by value gives way to the target's own."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.secrets import display
from rlckpt.findings import Finding
from rlckpt.formats.by_value import StoredClass, StoredCode, StoredFunction, explore, view
from rlckpt.formats.bytecode.code import UntranslatableError
from rlckpt.formats.graph import Call, Global, Pickle, walk
from rlckpt.formats.values import show
from rlckpt.releases import Release
from rlckpt.rules import Step, Transform, change, tidy
from rlckpt.upgrade.python.stored import all_code, describe, swap_code

_DEFAULT_MAPPING = "ray.rllib.algorithms.algorithm_config:AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN"
# Functions that subclass what they are given, to serve a cluster or tracing, and to no other end.
_WRAPPERS = {
    "create_executable_class", "with_resources", "with_parameters",
    "traced_eager_policy", "_traced_eager_policy",
}  # fmt: skip
# Functions that make a class from one argument: where the target has each, and the argument's name.
_FACTORIES = {
    "make_multi_agent": ("ray.rllib.env.multi_agent_env", "env_name_or_creator"),
    "make_multi_callbacks": ("ray.rllib.algorithms.callbacks", "callback_class_list"),
}
_POLICY_TEMPLATES = {
    "build_policy_class", "build_tf_policy", "build_eager_tf_policy", "_build_eager_tf_policy",
}  # fmt: skip
_POLICY_NAME = re.compile(r"(\w+?)(Torch|TF)?Policy(_eager)?")
_POLICY_RENAMES = {"VTrace": "Impala", "AsyncPPO": "APPO"}
_POLICY_PACKAGES = {"SimpleQ": "simple_q/simple_q", "RNNSAC": "sac/rnnsac"}
_FAST, _MERGED = "ray.cloudpickle.cloudpickle_fast", "ray.cloudpickle.cloudpickle"
_LIBRARIES = {"ray", "numpy", "gym", "gymnasium", "torch", "tensorflow", "keras", "tree"}


def is_rays(code: StoredCode) -> bool:
    """Whether it claims to be Ray's own. Tune's wrapper takes the module of what it wraps."""
    if isinstance(code, StoredFunction):
        return code.home.startswith("ray.")
    assert isinstance(code, StoredClass)
    if "__ray_actor_class__" in code.attributes:
        return True
    methods = code.methods
    return all(map(is_rays, methods)) if methods else code.module.startswith("ray.")


def is_policy_template(code: StoredCode) -> bool:
    return isinstance(code, StoredClass) and bool(_makers(code) & _POLICY_TEMPLATES)


def _swap_ray_code(agent: Agent, step: Step) -> Iterator[Finding]:
    if not step.moves:
        return
    eager = agent.framework != "tf"
    for file in dict.fromkeys(file for file, code in all_code(agent) if is_rays(code)):
        swaps = {}

        def onward(code: StoredCode) -> list[Any]:
            own = targets_own(code, step.target.release, eager)
            if own is None:
                return code.parts
            swaps[code] = own  # noqa: B023 (used up before the next turn)
            return [own]

        explore([file.document.graph], onward)
        if swaps:
            swap_code(file, swaps.get)
        for code, own in swaps.items():
            name = code.name.rpartition("<locals>.")[2]
            shown = describe(inner) if (inner := view(own)) else display("", own, 100)
            summary = f"Ray's stored {code.kind} {name} becomes {shown}"
            yield change(summary, file.name, old=code.node, new=own)


def targets_own(code: StoredCode, release: Release, eager: bool) -> Any:
    """What does the same job without bytecode; None if nothing is known to."""
    with suppress(UntranslatableError):
        if isinstance(code, StoredFunction) and is_rays(code):
            return _function(code, release)
        if isinstance(code, StoredClass) and is_rays(code):
            return _class(code, release, eager)
    return None


def _function(function: StoredFunction, release: Release) -> Any:
    captured = function.captured
    if captured.keys() == {"DEFAULT_POLICY_ID"} and function.code.argcount in (2, 3):
        return Global.of(_DEFAULT_MAPPING) if release.version.release >= (2, 4) else None
    return trained_ids(function.node)


def trained_ids(stored: Any) -> list[Any] | None:
    """The ids from which Ray made this `is_policy_to_train`, and would make it again."""
    function = view(stored)
    if isinstance(function, StoredFunction) and function.name.endswith(".is_policy_to_train"):
        ids = function.captured.get("pols")
        return sorted(ids, key=show) if is_rays(function) and isinstance(ids, set) else None
    return None


def _class(stored: StoredClass, release: Release, eager: bool) -> Any:
    makers = _makers(stored)
    if stored.bases and ("__ray_actor_class__" in stored.attributes or makers & _WRAPPERS):
        base = view(stored.bases[0])
        return (base and targets_own(base, release, eager)) or stored.bases[0]
    for name, (module, parameter) in _FACTORIES.items():
        if makers & {name, f"_{name}"} and release.has(module, name):
            for method in stored.methods:
                if parameter in method.captured:
                    return Call(Global(module, name), (method.captured[parameter],))
    return _policy(stored, release, eager) if is_policy_template(stored) else None


def _policy(stored: StoredClass, release: Release, eager: bool) -> Global | None:
    """Ray's policy of this name, unless the user built one with parts of their own."""
    named = _POLICY_NAME.fullmatch(stored.name)
    nodes = walk(stored.node)
    modules = [node.module for node in nodes if isinstance(node, Global)]
    inner = (code for code in map(view, nodes) if isinstance(code, StoredFunction))
    packages = {module.partition(".")[0] for module in modules}
    is_stock = all(map(is_rays, inner)) and packages <= _LIBRARIES | sys.stdlib_module_names
    if not (named and is_stock):
        return None
    algorithm, framework = _POLICY_RENAMES.get(named[1], named[1]), named[2] or "Torch"
    package, _, stem = _POLICY_PACKAGES.get(algorithm, algorithm.lower()).partition("/")
    usual = f"ray.rllib.algorithms.{package}.{stem or package}_{framework.lower()}_policy"
    # Most TensorFlow policies have since become a pair: TF1 for graphs, TF2 for eager mode.
    paired = f"{algorithm}{framework}{2 if eager else 1}Policy"
    names = paired, f"{algorithm}{framework}Policy", stored.name.removesuffix("_eager")
    places = (Global(module, name) for module in (usual, *modules) for name in names)
    return next((each for each in places if release.has(each.module, each.name)), None)


def _makers(stored: StoredClass) -> set[str]:
    """The functions of Ray's inside which its methods were defined."""
    return {each.name.partition(".<locals>")[0] for each in stored.methods if is_rays(each)}


def _clear_state_buffers(agent: Agent, step: Step) -> None:
    for policy in agent.worker_policies if step.moves else ():
        if isinstance(dict(policy.connectors("agent")).get("StateBufferConnector"), Pickle):
            policy.empty_state_buffer()


def _follow_helpers(agent: Agent, step: Step) -> Iterator[Finding]:
    for _ in agent.rename(
        lambda name: Global(_MERGED, name.name) if name.module == _FAST else None
    ):
        yield tidy(f"{_FAST} becomes {_MERGED}")


CONNECTOR_STATE = Transform(
    "state-buffer",
    _clear_state_buffers,
    does="empty the state buffer of episodes that were under way",
    harmless=True,
    why="it holds lambdas of Ray's own, and those episodes ended with the process",
)
RAY_CODE = Transform(
    "ray-code",
    _swap_ray_code,
    does="let Ray's stored code give way to the target's own",
    why="stored bytecode belongs to the Ray and Python that wrote it",
)
HELPERS = (
    Transform(
        "cloudpickle",
        _follow_helpers,
        does=f"{_FAST} becomes {_MERGED}",
        why="Ray 2.10 merged the two modules",
    )
    .naming(_FAST)
    .for_targets("2.10")
)
