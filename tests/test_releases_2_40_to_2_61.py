"""Ray 2.40 to 2.61, on checkpoints that real Ray wrote. Rare cases are edits of those."""

import pickle

import numpy as np
import pytest
from conftest import FIXTURES
from raw import (
    algorithm_state,
    files,
    keywords,
    module_keywords,
    optimizers,
    rename_classes,
    state_in,
)
from rlckpt.migrations.transforms.connectors import FORCE_CONNECTORS

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Kind
from rlckpt.formats.arrays import as_array, make_array, scalar
from rlckpt.formats.graph import Call, Global, attributes, dig, mapping
from rlckpt.formats.npy import decode_array
from rlckpt.formats.pickle_writer import dumps
from rlckpt.formats.values import name_of, same
from rlckpt.upgrade.plan import Options, plan

FILTER_STATE = "env_runner/env_to_module_connector/MeanStdFilter/state.pkl"
PIPELINE = "env_runner/{}_connector/class_and_ctor_args.pkl"
POLICY = "policies/default_policy/policy_state.pkl"
SAMPLED = "num_env_steps_sampled_lifetime"


def opened(fixture, **settings):
    checkpoint = Checkpoint.open(FIXTURES / fixture)
    for config in checkpoint.configs:
        if config.complete:
            config.update(settings)
    return checkpoint


def migrated(checkpoint, to="2.61"):
    checkpoint = opened(checkpoint) if isinstance(checkpoint, str) else checkpoint
    assert obstacles(checkpoint, to) == {}
    return checkpoint


def obstacles(checkpoint, to="2.61"):
    return {each.name: each for each in plan(checkpoint, Options(to=to)).findings if each.blocks}


def force_connectors(checkpoint):
    return [*FORCE_CONNECTORS.apply(Agent(checkpoint), None)]


def everywhere(checkpoint, key):
    """The one value that all complete copies of the config have."""
    first, *others = (config[key] for config in checkpoint.configs if config.complete)
    assert all(same(first, other) for other in others)
    return first


def numbers(stored):
    array = decode_array(stored) if isinstance(stored, str) else as_array(stored)
    return np.array(array.flat()).reshape(array.shape)


def metrics(checkpoint, stem="algorithm_state"):
    return state_in(checkpoint, stem)["metrics_logger"]["stats"]


def module_of(checkpoint):
    return Agent(checkpoint).policies[0]


def pieces(checkpoint, pipeline):
    listed = keywords(checkpoint[PIPELINE.format(pipeline)])["connectors"]
    return {kind.name: options for kind, _, options in listed}


def connectors(checkpoint):
    stored = checkpoint[POLICY]["connector_configs"]
    return dict(stored["agent"][1]), dict(stored["action"][1])


# The shape of a native checkpoint


@pytest.mark.parametrize(
    ("source", "native"),
    [
        ("2.39.0/ppo-filter-new", "2.40.0/ppo-filter-new"),
        ("2.40.0/ppo-filter-new", "2.61.0/ppo-filter-new"),
        ("2.40.0/ppo-filter", "2.61.0/ppo-filter"),
    ],
)
def test_config_gets_the_keys_of_a_native_checkpoint(source, native):
    ours, rays = migrated(source, native.partition("/")[0]), opened(native)
    assert set(ours.config) == set(rays.config)
    assert set(ours.files) == set(rays.files)
    assert module_of(ours).class_name == module_of(rays).class_name


def test_an_agent_that_never_named_its_stack_stays_on_the_old_one():
    checkpoint = opened("2.39.0/appo")
    for config in checkpoint.configs:
        del config["enable_rl_module_and_learner"], config["enable_env_runner_and_connector_v2"]
    assert everywhere(migrated(checkpoint, "2.40"), "enable_rl_module_and_learner") is False


# Connectors on the old stack


def without_connectors(fixture, **settings):
    checkpoint = opened(fixture, **settings)
    del checkpoint[module_of(checkpoint).file]["connector_configs"]
    return checkpoint


