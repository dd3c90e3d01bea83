"""Ray 1.13 up to 2.5, on checkpoints that real Ray wrote. Rare cases are edits of those."""

import json
from dataclasses import replace

import numpy as np
import pytest
from conftest import FIXTURES
from raw import algorithm_state, files, imported, state_in
from test_verify import planted

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.serialized_spaces import serialize_space
from rlckpt.agent.spaces import read_space
from rlckpt.commands.verify import Verifier
from rlckpt.formats.arrays import as_array, make_array
from rlckpt.formats.graph import Call, Fold, Global, attributes, dig, mapping, walk
from rlckpt.formats.npy import decode_array
from rlckpt.formats.pickle_reader import glimpse
from rlckpt.formats.pickle_writer import dumps
from rlckpt.formats.values import name_of, same
from rlckpt.upgrade.needs import needs
from rlckpt.upgrade.plan import Options, plan
from rlckpt.upgrade.source import identify

STATE = "algorithm_state.pkl"
UNFILTERED = {"observation_filter": "NoFilter"}
POLICY = "policies/default_policy/policy_state.pkl"
TRIAL = "checkpoint_000002"


def opened(fixture, settings=None):
    checkpoint = Checkpoint.open(FIXTURES / fixture)
    for config in checkpoint.configs:
        if config.complete:
            config.update(settings or {})
    return checkpoint


def obstacles(checkpoint, to="2.5", **options):
    findings = plan(checkpoint, Options(to=to, **options)).findings
    return {each.name: each for each in findings if each.blocks}


def migrated(source, settings=None, to="2.5", **options):
    checkpoint = opened(source, settings) if isinstance(source, str) else source
    assert obstacles(checkpoint, to, **options) == {}
    return checkpoint


def everywhere(checkpoint, key):
    """The one value that all complete copies of the config have."""
    first, *others = (config[key] for config in checkpoint.configs if config.complete)
    assert all(same(first, other) for other in others)
    return first


def numbers(stored):
    return (decode_array(stored) if isinstance(stored, str) else as_array(stored)).flat()


def old_worker(checkpoint):
    return checkpoint["checkpoint-2"]["worker"].value


def without(copy_of, fixture, *patterns):
    trial = copy_of(fixture)
    for pattern in patterns:
        for file in trial.glob(pattern):
            file.unlink()
    return trial


def batches(checkpoint):
    state = algorithm_state(checkpoint)
    return dig(state, "local_replay_buffer", "replay_buffers", "default_policy", "_storage")


# The single file


@pytest.mark.parametrize("source", ["1.13.0", "2.0.0"])
@pytest.mark.parametrize("native", ["2.2.0", "2.3.0", "2.4.0", "2.5.1"])
def test_a_single_file_takes_the_form_of_a_native_checkpoint(source, native):
    ours, rays = migrated(f"{source}/ppo-filter", to=native), opened(f"{native}/ppo-filter")
    assert set(ours.files) == set(rays.files)
    assert ours[STATE].keys() == rays[STATE].keys()
    assert ours[STATE]["worker"].keys() == rays[STATE]["worker"].keys()
    assert same(ours[STATE]["algorithm_class"], rays[STATE]["algorithm_class"])
    assert ours.config.owner.path == rays.config.owner.path
    assert ours.config.entries.keys() == rays.config.entries.keys()
    assert ours["rllib_checkpoint.json"].keys() == rays["rllib_checkpoint.json"].keys()
    spec, native_spec = (each[POLICY]["policy_spec"] for each in (ours, rays))
    assert spec["policy_class"].name == native_spec["policy_class"] == "PPOTorchPolicy"
    assert set(native_spec["config"]) - set(spec["config"]) <= {"policies", "__policy_id"}


@pytest.mark.parametrize("source", ["1.13.0/ppo-filter", "2.0.0/ppo-filter"])
def test_weights_optimizer_filter_and_counters_survive_the_split(source, tmp_path):
    before = old_worker(opened(source))
    output = rlckpt.migrate(FIXTURES / source, to="2.5", output=tmp_path / "out").output
    after = Checkpoint.open(output)
    policy = before["state"]["default_policy"]
    assert same(after[POLICY]["weights"], policy["weights"])
    moments = (dig(each, "_optimizer_variables", 0, "state") for each in (after[POLICY], policy))
    assert same(*moments)
    old = dig(before, "filters", "default_policy", "rs")
    new = dig(after[STATE], "worker", "filters", "default_policy", "running_stats")
    assert dig(new, "num_pushes") == dig(old, "_n") > 100
    assert numbers(dig(new, "mean_array")) == numbers(dig(old, "_M"))
    assert numbers(dig(new, "std_array")) == numbers(dig(old, "_S"))
    assert after[STATE]["counters"].entries["num_env_steps_sampled"] == 128
    assert after[".tune_metadata"]["iteration"] == 2
    assert after[".tune_metadata"]["relative_checkpoint_path"] == "."


