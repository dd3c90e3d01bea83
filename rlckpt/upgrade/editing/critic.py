"""BC's RLModule becomes PPO's, as both are from Ray 2.41 on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.policy import Policy
from rlckpt.findings import Finding
from rlckpt.formats.arrays import as_array, zeros_maker
from rlckpt.formats.graph import Global, copied
from rlckpt.rules import Step, blocker, change

_BC, _PPO = "ray.rllib.algorithms.bc.", "ray.rllib.algorithms.ppo."
_MODULE = f"{_BC}torch.default_bc_torch_rl_module.DefaultBCTorchRLModule"
_SUCCESSORS = {
    _MODULE: f"{_PPO}torch.default_ppo_torch_rl_module.DefaultPPOTorchRLModule",
    f"{_BC}bc_catalog.BCCatalog": f"{_PPO}ppo_catalog.PPOCatalog",
}
_ACTOR, _CRITIC, _SHARES = "encoder.actor_encoder", "encoder.critic_encoder", "vf_share_layers"


def give_critics(agent: Agent, step: Step) -> Iterator[Finding]:
    for module in agent.modules:
        if module.class_name == _MODULE:
            _add_critic(module)
        elif not (module.class_name or "").endswith("PPOTorchRLModule"):
            yield blocker(
                f"{module.class_name} may have no critic",
                module.file,
                why="PPO needs a module with the ValueFunctionAPI",
                hint="write one, and fill it from rlckpt export -o weights.safetensors",
            )
            return
    if not agent.policies.of_class(_MODULE):
        return
    list(agent.rename(lambda name: Global.of(n) if (n := _SUCCESSORS.get(name.path)) else None))
    # On layers of its own, the critic's first large errors leave the cloned policy alone.
    for model in agent.model_configs:
        model[_SHARES] = False
    yield change("add a critic: a copy of the actor's layers, which predicts 0")


def _add_critic(module: Policy) -> None:
    module.rename_weights({"_encoder": _ACTOR, "_pi_head": "pi"})
    actor, head = _below(module, _ACTOR), _below(module, "pi")
    critic = {_CRITIC + name: copied(value) for name, value in actor.items()}
    critic |= {f"vf{name}": copied(value) for name, value in head.items() if name != ".log_std"}
    last = [name for name in critic if name.endswith(".weight")][-1]
    outputs = as_array(critic[last])
    assert outputs
    zeros = zeros_maker(outputs.dtype)
    critic |= {
        last: zeros((1, outputs.shape[1])),
        last.removesuffix("weight") + "bias": zeros((1,)),
    }
    module.tensors.update(critic)

    # Parameters go by number: the actor's encoder, the critic's, and then the two heads.
    added, width = sum(not name.endswith("_const") for name in critic), len(actor)
    for optimizer in module.optimizers:
        places = {n: at + width * (at >= width) for at, n in enumerate(optimizer.parameters)}
        moments = {places[number]: each for number, each in optimizer.moments.items()}
        optimizer.set_parameters([*range(len(places) + added)], moments)


def _below(module: Policy, layer: str) -> dict[str, Any]:
    tensors = module.tensors
    return {n.removeprefix(layer): tensors[n] for n in tensors if n.startswith(f"{layer}.")}