def test_built_connectors_equal_rays_own():
    (rays, rays_actions), checkpoint = (
        connectors(opened("2.5.1/ppo-filter")),
        without_connectors("2.5.1/ppo-filter"),
    )
    # A policy that would clip otherwise than the sampler did cannot leave them to Ray.
    checkpoint.config_in(POLICY)["clip_rewards"] = 5.0
    assert [each.name for each in force_connectors(checkpoint)] == ["frozen-filter"]
    ours, our_actions = connectors(checkpoint)
    assert list(ours) == list(rays)
    assert list(our_actions) == list(rays_actions)
    ours, rays = (each["MeanStdObservationFilterAgentConnector"] for each in (ours, rays))
    assert ours.keys() == rays.keys()
    assert ours["running_stats"][0]["num_pushes"] == rays["running_stats"][0]["num_pushes"] > 0
    for name in ("mean_array", "std_array"):
        assert (
            numbers(ours["running_stats"][0][name]) == numbers(rays["running_stats"][0][name])
        ).all()


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ({"clip_rewards": 2.0}, ("ClipRewardAgentConnector", {"sign": False, "limit": 2.0})),
        ({"env": "ALE/Pong-v5"}, ("ClipRewardAgentConnector", {"sign": True, "limit": None})),
        ({"_disable_preprocessor_api": True}, ("StateBufferConnector", None)),
    ],
)
def test_built_connectors_follow_the_config(settings, first):
    checkpoint = without_connectors("2.5.1/dqn", **settings)
    force_connectors(checkpoint)
    assert next(iter(connectors(checkpoint)[0].items())) == first


def test_a_filter_that_cannot_become_a_connector_stops_the_migration():
    custom = without_connectors("2.5.1/ppo-filter", observation_filter=Global("mine", "Clip"))
    assert force_connectors(custom)[0].kind is Kind.BLOCKER
    unsaved = without_connectors("2.5.1/ppo-filter")
    algorithm_state(unsaved)["worker"]["filters"].clear()
    assert force_connectors(unsaved)[0].name == "filter-statistics"


# Counters


def test_counters_survive_three_changes_of_format():
    source = metrics(opened("2.39.0/ppo-filter-new"))
    steps = sum(map(scalar, source[SAMPLED,]["values"]))
    trained = sum(map(scalar, source["num_env_steps_trained_lifetime",]["values"]))
    assert steps > 0
    at_2_40 = metrics(migrated("2.39.0/ppo-filter-new", "2.40"))
    assert list(map(scalar, at_2_40["env_runners", SAMPLED]["values"])) == [steps]
    checkpoint = migrated("2.39.0/ppo-filter-new")
    totals = {key: stat["lifetime_sum"] for key, stat in metrics(checkpoint).items()}
    assert totals[f"env_runners--{SAMPLED}"] == steps
    assert totals["learners--__all_modules__--num_env_steps_trained_lifetime"] == trained
    assert state_in(checkpoint, "env_runner/state")[SAMPLED] == steps
    native = metrics(opened("2.61.0/ppo-filter-new"))
    assert all(stat.keys() == native[key].keys() for key, stat in metrics(checkpoint).items())


def test_evaluations_sum_over_agents_does_not_take_the_place_of_each_agents():
    checkpoint = opened("2.39.0/ppo-filter-new")
    stats = metrics(checkpoint)
    for name in (SAMPLED, "num_agent_steps_sampled_lifetime"):
        stats["evaluation", name] = stats[SAMPLED,]
    moved = [key for key in metrics(migrated(checkpoint, "2.40")) if key[0] == "evaluation"]
    assert moved == [("evaluation", "env_runners", SAMPLED)]


def test_a_learner_does_not_report_its_old_steps_again():
    checkpoint = migrated("2.40.0/ppo-filter-new", "2.41")
    stats = metrics(checkpoint, "learner_group/learner/state")
    counter = stats["__all_modules__--num_env_steps_trained_lifetime"]
    assert counter["_hist"] == [scalar(counter["values"][0])] * 3