def test_the_files_of_a_split_share_nothing_that_a_later_rule_could_edit_twice():
    checkpoint = migrated("2.0.0/dqn-replay", to="2.1")
    state, spec = (
        {id(node) for node in walk(each) if isinstance(node, Call | Global | dict)}
        for each in (checkpoint[STATE], checkpoint[POLICY]["policy_spec"])
    )
    assert not state & spec


@pytest.mark.parametrize("stop", ["2.0", "2.1", "2.2", "2.3", "2.4"])
@pytest.mark.parametrize("fixture", ["1.13.0/dqn-replay", "1.13.0/ppo-multi-agent"])
def test_a_stop_on_the_way_changes_nothing(fixture, stop, tmp_path):
    halfway = rlckpt.migrate(FIXTURES / fixture, to=stop, output=tmp_path / "halfway").output
    resumed = migrated(Checkpoint.open(halfway), python="3.11")
    direct = migrated(fixture, python="3.11")
    assert [name for name in direct.parsed if not same(direct[name], resumed[name])] == []


def test_ray_2_1_finds_no_replay_mode_under_multiagent():
    checkpoint = migrated("2.0.0/dqn-replay", to="2.1")
    assert "replay_mode" not in everywhere(checkpoint, "multiagent")
    assert checkpoint.config["replay_buffer_config.replay_mode"] == "independent"


@pytest.mark.parametrize("fixture", ["1.13.0/dqn-replay", "2.0.0/dqn-replay"])
def test_a_dqn_policy_describes_its_model_as_a_native_one_does(fixture):
    for checkpoint in (migrated(fixture), opened("2.5.1/dqn")):
        assert checkpoint[POLICY]["policy_spec"]["config"]["model"]["no_final_linear"] is True


def test_ray_2_0_gets_the_single_file_that_its_restore_reads():
    checkpoint = migrated("1.13.0/ppo-filter", to="2.0")
    assert set(checkpoint.files) == {"checkpoint-2", ".tune_metadata", ".is_checkpoint"}
    assert checkpoint[".tune_metadata"]["relative_checkpoint_path"] == "checkpoint-2"
    spec = old_worker(checkpoint)["policy_specs"]["default_policy"]
    assert dig(spec, "policy_class").module == "ray.rllib.algorithms.ppo.ppo_torch_policy"
    assert not any(".agents." in path for path in imported(checkpoint))


@pytest.mark.parametrize("absent", [(), ("params.pkl",)])
@pytest.mark.parametrize("fixture", ["ppo-filter", "sac"])
def test_params_alone_give_the_same_settings_as_the_last_result(copy_of, fixture, absent):
    trial = without(copy_of, f"1.13.0/{fixture}", "*/*.tune_metadata", *absent)
    ours = migrated(Checkpoint.open(trial), from_release="1.13")
    whole = migrated(f"1.13.0/{fixture}")
    assert ours.config.keys() == whole.config.keys()
    # Ray works out the first two as it starts, and the rest only shape the buffer's arguments.
    derived = {"simple_optimizer", "rollout_fragment_length", "replay_buffer_config"}
    differing = {key for key in whole.config if not same(ours.config[key], whole.config[key])}
    assert differing <= derived
    assert Agent(ours).iteration == 2
    assert (
        ours[STATE]["counters"].entries["num_env_steps_sampled"] == ours[POLICY]["global_timestep"]
    )


def test_a_function_that_params_json_only_describes_blocks(copy_of):
    trial = without(copy_of, "1.13.0/ppo-multi-agent", "*/*.tune_metadata", "params.pkl")
    blocker = obstacles(Checkpoint.open(trial))["config"]
    assert "multiagent.policy_mapping_fn" in blocker.summary

    params = json.loads((trial / "params.json").read_text())
    params["multiagent"] |= {"policy_mapping_fn": "<class 'teams.pick'>"}
    params["multiagent"] |= {"policies_to_train": "{'scout'}"}
    (trial / "params.json").write_text(json.dumps(params))
    checkpoint = migrated(Checkpoint.open(trial))
    assert checkpoint.config["policy_mapping_fn"].path == "teams.pick"
    assert checkpoint.config["env"].path == "user_code.Team"
    assert set(checkpoint.config["policies"]) == {"guard", "scout"}
    assert checkpoint[STATE]["worker"]["is_policy_to_train"] == ["scout"]


