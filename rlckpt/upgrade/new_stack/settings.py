"""The config of a converted agent: the same effective values, under the new stack's keys."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.journal import SETTINGS
from rlckpt.agent.layouts.msgpack_files import NOT_STORED
from rlckpt.agent.secrets import display
from rlckpt.agent.settings import DEFAULT_POLICY, Settings
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import fresh, name_of, same
from rlckpt.networks.new_stack import rescaling
from rlckpt.networks.old_stack import family_of
from rlckpt.rules import DEPRECATED, Step, blocker, change, loss, note, tidy
from rlckpt.upgrade.new_stack.converted import HEADS, STAY, Converted
from rlckpt.upgrade.new_stack.embedding import Embedder
from rlckpt.upgrade.new_stack.seats import (
    SHARED_POLICY,
    doubts,
    has_default_policy,
    is_multi_agent,
    shares_default_policy,
)
from rlckpt.upgrade.python.ray_code import trained_ids

_OFFLINE = ("BC", "MARWIL")
# Settings that only the old stack acts on, with the values at which they do nothing.
_OLD_STACK_ONLY: dict[str, tuple[Any, ...]] = {
    "output": (None,),
    "render_env": (False,),
    "env_runner_cls": (None, Global.of("ray.rllib.evaluation.rollout_worker.RolloutWorker")),
    "off_policy_estimation_methods": ({},),
    "before_learn_on_batch": (None,),
    "replay_proportion": (0,),
    "opt_type": ("adam",),
    "_separate_vf_optimizer": (False,),
    "use_gae": (True,),
    "use_critic": (True,),
}
_RESET = (
    *("model", "observation_filter", "lr_schedule", "entropy_coeff_schedule", "grad_clip_by"),
    *("_disable_preprocessor_api", "_disable_action_flattening", "learner_queue_size"),
    *("minibatch_buffer_size", "num_multi_gpu_tower_stacks", "policy_model_config"),
    *("q_model_config", "create_local_env_runner", *_OLD_STACK_ONLY),
)
# What a learner looks up for each module.
_PER_MODULE = (
    *("lr", "gamma", "grad_clip", "lambda_", "entropy_coeff", "vf_loss_coeff", "vf_clip_param"),
    *("clip_param", "kl_coeff", "kl_target", "use_kl_loss", "tau", "initial_alpha", "beta"),
    *("target_entropy", "actor_lr", "critic_lr", "alpha_lr", "target_network_update_freq"),
    *HEADS,
)
# What a vector of gymnasium's environments can batch. Ray steps a single agent's through one.
_BATCHED = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
_SAC_RATES = {"actor_lr": "actor", "critic_lr": "critic", "alpha_lr": "entropy"}
_PER_LEARNER = "train_batch_size_per_learner"
_DEFAULT_CAPACITY = 10_000
_KL_FLAG_COUNTS = (2, 58)


def obstacles(
    agent: Agent,
    policies: list[Converted],
    step: Step,
    asked: Mapping[str, Any],
    replaced: Collection[str],
) -> Iterator[Finding]:
    config = _main(agent)
    source = asked.get("input_", asked.get("input", _input(config)))
    if step.algorithm in _OFFLINE and not (
        source == "sampler" or Settings({"input_": source}).is_offline
    ):
        hint = "name the files of its data: --set input_=PATH"
        yield blocker("the new API stack does not run an input reader of your own", hint=hint)
    if step.algorithm not in _OFFLINE and source != "sampler":
        yield blocker(f"{step.algorithm} on the new API stack only samples its data", hint=STAY)
    if step.algorithm in _OFFLINE and any(each.previous_step for each in policies):
        yield blocker("offline data would reach the LSTM without the previous step", hint=STAY)
    if same(config.get("policy_mapping_fn"), NOT_STORED) and not has_default_policy(agent):
        hint = "convert a checkpoint that was saved as pickle"
        yield blocker("msgpack did not store policy_mapping_fn", hint=hint)
    if config.get("vtrace") is False:
        yield blocker("the new API stack has no vtrace=False", hint=STAY)
    space = policies[0].observation_space
    if space and not is_multi_agent(agent) and {x.kind for x in space.leaves} - {*_BATCHED}:
        why = "it steps a single agent's environment in a vector, which mixes those up"
        yield blocker(f"the new API stack takes no observations of {space}", why=why, hint=STAY)
    if not (clips_in_learner(agent) or step.algorithm in _OFFLINE) and any(
        each.reward_clip for each in policies
    ):
        why = "with n_step, the new API stack's buffer sums them before any connector sees them"
        yield loss("rewards are no longer clipped", config.file, name="clip_rewards", why=why)
    yield from doubts(agent)
    judged = [
        (x.config or config, each.family) for x, each in zip(agent.policies, policies, strict=True)
    ]
    judged.append((config, family_of(step.algorithm or "")))
    losses = (found for each in judged for found in _losses(*each, agent, replaced))
    yield from {found.summary: found for found in losses}.values()


def _losses(
    config: Settings, family: str, agent: Agent, replaced: Collection[str]
) -> Iterator[Finding]:
    why = "only the old API stack acts on it"
    for key, neutral in _OLD_STACK_ONLY.items():
        if key in config and not any(same(config[key], each) for each in (*neutral, DEPRECATED)):
            summary = f"{key}={display(key, config[key], 60)} can no longer be honoured"
            yield loss(summary, config.file, name=key, why=why, old=config[key])
    kind = config.get("exploration_config.type")
    usual = "EpsilonGreedy" if family == "DQN" else "StochasticSampling"
    if kind and (name := name_of(kind) or str(kind)).rpartition(".")[2] != usual:
        yield loss(f"exploration by {name} becomes {usual}", name="exploration", why=why)
    if config.get("exploration_config.random_timesteps"):
        yield loss("exploration no longer begins at random", name="exploration", why=why)
    if agent.replay_buffer.exists:
        why = "the new API stack replays episodes, and stores none"
        yield loss("the replay buffer starts empty", name="replay-buffer", why=why)
    callbacks = config.get("callbacks_class")
    if callbacks and not (name := name_of(callbacks) or str(callbacks)).startswith("ray.rllib."):
        summary = f"the callbacks of {name} are called with other arguments, and some not at all"
        why = "the new API stack has other episodes, and no Policies or postprocessing"
        bare = name.rpartition(".")[2]
        if {name, bare, "callbacks_class"}.isdisjoint(replaced):
            bind = f"--replace {name}=my_module:{bare}"
            hint = f"port the class, and add {bind}; if you port it in place, --accept callbacks"
            yield loss(summary, name="callbacks", why=why, hint=hint)
        else:
            yield note(summary, name="callbacks", why=why)


class NewConfig:
    def __init__(
        self,
        agent: Agent,
        policies: list[Converted],
        step: Step,
        asked: Mapping[str, Any],
        checked_env: bool,
    ) -> None:
        self._step, self._old = step, _main(agent)
        self._own = [policy.config or self._old for policy in agent.policies]
        self._renames = shares_default_policy(agent)
        if self._renames:
            policies[0].id = SHARED_POLICY
        self.multi_agent = is_multi_agent(agent)
        self.rescales_by_module = not all(
            each.rescales_as(*rescaling(self._old)) for each in policies
        )
        """Whether Ray's own connector, which treats all alike, would send other actions."""
        self.describes_modules = all(
            each.model == policies[0].model and not (each.module_class or each.previous_step)
            for each in policies
        )
        """Whether its `model_config` is enough to build them all, without a spec."""
        old, facts = self._old, step.new
        self.entries: dict[str, Any] = {
            key: old[key] if key in old else facts.default(key) for key in facts.defaults
        }
        # Keys of the user's own stay. A dict's other keys are Ray's former spellings.
        self.entries |= {} if old.from_to_dict else old.entries.stored
        for key in ("callbacks_class", "sample_collector"):
            self.entries[key] = as_class(self.entries[key])
        for key in [key for key in facts.defaults if same(self.entries[key], NOT_STORED)]:
            self.entries[key] = facts.default(key)
        self._class = as_class(self.entries.pop("class", None) or getattr(old.owner, "func", None))
        updates = self._stack(policies[0]) | self._learning(old) | self._data(asked)
        if self.multi_agent:
            updates |= self._per_module(agent, policies, self.entries | updates)
            # The new stack's check tries random actions, which the environment may forbid.
            updates["disable_env_checking"] = not checked_env
        else:
            updates |= policies[0].learned
        if self.rescales_by_module:
            updates |= {"normalize_actions": False, "clip_actions": False}
        self._updates = updates
        self.entries["_is_frozen"] = False
        self.entries["algo_class"] = as_class(old.get("algo_class") or facts.path)
        if evaluation := old.get("evaluation_config"):
            given = Settings(evaluation)
            kept = (
                key for key in given if key not in updates and key not in ("algo_class", "class")
            )
            own = {key: given[key] for key in kept if not same(given[key], old.get(key))}
            self.entries["evaluation_config"] = own

    def node(self) -> Call:
        """A config object that shares nothing with any other."""
        kind = self._class or Global.of(self._step.new.config_path)
        return deepcopy(Call(kind, new=True, state=self.entries))

    def of_module(self, module_id: str) -> dict[str, Any]:
        overrides = self.entries.get("algorithm_config_overrides_per_module") or {}
        return {**self.entries, **overrides.get(module_id, {})}

    def convert(self) -> Iterator[Finding]:
        stored = Entries(self.entries, self._old.entries.file, SETTINGS)
        for key, new in self._updates.items():
            if same(stored.get(key), new):
                self.entries[key] = new
                continue
            stored[key] = new
            is_reset = key in _RESET or key.startswith(("_prior", "_rl"))
            summary = f"{key} becomes {'its default' if is_reset else display(key, new, 70)}"
            report = tidy if is_reset else change
            yield report(summary, name=key)
        if self._renames:
            summary = f"{DEFAULT_POLICY} becomes {SHARED_POLICY}"
            why = "several agents share it, and the new API stack keeps that id for a single one"
            yield change(summary, self._old.file, name="shared-policy", why=why)
        if self.multi_agent:
            yield note("your MultiAgentEnv must now list its agents, and give each one's spaces")

    def _stack(self, first: Converted) -> dict[str, Any]:
        old, facts = self._old, self._step.new
        return {key: facts.default(key) for key in _RESET if key in facts.defaults} | {
            "enable_rl_module_and_learner": True,
            "enable_env_runner_and_connector_v2": True,
            "framework_str": "torch",
            "_prior_exploration_config": old.get("exploration_config") or None,
            "exploration_config": {},
            "_model_config": fresh(first.model) if self.describes_modules else {},
            "_rl_module_spec": None,
            "policies": {DEFAULT_POLICY: (None,) * 4},
        }

    def _learning(self, old: Mapping[str, Any]) -> dict[str, Any]:
        algorithm, new = self._step.algorithm, {}
        for key in ("lr", "entropy_coeff"):
            if schedule := old.get(f"{key}_schedule"):
                new[key] = _schedule(schedule)
        if algorithm == "PPO" and self._step.after.version.release < _KL_FLAG_COUNTS:
            new["use_kl_loss"] = bool(old.get("kl_coeff"))
        if algorithm == "SAC":
            rates = Entries(old["optimization"])
            new = {key: rates[f"{name}_learning_rate"] for key, name in _SAC_RATES.items()}
            new["lr"] = None
        if algorithm == "APPO":
            # As before: each batch is learned from once, and then the target network follows.
            batches = self.entries["circular_buffer_num_batches"]
            new |= {"circular_buffer_iterations_per_batch": 1, "lambda_": 1.0}
            new["target_network_update_freq"] = 1 / batches
        epsilon = epsilon_of(Entries(old.get("exploration_config")))
        if algorithm == "DQN" and epsilon is not None:
            new["epsilon"] = epsilon
        return new

    def _data(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        old = self._old
        learners = old.get("num_learners") or 1
        # From Ray 2.41 on, the attribute is a private one.
        size = _PER_LEARNER if _PER_LEARNER in self._step.new.defaults else f"_{_PER_LEARNER}"
        new: dict[str, Any] = {size: old["train_batch_size"] // learners}
        if old.get("num_gpus"):
            new |= {"num_gpus": 0, "num_gpus_per_learner": min(old["num_gpus"], 1)}
        if self._step.algorithm in ("DQN", "SAC"):
            new["replay_buffer_config"] = self._buffer(Entries(old["replay_buffer_config"]))
        if self._step.algorithm in _OFFLINE:
            new["dataset_num_iters_per_learner"] = 1
            if source := asked.get("input_", asked.get("input")):
                return new | {"input_": source}
            new |= {"input_read_method": "read_json", "input_read_sample_batches": True}
            new["input_"] = _input(old)
        return new

    def _buffer(self, given: Entries) -> dict[str, Any]:
        # Ray fills in what a config leaves out only as it builds the buffer.
        old = {"capacity": _DEFAULT_CAPACITY, **given}
        prioritized = "Prioritized" in (name_of(old["type"]) or str(old["type"]))
        kind = f"{'Prioritized' if prioritized else ''}EpisodeReplayBuffer"
        new = {
            "type": f"MultiAgent{kind}" if self.multi_agent else kind,
            "capacity": int(old["capacity"]),
        }
        for key, default in {"alpha": 0.6, "beta": 0.4}.items() if prioritized else ():
            new[key] = old.get(f"prioritized_replay_{key}", default)
        return new

    def _per_module(
        self, agent: Agent, policies: list[Converted], shared: Mapping[str, Any]
    ) -> dict[str, Any]:
        overrides = dict[str, Any]()
        for policy, old in zip(policies, self._own, strict=True):
            if not policy.learns:
                continue
            own = {key: old[key] for key in _PER_MODULE if key in old}
            own |= self._learning(old) | policy.learned
            own = {k: own[k] for k in _PER_MODULE if k in own and not same(own[k], shared.get(k))}
            overrides |= {policy.id: own} if own else {}
        new = {
            "policies": {each.id: (None, *each.module_spaces(), {}) for each in policies},
            "algorithm_config_overrides_per_module": overrides,
        }
        new |= _latest_roles(agent, shared)
        if frozen := [each.id for each in policies if not each.learns]:
            trained = new.get("policies_to_train", shared["policies_to_train"])
            new["policies_to_train"] = self._without(frozen, trained, policies)
        if self._renames:
            mapping = Embedder(self._step.target)["to_shared_policy"]
            return new | {"policy_mapping_fn": mapping, "policies_to_train": None}
        mapping_fn = new.get("policy_mapping_fn", shared["policy_mapping_fn"])
        if isinstance(mapping_fn, Global):
            # It is stored by name, so only this is known of it: the old stack passed a worker.
            state = (mapping_fn, (), {"worker": None}, None)
            partial: Any = Call(Global("functools", "partial"), (mapping_fn,), state=state)
            new["policy_mapping_fn"] = partial
        return new

    def _without(self, frozen: list[str], trained: Any, policies: list[Converted]) -> Any:
        """A learner cannot be asked to train a module that its loss does not fit."""
        if trained is None or isinstance(trained, list | tuple | set):
            chosen = (each.id for each in policies if trained is None or each.id in trained)
            return [name for name in chosen if name not in frozen]
        code = Embedder(self._step.target, weightless=frozen, chosen=trained)
        return code["trains_if_it_has_weights"]


def _latest_roles(agent: Agent, shared: Mapping[str, Any]) -> dict[str, Any]:
    """`add_policy` tells only the worker who acts and who trains; the new stack asks the config."""
    worker, roles = agent.worker, {}
    if isinstance(mapping_fn := worker.get("policy_mapping_fn"), Call | Global):
        roles["policy_mapping_fn"] = mapping_fn
    trained = trained_policies(agent)
    trains_all = same(trained, sorted(policy.id for policy in agent.policies))
    is_news = not (trains_all and shared["policies_to_train"] is None)
    if is_news and trained is not None:
        roles["policies_to_train"] = trained
    return roles


def clips_in_learner(agent: Agent) -> bool:
    """Whether a learner's connector sees each sampled reward. Offline data was never clipped."""
    config = _main(agent)
    return config.get("n_step", 1) == 1 and not config.is_offline


def trained_policies(agent: Agent) -> Any:
    """Their ids, the user's function, or None for all. The worker has the last word."""
    for trained in (agent.worker.get("is_policy_to_train"), agent.setting("policies_to_train")):
        if trained is not None and not same(trained, NOT_STORED):
            return trained if (ids := trained_ids(trained)) is None else ids
    return None


def epsilon_of(exploration: Entries) -> Any:
    if "epsilon_timesteps" not in exploration:
        return None
    first, warmup = exploration["initial_epsilon"], exploration.get("warmup_timesteps", 0)
    end = (warmup + exploration["epsilon_timesteps"], exploration["final_epsilon"])
    return _schedule(exploration.get("epsilon_schedule") or [(warmup, first), end])


def as_class(stored: Any) -> Any:
    """msgpack holds a class as text."""
    return Global.of(stored) if isinstance(stored, str) else stored


def _main(agent: Agent) -> Settings:
    assert agent.config, "reading the policies took one"
    return agent.config


def _input(config: Settings) -> Any:
    given = config.get("input_")
    return config.get("input_config.paths") if given == "dataset" else given


def _schedule(points: Any) -> Any:
    """The new stack wants two points or more, the first at step 0."""
    pairs = [[int(scalar(step)), scalar(value)] for step, value in points]
    if len(pairs) == 1:
        return pairs[0][1]
    return [[0, pairs[0][1]], *pairs] if pairs[0][0] else pairs
