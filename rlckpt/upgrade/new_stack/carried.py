"""A Policy that no default RLModule matches, inside a module that the checkpoint stores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.policy import Optimizer
from rlckpt.agent.space_objects import space_object
from rlckpt.formats.graph import Call, Global, walk
from rlckpt.networks.description import UnrecognisedError
from rlckpt.networks.moments import State, by_position, settings_of
from rlckpt.networks.old_stack import acting_arrays, family_of, kind_of
from rlckpt.networks.surroundings import policy_config
from rlckpt.networks.weights import to_array
from rlckpt.rules import Step, loss, note
from rlckpt.upgrade.new_stack.converted import HEADS, Converted
from rlckpt.upgrade.new_stack.embedding import Embedder
from rlckpt.upgrade.new_stack.settings import epsilon_of, trained_policies

_CLASSES = {"PPO": "CarriedModel", "DQN": "CarriedDQN", "SAC": "CarriedSAC"}
_Optimizer = tuple[dict[str, Any], Sequence[State]]
"""Its settings, and the state of each parameter."""

_WITH_TARGET = ("APPO", "DQN", "SAC")
_ASKS_FOR_PREVIOUS = (
    *("lstm_use_prev_action", "lstm_use_prev_reward"),
    *("attention_use_n_prev_actions", "attention_use_n_prev_rewards"),
)


class _Carried(Converted):
    """Its module takes the raw observation, unless a connector has to come first."""

    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        super().__init__(agent, policy, step)
        around, space = self.around, self.observation_space
        assert space
        # Ray's episode buffers cannot join the pieces of an episode whose observations are nested.
        replays = family_of(self.algorithm) != "PPO" and agent.kind == "algorithm"
        # Nor can episodes hold lists that vary in length.
        is_ragged = any(leaf.item for leaf in space.leaves)
        is_wanted = (self.filter and agent.kind == "algorithm") or replays or is_ragged
        is_box = space.kind == "Box"
        self.flattens = bool(
            around.atari_shape or (around.preprocesses and is_wanted and not is_box)
        )
        self._options: dict[str, Any] = {
            "preprocessor": around.preprocesses,
            "had_connectors": bool(around.connectors),
            "reward_limit": around.fed_reward_clip and self.reward_clip,
        }
        if self.flattens:
            self._options["original_space"] = space_object(space)
        elif around.guesses_order:
            self._options["flat_space"] = space_object(self.flat_space)
        if (frozen := self.filter) and agent.kind == "policy":
            if frozen.by_parts:
                raise UnrecognisedError("is a lone Policy with a filter for each part of its input")
            shift, scale = (to_array(each).node() for each in (frozen.shift, frozen.scale))
            self._options["frozen_filter"] = shift, scale, frozen.clip
            self._freeze_filter("module")

    def _describe(self, name: str, config: Mapping[str, Any], step: Step, **options: Any) -> None:
        """The old model config stands at the top, where Ray and later migrations look for it."""
        model = deepcopy({**Entries(config["model"])})
        self.model = {**model, "model_keys": [*model], **self._options, **deepcopy(options)}
        self.module_class = Embedder(step.target)[name]


class CarriedModel(_Carried):
    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step, reason: str) -> None:
        super().__init__(agent, policy, step)
        self.family = kind_of(policy)[0]
        model = Entries(self.around.config["model"])
        # What a model of the user's asks for shows only once it is built.
        asks = any(map(model.get, ("custom_model", *_ASKS_FOR_PREVIOUS)))
        self.takes_previous_columns = asks and self.family == "PPO"
        is_on_policy = self.algorithm in ("PPO", "APPO", "IMPALA")
        self.takes_next_observations = (
            is_on_policy and self.learns and bool(model.get("custom_model"))
        )
        summary = f"the policy {self.id} keeps its ModelV2, inside {_CLASSES[self.family]}"
        hint = (
            "register your model before you load it, as before"
            if model.get("custom_model")
            else None
        )
        self.findings.append(note(summary, name="carried", why=f"it {reason}", hint=hint))

    def finish(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        config, family = policy_config(agent, policy), self.family
        options: dict[str, Any] = {}
        if family == "DQN":
            options = {key: config[key] for key in ("hiddens", "sigma0")}
            options["use_noisy"] = config["noisy"]
            options["add_layer_norm"] = self.around.exploration == "ParameterNoise"
        if family == "SAC":
            keys = ("policy_model_config", "q_model_config", "normalize_actions")
            options = {key: config[key] for key in (*keys, "_use_beta_distribution")}
        self._describe(_CLASSES[family], config, step, **options)
        # Views of earlier steps make it recurrent to Ray, which fits a sequence into a minibatch.
        if size := agent.setting("minibatch_size"):
            self.model["max_seq_len"] = min(self.model["max_seq_len"], size)
        arrays = acting_arrays(policy)
        # The old stack did not store target networks, but copied them on loading.
        holders = ["model", "target_model"] if self.algorithm in _WITH_TARGET else ["model"]
        self.weights = {f"{at}.{name}": each for at in holders for name, each in arrays.items()}
        self._keep_temperature(arrays)
        self._carry({each.role: self._read(each) for each in policy.optimizers})

    def _read(self, optimizer: Optimizer) -> _Optimizer:
        try:
            return settings_of(optimizer), by_position(optimizer)
        except UnrecognisedError as error:
            self._lose("optimizer", "the optimizer", f"the policy {error}")
            return self._fresh_settings(optimizer.role), [{}] * len(optimizer.parameters)

    def _carry(self, optimizers: dict[str, _Optimizer]) -> None:
        """The module has the model's parameters, in its order."""
        for role, (settings, states) in optimizers.items():
            self._add_optimizer(role, settings, states)