def test_no_config_at_all_blocks(copy_of):
    trial = without(copy_of, "1.13.0/ppo-filter", "*/*.tune_metadata", "params.*")
    assert "params.pkl" in obstacles(Checkpoint.open(trial))["config"].hint


def test_a_file_from_before_policy_specs_blocks():
    checkpoint = opened("1.13.0/ppo-filter")
    del old_worker(checkpoint)["policy_specs"]
    assert "does not describe its policies" in obstacles(checkpoint)["config"].summary


def test_each_policy_gets_a_folder_and_its_own_overrides():
    checkpoint = opened("1.13.0/ppo-multi-agent", {"policies_to_train": ["scout"]})
    old_worker(checkpoint)["policy_specs"]["scout"].args[3].update(
        model={"fcnet_activation": "relu"}, timesteps_per_iteration=7
    )
    migrated(checkpoint)
    guard, scout = (
        checkpoint[f"policies/{name}/policy_state.pkl"]["policy_spec"]["config"]
        for name in ("guard", "scout")
    )
    assert (guard["model"]["fcnet_activation"], scout["model"]["fcnet_activation"]) == (
        "tanh",
        "relu",
    )
    assert scout["model"]["fcnet_hiddens"] == [8, 8]
    assert scout["min_sample_timesteps_per_iteration"] == 7
    assert checkpoint[STATE]["worker"]["is_policy_to_train"] == ["scout"]
    assert checkpoint.config["env"].path == "user_code.Team"


@pytest.mark.parametrize("name", ["../outside", "..", 3, ""])
def test_a_policy_id_that_is_no_folder_name_blocks(name):
    checkpoint = opened("2.0.0/ppo-filter")
    for held in map(old_worker(checkpoint).get, ("state", "policy_specs")):
        held[name] = held.pop("default_policy")
    assert "policy-id" in obstacles(checkpoint)
    assert not files(checkpoint, "policies/*")


def test_a_second_single_file_in_the_folder_blocks(copy_of):
    trial = copy_of("2.0.0/ppo-filter")
    (trial / TRIAL / "checkpoint-2.bak").touch()
    assert list(obstacles(Checkpoint.open(trial))) == ["stray-checkpoint"]


def test_an_agent_of_no_known_algorithm_blocks():
    checkpoint = opened("2.0.0/ppo-filter")
    unknown = replace(identify(checkpoint), algorithm=None)
    findings = plan(checkpoint, Options(to="2.5"), unknown).findings
    assert [each.name for each in findings if each.blocks] == ["unknown-algorithm"]


@pytest.mark.parametrize(
    ("env", "own"),
    [("CartPole-v1", False), ("ALE/Pong-v5", False), ("my_maze", True), ("LunarRover-v0", True)],
)
def test_the_users_own_environment_is_needed_and_gets_a_note_on_gymnasium(env, own):
    checkpoint = opened("2.2.0/ppo-filter", {"env": env})
    assert [need.name for need in needs(Agent(checkpoint)) if need.registered] == [env] * own
    findings = plan(checkpoint, Options(to="2.3")).findings
    assert ("gym-api" in [each.name for each in findings]) is own


def test_a_space_that_ray_cannot_serialize_blocks():
    checkpoint = opened("2.0.0/ppo-filter")
    spec = old_worker(checkpoint)["policy_specs"]["default_policy"]
    attributes(spec)["action_space"] = Call.instance("mine.Board", {"cells": 9})
    assert "Board" in obstacles(checkpoint)["layout"].summary


def test_spaces_are_serialized_as_ray_does():
    spec = old_worker(opened("2.0.0/ppo-mixed"))["policy_specs"]["default_policy"]
    native = opened("2.2.0/ppo-mixed")[POLICY]["policy_spec"]
    for key in ("observation_space", "action_space"):
        assert str(read_space(serialize_space(dig(spec, key)))) == str(read_space(native[key]))
    ours, rays = serialize_space(dig(spec, "observation_space")), native["observation_space"]
    assert ours["space"].keys() == rays["space"].keys()
    bounds = (numbers(each["space"]["spaces"][0]["high"]) for each in (ours, rays))
    assert same(*bounds)
    flat = dig(spec, "observation_space", "spaces", 0)
    attributes(flat)["original_space"] = dig(spec, "action_space")
    assert serialize_space(flat)["original_space"] == native["action_space"]["space"]


