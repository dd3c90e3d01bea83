"""Ray 2.6 to 2.22, on checkpoints that real Ray wrote. Rare cases are edits of those."""

from dataclasses import replace

import pytest
from raw import files
from test_releases_2_40_to_2_61 import POLICY, everywhere, migrated, obstacles, opened

from rlckpt.agent.agent import Agent
from rlckpt.findings import Kind
from rlckpt.formats.arrays import make_array
from rlckpt.formats.graph import Call, Global, dig, mapping
from rlckpt.formats.values import name_of, same
from rlckpt.releases import resolve
from rlckpt.rules import Platform, Step, run
from rlckpt.upgrade.plan import Options, plan
from rlckpt.upgrade.registry import migration_to

STATE = "algorithm_state.pkl"
SPEC = "ray.rllib.core.rl_module.rl_module.SingleAgentRLModuleSpec"
ENV_RUNNER = Global.of("ray.rllib.env.single_agent_env_runner.SingleAgentEnvRunner")
SCHEDULE = [[0, 0.1], [1000, 0.0]]


def notes(checkpoint, to):
    findings = plan(checkpoint, Options(to=to)).findings
    return {each.name: each.summary for each in findings if each.kind is Kind.NOTE}


def hop(checkpoint, before, after, algorithm, final=True):
    """One release's rules alone, for an algorithm that has no fixture of that age."""
    source = Platform(resolve(before), (3, 11))
    target = replace(source, release=resolve(after if final else "latest"))
    step = Step(source.release, resolve(after), source, target, algorithm)
    return {each.name: each for each in run(migration_to(step.after), Agent(checkpoint), step)}


def test_the_step_that_early_appo_stored_in_its_config_does_not_block():
    checkpoint = opened("2.5.1/appo")
    for config in checkpoint.configs:
        config["after_train_step"] = Global("ray.rllib.algorithms.appo.appo", "UpdateTargetAndKL")
    assert not plan(checkpoint, Options(to="2.9")).blocked
    assert [config["after_train_step"] for config in checkpoint.configs] == [None, None]


@pytest.mark.parametrize(
    ("source", "native"),
    [
        ("2.5.1/dqn", "2.9.0/dqn"),
        ("2.5.1/ppo-filter", "2.9.0/ppo-filter"),
        ("2.5.1/ppo-filter", "2.22.0/ppo-filter"),
        ("2.9.0/ppo-filter", "2.22.0/ppo-filter"),
        ("2.5.1/ppo-hybrid", "2.22.0/ppo-hybrid"),
        ("2.10.0/ppo-new", "2.22.0/ppo-new"),
    ],
)
def test_the_result_has_the_files_and_keys_of_a_native_checkpoint(source, native):
    def outline(checkpoint):
        keys = [set(config.entries) for config in checkpoint.configs if config.complete]
        return set(checkpoint.files), set(checkpoint[STATE]), keys

    assert outline(migrated(source, to=native.partition("/")[0])) == outline(opened(native))


@pytest.mark.parametrize("to", ["2.6", "2.7", "2.8", "2.9", "2.10", "2.11", "2.12", "2.20", "2.22"])
@pytest.mark.parametrize("fixture", ["sac-custom-model", "ppo-hybrid", "ppo-multi-agent", "appo"])
def test_an_ordinary_agent_reaches_every_release_with_its_weights(fixture, to):
    before, after = opened(f"2.5.1/{fixture}"), migrated(f"2.5.1/{fixture}", to)
    assert Agent(after).stack == Agent(before).stack
    assert Agent(after).iteration == 2
    for old, new in zip(Agent(before).policies, Agent(after).policies, strict=True):
        assert same(old.stored_weights, new.stored_weights)


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        ("is_atari", "_is_atari", True),
        ("synchronize_filters", "update_worker_filter_stats", False),
        ("worker_cls", "env_runner_cls", Global("mine", "MyRolloutWorker")),
        ("num_envs_per_worker", "num_envs_per_env_runner", 7),
        ("evaluation_num_workers", "evaluation_num_env_runners", 3),
        ("validate_workers_after_construction", "validate_env_runners_after_construction", False),
        ("ignore_worker_failures", "ignore_env_runner_failures", True),
        ("recreate_failed_workers", "recreate_failed_env_runners", True),
        ("max_num_worker_restarts", "max_num_env_runner_restarts", 5),
        ("delay_between_worker_restarts_s", "delay_between_env_runner_restarts_s", 1.5),
        (
            "num_consecutive_worker_failures_tolerance",
            "num_consecutive_env_runner_failures_tolerance",
            9,
        ),
        ("worker_health_probe_timeout_s", "env_runner_health_probe_timeout_s", 60),
        ("worker_restore_timeout_s", "env_runner_restore_timeout_s", 11),
    ],
)
def test_a_renamed_setting_keeps_its_value(old, new, value):
    checkpoint = migrated(opened("2.5.1/dqn", **{old: value}), "2.22")
    assert same(everywhere(checkpoint, new), value)
    assert {config.get(old, -1) for config in checkpoint.configs} == {-1}