def test_a_runner_that_never_sampled_gets_the_algorithms_count():
    checkpoint = opened("2.40.0/ppo-filter-new")
    runner = state_in(checkpoint, "env_runner/state")
    steps, runner[SAMPLED] = runner[SAMPLED], 0
    assert state_in(migrated(checkpoint, "2.53"), "env_runner/state")[SAMPLED] == steps


@pytest.mark.parametrize(("runners", "kept"), [(1, True), (4, False)])
def test_episode_windows_restart_only_where_their_length_changes(runners, kept):
    checkpoint = migrated(opened("2.40.0/ppo-filter-new", num_env_runners=runners), "2.43")
    assert ("env_runners--episode_return_mean" in metrics(checkpoint)) is kept
    assert f"env_runners--{SAMPLED}" in metrics(checkpoint)


def test_queue_metrics_restart_in_2_54():
    checkpoint = migrated("2.40.0/impala-new", "2.53")
    metrics(checkpoint)["learners--queue_size"] = {"stats_cls_identifier": "ema"}
    assert "learners--queue_size" not in metrics(migrated(checkpoint, "2.54"))
    assert f"env_runners--{SAMPLED}" in metrics(checkpoint)


# What the env runners act with


def test_a_mapping_that_was_changed_on_the_runners_alone_is_kept():
    checkpoint = opened("2.40.0/ppo-multi-agent-new")
    state_in(checkpoint, "env_runner/state")["agent_to_module_mapping_fn"] = Global(
        "league", "draw"
    )
    assert name_of(everywhere(migrated(checkpoint), "policy_mapping_fn")) == "league.draw"
    unchanged = plan(opened("2.40.0/ppo-multi-agent-new"), Options(to="2.41")).findings
    assert "policy_mapping_fn" not in {each.name for each in unchanged}


# Pipelines and filters


def test_pipelines_get_the_options_that_ray_2_40_stores():
    ours, rays = (
        migrated("2.39.0/ppo-multi-agent-new", "2.40"),
        opened("2.40.0/ppo-multi-agent-new"),
    )
    for pipeline in ("env_to_module", "module_to_env"):
        native = pieces(rays, pipeline)
        for name, options in pieces(ours, pipeline).items():
            options.pop("agent_to_module_mapping_fn", None)
            assert all(same(value, native[name][key]) for key, value in options.items())
    assert pieces(ours, "env_to_module")["BatchIndividualItems"] == {"multi_agent": True}
    assert pieces(ours, "module_to_env")["NormalizeAndClipActions"]["normalize_actions"] is True


def test_pipelines_get_the_time_axis_in_rays_place():
    ours, rays = migrated("2.40.0/ppo-filter-new"), opened("2.61.0/ppo-filter-new")
    assert list(pieces(ours, "env_to_module")) == list(pieces(rays, "env_to_module"))


def test_merged_statistics_are_not_merged_again():
    (before,) = opened("2.40.0/ppo-filter-new")[FILTER_STATE][None]["running_stats"]
    (after,) = migrated("2.40.0/ppo-filter-new")[FILTER_STATE][None]["running_stats"]
    (native,) = opened("2.61.0/ppo-filter-new")[FILTER_STATE][None]["running_stats"]
    assert after.keys() == native.keys()
    assert after["sum_sq_diff_array"] == before["std_array"]
    assert after["num_pushes_delta"] == 0
    assert numbers(after["sum_sq_diff_delta_array"]).tolist() == [0] * 4


def test_a_filters_buffer_is_still_to_be_merged():
    stored = dig(algorithm_state(migrated("2.40.0/ppo-filter")), "worker", "filters")
    buffer = attributes(dig(stored, "default_policy", "buffer"))
    assert buffer["num_pushes_delta"] == buffer["num_pushes"] > 0
    assert (numbers(buffer["mean_delta_array"]) == numbers(buffer["mean_array"])).all()
    assert buffer["mean_delta_array"] is not buffer["mean_array"]


def test_a_filter_of_nested_observations_ends_at_2_47():
    checkpoint = opened("2.40.0/ppo-filter-new")
    state = checkpoint[FILTER_STATE][None]
    state["shape"] = {"position": state["shape"]}
    assert "2.47" in obstacles(checkpoint)["nested-filter"].hint