def test_an_execution_plans_counters_go_on():
    checkpoint = migrated("1.13.0/impala")
    planned = opened("1.13.0/impala")["checkpoint-2"]["train_exec_impl"]["counters"]
    counters = checkpoint[STATE]["counters"].entries
    assert counters["num_env_steps_sampled"] == planned["num_steps_sampled"] > 0
    assert counters["num_agent_steps_trained"] > 0
    assert "train_exec_impl" not in checkpoint[STATE]
    assert everywhere(checkpoint, "_disable_execution_plan_api") is True
    assert name_of(checkpoint[POLICY]["policy_spec"]["policy_class"]).endswith("ImpalaTorchPolicy")


# Settings


@pytest.mark.parametrize(
    ("fixture", "old", "new"),
    [
        ("1.13.0/sac", {"min_iter_time_s": 7}, {"min_time_s_per_iteration": 7}),
        ("1.13.0/sac", {"timesteps_per_iteration": 9}, {"min_sample_timesteps_per_iteration": 9}),
        ("1.13.0/sac", {"evaluation_interval": 0}, {"evaluation_interval": None}),
        ("1.13.0/sac", {"learning_starts": 77}, {"num_steps_sampled_before_learning_starts": 77}),
        ("1.13.0/sac", {"buffer_size": 55}, {"replay_buffer_config.capacity": 55}),
        ("1.13.0/sac", {"Q_model.fcnet_hiddens": [5]}, {"q_model_config.fcnet_hiddens": [5]}),
        ("1.13.0/sac", {"n_step": 9}, {"rollout_fragment_length": 9}),
        ("1.13.0/sac", {}, {"metrics_episode_collection_timeout_s": 180}),
        ("1.13.0/dqn-replay", {"train_batch_size": 64}, {"train_batch_size": 16}),
        ("1.13.0/impala", {}, {"vtrace_drop_last_ts": True}),
        (
            "1.13.0/impala",
            {"max_sample_requests_in_flight_per_worker": 5},
            {"max_requests_in_flight_per_sampler_worker": 5},
        ),
        ("2.0.0/dqn-replay", {}, {"num_steps_sampled_before_learning_starts": 24}),
        ("2.0.0/ppo-filter", {"framework_str": "tfe"}, {"framework_str": "tf2"}),
        ("2.0.0/ppo-filter", {"rollout_fragment_length": 50}, {"rollout_fragment_length": "auto"}),
        ("2.0.0/ppo-filter", {"rollout_fragment_length": 33}, {"rollout_fragment_length": 33}),
        ("2.2.0/ppo-filter", {}, {"enable_connectors": False}),
        ("2.2.0/ppo-policy", {}, {"enable_connectors": False}),
        ("2.2.0/ppo-filter", {"framework_str": "tf"}, {"framework_str": "tf"}),
        ("2.3.0/ppo-filter", {}, {"enable_connectors": True}),
        ("2.3.0/ppo-filter", {"num_trainer_workers": 3}, {"num_learner_workers": 3}),
    ],
)
def test_a_setting_keeps_its_meaning(fixture, old, new):
    checkpoint = migrated(fixture, old)
    assert {key: everywhere(checkpoint, key) for key in new} == new


@pytest.mark.parametrize(
    ("prioritized", "kind"),
    [(True, "MultiAgentPrioritizedReplayBuffer"), (False, "MultiAgentReplayBuffer")],
)
def test_the_flag_for_prioritized_replay_becomes_a_class(prioritized, kind):
    checkpoint = migrated("1.13.0/sac", {"prioritized_replay": prioritized})
    assert everywhere(checkpoint, "replay_buffer_config.type").name == kind
    assert checkpoint.config["prioritized_replay"] == -1
    assert "replay_batch_size" not in checkpoint.config["replay_buffer_config"]


@pytest.mark.parametrize(
    ("fixture", "settings", "name"),
    [
        ("1.13.0/ppo-filter", {"record_env": True}, "record_env"),
        ("2.2.0/ppo-filter", {"horizon": 100}, "horizon"),
        ("2.2.0/ppo-filter", {"no_done_at_end": True}, "no_done_at_end"),
    ],
)
def test_a_setting_that_is_gone_is_a_loss_by_its_name(fixture, settings, name):
    assert list(obstacles(opened(fixture, settings))) == [name]
    assert migrated(fixture, settings, accept=[name]).config.get(name, -1) == -1