def test_each_form_of_config_spells_the_number_of_workers_as_ray_reads_it():
    checkpoint = opened("2.5.1/dqn", num_rollout_workers=4, evaluation_config={"num_workers": 1})
    migrated(checkpoint, "2.20")
    assert checkpoint.config.entries["num_env_runners"] == 4
    assert checkpoint.config["evaluation_config"] == {"num_env_runners": 1}
    assert dig(checkpoint[POLICY], "policy_spec", "config", "num_workers") == 4


def test_changed_and_new_limits_keep_what_the_agent_trained_with():
    checkpoint = migrated("2.5.1/ppo-filter", "2.22")
    kept = {
        "eager_tracing": False,
        "sample_timeout_s": None,
        "evaluation_sample_timeout_s": 180,
        "sync_filters_on_rollout_workers_timeout_s": 60,
        "use_kl_loss": True,
        "lr_schedule": [[0, 0.003], [1000, 0.001]],
        "enable_rl_module_and_learner": False,
        "enable_env_runner_and_connector_v2": False,
    }
    assert {key: everywhere(checkpoint, key) for key in kept} == kept


def test_a_policy_finds_the_multi_agent_settings_at_the_top():
    checkpoint = migrated("2.5.1/ppo-multi-agent", "2.6")
    stored = dig(checkpoint["policies/scout/policy_state.pkl"], "policy_spec", "config")
    assert "multiagent" not in stored
    assert stored["policies"] == {"scout", "guard"}


def test_a_setting_leaves_only_the_algorithms_that_never_read_it():
    assert "lr_schedule" not in migrated("2.5.1/sac-custom-model", "2.6").config
    subclassed = migrated(opened("2.5.1/sac-custom-model", lr_schedule=SCHEDULE), "2.6")
    assert everywhere(subclassed, "lr_schedule") == SCHEDULE
    transformer = opened("2.5.1/dqn", horizon=200)
    hop(transformer, "2.5.1", "2.6", "DT")
    assert everywhere(transformer, "horizon") == 200


def test_the_iteration_count_moves_out_of_tunes_file():
    checkpoint = opened("2.5.1/sac-custom-model")
    checkpoint[".tune_metadata"]["iteration"] = 731
    migrated(checkpoint, "2.9")
    assert checkpoint[STATE]["training_iteration"] == 731
    assert files(checkpoint, ".*") == []


def test_a_missing_iteration_count_is_said():
    checkpoint = opened("2.5.1/dqn")
    del checkpoint[".tune_metadata"]
    assert notes(checkpoint, "2.7")["training_iteration"] == "the iteration count restarts at 0"


def test_evaluation_keeps_its_own_policy_mapping():
    overrides = {"multiagent": {"policy_mapping_fn": Global("mine", "against_guard")}}
    checkpoint = migrated(opened("2.5.1/ppo-multi-agent", evaluation_config=overrides), "2.8")
    assert name_of(checkpoint[STATE]["eval_policy_mapping_fn"]) == "mine.against_guard"


def test_a_multi_binary_space_loses_the_argument_that_breaks_it():
    checkpoint = opened("2.5.1/dqn")
    space = {"space": "multi-binary", "n": 4, "dtype": "|i1"}
    checkpoint[POLICY]["policy_spec"]["observation_space"]["original_space"] = {"space": space}
    migrated(checkpoint, "2.6")
    assert space == {"space": "multi-binary", "n": 4}


@pytest.mark.parametrize(
    ("fixture", "key", "value", "becomes"),
    [
        ("2.5.1/dqn", "sample_async", True, None),
        ("2.5.1/dqn", "_disable_execution_plan_api", False, -1),
        ("2.5.1/appo", "vtrace", False, True),
        ("2.10.0/ppo-new", "custom_async_evaluation_function", Global("mine", "evaluate"), -1),
    ],
)
def test_a_setting_that_ray_no_longer_honours_is_a_named_loss(fixture, key, value, becomes):
    found = obstacles(checkpoint := opened(fixture, **{key: value}), "2.11")
    assert {name: each.kind for name, each in found.items()} == {key: Kind.LOSS}
    assert checkpoint.config.get(key) == becomes


def with_images(fixture, *shapes):
    checkpoint = opened(fixture)
    for policy, shape in zip(Agent(checkpoint).policies, shapes, strict=True):
        policy.stored_space("observation_space")["space"]["shape"] = shape
    return checkpoint


