"""Ray 2.23 to 2.39, on checkpoints that real Ray wrote. Rare cases are edits of those."""

import math
import zipfile

import pytest
from conftest import FIXTURES
from raw import algorithm_state, files, keywords, module_keywords, optimizers, rename_classes
from test_releases_2_40_to_2_61 import everywhere, migrated, numbers, obstacles, opened

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.layout import CONSTRUCTOR
from rlckpt.agent.space_objects import space_object
from rlckpt.agent.spaces import Space, read_space
from rlckpt.errors import RlckptError
from rlckpt.findings import Edit, Kind
from rlckpt.formats.arrays import as_array, make_array, payload, scalar
from rlckpt.formats.graph import Call, Global, attributes, dig, mapping
from rlckpt.formats.values import name_of, same
from rlckpt.releases import minors, resolve
from rlckpt.rules import MoveClass
from rlckpt.upgrade.plan import Options, plan
from rlckpt.upgrade.registry import migration_to

OLD = "2.22.0/ppo-filter"
HYBRID = "2.22.0/ppo-hybrid"
NEW = "2.22.0/ppo-new"
TEAM = "2.22.0/ppo-multi-agent-new"
APPO = "2.32.0/appo-new"
LSTM = "2.32.0/ppo-lstm-new"
MODULE = "2.32.0/ppo-module-new"
FILTER = "2.34.0/ppo-filter-new"
SAC = "2.37.0/sac-new"

POLICY = "policies/default_policy/policy_state.pkl"
PIPELINE = "env_runner/{}_connector/" + CONSTRUCTOR
OLD_MODULE = "learner/module_state/default_policy/"


def findings(checkpoint, to):
    return {each.name: each for each in plan(checkpoint, Options(to=to)).findings}


def with_model(fixture, **options):
    checkpoint = opened(fixture)
    for model in Agent(checkpoint).model_configs:
        model.update(options)
    return checkpoint


def as_algorithm(checkpoint, name):
    """Pass PPO's state off as another algorithm's, where no release could make a fixture of it."""
    path = f"ray.rllib.algorithms.{name.lower()}.{name.lower()}"
    names = {"PPO": f"{path}.{name}", "PPOConfig": f"{path}.{name}Config"}
    rename_classes(checkpoint, lambda node: names.get(node.name))
    return checkpoint


def saved_by(fixture, version, **settings):
    checkpoint = opened(fixture, **settings)
    for label in Agent(checkpoint).labels:
        label["ray_version"] = version
    return checkpoint


def weights(checkpoint):
    return {
        (policy.id, name): array.flat()
        for policy in Agent(checkpoint).policies
        for name, array in policy.weights.items()
    }


def model_of(checkpoint):
    return module_keywords(checkpoint, Agent(checkpoint).policies[0])["model_config"]


def pieces(checkpoint, pipeline):
    listed = keywords(checkpoint[PIPELINE.format(pipeline)])["connectors"]
    return {kind.name: options for kind, _, options in listed}


# Settings


def test_renamed_settings_keep_their_values():
    checkpoint = migrated(OLD, "2.39")
    kept = {
        "num_cpus_per_env_runner": 2,
        "num_env_runners": 0,
        "num_epochs": 2,
        "minibatch_size": 32,
        "restart_failed_env_runners": True,
        "enable_rl_module_and_learner": False,
        "enable_env_runner_and_connector_v2": False,
        "disable_env_checking": False,
    }
    assert {key: everywhere(checkpoint, key) for key in kept} == kept
    stale = ("num_cpus_per_worker", "num_workers", "num_sgd_iter", "recreate_failed_env_runners")
    assert not [key for key in stale for config in checkpoint.configs if key in config.entries]


@pytest.mark.parametrize(
    ("to", "spelling"), [("2.33", "num_cpus_per_worker"), ("2.34", "num_cpus_per_env_runner")]
)
def test_a_policy_finds_its_resources_under_the_name_that_it_reads(to, spelling):
    checkpoint = migrated(OLD, to)
    assert dig(checkpoint[POLICY], "policy_spec", "config", spelling) == 2
    assert checkpoint.config.entries["num_cpus_per_env_runner"] == 2