@pytest.mark.parametrize(
    ("fixture", "settings", "name"),
    [
        (
            "2.2.0/ppo-filter",
            {"framework_str": "tf", "model._use_default_native_models": True},
            "native-keras-model",
        ),
        ("2.3.0/ppo-filter", {"model.custom_preprocessor": "mine"}, "custom-preprocessor"),
        ("2.3.0/ppo-filter", {"_enable_rl_module_api": True}, "early-rl-module"),
        ("2.4.0/ppo-filter", {"_enable_rl_module_api": True}, "early-rl-module"),
    ],
)
def test_what_ray_removed_blocks(fixture, settings, name):
    assert list(obstacles(opened(fixture, settings), accept=[name])) == [name]


def test_evaluation_config_keeps_only_the_overrides():
    assert everywhere(migrated("1.13.0/dqn-replay"), "evaluation_config") == {"explore": False}
    assert everywhere(migrated("2.0.0/dqn-replay"), "evaluation_config") == {"explore": False}


def test_estimators_get_their_types_back_or_are_a_loss():
    def offline(methods):
        return {"input_": "data.json", "off_policy_estimation_methods": methods}

    checkpoint = migrated("2.2.0/ppo-filter", offline({"wis": {"epsilon_greedy": 0.1}}))
    method = checkpoint.config["off_policy_estimation_methods.wis"]
    assert (method["type"].name, method["epsilon_greedy"]) == ("WeightedImportanceSampling", 0.1)
    assert "off_policy_estimation_methods" in obstacles(
        opened("2.2.0/ppo-filter", offline({"mine": {}}))
    )
    online = migrated("2.2.0/ppo-filter", {"off_policy_estimation_methods": {"is": {}}})
    assert everywhere(online, "off_policy_estimation_methods") == {}


def test_a_config_of_rays_own_dict_class_becomes_a_plain_one():
    checkpoint = opened("2.3.0/ppo-filter")
    spec = checkpoint[POLICY]["policy_spec"]
    kind = Global("ray.rllib.algorithms.ppo.ppo", "_deprecated_default_config")
    spec["config"] = Call(kind, new=True, entries=spec["config"])
    assert migrated(checkpoint)[POLICY]["policy_spec"]["config"]["gamma"] == 0.95


def test_policies_are_listed_once_and_the_default_mapping_has_its_name():
    config = migrated("2.3.0/ppo-filter")[POLICY]["policy_spec"]["config"]
    assert "policies" not in config
    assert list(config["multiagent"]["policies"]) == ["default_policy"]
    mapping_function = everywhere(migrated("2.0.0/ppo-filter"), "policy_mapping_fn")
    assert mapping_function.name == "AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN"


def test_multi_callbacks_become_a_call_that_combines_the_same_classes():
    classes = [Global("mine", "First"), Global("mine", "Second")]
    stored = Call.instance(
        "ray.rllib.algorithms.callbacks.MultiCallbacks",
        {"_callback_class_list": classes, "_callback_list": []},
    )
    combined = migrated("2.3.0/ppo-filter", {"callbacks_class": stored}).config["callbacks_class"]
    assert combined.path == "ray.rllib.algorithms.callbacks.make_multi_callbacks"
    assert (combined.args, combined.new, combined.state) == ((classes,), False, None)


# State


@pytest.mark.parametrize("fixture", ["1.13.0/dqn-replay", "2.0.0/dqn-replay"])
def test_replayed_steps_have_the_columns_of_new_ones(fixture):
    dones = [numbers(batch.entries["dones"]) for batch in batches(opened(fixture))]
    stored = batches(migrated(fixture))
    assert [numbers(batch.entries["terminateds"]) for batch in stored] == dones
    assert [True] in dones
    for batch in stored:
        assert batch.entries.keys() == {
            *("obs", "new_obs", "actions", "rewards", "terminateds", "truncateds", "infos"),
            *("eps_id", "unroll_id", "agent_index", "t", "weights"),
        }
        assert numbers(batch.entries["truncateds"]) == [False]
        assert "num_grad_updates" in attributes(batch)


def test_every_step_of_a_long_buffer_is_converted(copy_of, tmp_path):
    trial = long_buffer(copy_of("2.0.0/dqn-replay"), lambda index, batch: None)
    assert isinstance(batches(Checkpoint.open(trial))[-1], Fold)
    output = rlckpt.migrate(trial, to="2.5", output=tmp_path / "out").output
    written = batches(Checkpoint.open(output))
    assert [type(held) for held in written[1000:]] == [Fold, Fold]
    converted = [*written[:1000], *glimpse(written[1000]), *glimpse(written[1001])]
    assert ["terminateds" in batch.entries for batch in converted] == [True] * 2560