def test_large_images_keep_the_filters_that_were_their_default():
    checkpoint = migrated(with_images("2.9.0/ppo-filter", (240, 320, 3)), "2.10")
    filters = [[16, [12, 16], [7, 9]], [32, [6, 6], 4], [256, [9, 9], 1]]
    assert everywhere(checkpoint, "model.conv_filters") == filters
    usual = migrated(with_images("2.9.0/ppo-filter", (84, 84, 3)), "2.10")
    assert everywhere(usual, "model.conv_filters") is None


def test_images_of_several_sizes_are_not_given_one_size_of_filter():
    checkpoint = with_images("2.5.1/ppo-multi-agent", (480, 640, 3), (84, 84, 3))
    assert obstacles(checkpoint, "2.10")["model.conv_filters"].kind is Kind.BLOCKER


def test_pgs_policy_is_imported_once_ray_no_longer_knows_its_name():
    checkpoint = migrated("2.5.1/ppo-filter", "2.8")
    spec = checkpoint[POLICY]["policy_spec"]
    spec["policy_class"] = "PGTorchPolicy"
    hop(checkpoint, "2.8", "2.9", "PG")
    assert name_of(spec["policy_class"]) == "ray.rllib.algorithms.pg.pg_torch_policy.PGTorchPolicy"


def test_rays_example_classes_are_followed():
    old = "ray.rllib.examples.env.stateless_cartpole.StatelessCartPole"
    checkpoint = migrated(opened("2.9.0/dqn", env=old), "2.11")
    assert everywhere(checkpoint, "env") == old.replace(".env.", ".envs.classes.")


def test_a_learners_files_and_specs_take_the_form_of_2_6():
    checkpoint = migrated("2.5.1/ppo-hybrid", "2.6")
    assert files(checkpoint, "learner/*.pt") == [
        "learner/module_state/default_policy/module_state_dir/module_state.pt",
        "learner/optimizer_state/default_policy_default_optimizer.pt",
    ]
    assert checkpoint.config["rl_module_spec"].state["load_state_path"] is None


def test_a_learners_schedules_replace_the_fixed_values():
    checkpoint = opened("2.5.1/ppo-hybrid", lr_schedule=SCHEDULE, entropy_coeff_schedule=SCHEDULE)
    migrated(checkpoint, "2.6")
    for key in ("lr", "entropy_coeff"):
        assert everywhere(checkpoint, key) == SCHEDULE
        assert everywhere(checkpoint, f"{key}_schedule") is None


def test_the_encoders_that_2_6_rebuilt_are_refused():
    recurrent = opened("2.5.1/ppo-hybrid", **{"model.use_lstm": True})
    convolutional = opened("2.5.1/ppo-hybrid")
    convolutional[POLICY]["weights"]["cnn.1.weight"] = make_array([0.0], "<f4", (1, 1, 1, 1))
    for checkpoint in (recurrent, convolutional):
        assert list(obstacles(checkpoint, "2.9")) == ["rl-module-encoder"]
    assert obstacles(opened("2.5.1/ppo-lstm"), "2.9") == {}


def test_dreamer_does_not_pass_the_release_that_rebuilt_it():
    assert hop(opened("2.10.0/ppo-new"), "2.6", "2.7", "DreamerV3")["dreamerv3-networks"].blocks


def test_rl_modules_keep_their_layers_when_model_is_no_longer_read():
    checkpoint = opened("2.10.0/ppo-new", **{"model.vf_share_layers": True})
    assert migrated(checkpoint, "2.12").config["_model_config_dict"] == {
        "fcnet_hiddens": [8, 8],
        "uses_new_env_runners": True,
        "vf_share_layers": True,  # the default of `model`, but no longer PPO's
    }
    assert migrated("2.9.0/dqn", "2.12").config["_model_config_dict"] == {}


def test_a_specs_own_model_is_shielded_from_the_algorithms():
    spec = Call.instance(SPEC, {"model_config_dict": {"fcnet_activation": "relu"}})
    migrated(opened("2.10.0/ppo-new", _rl_module_spec=spec), "2.12")
    own = spec.state["model_config_dict"]
    assert (own["fcnet_activation"], own["fcnet_hiddens"]) == ("relu", [256, 256])