class FrozenModel(CarriedModel):
    """A policy of another algorithm, such as an opponent that DQN has trained beside PPO."""

    learns = False

    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        super().__init__(agent, policy, step, f"is a {policy.class_name}")
        if _may_be_trained(agent, self.id):
            summary = f"the policy {self.id} goes on acting, but is no longer trained"
            why = f"it is a {policy.class_name}, and a learner has one loss for all its modules"
            self.findings.append(loss(summary, policy.file, name="frozen-policy", why=why))
        config = self.around.config
        self._options |= {key: config[key] for key in HEADS if key in config}
        if self.family == "DQN":
            exploration = Entries(config.get("exploration_config"))
            self._options |= {"epsilon": epsilon_of(exploration) or 0.0, "double_q": False}

    def _carry(self, optimizers: dict[str, _Optimizer]) -> None:
        """The learner makes one over all parameters, which SAC's several do not add up to."""
        if len(optimizers) == 1:
            super()._carry(optimizers)
        elif any(any(states) for _, states in optimizers.values()):
            self._lose("optimizer", "the optimizers", "its learner is another algorithm's")


def _may_be_trained(agent: Agent, policy_id: str) -> bool:
    trained = trained_policies(agent)
    return not isinstance(trained, list | tuple | set) or policy_id in trained


class CarriedPolicy(_Carried):
    """One that is written by hand and has no weights, such as a random or scripted opponent."""

    learns = False
    takes_previous_columns = True

    def __init__(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        super().__init__(agent, policy, step)
        self.learned = {}
        summary = f"the policy {self.id} goes on acting, inside CarriedPolicy"
        self.findings.append(note(summary, name="carried", why="it has no weights to convert"))

    def finish(self, agent: Agent, policy: WorkerPolicy, step: Step) -> None:
        config, stored = policy_config(agent, policy), policy.stored_class
        # Ray's own classes and functions in it belong to the algorithm, and would only go stale.
        settings = {
            key: value
            for key, value in policy.overrides.entries.items()
            if key not in step.new.defaults or _is_plain(value)
        }
        settings = {key: value for key, value in settings.items() if key not in _OF_THE_ALGORITHM}
        kind = Global.of(stored) if isinstance(stored, str) else stored
        own = {
            "policy_class": kind,
            "settings": settings,
            "own_state": policy.stored_weights,
        }
        self._describe("CarriedPolicy", config, step, **own)


_OF_THE_ALGORITHM = ("model", "policies", "multiagent", "callbacks", "evaluation_config", "class")


def _is_plain(value: Any) -> bool:
    return not isinstance(value, Call | Global) and not any(
        isinstance(each, Call | Global) for each in walk(value)
    )