def long_buffer(trial, edit):
    checkpoint = Checkpoint.open(trial)
    stored = batches(checkpoint)
    stored[:] = [replace(batch, entries=dict(batch.entries)) for batch in stored * 40]
    for index, batch in enumerate(stored):
        edit(index, batch)
    (trial / TRIAL / "checkpoint-2").write_bytes(dumps(checkpoint["checkpoint-2"]))
    return trial


def test_later_rules_reach_every_step_of_a_long_buffer(copy_of, tmp_path):
    path = Global("pathlib", "WindowsPath")
    trial = long_buffer(
        copy_of("2.0.0/dqn-replay"), lambda _, batch: batch.entries.update(log=Call(path, ("a",)))
    )
    output = rlckpt.migrate(trial, to="2.5", output=tmp_path / "out").output
    assert b"WindowsPath" not in (output / "algorithm_state.pkl").read_bytes()


def test_a_damaged_late_step_names_its_file(copy_of, tmp_path):
    def damage(index, batch):
        if index == 2000:
            batch.entries["dones"] = None

    trial = long_buffer(copy_of("2.0.0/dqn-replay"), damage)
    with pytest.raises(rlckpt.RlckptError, match=r"algorithm_state\.pkl .* a late item"):
        rlckpt.migrate(trial, to="2.5", output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("to", "restart"), [("2.0", True), ("2.1", False)])
def test_only_ray_2_0_restarts_the_counters_of_an_execution_plan(to, restart):
    checkpoint = opened("1.13.0/sac")
    checkpoint["checkpoint-2"]["train_exec_impl"] = {"counters": {"num_steps_sampled": 64}}
    findings = plan(checkpoint, Options(to=to)).findings
    assert [each.name for each in findings if each.blocks] == ["step-count"] * restart


def add_guard_later(checkpoint):
    """As `add_policy` leaves it: in the worker's state, but in none of the configs."""
    last_result = Agent(checkpoint).tune_metadata["last_result"]
    for config in (checkpoint["params.pkl"], last_result["config"]):
        config["multiagent"]["policies"] = {"scout": (None, None, None, {})}


def test_a_policy_that_was_added_later_stays_frozen():
    checkpoint = opened("1.13.0/ppo-multi-agent")
    add_guard_later(checkpoint)
    assert migrated(checkpoint)[STATE]["worker"]["is_policy_to_train"] == ["scout"]
    assert migrated("1.13.0/ppo-multi-agent")[STATE]["worker"]["is_policy_to_train"] is None


@pytest.mark.ray
@pytest.mark.matrix
def test_verify_sees_the_stored_state_of_a_policy_that_was_added_later(copy_of, tmp_path):
    original = planted(copy_of("1.13.0/ppo-multi-agent"), add_guard_later)
    output = rlckpt.migrate(original, to="2.61", output=tmp_path / "out").output
    with Verifier(imports=[str(FIXTURES / "user_code.py")], trust=True) as verifier:
        report = verifier.verify(output, against=original, level="act")
    assert report["act"].status == "passed", report.steps


def weights(checkpoint):
    (policy,) = Agent(checkpoint).policies
    return {name: array.flat() for name, array in policy.weights.items()}


@pytest.mark.parametrize(
    ("fixture", "to", "kept"),
    [
        ("1.13.0/dqn-tf-graph", "2.0", 14),
        ("1.13.0/dqn-tf-graph", "2.61", 14),
        ("2.0.0/sac-tf-graph", "2.1", 25),
    ],
)
def test_tensorflow_weights_leave_out_the_target_network(fixture, to, kept, tmp_path):
    before = list(weights(opened(fixture)).items())
    output = rlckpt.migrate(FIXTURES / fixture, to=to, output=tmp_path / "out").output
    assert len(before) == 2 * kept
    assert list(weights(Checkpoint.open(output)).items()) == before[:kept]


def test_variables_that_a_model_shares_with_its_target_all_stay():
    checkpoint = opened("1.13.0/dqn-tf-graph")
    stored = mapping(Agent(checkpoint).policies[0].stored_weights)
    for name in list(stored)[14:]:
        del stored[name]
    assert len(weights(migrated(checkpoint))) == 14


def test_input_branches_that_ray_2_0_never_saved_block():
    assert list(obstacles(opened("2.0.0/ppo-mixed"))) == ["unsaved-weights"]