# Batch sizes


@pytest.mark.parametrize("per_learner", [None, 96, Call.instance("ray.tune.search.sample.Integer")])
def test_the_batch_per_learner_is_renamed_and_never_inferred(per_learner):
    settings = {"train_batch_size_per_learner": per_learner, "train_batch_size": 4000}
    checkpoint = migrated(opened("2.40.0/ppo-filter-new", num_learners=2, **settings))
    assert everywhere(checkpoint, "_train_batch_size_per_learner") is per_learner
    assert everywhere(checkpoint, "train_batch_size") == 4000
    assert not any("train_batch_size_per_learner" in config for config in checkpoint.configs)


def test_old_stack_sac_keeps_its_batch_over_the_default_per_learner():
    checkpoint = opened("2.40.0/sac-custom-model")
    assert checkpoint.config["train_batch_size_per_learner"] == 256
    assert everywhere(migrated(checkpoint), "_train_batch_size_per_learner") is None
    assert everywhere(checkpoint, "train_batch_size") == 16


def test_appo_keeps_its_pace():
    settings = {"target_network_update_freq": 256, "train_batch_size_per_learner": 32}
    checkpoint = migrated(opened("2.39.0/appo-new", lambda_=0.9, learner_queue_size=3, **settings))
    config = checkpoint.config
    buffer = config["circular_buffer_num_batches"] * config["circular_buffer_iterations_per_batch"]
    assert config["target_network_update_freq"] * buffer * 32 == 256
    assert (config["lambda_"], config["learner_queue_size"]) == (1.0, 16)


# Modules and optimizers


def test_each_optimizer_is_labelled_with_its_module():
    labels = {
        name: each["module_id"]
        for name, each in optimizers(migrated("2.40.0/ppo-multi-agent-new")).items()
    }
    assert labels == {"scout_default_optimizer": "scout", "guard_default_optimizer": "guard"}


def test_parameter_numbers_are_out_of_rays_reach_until_2_56():
    def group(checkpoint):
        return dig(optimizers(checkpoint), "default_policy_default_optimizer", "state")[
            "param_groups"
        ][0]

    checkpoint = migrated("2.41.0/ppo-msgpack-new", "2.55")
    assert checkpoint.state_file("learner_group/learner/state").endswith(".pkl")
    loaded = pickle.loads(dumps(group(checkpoint)))
    assert loaded["params"].dtype == object
    assert list(loaded["params"]) == list(range(8))
    unwrapped = group(migrated(checkpoint))
    assert (unwrapped["params"], unwrapped["betas"]) == (list(range(8)), (0.9, 0.999))
    assert set(checkpoint.files) == set(migrated("2.41.0/ppo-msgpack-new").files)


def test_superseded_state_is_gone():
    checkpoint = migrated("2.40.0/ppo-multi-agent-new", "2.41")
    assert not files(checkpoint, "*.pt")
    assert state_in(checkpoint, "learner_group/learner/rl_module/module_state") == {}
    assert checkpoint["rllib_checkpoint.json"]["checkpoint_version"] == "2.1"


def test_bc_layers_are_renamed():
    checkpoint = opened("2.40.0/ppo-filter-new")
    cloning = {
        "PPOTorchRLModule": "ray.rllib.algorithms.bc.torch.bc_torch_rl_module.BCTorchRLModule"
    }
    rename_classes(checkpoint, lambda node: cloning.get(node.name))
    head = module_of(checkpoint).weights["pi.net.mlp.0.weight"].flat()
    weights = module_of(migrated(checkpoint, "2.41")).weights
    assert weights["_pi_head.net.mlp.0.weight"].flat() == head
    assert not any(name.startswith(("encoder", "pi.")) for name in weights)


