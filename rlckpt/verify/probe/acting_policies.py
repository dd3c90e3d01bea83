"""Play an episode with a Policy, of the old or the hybrid stack, as a rollout worker does."""

from __future__ import annotations

import itertools
import random
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import tree

from .acting_spaces import (
    PROBED_ACTION,
    Player,
    Steps,
    Turns,
    action_for_env,
    kind_of,
    reseed_torch,
)

_AGENT = "0"
_episodes = itertools.count()
_ENDINGS = {"dones", "terminateds", "truncateds"}


def player(policy: Any, worker: Any = None, name: Any = None) -> Player:
    space = getattr(policy.observation_space, "original_space", policy.observation_space)
    if getattr(policy, "agent_connectors", None):
        return Player(space, partial(_play_with_connectors, policy))
    if worker is None:
        from ray.rllib.models import ModelCatalog

        raw = policy.config.get("_disable_preprocessor_api")
        options = policy.config["model"]
        preprocessor = None if raw else ModelCatalog.get_preprocessor_for_space(space, options)
        normalizer, config = None, policy.config
    else:
        preprocessor, normalizer = worker.preprocessors.get(name), worker.filters.get(name)
        # The sampler rescales for all policies alike, whatever their own configs say.
        config = vars(worker).get("config") or worker.policy_config
    play = partial(_play_without_connectors, policy, config, preprocessor, normalizer)
    return Player(space, play)


def _play_with_connectors(policy: Any, turns: Turns) -> Steps:
    # `Algorithm.compute_single_action` would skip the filter in most releases.
    from ray.rllib.utils.typing import ActionConnectorDataType, AgentConnectorDataType

    policy.action_space.seed(random.getrandbits(31))  # A random opponent draws from it.
    # Connectors keep a history for each environment, and several agents may share this policy.
    incoming, env = policy.agent_connectors, f"rlckpt-{next(_episodes)}"
    incoming.in_eval()
    try:
        for step, (observation, reward, info) in enumerate(turns):
            data = {"new_obs": observation, "rewards": reward, "t": step - 1, "infos": info}
            data.update(dict.fromkeys(("agent_index", "env_id", "eps_id"), 0))
            data.update(dict.fromkeys(_ENDINGS & policy.view_requirements.keys(), False))
            (seen,) = incoming([AgentConnectorDataType(env, _AGENT, data)])
            output, answer = _forward(policy, seen.data.sample_batch, step)
            chosen = ActionConnectorDataType(env, _AGENT, seen.data.raw_dict, output)
            incoming.on_policy_output(chosen)
            yield {"actions": policy.action_connectors(chosen).output[0], **answer}
    finally:
        incoming.reset(env)
        incoming.in_training()


def _play_without_connectors(
    policy: Any, config: Any, preprocessor: Any, normalizer: Any, turns: Turns
) -> Steps:
    from ray.rllib.policy.sample_batch import SampleBatch

    blanks = _blank_step(policy)
    history: dict[str, list[Any]] = {column: [] for column in blanks}
    policy.action_space.seed(random.getrandbits(31))  # A random opponent draws from it.
    for step, (observation, reward, _) in enumerate(turns):
        if step:
            history["rewards"].append(np.float32(reward))
        if preprocessor is not None:
            observation = preprocessor.transform(observation)
        if normalizer is not None:
            observation = normalizer(observation, update=False)
        history["obs"].append(observation)
        history["t"].append(step - 1)
        blanks["obs"] = history["obs"][0]  # Ray's collector pads this column with its first value.
        batch = {
            name: _view_of(view, history[column], blanks[column], step)
            for name, view in policy.view_requirements.items()
            for column in [view.data_col or name]
            if column in history and view.used_for_compute_actions and _looks_back(view, column)
        }
        (action, states, _), answer = _forward(policy, SampleBatch(batch), step)
        history["actions"].append(_as_stored(policy, action))
        for index, state in enumerate(states):
            history[f"state_out_{index}"].append(state)
        yield {"actions": action_for_env(action, policy.action_space, config), **answer}