@pytest.mark.parametrize(
    ("source", "native"),
    [
        (OLD, "2.34.0/ppo-filter"),
        (TEAM, "2.37.0/ppo-multi-agent-new"),
        (FILTER, "2.39.0/ppo-filter-new"),
        (APPO, "2.39.0/appo-new"),
    ],
)
def test_every_config_has_the_keys_of_a_native_one(source, native):
    def keys(checkpoint):
        stored = reversed([config for config in checkpoint.configs if config.complete])
        return {config.file: set(config.entries) - {"class"} for config in stored}

    assert keys(migrated(source, native.partition("/")[0])) == keys(opened(native))


def test_the_minibatch_in_force_is_kept():
    size = {"mini_batch_size_per_learner": 16}
    assert everywhere(migrated(opened(NEW, **size), "2.38"), "minibatch_size") == 16
    assert everywhere(migrated(opened(OLD, **size), "2.38"), "minibatch_size") == 32


def test_the_record_has_the_minibatch_size_that_was_replaced():
    found = findings(opened(NEW, mini_batch_size_per_learner=16), "2.38")["minibatch_size"]
    assert found.edits == (Edit("settings", "minibatch_size", "32", "16"),)


@pytest.mark.parametrize(("dtype", "fails"), [("|u1", True), ("<i4", True), ("<f8", False)])
def test_observations_that_encoders_no_longer_convert_are_a_loss(dtype, fails):
    def observing():
        checkpoint = opened(FILTER)
        space = Agent(checkpoint).policies[0].stored_space("observation_space")
        attributes(space)["low"] = make_array([0] * 4, dtype)
        return checkpoint

    assert obstacles(observing(), "2.35") == {}
    assert ("observation-dtype" in obstacles(observing(), "2.36")) == fails


@pytest.mark.parametrize(
    ("own", "learned", "differs"),
    [
        ({}, {}, True),
        ({"vf_share_layers": False}, {}, False),
        ({"vf_share_layers": False}, {"fcnet_activation": "relu"}, True),
        ({"vf_share_layers": False}, {"conv_activation": "tanh"}, False),
    ],
)
def test_a_runner_that_had_another_network_than_the_learner_is_a_loss(own, learned, differs):
    def with_spec():
        checkpoint = with_model(FILTER, **learned)
        spec = "ray.rllib.core.rl_module.rl_module.SingleAgentRLModuleSpec"
        checkpoint.config["_rl_module_spec"] = Call.instance(spec, {"model_config_dict": dict(own)})
        return checkpoint

    assert obstacles(with_spec(), "2.52") == {}
    assert ("runner-network" in obstacles(with_spec(), "2.53")) == differs


@pytest.mark.parametrize(("stored", "expected"), [("auto", None), (16, 16)])
def test_impalas_minibatch_is_renamed(stored, expected):
    checkpoint = migrated(opened(APPO, _minibatch_size=stored), "2.38")
    assert everywhere(checkpoint, "minibatch_size") == expected


def test_the_old_stack_keeps_a_batch_that_it_took_from_the_learners_setting():
    checkpoint = opened(OLD, train_batch_size_per_learner=48, num_learner_workers=2)
    assert everywhere(migrated(checkpoint, "2.31"), "train_batch_size") == 96


def test_a_search_space_passes_through():
    space = Call.instance("ray.tune.search.sample.Categorical", {"categories": [16, 32]})
    checkpoint = opened(OLD, train_batch_size_per_learner=space, sgd_minibatch_size=space)
    migrated(checkpoint, "2.39")
    assert same(everywhere(checkpoint, "minibatch_size"), space)
    assert everywhere(checkpoint, "train_batch_size") == 64


def test_the_record_says_that_sacs_lr_is_unset_so_that_verify_expects_it():
    moved = findings(saved_by(SAC, "2.35.0", lr=0.02), "2.36")["lr"]
    assert Edit("settings", "lr", "0.02", "None") in moved.edits