def test_input_branches_get_both_names_and_keep_their_own_moments():
    before = opened("2.2.0/ppo-mixed")[POLICY]
    after = migrated("2.2.0/ppo-mixed")[POLICY]
    names = list(before["weights"])
    groups = {"cnn_2.": "cnns.2.", "one_hot_1.": "one_hot.1.", "flatten_0.": "flatten.0."}
    order = [name for prefix in groups for name in names if name.startswith(prefix)]
    assert len(after["weights"]) == len(names) + len(order)
    for name in order:
        branch, _, rest = name.partition(".")
        assert same(after["weights"][groups[f"{branch}."] + rest], before["weights"][name])
    order += [name for name in names if name not in order]
    assert order != names
    old, new = (each["_optimizer_variables"][0]["state"] for each in (before, after))
    assert same({order[slot]: new[slot] for slot in new}, {names[slot]: old[slot] for slot in old})


def test_an_optimizer_whose_parameters_are_unclear_is_a_loss():
    checkpoint = opened("2.2.0/ppo-mixed")
    checkpoint[POLICY]["_optimizer_variables"][0]["param_groups"][0]["params"].pop()
    assert list(obstacles(checkpoint)) == ["optimizer-order"]


def test_a_custom_model_keeps_the_names_of_its_weights():
    checkpoint = migrated("2.2.0/ppo-mixed", {"model.custom_model": "mine"})
    assert list(checkpoint[POLICY]["weights"]) == list(opened("2.2.0/ppo-mixed")[POLICY]["weights"])


@pytest.mark.ray
def test_ray_2_61_loads_and_trains_what_ray_1_13_saved(tmp_path):
    with Verifier(imports=[str(FIXTURES / "user_code.py")], trust=True, timeout=120) as verifier:
        for name in ("ppo-filter", "ppo-multi-agent", "dqn-replay"):
            source, output = FIXTURES / "1.13.0" / name, tmp_path / name
            rlckpt.migrate(source, to="2.61", python="3.11", output=output)
            steps = {step.name: step for step in verifier.verify(output).steps}
            proved = [steps[each] for each in ("config", "load", "train")]
            assert [step.summary for step in proved if step.status != "passed"] == []


def test_sac_goes_on_ignoring_the_model_settings():
    networks = {key: {"fcnet_hiddens": [8]} for key in ("policy_model_config", "q_model_config")}
    checkpoint = opened("2.3.0/ppo-filter", {"model.no_final_linear": True, **networks})
    source = replace(identify(checkpoint), algorithm="SAC")
    plan(checkpoint, Options(to="2.4"), source)
    for key in networks:
        assert everywhere(checkpoint, f"{key}.no_final_linear") is False
        assert everywhere(checkpoint, f"{key}.fcnet_hiddens") == [8]


@pytest.mark.parametrize(
    ("settings", "wrapped"),
    [
        ({"env": "ALE/Pong-v5"}, True),
        ({"env": "ALE/Pong-ram-v5"}, False),
        ({"env": "ALE/Pong-v5", "env_config": {"obs_type": "ram"}}, False),
    ],
)
def test_only_atari_pictures_go_without_a_preprocessor(settings, wrapped):
    checkpoint = migrated("2.2.0/ppo-filter", settings | UNFILTERED, to="2.40")
    _, connectors = state_in(checkpoint, "policies/default_policy/policy_state")[
        "connector_configs"
    ]["agent"]
    assert ("ObsPreprocessorConnector" not in dict(connectors)) == wrapped


@pytest.mark.parametrize(
    ("old", "given", "new", "options"),
    [
        ("PongNoFrameskip-v4", {}, "ALE/Pong-v5", (1, 0.0, False)),
        ("SpaceInvadersDeterministic-v0", {}, "ALE/SpaceInvaders-v5", (3, 0.25, False)),
        ("PongNoFrameskip-v0", {"full_action_space": True}, "ALE/Pong-v5", (1, 0.25, True)),
        ("ALE/Pong-v5", {"frameskip": 1}, "ALE/Pong-v5", ((1, 2),)),
        ("Pong-ramNoFrameskip-v4", {}, "Pong-ramNoFrameskip-v4", ()),
    ],
)
def test_an_atari_game_keeps_its_wrappers_and_its_pace(old, given, new, options):
    checkpoint = migrated("2.2.0/ppo-filter", {"env": old, "env_config": given})
    keys = ("frameskip", "repeat_action_probability", "full_action_space")
    assert everywhere(checkpoint, "env") == new
    assert everywhere(checkpoint, "env_config") == dict(zip(keys, options, strict=False))


