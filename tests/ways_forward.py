"""How to provoke each loss and blocker of docs/findings.md, or why no case does."""

from collections.abc import Callable
from dataclasses import dataclass, field

from conftest import FIXTURES
from raw import files, rename_classes
from test_hints import with_own_module
from test_releases_2_23_to_2_39 import as_algorithm

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.tune_search import variant_searches
from rlckpt.formats.arrays import make_array, make_scalar
from rlckpt.formats.graph import Call, Global, attributes, dig
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps
from rlckpt.releases import resolve
from rlckpt.rules import Platform
from rlckpt.upgrade.python.making import function_from


@dataclass(frozen=True)
class Case:
    name: str
    fixture: str
    arguments: str
    """Of `migrate`. `@` stands for the folder of the fixtures."""
    edit: Callable | None = None
    """Of the agent, or of an experiment's folder."""
    row: str = ""
    """Words of its row, where several have that name."""
    first_to: str = ""
    """A release that the fixture is migrated to, before the edit."""
    fill: dict[str, str] = field(default_factory=dict)
    """What a user would write in the place of these words of the hint."""


def setting(**values):
    """`model__use_lstm` stands for `model.use_lstm`."""

    def edit(agent):
        for config in agent.complete_configs:
            config.update({key.replace("__", "."): value for key, value in values.items()})

    return edit


def in_models(**values):
    def edit(agent):
        for model in agent.model_configs:
            model.update(values)

    return edit


def both(*edits):
    return lambda agent: [edit(agent) for edit in edits]


def posing_as(algorithm):
    return lambda agent: as_algorithm(agent.raw, algorithm)


def images(*shapes):
    def edit(agent):
        for policy, shape in zip(agent.policies, shapes, strict=True):
            policy.state.part("policy_spec", "observation_space", "space")["shape"] = shape

    return edit


def tensorflow(agent):
    setting(framework_str="tf2")(agent)


def with_buffer(agent):
    agent.state["local_replay_buffer"] = {"episodes": []}


def clipping_summed_rewards(agent):
    (policy,) = agent.policies
    clip = ("ClipRewardAgentConnector", {"sign": True, "limit": None})
    policy.set_connectors(agent=[clip, *policy.connectors("agent")])
    setting(n_step=3)(agent)


def training_both(agent):
    agent.worker["is_policy_to_train"] = ["left", "right"]


def with_mapping(body):
    text = f"def mapping(agent_id, episode, worker, **kwargs): {body}"
    stored = function_from(text, "__main__", Platform(resolve("2.5.1"), (3, 11)))

    def edit(agent):
        for holder in agent.having("policy_mapping_fn", "settings"):
            holder["policy_mapping_fn"] = stored

    return edit


def edits_graph(edit):
    """For one that reaches past the views, so that each file has to be written anew."""

    def edit_and_touch(agent):
        edit(agent)
        for name in agent.raw.parsed:
            agent.raw[name] = agent.raw[name]

    return edit_and_touch


@edits_graph
def integer_observations(agent):
    space = agent.policies[0].stored_space("observation_space")
    attributes(space)["low"] = make_array([0] * 4, "|u1")


@edits_graph
def unknown_space(agent):
    spec = agent.worker["policy_specs"]["default_policy"]
    attributes(spec)["action_space"] = Call.instance("mine.Board", {"cells": 9})


@edits_graph
def unknown_described_space(agent):
    for label in agent.labels:
        if config := label.part("module_spec_dict", "module_config"):
            config["observation_space"] = {"space": "text"}


@edits_graph
def nested_filter(agent):
    state = agent.pipelines[-2].state_of("MeanStdFilter")[None]
    state["shape"] = {"position": state["shape"]}


@edits_graph
def one_parameter_less(agent):
    agent.policies[0].state["_optimizer_variables"][0]["param_groups"][0]["params"].pop()


def posing_as_cql(agent):
    names = {"SAC": "CQL", "SACConfig": "CQLConfig"}
    rename_classes(
        agent.raw, lambda n: n.name in names and f"ray.rllib.algorithms.cql.cql.{names[n.name]}"
    )