def test_sac_keeps_its_learning_rate_and_batch():
    checkpoint = saved_by(SAC, "2.35.0", lr=0.02, train_batch_size_per_learner=999)
    migrated(checkpoint, "2.36")
    rates = [everywhere(checkpoint, key) for key in ("lr", "actor_lr", "critic_lr", "alpha_lr")]
    assert rates == [None, 0.02, 0.02, 0.02]
    assert everywhere(checkpoint, "train_batch_size_per_learner") is None
    assert everywhere(checkpoint, "train_batch_size") == 16


def test_appos_target_update_is_renamed():
    checkpoint = migrated(opened(APPO, target_update_frequency=7), "2.34")
    assert everywhere(checkpoint, "target_network_update_freq") == 7


def test_recording_cut_episodes_is_a_loss_only_where_episodes_were_recorded():
    old = migrated(opened(OLD, output="recorded"), "2.39")
    assert everywhere(old, "output_write_episodes") is False
    recording = opened("2.37.0/ppo-multi-agent-new", output="recorded")
    assert obstacles(recording, "2.39")["output_write_episodes"].kind is Kind.LOSS


def test_marwils_prelearner_gives_way_to_the_default():
    path = "ray.rllib.algorithms.marwil.marwil_offline_prelearner.MARWILOfflinePreLearner"
    checkpoint = saved_by("2.34.0/ppo-filter", "2.36.0", prelearner_class=Global.of(path))
    assert everywhere(migrated(checkpoint, "2.37"), "prelearner_class") is None


def test_the_algorithms_config_becomes_its_state():
    state = dig(migrated(TEAM, "2.38")[CONSTRUCTOR], "ctor_args_and_kwargs", 0, 0)
    assert name_of(state["class"]) == "ray.rllib.algorithms.ppo.ppo.PPOConfig"
    assert state["policies"] == {"guard": (None,) * 4, "scout": (None,) * 4}
    assert "_is_frozen" not in state


def test_the_old_stack_does_not_start_to_use_impalas_minibatch():
    checkpoint = opened(OLD, _minibatch_size=16, after_train_step=None, num_data_loader_buffers=-1)
    assert everywhere(migrated(checkpoint, "2.38"), "minibatch_size") == 32
    assert not {"_minibatch_size", "after_train_step", "num_data_loader_buffers"} & {
        key for config in checkpoint.configs for key in config
    }


@pytest.mark.parametrize("minor", ["2.31", "2.33", "2.35", "2.38"])
def test_moved_classes_arrive_where_the_release_has_them(minor):
    release = resolve(minor)
    before = max(each for each in minors() if each < release)
    moves = [rule for rule in migration_to(release) if isinstance(rule, MoveClass)]
    classes = [Global(*each) for each in sorted(before.classes)]
    named = [
        each for each in classes if any(f"{each.path}.".startswith(f"{m.name}.") for m in moves)
    ]
    assert len(named) == len(moves)
    former = [each.path for each in named]
    checkpoint = saved_by(OLD, str(before), env_config={"classes": named})
    # Ray 2.35 names MARWIL's torch learner, but only 2.36 ships it.
    migrated(checkpoint, "2.36" if minor == "2.35" else minor)
    assert not {each.path for each in everywhere(checkpoint, "env_config")["classes"]} & {*former}


# The tree of components


def test_the_tree_has_the_files_of_a_native_one():
    def files(checkpoint):
        return {name for name in checkpoint.files if name.count("_connector/") == 0}

    assert files(migrated(TEAM, "2.37")) == files(opened("2.37.0/ppo-multi-agent-new"))


def test_weights_spaces_and_progress_reach_the_tree():
    before, after = opened(TEAM), migrated(TEAM, "2.33")
    assert weights(after) == weights(before)
    for old, new in zip(Agent(before).policies, Agent(after).policies, strict=True):
        assert str(new.action_space) == str(old.action_space)
        bounds = (each.observation_space.array("high").flat() for each in (new, old))
        assert next(bounds) == next(bounds)
    assert Agent(after).iteration == 2
    assert after["env_runner/state.pkl"]["num_env_steps_sampled_lifetime"] == 128
    assert after["rllib_checkpoint.json"]["checkpoint_version"] == "2.0"


