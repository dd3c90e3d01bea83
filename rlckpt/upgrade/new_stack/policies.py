"""Which kind of RLModule each Policy becomes."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.networks.description import IncompleteError, UnrecognisedError
from rlckpt.networks.old_stack import family_of, kind_of
from rlckpt.rules import Step
from rlckpt.upgrade.new_stack.carried import CarriedModel, CarriedPolicy, FrozenModel
from rlckpt.upgrade.new_stack.converted import STAY, Converted
from rlckpt.upgrade.new_stack.default_module import DefaultModule
from rlckpt.upgrade.new_stack.own_module import OwnModule, OwnModules

ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL")


class _NetworkError(UnrecognisedError):
    """All is well around the policy, and only its network or class is in the way."""


def convert(agent: Agent, policy: WorkerPolicy, step: Step, own: OwnModules | None) -> Converted:
    """The user's own module comes first, then a default one, and then one that carries it."""
    if not (policy.weights or policy.module):
        if len(agent.policies) == 1 and agent.kind == "algorithm":
            raise UnrecognisedError("has no weights, so there is nothing to train")
        return CarriedPolicy(agent, policy, step)
    if own and own.class_for(policy.id):
        if agent.framework != "torch":
            raise UnrecognisedError("is of TensorFlow, and --module takes torch's weights only")
        return OwnModule(agent, policy, step, own)
    Converted(agent, policy, step)  # What this refuses, no module would mend.
    try:
        family, is_torch = kind_of(policy)
    except UnrecognisedError as error:
        raise _NetworkError(error) from error
    if family != family_of(step.algorithm or ""):
        # SAC's learner looks for critics in every module, frozen or not.
        if not is_torch or family == "DDPG" or step.algorithm == "SAC":
            raise UnrecognisedError(f"is a {policy.class_name}, which {step.algorithm} cannot hold")
        return FrozenModel(agent, policy, step)
    try:
        return DefaultModule(agent, policy, step)
    except IncompleteError:
        raise
    except UnrecognisedError as error:
        if not is_torch or agent.stack == "hybrid":
            raise _NetworkError(error) from error
        return CarriedModel(agent, policy, step, str(error))


def way_forward(agent: Agent, error: Exception) -> str:
    """For a Policy that `convert` refuses."""
    if not isinstance(error, _NetworkError):
        return STAY
    if agent.framework != "torch":
        return (
            f"{STAY}, since only the old stack runs TensorFlow; or write the network as a torch "
            "RLModule, and fill it from rlckpt export -o weights.safetensors"
        )
    return f"{STAY}; or write an RLModule for its network, and give --module module:Class"
