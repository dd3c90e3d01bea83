"""The job that traces one policy into ONNX, and records what the real one answers.

It writes `traced.onnx` and `trials.npz` into the request's `folder`. The reply describes the
file's inputs and outputs, or says under `refused` why the policy cannot be traced.
"""

from __future__ import annotations

import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import tree

from . import acting, routes, snapshot
from .acting_spaces import Player
from .arrival import load_fully, mismatches
from .failures import one_line
from .stored import DEFAULT, Stored, read
from .tracing_branches import frozen_branch, watching
from .tracing_memory import Memory
from .tracing_modules import ModuleStep
from .tracing_operators import exportable_operators
from .tracing_policies import PolicyStep
from .tracing_steps import UntraceableError, alike, leaves, name_for, nest
from .tracing_trials import Trials

_NOT_A_FUNCTION = (
    "answers the same observation differently each time: it draws random numbers, "
    "as DQN's noisy layers do, or remembers outside its state"
)
_UNSAVED = "has a layer that torch does not know of, as in a plain list, and so never saved"


def trace(stored: Stored, request: dict[str, Any]) -> dict[str, Any]:
    held, name = snapshot.of_stored(stored), request["policy"]
    container = stored.kind == "module" and _own_container(stored)
    if container:
        return {"refused": f"acts inside {container}, which is traced only with its Algorithm"}
    subject, route = _load(stored, held, name)
    # Ray skips weights that the user's code no longer has a place for.
    for piece, text in mismatches(route, stored, held, subject).items():
        if piece.startswith(f"weights/{name}/") and "target" not in piece:
            return {"refused": f"does not load as it was saved: {text}"}
    if route != routes.RESTORE:
        subject, name = subject.get(name) or subject[DEFAULT], DEFAULT
    runner = acting.local_runner(subject)
    players = _players(subject, runner, name)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        if hasattr(subject, "compute_actions_from_input_dict") or hasattr(runner, "policy_map"):
            step: Any = PolicyStep(subject, runner, name)
        else:
            step = ModuleStep(subject, runner, name, list(players))
        trials = Trials(list(players.values()))
        reply = _trace(_Graph(step, trials.space), trials, Path(request["folder"]))
    except UntraceableError as error:
        return {"refused": str(error)}
    return {**reply, "agents": list(players)}


def _own_container(stored: Stored) -> str | None:
    kind: Any = (read(stored.path / "class_and_ctor_args") or {}).get("class")
    is_own = hasattr(kind, "foreach_module") and not kind.__module__.startswith("ray.rllib.core.")
    return kind.__name__ if is_own else None


def _load(stored: Stored, held: Any, name: str) -> tuple[Any, str]:
    """The Algorithm, or its parts by name; and the route that this amounts to."""
    if stored.kind == "module":
        return load_fully(stored, held), routes.MODULE
    if stored.kind == "algorithm":
        try:
            return load_fully(stored, held), routes.RESTORE
        except Exception:
            # R2D2, for one, rejects its own config. With connectors, a Policy is whole.
            if not stored.policies.get(name, {}).get("connector_configs"):
                raise
    from ray.rllib.policy.policy import Policy, PolicySpec

    name = name if name in stored.policies else DEFAULT
    spec = PolicySpec.deserialize(stored.policies[name]["policy_spec"])
    # Some releases sort a Dict's keys here, and so would flatten it otherwise than in training.
    if hasattr(spec.observation_space, "original_space"):
        spec.observation_space.original_space = stored.policy_spaces()[name][0]
    with mock.patch.object(PolicySpec, "deserialize", lambda _: spec):
        return {name: Policy.from_state(stored.policies[name])}, routes.POLICY


def _players(subject: Any, runner: Any, name: str) -> dict[Any, Player]:
    """By agent. Where no agent has the policy, as in a league, any may get it."""

    def player(agents: list[Any]) -> Player:
        by_name = acting.players(subject, runner, agents)
        return {str(key): each for key, each in by_name.items()}[name]

    agents = acting.answers(subject, go_on=True)["agents"]
    own = [agent for agent, names in agents if name in names] or [agent for agent, _ in agents]
    found = {agent: player([[agent, [name]]]) for agent in own} or {None: player([])}
    space = str(player(agents).space)
    return {agent: each for agent, each in found.items() if str(each.space) == space}