def test_optimizer_moments_are_the_bytes_that_torch_saved(tmp_path):
    name = "default_policy_default_optimizer"
    with zipfile.ZipFile(FIXTURES / NEW / f"learner/optimizer_state/{name}.pt") as archive:
        saved = sorted(archive.read(each) for each in archive.namelist() if "/data/" in each)
    written = Checkpoint.open(
        rlckpt.migrate(FIXTURES / NEW, to="2.33", output=tmp_path / "o").output
    )
    moments = optimizers(written)[name]["state"].values()
    assert sorted(payload(as_array(each).data) for one in moments for each in one.values()) == saved


def test_appos_target_networks_are_renamed_and_leave_the_optimizer():
    before, after = opened(APPO), migrated(APPO, "2.33")
    assert weights(after) == {
        (module, name.replace("old_", "_old_")): values
        for (module, name), values in weights(before).items()
    }
    optimizer = optimizers(after)["default_policy_default_optimizer"]
    trained = [name for _, name in weights(after) if not name.startswith("_old_")]
    assert optimizer["param_groups"][0]["params"] == list(range(len(trained)))


def test_a_module_for_inference_names_its_encoder_as_the_learners():
    def for_inference():
        checkpoint = with_model(MODULE, _inference_only=True)
        stored = mapping(checkpoint["module_state_dir/module_state.pt"])
        for name in list(stored):
            value = stored.pop(name)
            if not name.startswith(("vf.", "encoder.critic")):
                stored[name.replace("actor_encoder", "encoder")] = value
        return checkpoint

    before, after = for_inference(), migrated(for_inference(), "2.33")
    assert set(after.files) == {CONSTRUCTOR, "metadata.json", "module_state.pt"}
    assert weights(after) == {
        (module, name.replace("encoder.encoder.", "encoder.actor_encoder.")): values
        for (module, name), values in weights(before).items()
    }
    assert weights(after).keys() != weights(before).keys()
    assert dig(after[CONSTRUCTOR], "ctor_args_and_kwargs", 0, 0, "inference_only") is True


def test_a_hybrid_keeps_its_policies_and_its_learner_becomes_a_tree():
    checkpoint = opened(HYBRID)
    assert findings(checkpoint, "2.33")["learner-skipped"].kind is Kind.NOTE
    assert "learner/learner/rl_module/default_policy/module_state.pt" in checkpoint
    assert weights(checkpoint) == weights(opened(HYBRID))
    assert files(checkpoint, "learner/module_state/*") == []


def test_a_hybrid_policy_finds_its_spec():
    config = dig(migrated(HYBRID, "2.35")[POLICY], "policy_spec", "config")
    assert name_of(config["__multi_rl_module_spec"].func).endswith(".MultiRLModuleSpec")


def test_a_class_from_the_users_script_is_taken_from_the_config():
    skeleton = Global("ray.cloudpickle.cloudpickle", "_make_skeleton_class")
    own = Call(skeleton, (Global("builtins", "type"), "Own", (), {}, "0" * 32, None))
    spec = Call.instance(
        "ray.rllib.core.rl_module.rl_module.SingleAgentRLModuleSpec", {"module_class": own}
    )
    checkpoint = opened(NEW, _rl_module_spec=spec)
    described = checkpoint[OLD_MODULE + "rl_module_metadata.json"]["module_spec_dict"]
    described["module_class"] = "__main__.Own"
    plan(checkpoint, Options(to="2.33"))
    assert same(
        checkpoint[f"learner_group/learner/rl_module/default_policy/{CONSTRUCTOR}"]["class"], own
    )


def test_a_module_added_in_training_joins_the_config():
    config = migrated(opened(TEAM, policies={"scout"}), "2.33").config
    assert list(config["policies"]) == ["scout", "guard"]
    spec = dig(config["_rl_module_spec"], "module_specs", "guard")
    assert dig(spec, "model_config_dict", "fcnet_hiddens") == [8, 8]