def test_dueling_atoms_stay_centred_over_the_actions():
    checkpoint = opened("2.40.0/dqn-new")
    module = module_of(checkpoint)
    for model in Agent(checkpoint).model_configs:
        model.update(dueling=True, num_atoms=3)
    name = [name for name in module.weights if name.startswith("af.net.")][-2]
    old = np.arange(12.0).reshape(2, 3, 2) ** 2  # actions, atoms, inputs
    for head in ("", "_target_"):
        weights = mapping(module.stored_weights)
        weights[head + name] = make_array(list(old.flat), "<f4", (6, 2))
        weights[head + name.replace("weight", "bias")] = make_array([1, 2, 3, 5, 8, 13], "<f4")
    weights = mapping(module_of(migrated(checkpoint, "2.41")).stored_weights)
    assert (numbers(weights[name]).reshape(old.shape) == old - old.mean(axis=0)).all()
    bias = weights["_target_" + name.replace("weight", "bias")]
    assert numbers(bias).tolist() == [-2, -3, -5, 2, 3, 5]


def as_tensorflow(checkpoint):
    """Keras stores its weights as a list."""
    module = module_of(checkpoint)
    checkpoint[module.file] = list(mapping(module.stored_weights).values())
    checkpoint.config["framework_str"] = "tf2"
    return checkpoint


def test_what_the_new_stack_lost_is_blocked():
    tensorflow = as_tensorflow(opened("2.40.0/ppo-filter-new"))
    assert "2.40" in obstacles(tensorflow)["tensorflow-rl-module"].hint
    later = as_tensorflow(migrated("2.40.0/ppo-filter-new", "2.48"))
    assert "2.48" in obstacles(later)["tensorflow-rl-module"].hint
    noisy = opened("2.40.0/dqn-new")
    module_keywords(noisy, module_of(noisy))["model_config"]["noisy"] = True
    assert "noisy-dqn" in obstacles(noisy)


@pytest.mark.parametrize("fixture", ["2.40.0/ppo-filter", "2.40.0/ppo-filter-new"])
def test_default_convolutions_for_64x64_images_are_kept(fixture):
    checkpoint = opened(fixture)
    space = module_of(checkpoint).stored_space("observation_space")
    fields = attributes(space) or mapping(space["space"])
    fields["_shape" if "_shape" in fields else "shape"] = (64, 64, 3)
    if spec := Agent(checkpoint).learners_specs.part("default_policy"):
        spec["observation_space"] = space
    config = migrated(checkpoint).config
    model = config["_model_config" if fixture.endswith("new") else "model"]
    assert [layer[0] for layer in dig(model, "conv_filters")] == [32, 64, 128, 256]


def test_model_configs_get_the_new_field_and_no_layer_norm():
    stored = Call.instance(
        "ray.rllib.core.rl_module.default_model_config.DefaultModelConfig",
        {"fcnet_use_layernorm": True},
    )
    migrated(opened("2.40.0/ppo-filter-new", _model_config=stored))
    assert stored.state == {"fcnet_use_layernorm": False, "fusionnet_hiddens": [256, 256]}


def test_layer_norm_stays_on_where_the_weights_have_it():
    model = {"fcnet_use_layernorm": True, "head_fcnet_use_layernorm": True}
    checkpoint = opened("2.40.0/ppo-filter-new", _model_config=model)
    weights = mapping(module_of(checkpoint).stored_weights)
    weights["pi.net.mlp.1.weight"] = weights["pi.net.mlp.0.bias"]
    kept = migrated(checkpoint).config["_model_config"]
    assert (kept["fcnet_use_layernorm"], kept["head_fcnet_use_layernorm"]) == (False, True)


def test_a_shared_spec_is_spelled_out_for_each_module():
    shared = Call.instance("ray.rllib.core.rl_module.rl_module.RLModuleSpec", {"model_config": {}})
    multi = Call.instance(
        "ray.rllib.core.rl_module.multi_rl_module.MultiRLModuleSpec", {"rl_module_specs": shared}
    )
    migrated(opened("2.40.0/ppo-multi-agent-new", _rl_module_spec=multi))
    assert multi.state["rl_module_specs"] == {"scout": shared, "guard": shared}


# SAC's critic


def layers(weights, prefix):
    names = [name for name in weights if name.startswith(prefix) and name.endswith("weight")]
    return [(numbers(weights[name]), numbers(weights[name[:-6] + "bias"])) for name in names]


