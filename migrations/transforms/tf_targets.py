"""TensorFlow policies once saved their target network, as the second half of their weights."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.rules import Step, Transform, change, note

_DDPG = ("DDPG", "TD3", "ApexDDPG")


def _drop(agent: Agent, step: Step) -> Iterator[Finding]:
    framework = agent.framework
    # Of the eager policies, only DDPG's saved it, and only in 2.0.
    eager_too = step.algorithm in _DDPG and step.source.release.minor == "2.0"
    if framework == "torch" or (framework != "tf" and not eager_too):
        return
    for policy in agent.worker_policies:
        shapes = [array.shape for array in policy.weights.values()]
        half, stored = len(shapes) // 2, policy.stored_weights
        # A custom model may share its variables with the target, and they are then stored once.
        if not half or shapes[:half] != shapes[half:]:
            continue
        if isinstance(stored, list):
            policy.set_weights(stored[:half])
        for name in [*policy.tensors][half:]:
            del policy.tensors[name]
        yield change("leave the target network out of the weights")
        yield note(
            "the target network starts afresh when it is loaded",
            why="Ray's own TensorFlow checkpoints leave it out too",
        )


def _copy(agent: Agent, step: Step) -> None:
    for policy in agent.worker_policies:
        if isinstance(policy.stored_weights, list):
            policy.set_weights(policy.stored_weights * 2)


def _dropped(*algorithms: str) -> Transform:
    why = "a TensorFlow policy no longer loads it, and refuses weights that it has no place for"
    return Transform(
        "tf-target-network", _drop, does="leave the target network out of the weights", why=why
    ).only(*algorithms)


DROP_TARGETS_IN_2_0 = _dropped("DQN", "SimpleQ", "ApexDQN", "R2D2", "APPO", "AlphaStar")
DROP_TARGETS_IN_2_1 = _dropped("SAC", "CQL", "SlateQ", *_DDPG)
ADD_EAGER_TARGETS = Transform(
    "tf-eager-target",
    _copy,
    does="start the target network from the trained weights",
    why="in this release alone, an eager policy loads it",
).only(*_DDPG, final=True)