def test_initial_weights_in_the_former_layout_are_not_loaded_again():
    path = "ray.rllib.core.rl_module.rl_module.SingleAgentRLModuleSpec"
    checkpoint = opened(NEW, _rl_module_spec=Call.instance(path, {"load_state_path": "pretrained"}))
    spec = everywhere(migrated(checkpoint, "2.33"), "_rl_module_spec")
    assert attributes(spec)["load_state_path"] is None


def test_connectors_that_were_never_saved_are_noted():
    checkpoint = opened(NEW, _env_to_module_connector=Global("user_code", "connectors"))
    assert findings(checkpoint, "2.33")["connector-state"].kind is Kind.NOTE
    assert PIPELINE.format("env_to_module") not in checkpoint
    assert PIPELINE.format("module_to_env") in checkpoint


def test_a_stored_replay_buffer_gets_its_index_and_then_is_a_loss():
    def with_buffer():
        checkpoint = opened(NEW)
        buffer = {"_tree_idx_to_sample_idx": [(0, 0), (5, 1), (2, 2)]}
        algorithm_state(checkpoint)["local_replay_buffer"] = buffer
        return checkpoint

    state = algorithm_state(migrated(with_buffer(), "2.31"))
    assert state["local_replay_buffer"]["_max_idx"] == 5
    assert obstacles(with_buffer(), "2.33")["replay-buffer"].kind is Kind.LOSS


def test_metrics_whose_window_changed_restart_and_counters_stay():
    stats = dig(algorithm_state(migrated(NEW, "2.24")), "metrics_logger", "stats")
    assert ("env_runners", "episode_return_max") not in stats
    assert ("env_runners", "episode_return_mean") in stats
    assert sum(map(scalar, stats["num_env_steps_sampled_lifetime",]["values"])) == 128


def test_what_the_tree_cannot_hold_is_blocked():
    tensorflow, headless, textual = opened(NEW), opened(NEW), opened(NEW)
    tensorflow.files[OLD_MODULE + "module_state_dir/module_state.index"] = tensorflow.sources[
        "algorithm_state.pkl"
    ]
    for name in files(headless, OLD_MODULE.replace("default_policy/", "rl_module_metadata.json")):
        del headless[name]
    described = textual[OLD_MODULE + "rl_module_metadata.json"]["module_spec_dict"]
    described["module_config"]["observation_space"] = {"space": "text"}
    with pytest.raises(RlckptError, match="lacks learner/module_state/rl_module_metadata"):
        obstacles(headless, "2.33")
    for checkpoint, cause in ((tensorflow, "TensorFlow"), (textual, "space")):
        assert cause in obstacles(checkpoint, "2.33")["component-tree"].summary


def test_nested_spaces_are_rebuilt_in_order():
    bounds = {"low": make_array([-math.inf, 0], "<f4"), "high": make_array([1, 1], "<f4")}
    pair = {0: Space("Discrete", {"n": 3, "start": 1}), 1: Space("MultiBinary", {"n": 2})}
    parts = {
        "z": Space("Box", bounds),
        "a": Space("Tuple", parts=pair),
        "m": Space("MultiDiscrete", {"nvec": make_array([2, 5], "<i8")}),
    }
    built = space_object(Space("Dict", parts=parts))
    assert str(read_space(built)) == (
        "Dict('z': Box(2), 'a': Tuple(Discrete(3), MultiBinary(2)), 'm': MultiDiscrete([2, 5]))"
    )
    assert numbers(dig(built, "spaces", "z", "bounded_below")).tolist() == [False, True]
    assert scalar(dig(built, "spaces", "a", "spaces", 0, "start")) == 1


# Model configs and specs