@edits_graph
def without_adam(agent):
    for moments in agent.policies[0].state["_optimizer_variables"][0]["state"].values():
        moments["square_avg"] = moments.pop("exp_avg")
        del moments["exp_avg_sq"]


@edits_graph
def with_planned_counters(agent):
    agent.state["train_exec_impl"] = {"counters": {"num_steps_sampled": 64}}


def with_another_network(agent):
    other = Checkpoint.open(FIXTURES / "2.40.0/ppo-lstm-new")
    for name in files(other, "*/rl_module/default_policy/*"):
        agent.raw.put(name, other.take(name))


def own_catalog(agent):
    agent.policies[0].arguments["catalog_class"] = Global("mine", "Catalog")


def learned_swish(agent):
    setting(model__fcnet_activation="swish", model__custom_model="mine")(agent)
    agent.policies[0].tensors["_hidden_layers.0._model.1._beta"] = make_scalar("<f4", b"\0\0\0@")


def without_saved_filter(agent):
    for name in files(agent.raw, "*/MeanStdFilter/*"):
        del agent.raw[name]


def own_clipping(agent):
    agent.policies[0].config["clip_rewards"] = True


def own_policy_class(agent):
    agent.policies[0].set_class(Global("mine", "Policy"))


def own_algorithm(agent):
    agent.state["algorithm_class"] = Global("mine", "Algorithm")


def own_cloning_module(agent):
    rename_classes(agent.raw, lambda name: name.name.endswith("BCTorchRLModule") and "mine.Module")


def _in_file(pattern, part):
    def of_values(**values):
        def edit(experiment):
            graph = read_pickle((file := max(experiment.glob(pattern))).read_bytes())
            for path, value in values.items():
                *above, key = path.split("__")
                for holder in part(graph.value):
                    dig(holder, *above)[key] = value
            file.write_bytes(dumps(graph))

        return edit

    return of_values


in_tuner = _in_file("tuner.pkl", lambda tuner: [attributes(tuner["_tune_config"])])
in_search = _in_file(
    "basic-variant-state-*", lambda state: [each.space.fields for each in variant_searches(state)]
)


def spec_without_model(agent):
    spec = "ray.rllib.core.rl_module.rl_module.SingleAgentRLModuleSpec"
    setting(_rl_module_spec=Call.instance(spec, {"model_config_dict": {}}))(agent)


MINE = Global("mine", "thing")
OLD, EARLY, FIRST = "2.5.1/ppo-filter", "2.2.0/ppo-filter", "1.13.0/ppo-filter"
NEW, TEAM, LEAGUE = "2.40.0/ppo-filter-new", "2.5.1/ppo-multi-agent", "edits/2.61.0/ppo-rivals"
LONE, HYBRID, BC = "2.2.0/ppo-policy", "2.22.0/ppo-hybrid", "2.5.1/bc"
LATEST, CONVERT, AS_PPO = "--to 2.61", "--to 2.61 --stack new", "--algorithm PPO"
ATTENTION = setting(model__use_attention=True, model__attention_use_n_prev_rewards=2)
NO_CONNECTORS = "networks/2.5.1/ppo-no-connectors"

