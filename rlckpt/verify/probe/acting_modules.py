"""Play an episode with an RLModule, of the new stack, as an environment runner does."""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Iterator

import numpy as np
import tree

from . import aids
from .acting_spaces import (
    PROBED_ACTION,
    RELEASE,
    Player,
    Steps,
    Turns,
    action_for_env,
    kind_of,
    reseed,
    reseed_torch,
)

_ONLY = "default_policy"
_NO_GREEDY_ACTION = "this Ray cannot choose a MultiDiscrete action with explore=False"


def players(algorithm: Any, runner: Any, agents: list[Any]) -> dict[Any, Player]:
    # A runner's modules leave out the critics.
    learned = algorithm.learner_group._learner.module
    trained = _by_name(learned)
    if runner is None or algorithm.config.input_ != "sampler":
        return bare_players(learned, algorithm.config)
    if not hasattr(runner, "_env_to_module"):
        raise NotImplementedError(f"cannot act through {type(runner).__name__}: no connectors")
    env = plain_env(runner)
    multi_agent = hasattr(runner.module, "_rl_modules")
    module = runner.module
    # Before 2.33, `from_checkpoint` leaves the runner untrained until its first sync.
    if RELEASE < (2, 33) or aids.acts_as_learned:
        module = learned if multi_agent else trained[_ONLY]
    _switch_off_dropout(module, learned)
    play = partial(_play, runner, module)
    if not multi_agent:
        solo = _Solo(runner)
        return {_ONLY: Player(solo.space, partial(play, solo, trained[_ONLY]))}
    found, acting = {}, _by_name(runner.module)
    for name in acting:
        # Connectors work by agent. A module that no agent maps to borrows one with its spaces.
        alike = [other for other in acting if _spaces(acting[other]) == _spaces(acting[name])]
        seated = (agent for ids in ([name], alike) for agent, own in agents if {*own} & {*ids})
        agent = next(seated, None)
        seat = _Seat(env, _first_agent(env) if agent is None else agent, name)
        found[name] = Player(seat.space, partial(play, seat, trained.get(name)))
    return found


def bare_players(module: Any, config: Any = None) -> dict[Any, Player]:
    """Players for modules that have no connectors around them."""
    _switch_off_dropout(module)
    return {
        name: Player(_space(part, "observation_space"), partial(_play_bare, part, config))
        for name, part in _by_name(module).items()
    }


def plain_env(runner: Any) -> Any:
    """One copy of the runner's environment, without Ray's vector and wrappers."""
    env = getattr(runner, "env", None)
    if hasattr(env, "num_envs"):
        env = getattr(getattr(env, "unwrapped", env), "envs", [env])[0]
    return getattr(env, "unwrapped", env)


def _switch_off_dropout(*modules: Any) -> None:
    """Its noise would differ between any two runs."""
    for module in modules:
        for part in _by_name(module).values():
            if hasattr(part, "eval"):
                part.eval()


def _by_name(module: Any) -> dict[Any, Any]:
    parts = getattr(module, "_rl_modules", {_ONLY: module})
    return {name: part.unwrapped() for name, part in parts.items()}


def _space(module: Any, name: str) -> Any:
    space = getattr(module, name, None)
    return getattr(module.config, name) if space is None else space


def _spaces(module: Any) -> list[Any]:
    return [_space(module, name) for name in ("observation_space", "action_space")]


def _first_agent(env: Any) -> Any:
    return min(getattr(env, "possible_agents", None) or env._agent_ids, key=str)


class _Solo:
    """The episode of a single agent."""

    module = _ONLY

    def __init__(self, runner: Any) -> None:
        self.space = runner.env.single_observation_space
        self.actions = runner.env.single_action_space

    def begin(self, observation: Any, info: Any) -> Any:
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        episode = SingleAgentEpisode(observation_space=self.space, action_space=self.actions)
        episode.add_env_reset(observation, info)
        return episode

    def advance(
        self, episode: Any, observation: Any, reward: float, info: Any, chosen: Any
    ) -> None:
        action = chosen.pop("actions")
        episode.add_env_step(observation, action, reward, info, extra_model_outputs=chosen)

    def module_part(self, batch: Any) -> Any:
        return batch

    def env_part(self, column: Any) -> Any:
        if isinstance(column, list):
            return column[0]
        return tree.map_structure(lambda leaf: leaf[0], column)