def _blank_step(policy: Any) -> dict[str, Any]:
    """What each column holds before the episode begins."""
    action = tree.map_structure(np.zeros_like, policy.action_space.sample())
    blanks = {"obs": None, "actions": _as_stored(policy, action), "rewards": np.float32(0), "t": -1}
    for name, view in policy.view_requirements.items():
        if name.startswith("state_in_"):
            learned = not hasattr(view.space, "sample")
            blanks[view.data_col] = view.space if learned else np.zeros(view.space.shape, "f")
    return blanks


def _as_stored(policy: Any, action: Any) -> Any:
    from ray.rllib.utils.spaces.space_utils import flatten_to_single_ndarray

    nested = policy.config.get("_disable_action_flattening")
    return action if nested else flatten_to_single_ndarray(action)


def _shifts(view: Any) -> Any:
    if view.shift_from is None:
        return view.shift
    return range(view.shift_from, view.shift_to + 1, getattr(view, "shift_step", None) or 1)


def _looks_back(view: Any, column: str) -> bool:
    """Whether all that the view asks for is known when it is time to act."""
    return bool(np.max(_shifts(view)) <= (0 if column in ("obs", "t") else -1))


def _view_of(view: Any, column: list[Any], blank: Any, step: int) -> Any:
    """A batch of one, holding the steps of a column that a model asks to see."""
    shifts = _shifts(view)
    seen = [column[step + shift] if step + shift >= 0 else blank for shift in np.ravel(shifts)]
    window = tree.map_structure(lambda *steps: np.stack(steps), *seen)
    return tree.map_structure(lambda leaf: leaf[None], window) if np.ndim(shifts) else window


def _forward(policy: Any, batch: Any, step: int) -> tuple[Any, dict[str, Any]]:
    """The policy's output for one step, and the quantities in it besides the action."""
    observation = batch["obs"]
    reseed_torch(step)  # Noisy layers then draw as they do on the new stack.
    actions, states, extras = policy.compute_actions_from_input_dict(batch, explore=False)
    answer = {
        "distribution_inputs": extras.get("action_dist_inputs"),
        "values": extras.get("vf_preds"),
        "q_values": extras.get("q_values"),
    }
    if answer["values"] is None and answer["q_values"] is None:
        answer.update(_ask_critic(policy, batch, observation))
    is_nest = isinstance(states, dict)  # An RLModule's, on the hybrid stack.
    states = _first_row(states) if is_nest else [_first_row(state) for state in states]
    extras = {name: _first_row(column) for name, column in extras.items()}
    return (_first_row(actions), states, extras), answer


def _first_row(column: Any) -> Any:
    """A hand-written policy may give a list of rows, where a network gives arrays."""
    from ray.rllib.utils.numpy import convert_to_numpy

    if isinstance(column, list):
        return tree.map_structure(lambda leaf: np.asarray(leaf)[()], convert_to_numpy(column[0]))
    return tree.map_structure(lambda leaf: convert_to_numpy(leaf)[0], column)


def _ask_critic(policy: Any, batch: Any, observation: Any) -> dict[str, Any]:
    """Values that acting alone does not return."""
    model = getattr(policy, "model", None)
    if model is None or policy.config["framework"] == "tf":  # A graph runs only what it fetches.
        return {}
    if hasattr(model, "forward_exploration"):
        extras = policy.compute_actions_from_input_dict(batch, explore=True)[2]
        return {"values": extras.get("vf_preds")}
    if hasattr(model, "get_q_values"):
        return {"q_values": _q_values(policy, observation)}
    with suppress(NotImplementedError):
        return {"values": model.value_function()}
    return {}


def _q_values(policy: Any, observation: Any) -> Any:
    """The lower of the twin critics, as in their training."""
    from ray.rllib.policy.sample_batch import SampleBatch
    from ray.rllib.utils.numpy import convert_to_numpy

    model, space = policy.model, policy.action_space
    columns = {"obs": observation}
    if kind_of(space) == "Box":
        columns["actions"] = np.full((1, int(np.prod(space.shape))), PROBED_ACTION, "f")
    batch = policy._lazy_tensor_dict(SampleBatch(columns))
    features, _ = model(batch, [], None)
    critics = [model.get_q_values] + [model.get_twin_q_values] * bool(policy.config["twin_q"])
    outputs = [critic(features, batch.get("actions")) for critic in critics]
    # SAC's critics return a state as well.
    return np.min([convert_to_numpy(q[0] if isinstance(q, tuple) else q) for q in outputs], axis=0)