def test_each_policys_model_moves_to_a_spec_that_keeps_the_users_class():
    policies = {
        "small": (None, None, None, {"model": {"fcnet_hiddens": [5]}}),
        "usual": (None,) * 4,
    }
    given = Call.instance(SPEC, {"module_class": Global("mine", "Module")})
    checkpoint = opened("2.10.0/ppo-new", policies=policies, _rl_module_spec=given)
    specs = dig(migrated(checkpoint, "2.12").config["_rl_module_spec"], "module_specs")
    assert {name: spec.state["model_config_dict"] for name, spec in specs.items()} == {
        "small": {"fcnet_hiddens": [5]},
        "usual": None,
    }
    assert {name_of(spec.state["module_class"]) for spec in specs.values()} == {"mine.Module"}


def test_the_env_runner_of_2_9_goes_on_sending_raw_actions():
    checkpoint = opened("2.9.0/ppo-filter", _enable_new_api_stack=True, env_runner_cls=ENV_RUNNER)
    with_learner = opened("2.10.0/ppo-new")
    for name in files(with_learner, "learner/*"):
        checkpoint.put(name, with_learner.take(name))
    migrated(checkpoint, "2.21")
    assert everywhere(checkpoint, "normalize_actions") is False
    assert everywhere(checkpoint, "_model_config_dict.uses_new_env_runners") is True
    assert everywhere(checkpoint, "enable_env_runner_and_connector_v2") is True


@pytest.mark.parametrize(("to", "flag"), [("2.20", "reset_on_reduce"), ("2.21", "clear_on_reduce")])
def test_the_new_stacks_step_counts_go_on_in_the_metrics_logger(to, flag):
    checkpoint = opened("2.10.0/ppo-new")
    mapping(checkpoint[STATE]["counters"])["num_agent_steps_sampled"] = 384
    stats = migrated(checkpoint, to)[STATE]["metrics_logger"]["stats"]
    as_sum = {"reduce": "sum", "window": None, "ema_coeff": None, flag: False}
    assert stats["num_env_steps_sampled_lifetime",] == {"values": [128], **as_sum}
    assert stats["num_agent_steps_sampled_lifetime", "default_agent"]["values"] == [384]


@pytest.mark.parametrize(
    ("fixture", "to", "name", "remedy"),
    [
        ("2.5.1/ppo-hybrid", "2.9", "learner-skipped", "restore("),
        ("2.10.0/ppo-new", "2.11", "env-runners-never-loaded", "sync_weights("),
        ("2.10.0/ppo-new", "2.22", "env-runners-skipped", "restore("),
    ],
)
def test_a_target_that_loads_only_a_part_comes_with_the_remedy(fixture, to, name, remedy):
    assert remedy in notes(opened(fixture), to)[name]


@pytest.mark.parametrize("to", ["2.11", "2.12", "2.20", "2.21", "2.22"])
def test_a_recurrent_hybrid_that_ray_cannot_train_is_a_named_loss(to):
    checkpoint = migrated("2.5.1/ppo-hybrid", "2.10")
    checkpoint.config["model.use_lstm"] = True
    assert list(obstacles(checkpoint, to)) == ["recurrent-training"]


def test_learner_metrics_that_2_21_reduces_another_way_are_dropped():
    checkpoint = migrated("2.10.0/ppo-new", "2.20")
    stats = checkpoint[STATE]["metrics_logger"]["stats"]
    counters = list(stats)
    group = Call(Global("ray.rllib.utils.nested_dict", "StrKey"), ("learner_results",), new=True)
    stats[group, "__all_modules__", "num_env_steps_trained"] = {"reduce": "mean", "window": 1}
    hop(checkpoint, "2.20", "2.21", "PPO")
    assert list(stats) == counters


def test_a_remedy_is_not_given_for_a_release_on_the_way():
    assert "learner-skipped" not in notes(opened("2.5.1/ppo-hybrid"), "2.10")


def test_old_stack_bc_is_refused_only_where_ray_cannot_load_it():
    assert obstacles(opened("2.5.1/bc"), "2.20") == {}
    for to in ("2.21", "2.22"):
        assert list(obstacles(opened("2.5.1/bc"), to)) == ["old-stack-bc"]
    passing = hop(migrated("2.5.1/bc", "2.20"), "2.20", "2.21", "BC", final=False)
    assert "old-stack-bc" not in passing


@pytest.mark.parametrize(
    ("before", "after", "algorithm", "name"),
    [
        ("2.7", "2.8", "DreamerV3", "env-runner-checkpoint"),
        ("2.8", "2.9", "DreamerV3", "env-runner-checkpoint"),
        ("2.12", "2.20", "APPO", "appo-rl-module"),
    ],
)
def test_a_release_that_cannot_load_env_runners_is_refused_as_a_target(
    before, after, algorithm, name
):
    assert hop(opened("2.10.0/ppo-new"), before, after, algorithm)[name].blocks
    assert name not in hop(opened("2.10.0/ppo-new"), before, after, algorithm, final=False)