class _Seat:
    """A multi-agent episode in which one agent plays, with one module."""

    def __init__(self, env: Any, agent: Any, module: Any) -> None:
        self.agent, self.module = agent, module
        self.space = self._space_of(env, "observation")
        self.actions = self._space_of(env, "action")

    def _space_of(self, env: Any, kind: str) -> Any:
        getter = getattr(env, f"get_{kind}_space", None)
        return getter(self.agent) if getter else getattr(env, f"{kind}_space")[self.agent]

    def begin(self, observation: Any, info: Any) -> Any:
        from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

        episode = MultiAgentEpisode(
            observation_space={self.agent: self.space},
            action_space={self.agent: self.actions},
            agent_to_module_mapping_fn=lambda *args, **keywords: self.module,
        )
        episode.add_env_reset(observations={self.agent: observation}, infos={self.agent: info})
        return episode

    def advance(
        self, episode: Any, observation: Any, reward: float, info: Any, chosen: Any
    ) -> None:
        step: tuple[Any, ...] = (observation, chosen.pop("actions"), reward, info)
        by_agent = [{self.agent: field} for field in step]
        episode.add_env_step(*by_agent, extra_model_outputs={self.agent: chosen})

    def module_part(self, batch: Any) -> Any:
        return batch[self.module]

    def env_part(self, column: Any) -> Any:
        return column[0][self.agent]


def _play(runner: Any, module: Any, seat: _Solo | _Seat, trained: Any, turns: Turns) -> Steps:
    acting = _by_name(module)[seat.module]
    _space(acting, "action_space").seed(0)  # A random opponent draws from it.
    chosen: dict[str, Any] = {}
    memory: dict[str, Any] = {}
    with _frozen(runner._env_to_module):
        for step, (observation, reward, info) in enumerate(turns):
            if step == 0:
                episode = seat.begin(observation, info)
                connect = partial(_connect, module, episode, defaultdict(dict))
            else:
                seat.advance(episode, observation, reward, info, chosen)
            batch = connect(runner._env_to_module, {})
            reseed(step)  # Only now: some connectors draw numbers on their first call alone.
            seen = {**seat.module_part(batch), **memory}
            critique = _ask_critic(trained, seen)
            if "state_in" in seen and "values" in critique:
                # A runner may never get the critic's weights, so its state would be untrained.
                memory = {"state_in": trained.forward_inference(_copy(seen))["state_out"]}
            reseed_torch(step)  # A noisy critic has drawn since.
            output = module.forward_inference(batch)
            inputs = seat.module_part(output).get("action_dist_inputs")
            _mend_multi_discrete(acting, seat.module_part(output), seat.actions)
            to_env = connect(runner._module_to_env, output)
            chosen = {name: seat.env_part(column) for name, column in to_env.items()}
            action = chosen.pop("actions_for_env", chosen["actions"])
            yield {"actions": action, "distribution_inputs": inputs, **critique}


def _copy(batch: Any) -> Any:
    """A module may take its batch apart, as those that mask actions do, or scale it in place."""
    if isinstance(batch, dict):
        return {key: _copy(part) for key, part in batch.items()}
    if type(batch) is tuple:
        return tuple(map(_copy, batch))
    return batch.clone() if hasattr(batch, "clone") else batch


def _mend_multi_discrete(module: Any, output: Any, space: Any) -> None:
    """Some releases choose this greedy action in a shape that their own connectors reject."""
    from ray.rllib.utils.spaces.space_utils import flatten_space

    logits = output.get("action_dist_inputs")
    has_choices = any(hasattr(part, "nvec") for part in flatten_space(space))
    if not (has_choices and hasattr(logits, "detach")) or "actions" in output:
        return
    distribution = module.get_inference_action_dist_cls().from_logits(logits)
    action, rays = greedy(distribution), None
    with suppress(RuntimeError):  # With a time axis, some cannot choose at all.
        rays = _shapes(distribution.to_deterministic().sample())
    if rays != _shapes(action):
        output["actions"] = action
        aids.defects.append(_NO_GREEDY_ACTION)


def greedy(distribution: Any) -> Any:
    """Part by part, since some releases mix up the axes of a MultiDiscrete action."""
    if hasattr(distribution, "_flat_child_distributions"):
        parts = [*map(greedy, distribution._flat_child_distributions)]
        return tree.unflatten_as(distribution._original_struct, parts)
    if hasattr(distribution, "_cats") and "torch" in type(distribution._cats[0]).__module__:
        return sys.modules["torch"].stack([*map(greedy, distribution._cats)], -1)
    return distribution.to_deterministic().sample()