CASES = [
    # Changing Ray
    Case("attention-history", EARLY, LATEST, ATTENTION),
    Case("call-compute-single-action", EARLY, "--to 2.40"),
    Case("component-tree", "2.22.0/ppo-new", LATEST, unknown_described_space),
    Case("conv_filters", TEAM, LATEST, images((64, 64, 3), (84, 84, 3))),
    Case(
        "conv_use_layernorm", "2.22.0/ppo-new", LATEST, in_models(conv_use_layernorm=True), "2.24"
    ),
    Case(
        "conv_use_layernorm",
        "2.34.0/ppo-filter-new",
        LATEST,
        in_models(conv_use_layernorm=True),
        "2.38",
    ),
    Case("custom-filter", EARLY, LATEST, setting(observation_filter=MINE)),
    Case(
        "custom_async_evaluation_function",
        OLD,
        LATEST,
        setting(custom_async_evaluation_function=MINE),
    ),
    Case(
        "custom_resources_per_learner",
        NEW,
        LATEST,
        setting(custom_resources_per_learner={"GPU": 1, "x": 1}),
    ),
    Case("_disable_execution_plan_api", OLD, LATEST, setting(_disable_execution_plan_api=False)),
    Case(
        "early-rl-module", "2.3.0/ppo-filter", LATEST, setting(_enable_rl_module_api=True), "2.3's"
    ),
    Case(
        "early-rl-module", "2.4.0/ppo-filter", LATEST, setting(_enable_rl_module_api=True), "2.4's"
    ),
    Case("env_task_fn", OLD, LATEST, setting(env_task_fn=MINE)),
    Case(
        "exploration-schedule",
        "2.40.0/dqn-new",
        "--to 2.50",
        setting(num_env_runners=2, epsilon=[[0, 1.0], [1000, 0.1]]),
    ),
    Case("filter-statistics", LONE, LATEST, row="A lone Policy"),
    Case(
        "frameskip",
        EARLY,
        LATEST,
        setting(env="PongNoFrameskip-v4", env_config={"frameskip": 2}),
        fill={"env_config.frameskip to four times its value": "env_config.frameskip=8"},
    ),
    Case("frozen-filter", EARLY, LATEST, own_clipping, "not merged"),
    Case("horizon", EARLY, LATEST, setting(horizon=10)),
    Case("hybrid-stack", HYBRID, LATEST, posing_as("BC"), "2.35"),
    Case("hybrid-stack", HYBRID, LATEST, row="2.38"),
    Case("hybrid-stack", HYBRID, LATEST, with_own_module, "2.38"),
    Case("lifetime-sums", "2.49.0/ppo-totals-new", LATEST),
    Case("logger_config", NEW, LATEST, setting(logger_config={"type": MINE})),
    Case("missing-name", OLD, LATEST, setting(env=Global("ray.rllib.gone", "Env"))),
    Case("model.conv_filters", TEAM, LATEST, images((480, 640, 3), (84, 84, 3))),
    Case("monitor", FIRST, LATEST, setting(monitor=True)),
    Case(
        "native-keras-model",
        "2.0.0/sac-tf-graph",
        LATEST,
        setting(model___use_default_native_models=True),
    ),
    Case("nested-filter", NEW, LATEST, nested_filter),
    Case("no_done_at_end", EARLY, LATEST, setting(no_done_at_end=True)),
    Case("noisy-dqn", "2.40.0/dqn-new", LATEST, in_models(noisy=True)),
    Case("observation-dtype", "2.34.0/ppo-filter-new", LATEST, integer_observations),
    Case(
        "off_policy_estimation_methods",
        FIRST,
        LATEST,
        setting(input="data", off_policy_estimation_methods={"simulation": {}}),
    ),
    Case("offline-restore", "2.44.0/bc-new", "--to 2.45"),
    Case("old-stack-bc", BC, "--to 2.22"),
    Case("optimizer-order", "2.2.0/ppo-mixed", LATEST, one_parameter_less),
    Case(
        "output_write_episodes",
        "2.37.0/ppo-multi-agent-new",
        LATEST,
        setting(output="data", output_write_episodes=True),
    ),
    Case(
        "previous-reward",
        EARLY,
        LATEST,
        setting(clip_rewards=True, model__lstm_use_prev_reward=True),
    ),
    Case("record_env", FIRST, LATEST, setting(record_env=True)),
    Case(
        "recurrent-training",
        "2.5.1/ppo-hybrid",
        "--to 2.22",
        setting(model__use_lstm=True),
        first_to="2.10",
    ),
    Case("replay-buffer", "2.22.0/ppo-new", LATEST, with_buffer, "2.33"),
    Case("appo-rl-module", "2.10.0/ppo-new", "--to 2.20", posing_as("APPO")),
    Case(
        "bc_iters",
        "2.40.0/sac-new",
        LATEST,
        both(posing_as_cql, setting(bc_iters=100)),
        first_to="2.52",
    ),
    Case("dqn-learner", "2.22.0/ppo-new", LATEST, posing_as("DQN")),
    Case("env-runner-checkpoint", "2.10.0/ppo-new", "--from 2.7 --to 2.9"),
    Case("marwil-learner", "2.34.0/ppo-filter-new", "--to 2.35", posing_as("BC")),
    Case("hybrid-stack", HYBRID, LATEST, posing_as("APPO"), "2.31"),
    Case(
        "tensorflow-modules",
        "2.34.0/ppo-filter-new",
        LATEST,
        both(posing_as("BC"), tensorflow),
        "2.35",
    ),
    Case("tensorflow-rl-module", NEW, LATEST, tensorflow, "2.49", first_to="2.48"),
    Case("unported-code", "projects/self-play/checkpoint", f"{LATEST} --source agent"),
    Case(
        "optimizer",
        NEW,
        "--to 2.40",
        with_another_network,
        "TensorFlow's optimizer",
        fill={"CHECKPOINT": f"{FIXTURES}/2.40.0/ppo-lstm-new"},
    ),
    Case("removed-algorithm", "edits/2.5.1/a2c", LATEST),
    Case("removed-algorithm", "networks/2.5.1/td3", LATEST),
    Case("runner-gpus", OLD, "--to 2.40", setting(num_gpus_per_worker=2)),
    Case("runner-network", "2.34.0/ppo-filter-new", LATEST, spec_without_model),
    Case("sac-critic", "2.40.0/sac-new", LATEST, own_catalog),
    Case("sample_async", OLD, LATEST, setting(sample_async=True)),
    Case("soft_horizon", EARLY, LATEST, setting(soft_horizon=True)),
    Case("step-count", "1.13.0/sac", "--to 2.0", with_planned_counters),
    Case("swish", "2.4.0/ppo-filter", LATEST, learned_swish),
    Case("tensorflow-modules", "2.34.0/ppo-filter-new", LATEST, tensorflow, "2.38"),
    Case("tensorflow-rl-module", NEW, LATEST, tensorflow, "2.41"),
    Case("_time_major", "2.34.0/ppo-filter-new", LATEST, in_models(_time_major=True)),
    Case("vtrace", "2.5.1/appo", LATEST, setting(vtrace=False)),
    Case("model.fcnet_hiddens", OLD, f"{LATEST} --set model.fcnet_hiddens=[4]", row="made for"),
    Case("layout", "2.0.0/ppo-filter", LATEST, unknown_space),
    # Code, Python and libraries
    Case("bytecode", TEAM, f"{LATEST} --python 3.12", with_mapping("yield agent_id")),
    Case("dict-order", "2.5.1/ppo-dict", "--to 2.40", row="gymnasium 1.0"),
    Case(
        "lstm-input",
        "networks/2.5.1/ppo-multi-discrete",
        LATEST,
        setting(model__use_lstm=True, model__lstm_use_prev_action=True),
    ),
    Case(
        "policy_mapping_fn",
        TEAM,
        LATEST,
        with_mapping("return episode.last_action_for(agent_id)"),
        "no longer gives",
    ),
    Case(
        "standard-library",
        OLD,
        f"{LATEST} --python 3.12",
        setting(env=Global("distutils.version", "Version")),
    ),
    # The new API stack
    Case("callbacks", OLD, CONVERT, setting(callbacks_class=MINE)),
    Case("connector-state", "2.34.0/ppo-filter-new", LATEST, without_saved_filter),
    Case("connectors", "2.5.1/ppo-dict/policies/default_policy", CONVERT, row="A lone Policy"),
    Case("exploration", OLD, CONVERT, setting(exploration_config={"type": "Random"})),
    Case("frozen-filter", f"{OLD}/policies/default_policy", CONVERT, row="A lone Policy"),
    Case("greedy-actions", "networks/2.5.1/ppo-multi-discrete", "--to 2.40 --stack new"),
    Case("new-stack", "networks/2.5.1/sac-discrete", "--to 2.40 --stack new"),
    Case("new-stack", "networks/2.5.1/ppo-tf-graph", CONVERT, setting(model__custom_model="mine")),
    Case("new-stack", BC, CONVERT, fill={"PATH": "data"}),
    Case("optimizer", OLD, CONVERT, without_adam, "not Adam"),
    Case(
        "critic",
        "2.0.0/sac-tf-graph",
        CONVERT,
        setting(q_model_config__fcnet_activation="tanh"),
        "TensorFlow SAC",
    ),
    Case("replay-buffer", "2.0.0/dqn-replay", CONVERT, row="stores its buffer"),
    Case("render_env", OLD, CONVERT, setting(render_env=True), "Only the old stack"),
    Case("clip_rewards", "2.5.1/dqn", CONVERT, clipping_summed_rewards),
    Case("dict-order", "models/2.9.0/ppo-swapped", CONVERT, row="alphabetical"),
    Case("frozen-policy", "models/2.9.0/ppo-opposed", CONVERT, training_both),
    # Tune experiments
    Case("resume", "experiments/2.40.0-pbt", f"{LATEST} --add-policy default_policy=@/{OLD}"),
    Case(
        "chdir_to_trial_dir", "experiments/2.5.1-grid", LATEST, in_tuner(chdir_to_trial_dir=False)
    ),
    Case(
        "metric",
        "experiments/2.9.0-grid",
        LATEST,
        in_tuner(metric="episodes_total"),
    ),
    Case(
        "restore",
        "experiments/2.9.0-grid",
        LATEST,
        in_search(restore="/elsewhere/checkpoint_000001"),
    ),
    Case(
        "search-space",
        "experiments/2.9.0-grid",
        CONVERT,
        in_search(config__model__use_lstm={"grid_search": [True, False]}),
    ),
    Case("searcher", "experiments/2.9.0-optuna", LATEST),
    Case("tune-code", "experiments/2.9.0-objects", LATEST),
    # Editing an agent
    Case("algorithm_class", BC, AS_PPO, own_algorithm),
    Case(
        "connectors",
        f"{LEAGUE}-new",
        "--add-policy x=@/edits/2.40.0/ppo-ladder-new:champion",
        row="an added policy",
    ),
    Case("critic", "2.44.0/bc-new", f"{LATEST} {AS_PPO}", own_cloning_module, "BC's"),
    Case("env", BC, AS_PPO, setting(env=None)),
    Case("framework", OLD, f"{LATEST} --add-policy default_policy=@/networks/2.5.1/ppo-tf-graph"),
    Case("learner_class", "edits/2.61.0/marwil-new", AS_PPO, setting(_learner_class=MINE)),
    Case("offline-data", BC, AS_PPO),
    Case("policy_class", BC, AS_PPO, own_policy_class, "leaves your"),
    Case("policy_mapping_fn", LEAGUE, "--drop-policy rival_1", row="dropped policy"),
    Case(
        "single-agent",
        "models/2.9.0/ppo-twins",
        "--rename-policy default_policy=x",
        row="a second policy",
    ),
    Case(
        "single-agent",
        f"{LEAGUE}-new",
        "--keep-policy champion --rename-policy champion=default_policy",
        row="changes whether",
        fill={"with --rename-policy": "with --rename-policy champion=x"},
    ),
    Case("unplayed-agents", "models/2.5.1/ppo-league", "--drop-policy masked"),
    Case("beta", "edits/2.61.0/marwil-new", AS_PPO, row="PPO lacks"),
    Case(
        "_disable_preprocessor_api",
        "2.5.1/ppo-dict",
        f"{LATEST} --add-policy default_policy=@/2.5.1/ppo-dict",
        setting(_disable_preprocessor_api=True),
        "must share",
    ),
]

WITHOUT_A_CASE = {
    "module": "it takes real Ray, under which test_own_module.py gives the map back",
    "error": "it is of check alone, and --exclude only passes the checkpoint over",
    "replay_buffer_config.capacity": "no fixture is Ray 2.0's MARWIL, and it is only accepted",
    "interpreter": "the way forward installs a Python",
    "numpy": "the way forward is an interpreter of the user's",
}
"""By name, or by `name: words of its row`."""