class _Graph(torch.nn.Module):  # type: ignore[misc]
    """A step of the policy, between the flat lists of tensors that an ONNX model takes."""

    def __init__(self, step: Any, space: Any) -> None:
        super().__init__()
        self.step, self.networks, self.space = step, torch.nn.ModuleList(step.torch_parts), space
        self.paths = {name_for("obs", path): path for path, _ in leaves(space)}
        self.names = list(self.paths)

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        return tuple(self.run(dict(zip(self.names, inputs))).values())

    def run(self, given: dict[str, Any]) -> dict[str, Any]:
        """Any state that the step asks for, and `given` lacks, is added to it."""
        parts = {path: given[name].clone() for name, path in self.paths.items()}
        memory = Memory(given, rows=given[self.names[0]].shape[0])
        action, inputs = self.step(nest(self.space, parts), memory)
        spaces = sorted(leaves(self.step.action_space), key=lambda leaf: leaf[0])
        chosen = {
            name_for("action", path): _as_member(value, space)
            for (path, space), value in zip(spaces, tree.flatten(action))
        }
        row = torch.cat([each.reshape(memory.rows, -1).float() for each in chosen.values()], 1)
        inputs = row if inputs is None else inputs.reshape(memory.rows, -1).float()
        return {"action": row, "distribution_inputs": inputs, **memory.kept, **chosen}


def _as_member(value: Any, space: Any) -> Any:
    return value.reshape(-1, *space.shape).to(torch.from_numpy(np.zeros(0, space.dtype)).dtype)


def _trace(graph: _Graph, trials: Trials, folder: Path) -> dict[str, Any]:
    drawn = tree.map_structure(torch.from_numpy, trials.examples())
    given = drawn[0]
    try:
        outputs = graph.run(given)
        graph.names = list(given)
        if not alike(outputs, graph.run(given)):
            raise UntraceableError(_NOT_A_FUNCTION)
        with watching(len(given)) as conversions, exportable_operators():
            _export(graph, given, list(outputs), folder / "traced.onnx")
    except UntraceableError:
        raise
    except Exception as error:
        if "requires grad as a constant" in str(error):
            raise UntraceableError(f"{_UNSAVED}{_users_line(error)}") from error
        reason = one_line(error).partition(" Please feel free")[0].rstrip(".")
        raise UntraceableError(f"cannot be traced: {reason}{_users_line(error)}") from error
    place = frozen_branch(conversions, graph.run, [{**given, **each} for each in drawn])
    if place:
        raise UntraceableError(
            "takes what it sees out of torch, for an `if` or for numpy, "
            f"and tracing would freeze the result: {place}"
        )
    longest = max((each.shape[1] for name, each in given.items() if each.ndim > 2), default=0)
    trials.record(folder / "trials.npz", memory=longest if len(given) > len(graph.paths) else 0)
    return {
        "inputs": _described(given),
        "outputs": _described(outputs),
        "paths": {name: list(map(_plain, path)) for name, path in graph.paths.items()},
        "connectors": graph.step.own_connectors,
    }


def _users_line(error: Exception) -> str:
    ours = (os.path.dirname(__file__), sys.prefix, sys.base_prefix)
    frames = [
        x for x in traceback.extract_tb(error.__traceback__) if not x.filename.startswith(ours)
    ]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""


def _export(graph: _Graph, given: dict[str, Any], outputs: list[str], file: Path) -> None:
    # Newer exporters need packages that Ray's environment lacks. This one wants `onnx` only to
    # add custom operators, of which there are none.
    newer = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.onnx") and "_add_onnxscript_fn" in vars(module):
            mock.patch.object(module, "_add_onnxscript_fn", lambda model, _: model).start()
    torch.onnx.export(
        graph.eval(),
        tuple(given.values()),
        str(file),
        input_names=list(given),
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in (*given, *outputs)},
        opset_version=16 if torch.__version__ >= "1.12" else 15,  # 16 can add up a graph's edges.
        **newer,
    )


def _described(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: [each.numpy().dtype.str, each.shape[1:]] for name, each in tensors.items()}


def _plain(key: Any) -> Any:
    return key if isinstance(key, int) else str(key)