def _shapes(action: Any) -> list[Any]:
    return [part.shape for part in tree.flatten(action)]


def _connect(module: Any, episode: Any, shared: Any, pipeline: Any, batch: Any) -> Any:
    keyword = "batch" if "batch" in inspect.signature(pipeline.__call__).parameters else "data"
    return pipeline(
        rl_module=module, episodes=[episode], explore=False, shared_data=shared, **{keyword: batch}
    )


@contextmanager
def _frozen(pipeline: Any) -> Iterator[None]:
    """Keep filters from learning from the observations that they are shown."""
    filters = [part for part in pipeline.connectors if getattr(part, "_update_stats", False)]
    for part in filters:
        part._update_stats = False
    try:
        yield
    finally:
        for part in filters:
            part._update_stats = True


def _play_bare(module: Any, config: Any, turns: Turns) -> Steps:
    from ray.rllib.utils.numpy import convert_to_numpy

    state = tree.map_structure(lambda leaf: _tensor(module, leaf)[None], module.get_initial_state())
    # A recurrent module takes a time axis after the batch axis.
    axes = (None, None) if state else (None,)
    for observation, *_ in turns:
        batch = {"obs": tree.map_structure(lambda leaf: _tensor(module, leaf)[axes], observation)}
        if state:
            batch["state_in"] = state
        critique = _ask_critic(module, batch)
        output = module.forward_inference(batch)
        state, inputs = output.get("state_out"), output.get("action_dist_inputs")
        action = output.get("actions")
        if action is None:
            action = greedy(module.get_inference_action_dist_cls().from_logits(inputs))
        if config is not None:
            first = (0,) * len(axes)
            action = tree.map_structure(lambda leaf: leaf[first], convert_to_numpy(action))  # noqa: B023
            action = action_for_env(action, _space(module, "action_space"), config)
        yield {"actions": action, "distribution_inputs": inputs, **critique}


def _tensor(module: Any, array: Any) -> Any:
    if module.framework != "torch":
        return np.asarray(array)
    from ray.rllib.utils.torch_utils import convert_to_torch_tensor

    return convert_to_torch_tensor(array if hasattr(array, "detach") else np.asarray(array))


def is_inference_only(module: Any) -> bool:
    """From 2.33 to 2.37 only its config says so."""
    holder = module if hasattr(module, "inference_only") else getattr(module, "config", None)
    return bool(getattr(holder, "inference_only", False))


def _ask_critic(module: Any, batch: Any) -> dict[str, Any]:
    # DQN acts by its critic, and so always has it.
    if module is None or (is_inference_only(module) and not hasattr(module, "af")):
        return {}
    batch = _copy(batch)
    found = {}
    values = getattr(module, "compute_values", None) or getattr(module, "_compute_values", None)
    if values:
        found["values"] = values(_copy(batch))
    if hasattr(module, "qf"):  # An actor with critics
        space = _space(module, "action_space")
        actions = np.full((1, *space.shape), PROBED_ACTION, "f")
        asked = {**batch, "actions": _tensor(module, actions)} if kind_of(space) == "Box" else batch
        found["q_values"] = _lowest_critic(module, asked)
    elif hasattr(module, "af"):  # DQN
        q_values = getattr(module, "compute_q_values", None) or module._qf
        found["q_values"] = q_values(_copy(batch))["qf_preds"]
    elif hasattr(module, "compute_q_values") and hasattr(module, "qf_heads"):  # TQC
        actions = np.full((1, *_space(module, "action_space").shape), PROBED_ACTION, "f")
        found["q_values"] = module.compute_q_values({**batch, "actions": _tensor(module, actions)})
    elif _has_q_net_api(module):  # A DQN module of the user's own
        found["q_values"] = module.compute_q_values(_copy(batch))["qf_preds"]
    return found


def _has_q_net_api(module: Any) -> bool:
    return hasattr(module, "compute_q_values") and hasattr(_space(module, "action_space"), "n")


def _lowest_critic(module: Any, batch: Any) -> Any:
    if hasattr(module, "compute_q_values"):
        return module.compute_q_values(batch)
    names = [name for name in ("qf", "qf_twin") if hasattr(module, name)]
    critics = [(getattr(module, f"{name}_encoder"), getattr(module, name)) for name in names]
    return min(module._qf_forward_train_helper(batch, *critic) for critic in critics)