@pytest.mark.parametrize("critic", ["qf_encoder", "target_qf_twin_encoder"])
def test_sacs_critic_computes_what_it_did(critic):
    old = mapping(module_of(opened("2.40.0/sac-new")).stored_weights)
    new = mapping(module_of(migrated("2.40.0/sac-new")).stored_weights)
    observation, action = np.array([0.3, -0.7, 2.0]), np.array([0.5])
    expected = np.concatenate([observation, action])
    for weight, bias in layers(old, f"{critic}.net"):
        expected = np.tanh(weight @ expected + bias)
    streams = zip(layers(new, f"{critic}.base_encoders"), (action, observation), strict=True)
    encoded = np.concatenate([weight @ given + bias for (weight, bias), given in streams])
    actual = np.array([])
    for weight, bias in layers(new, f"{critic}.fusion_layers"):
        actual = np.tanh(weight @ np.concatenate([actual, encoded]) + bias)
    assert actual == pytest.approx(expected, abs=1e-12)


def test_sacs_critic_keeps_its_moments():
    old = optimizers(opened("2.40.0/sac-new"))["default_policy_qf"]["state"]
    checkpoint = migrated("2.40.0/sac-new")
    new = optimizers(checkpoint)["default_policy_qf"]["state"]
    weights = module_of(checkpoint).weights
    shapes = [each.shape for name, each in weights.items() if name.startswith("qf_encoder.")]
    shapes += [each.shape for name, each in weights.items() if name.startswith("qf.net.")]
    assert new["param_groups"][0]["params"] == list(range(len(shapes)))
    assert {index: as_array(each["exp_avg"]).shape for index, each in new["state"].items()} == dict(
        list(enumerate(shapes))[4:]
    )
    first = numbers(old[0]["exp_avg"])
    assert (numbers(new["state"][4]["exp_avg"]) == first[:, [3, 0, 1, 2]]).all()
    spec = everywhere(checkpoint, "_rl_module_spec")
    assert name_of(dig(spec, "catalog_class")) == "JointCriticCatalog"


def test_tqcs_critics_share_one_optimizer():
    checkpoint = migrated("2.54.0/tqc-new")
    weights = module_of(checkpoint).weights
    trained = [name for name in weights if name.startswith("qf_") and "const" not in name]
    moments = optimizers(checkpoint)["default_policy_qf"]["state"]["state"]
    assert {index: as_array(each["exp_avg"]).shape for index, each in moments.items()} == {
        index: weights[name].shape for index, name in enumerate(trained) if "base_" not in name
    }


def test_a_critic_from_the_users_catalog_ends_at_2_54():
    checkpoint = opened("2.40.0/sac-new")
    module_keywords(checkpoint, module_of(checkpoint))["catalog_class"] = Global("mine", "Catalog")
    assert "2.54" in obstacles(checkpoint)["sac-critic"].hint


# Cases that Ray itself cannot load


def test_old_stack_dqn_gets_a_buffer_class_that_answers_in():
    stored = migrated("2.40.0/dqn").config["replay_buffer_config.type"]
    metaclass, _, (base,), *_ = stored.args
    assert base.name == "MultiAgentPrioritizedReplayBuffer"
    assert metaclass.args[3]["__contains__"].path == "builtins.callable"


def test_other_algorithms_name_rays_buffer_by_text():
    checkpoint = opened("2.40.0/sac-custom-model")
    module = "ray.rllib.utils.replay_buffers.multi_agent_replay_buffer"
    checkpoint.config["replay_buffer_config.type"] = Global(module, "MultiAgentReplayBuffer")
    assert migrated(checkpoint).config["replay_buffer_config.type"] == "MultiAgentReplayBuffer"


@pytest.mark.parametrize(("to", "validates"), [("2.42", False), ("2.43", True)])
def test_impalas_local_learner_is_let_through(to, validates):
    assert everywhere(migrated("2.40.0/impala-new", to), "_validate_config") is validates


