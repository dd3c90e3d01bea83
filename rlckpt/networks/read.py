"""A policy of either stack, from any release, as its neutral description."""

from __future__ import annotations

import math

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.policy import Policy
from rlckpt.networks import new_stack
from rlckpt.networks.description import (
    Actor,
    Parallel,
    UnrecognisedError,
    input_shape,
    output_shape,
)
from rlckpt.networks.old_stack import StoredPolicy
from rlckpt.releases import Release


def read_actor(agent: Agent, policy: Policy, release: Release) -> Actor:
    if not isinstance(policy, WorkerPolicy):
        return checked(new_stack.read_actor(agent, policy, release))
    return checked(StoredPolicy(agent, policy, release).actor())


def checked(actor: Actor) -> Actor:
    """Every size must agree, from the observation to the action."""
    network, parts = actor.network, actor.observation
    shape = input_shape(parts, network.trunk)
    if actor.filter:
        if actor.filter.mean.size != math.prod(shape) or any(
            isinstance(layer, Parallel) for layer in network.trunk
        ):
            raise UnrecognisedError("has an observation filter that does not fit its network")
        if not (parts[0].path or parts[0].counts) and parts[0].dtype[1] != "f":
            raise UnrecognisedError("filters whole numbers, which Ray then cuts to their own type")
    given = math.prod(output_shape(network.trunk + network.head, shape))
    given += 0 if network.log_std is None else network.log_std.size
    per_number = 1 if network.kind == "deterministic" else 2
    wanted = sum(sum(part.counts) or part.size * per_number for part in actor.action)
    if given != wanted * network.support[2]:
        raise UnrecognisedError(f"gives {given} numbers, and its action space takes {wanted}")
    return actor