def test_a_policys_own_filter_stays_ignored():
    checkpoint = opened("1.13.0/ppo-multi-agent")
    specs = old_worker(checkpoint)["policy_specs"]
    specs["scout"].args[3]["observation_filter"] = "MeanStdFilter"
    configs = migrated(checkpoint, to="2.40").configs
    assert {config.effective("observation_filter") for config in configs} == {"NoFilter"}


def test_connectors_clip_and_rescale_as_the_sampler_did_for_all_policies():
    checkpoint = opened("2.2.0/ppo-filter", UNFILTERED)
    for config in checkpoint.configs:
        if config.file == POLICY:
            config.update(clip_rewards=True, normalize_actions=False)
    stored = migrated(checkpoint, to="2.40")[POLICY]["connector_configs"]
    assert "ClipRewardAgentConnector" not in dict(stored["agent"][1])
    assert "NormalizeActionsConnector" in dict(stored["action"][1])


@pytest.mark.parametrize(
    ("source", "to", "lost"),
    [("2.2.0", "2.38", []), ("2.2.0", "2.39", ["attention-history"]), ("2.4.0", "2.39", [])],
)
def test_forced_connectors_delay_what_an_attention_network_sees(source, to, lost):
    settings = {"model.use_attention": True, "model.attention_use_n_prev_rewards": 2}
    assert list(obstacles(opened(f"{source}/ppo-filter", settings | UNFILTERED), to)) == lost


@pytest.mark.parametrize(
    ("to", "clip", "lost"),
    [("2.38", True, []), ("2.39", None, []), ("2.39", 0.5, ["previous-reward"])],
)
def test_forced_connectors_clip_the_reward_that_an_lstm_reads(to, clip, lost):
    settings = {"model.lstm_use_prev_reward": True, "clip_rewards": clip}
    assert list(obstacles(opened("2.2.0/ppo-filter", settings | UNFILTERED), to)) == lost


def test_ppo_without_a_kl_coefficient_still_skips_the_divergence():
    checkpoint = migrated("2.4.0/ppo-filter", {"kl_coeff": 0.0}, to="2.58")
    assert everywhere(checkpoint, "use_kl_loss") is False


def with_swish(settings=None):
    """As Ray 2.4 stores it: a slope after each hidden layer's bias, with moments of its own."""
    checkpoint = opened("2.4.0/ppo-filter", {"model.fcnet_activation": "swish", **(settings or {})})
    state, weights = checkpoint[POLICY], {}
    optimizer = state["_optimizer_variables"][0]
    moments = {name: optimizer["state"][slot] for slot, name in enumerate(state["weights"])}
    for name, array in state["weights"].items():
        weights[name] = array
        if name.startswith(("_hidden_layers", "_value_branch_separate")) and "bias" in name:
            weights[name.replace("0.bias", "1._beta")] = make_array([len(weights) / 2], "<f4", ())
    state["weights"] = weights
    optimizer["param_groups"][0]["params"] = list(range(len(weights)))
    optimizer["state"] = {slot: moments.get(name, {}) for slot, name in enumerate(weights)}
    return checkpoint


def through_swish(checkpoint, stack, head):
    weights = {
        name: np.reshape(array.flat(), array.shape)
        for name, array in Agent(checkpoint).policies[0].weights.items()
    }
    signal = np.array([0.5, -1.0, 2.0, 0.3])
    for layer in (f"{stack}.0._model", f"{stack}.1._model"):
        signal = weights[f"{layer}.0.weight"] @ signal + weights[f"{layer}.0.bias"]
        signal = signal / (1 + np.exp(-weights.get(f"{layer}.1._beta", 1) * signal))
    return weights[f"{head}._model.0.weight"] @ signal


def test_the_learned_slope_of_swish_moves_into_the_weights():
    plain, before, after = opened("2.4.0/ppo-filter"), with_swish(), migrated(with_swish())
    assert list(after[POLICY]["weights"]) == list(plain[POLICY]["weights"])
    for path in (("_hidden_layers", "_logits"), ("_value_branch_separate", "_value_branch")):
        assert through_swish(before, *path) != pytest.approx(through_swish(plain, *path), rel=1e-2)
        assert through_swish(after, *path) == pytest.approx(through_swish(before, *path), rel=1e-4)
    assert same(*(each[POLICY]["_optimizer_variables"] for each in (after, migrated(plain))))


def test_swish_in_an_unknown_network_is_a_loss():
    assert list(obstacles(with_swish({"model.custom_model": "mine"}))) == ["swish"]