def test_offline_algorithms_get_a_runner_to_restore_into():
    assert "2.47" in obstacles(opened("2.44.0/bc-new"), "2.46")["offline-restore"].hint
    checkpoint = migrated(opened("2.44.0/bc-new", env=None))
    assert everywhere(checkpoint, "_is_online") is True
    assert everywhere(checkpoint, "env").name == "RandomEnv"
    assert same(dig(checkpoint.config["env_config"], "action_space", "n"), 2)


# Settings


@pytest.mark.parametrize(
    ("fixture", "stored", "expected"),
    [
        ("ppo-filter-new", {}, {"gym_env_vectorize_mode": "sync", "log_gradients": True}),
        ("ppo-filter-new", {"lr_schedule": [[0, 0.1], [9, 0.2]]}, {"lr_schedule": None}),
        ("ppo-filter-new", {"num_env_runners": 2}, {"create_env_on_local_worker": True}),
        ("ppo-filter-new", {"use_worker_filter_stats": False}, {"merge_env_runner_states": False}),
        (
            "ppo-filter-new",
            {"update_worker_filter_stats": False},
            {"broadcast_env_runner_states": False},
        ),
        ("ppo-filter", {"num_env_runners": 2}, {"create_local_env_runner": False}),
        ("ppo-filter", {"use_kl_loss": False}, {"use_kl_loss": True}),
        ("ppo-filter", {"use_kl_loss": False, "kl_coeff": 0.0}, {"use_kl_loss": False}),
        ("impala-new", {}, {"use_env_runner_state_server": False}),
    ],
)
def test_settings_keep_their_effect(fixture, stored, expected):
    checkpoint = migrated(opened(f"2.40.0/{fixture}", **stored))
    assert {key: everywhere(checkpoint, key) for key in expected} == expected


@pytest.mark.parametrize("key", ["env_task_fn", "logger_config"])
def test_a_removed_setting_in_use_is_a_named_loss(key):
    checkpoint = opened("2.40.0/ppo-filter", **{key: Global("mine", "function")})
    assert obstacles(checkpoint)[key].kind is Kind.LOSS


def test_a_logger_creator_goes_with_no_loss_since_loading_never_called_it():
    checkpoint = opened("2.40.0/ppo-filter", logger_creator=Global("mine", "function"))
    assert not obstacles(checkpoint)
    assert "logger_creator" not in migrated(checkpoint).config


def test_an_lstm_fed_its_previous_action_gets_a_plain_size():
    checkpoint = opened("2.40.0/ppo-filter")
    for config in checkpoint.configs:
        config["model"].update(use_lstm=True, lstm_use_prev_action=True)
    space = migrated(checkpoint).config["policies"]["default_policy"][2]
    assert type(space.state["n"]) is int
    assert space.state["n"] == 2
    assert not plan(checkpoint, Options(to="2.61")).edits


# msgpack


def test_msgpack_that_ray_cannot_read_becomes_pickle():
    before = module_of(opened("2.40.0/ppo-msgpack")).weights
    checkpoint = migrated("2.40.0/ppo-msgpack", "2.41")
    assert not files(checkpoint, "*.msgpck")
    assert checkpoint["rllib_checkpoint.json"]["format"] == "cloudpickle"
    after = module_of(checkpoint).weights
    assert all(after[name].flat() == array.flat() for name, array in before.items())
    state = checkpoint["algorithm_state.pkl"]
    assert state["counters"].path == "collections.defaultdict"
    assert state["worker"]["policy_mapping_fn"].name.endswith("DEFAULT_POLICY_MAPPING_FN")
    assert connectors(checkpoint)[0]["StateBufferConnector"] is None


def test_msgpack_that_ray_can_read_stays():
    untrained = opened("2.40.0/ppo-msgpack")
    untrained[module_of(untrained).file]["_optimizer_variables"][0]["state"].clear()
    assert "algorithm_state.msgpck" in migrated(untrained, "2.41")
    new_stack = migrated("2.41.0/ppo-msgpack-new")
    assert new_stack.state_file("algorithm_state") == "algorithm_state.msgpack"
    assert metrics(new_stack)[f"env_runners--{SAMPLED}"]["lifetime_sum"] == 128