def test_the_model_config_reaches_the_config_and_the_module():
    checkpoint = migrated(with_model(FILTER, post_fcnet_hiddens=[4], encoder_latent_dim=6), "2.38")
    for model in (model_of(checkpoint), everywhere(checkpoint, "_model_config")):
        assert (model["fcnet_hiddens"], model["head_fcnet_hiddens"]) == ([8, 8, 6], [4])
        assert "post_fcnet_hiddens" not in model


def test_the_users_own_module_keeps_the_keys_that_it_may_read():
    checkpoint = with_model(FILTER, post_fcnet_hiddens=[4])
    checkpoint[f"learner_group/learner/rl_module/default_policy/{CONSTRUCTOR}"]["class"] = Global(
        "user_code", "Own"
    )
    model = everywhere(migrated(checkpoint, "2.38"), "_model_config")
    assert model["post_fcnet_hiddens"] == model["head_fcnet_hiddens"] == [4]
    assert model["fcnet_activation"] == "tanh"


def test_only_the_users_own_module_gets_advice_on_its_code():
    advice = {"compute_values", "module-init"}
    checkpoint = opened(NEW)
    described = checkpoint[OLD_MODULE + "rl_module_metadata.json"]["module_spec_dict"]
    described["module_class"] = "user_code.Own"
    assert advice <= findings(checkpoint, "2.38").keys()
    assert not advice & findings(opened(NEW), "2.38").keys()


def test_sequences_keep_the_length_that_training_used():
    before = opened(LSTM)
    assert (
        before.config["_model_config_dict.max_seq_len"],
        before.config["model.max_seq_len"],
    ) == (4, 20)
    assert model_of(migrated(before, "2.39"))["max_seq_len"] == 20


def test_a_continuous_policy_stays_unclipped():
    checkpoint = migrated(SAC, "2.38")
    assert model_of(checkpoint)["log_std_clip_param"] == math.inf
    stored = weights(checkpoint)
    assert stored["default_policy", "pi.log_std_clip_param_const"] == [math.inf]
    assert stored["default_policy", "target_qf.log_std_clip_param_const"] == [20]


def test_modules_have_the_arguments_and_heads_of_native_ones():
    checkpoint, native = migrated(TEAM, "2.39"), opened("2.39.0/ppo-multi-agent-new")
    heads = (
        [key for key in weights(each) if "encoder" not in key[1]] for each in (checkpoint, native)
    )
    assert sorted(next(heads)) == sorted(next(heads))
    for folder in ("", "scout/"):
        ours, theirs = (
            each["learner_group/learner/rl_module/" + folder + CONSTRUCTOR]
            for each in (checkpoint, native)
        )
        assert name_of(ours["class"]) == name_of(theirs["class"])
        assert ours["ctor_args_and_kwargs"][0] == ()
        assert keywords(ours).keys() == keywords(theirs).keys()
    ours, theirs = (
        keywords(each["learner_group/" + CONSTRUCTOR])["module_spec"]
        for each in (checkpoint, native)
    )
    assert attributes(ours).keys() == attributes(theirs).keys()
    assert dig(ours, "rl_module_specs", "scout", "model_config", "fcnet_hiddens") == [8, 8]


def test_of_the_two_forms_that_ray_2_38_stores_the_keywords_remain():
    checkpoint = saved_by("2.39.0/ppo-filter-new", "2.38.0")
    constructor = checkpoint[f"learner_group/learner/rl_module/default_policy/{CONSTRUCTOR}"]
    given = keywords(constructor)
    config = Call.instance("ray.rllib.core.rl_module.rl_module.RLModuleConfig", {})
    constructor["ctor_args_and_kwargs"] = ((config,), dict(given))
    migrated(checkpoint, "2.39")
    assert same(constructor["ctor_args_and_kwargs"], ((), given))


def test_a_pipeline_lists_its_pieces_as_a_native_one_does():
    for source, name in ((FILTER, "ppo-filter-new"), (TEAM, "ppo-multi-agent-new")):
        checkpoint, native = migrated(source, "2.39"), opened(f"2.39.0/{name}")
        for pipeline in ("env_to_module", "module_to_env"):
            assert list(pieces(checkpoint, pipeline)) == list(pieces(native, pipeline))
    assert pieces(checkpoint, "env_to_module")["BatchIndividualItems"] == {"multi_agent": True}


def test_the_order_and_options_of_two_pieces_follow_from_their_spaces():
    def box(width):
        return Space("Box", {side: make_array([0] * width, "<f4") for side in ("low", "high")})

    checkpoint = opened(FILTER)
    folder = "env_runner/env_to_module_connector/"
    observations, actions = checkpoint[folder + CONSTRUCTOR]["ctor_args_and_kwargs"][0]
    history = Space("Dict", parts={"prev_n_actions": box(6), "prev_n_rewards": box(2)})
    checkpoint[f"{folder}MeanStdFilter/{CONSTRUCTOR}"]["ctor_args_and_kwargs"] = (
        (space_object(history), actions),
        {},
    )
    path = "ray.rllib.connectors.env_to_module.prev_actions_prev_rewards.PrevActionsPrevRewards"
    checkpoint[f"{folder}PrevActionsPrevRewards/{CONSTRUCTOR}"] = {
        "class": Global.of(path),
        "ctor_args_and_kwargs": ((observations, actions), {}),
    }
    listed = pieces(migrated(checkpoint, "2.39"), "env_to_module")
    assert list(listed)[:2] == ["PrevActionsPrevRewards", "MeanStdFilter"]
    assert listed["PrevActionsPrevRewards"] == {"n_prev_actions": 3, "n_prev_rewards": 2}


def test_a_pipeline_with_an_unknown_piece_is_not_guessed():
    checkpoint = opened(FILTER)
    piece = checkpoint[f"env_runner/env_to_module_connector/MeanStdFilter/{CONSTRUCTOR}"]
    piece["class"] = Global("user_code", "Own")
    notes = [each.summary for each in plan(checkpoint, Options(to="2.39")).findings]
    assert "EnvToModulePipeline loads with the algorithm, but not on its own" in notes
    assert "connectors" not in mapping(keywords(checkpoint[PIPELINE.format("env_to_module")]))


# What Ray cannot run


@pytest.mark.parametrize(
    ("make", "last", "first", "name"),
    [
        (lambda: opened(HYBRID), "2.37", "2.38", "hybrid-stack"),
        (lambda: as_algorithm(opened(HYBRID), "APPO"), "2.30", "2.31", "hybrid-stack"),
        (lambda: as_algorithm(opened(HYBRID), "BC"), "2.34", "2.35", "hybrid-stack"),
        (lambda: as_algorithm(opened(NEW), "SAC"), "2.32", "2.33", "dqn-learner"),
        (lambda: as_algorithm(opened(FILTER), "BC"), "2.36", "2.35", "marwil-learner"),
        (lambda: as_algorithm(opened(OLD), "BC"), "2.34", "2.33", "old-stack-bc"),
        (lambda: opened(FILTER, framework_str="tf2"), "2.37", "2.38", "tensorflow-modules"),
        (
            lambda: as_algorithm(opened(FILTER, framework_str="tf2"), "BC"),
            "2.34",
            "2.35",
            "tensorflow-modules",
        ),
        (lambda: with_model(NEW, conv_use_layernorm=True), "2.23", "2.24", "conv_use_layernorm"),
        (lambda: with_model(FILTER, conv_use_layernorm=True), "2.37", "2.38", "conv_use_layernorm"),
        (lambda: with_model(FILTER, _time_major=True), "2.37", "2.38", "_time_major"),
    ],
)
def test_a_release_that_cannot_run_the_agent_blocks_and_its_neighbour_does_not(
    make, last, first, name
):
    assert obstacles(make(), first)[name].kind is Kind.BLOCKER
    assert name not in obstacles(make(), last)


def test_a_setting_of_minus_one_is_not_taken_for_unset():
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/dqn")
    assert checkpoint.config["v_min"] == -10
    checkpoint.config["v_min"] = -1
    plan(checkpoint, Options("2.38"))
    assert -1 < checkpoint.config["v_min"] < -0.999999
