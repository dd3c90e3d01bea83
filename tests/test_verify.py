"""verify, under real Ray: it passes what is right, and catches each planted fault."""

import json
import shutil

import pytest
from conftest import FIXTURES
from raw import files
from test_object_store import put, s3  # noqa: F401 (a fixture)

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.cli.verify import print_proof
from rlckpt.formats.arrays import as_array, make_array
from rlckpt.formats.graph import Global, mapping
from rlckpt.releases import resolve
from rlckpt.store import staging
from rlckpt.store.record import RECORD
from rlckpt.verify.environments import ensure

pytestmark = pytest.mark.ray

POLICY = "policies/default_policy/policy_state.pkl"
LEARNER = "learner_group/learner/state.pkl"
MODULE = "learner_group/learner/rl_module/default_policy/module_state.pkl"


@pytest.fixture
def migrated(tmp_path):
    def migrate(fixture, to="2.9", **options):
        return rlckpt.migrate(FIXTURES / fixture, to=to, output=tmp_path / "out", **options).output

    return migrate


def planted(folder, fault, name="damaged"):
    """A copy of the checkpoint in `folder`, with `fault` applied."""
    checkpoint = Checkpoint.open(folder)
    fault(checkpoint)
    damaged = folder.with_name(name)
    damaged.mkdir()
    staging.write_files(checkpoint, damaged)
    return damaged


def nudged(stored):
    array = as_array(stored)
    values = array.flat()
    return make_array([values[0] + 1e-3, *values[1:]], array.dtype, array.shape)


def change_one_weight(checkpoint):
    weights = mapping(checkpoint[MODULE] if MODULE in checkpoint else checkpoint[POLICY]["weights"])
    name = next(name for name in weights if name.endswith("weight"))
    weights[name] = nudged(weights[name])


def reset_filter(checkpoint):
    for statistics in Agent(checkpoint).having("num_pushes", "filter"):
        statistics["num_pushes"] = 0


def drop_optimizer_state(checkpoint):
    if LEARNER in checkpoint:
        optimizers = [each["state"] for each in checkpoint[LEARNER]["optimizer"].values()]
    else:
        optimizers = checkpoint[POLICY]["_optimizer_variables"]
    for optimizer in optimizers:
        optimizer["state"] = {}


def drop_optimizer(checkpoint):
    del checkpoint[POLICY]["_optimizer_variables"]


def reorder_dict_keys(checkpoint):
    space = checkpoint[POLICY]["policy_spec"]["observation_space"]["original_space"]
    space = space.get("space", space)
    space["spaces"] = dict(reversed(mapping(space["spaces"]).items()))


def change_activation(checkpoint):
    for config in checkpoint.configs:
        config["model.fcnet_activation"] = "relu"


def change_the_policys_activation(checkpoint):
    checkpoint[POLICY]["policy_spec"]["config"]["model"]["fcnet_activation"] = "relu"


def starve_the_policys_config(checkpoint):
    del checkpoint[POLICY]["policy_spec"]["config"]["model"]


def swap_policies(checkpoint):
    scout, guard = (checkpoint[f"policies/{name}/policy_state.pkl"] for name in ("scout", "guard"))
    for key in ("weights", "_optimizer_variables"):
        scout[key], guard[key] = guard[key], scout[key]


def leave_key_stale(checkpoint):
    for config in checkpoint.configs:
        config["num_sgd_iter"] = config.pop("num_epochs")


def reset_timestep(checkpoint):
    mapping(checkpoint["algorithm_state.pkl"]["counters"]).clear()
    checkpoint[POLICY]["global_timestep"] = 0


def reset_iteration(checkpoint):
    checkpoint["algorithm_state.pkl"]["training_iteration"] = 0


def reset_gamma(checkpoint):
    for config in checkpoint.configs:
        config["gamma"] = 0.99


def misname_a_weight(checkpoint):
    weights = mapping(checkpoint[MODULE])
    weights["value.bias"] = weights.pop("vf.net.mlp.0.bias")


def shadow_a_property(checkpoint):
    checkpoint.config.entries["train_batch_size_per_learner"] = 128


def poison_the_optimizer(checkpoint):
    for moments in checkpoint[POLICY]["_optimizer_variables"][0]["state"].values():
        array = as_array(moments["exp_avg"])
        nans = [float("nan")] * array.size
        moments["exp_avg"] = make_array(nans, array.dtype, array.shape)


def test_the_unmigrated_original_fails_in_rays_own_words(verifier):
    report = verifier.verify(FIXTURES / "2.5.1/sac-custom-model", to="2.9")
    assert not report.passed
    assert "property 'is_atari' of 'SACConfig' object has no setter" in report["config"].summary
    assert "update_from_dict" in report["config"].traceback
    assert [step.status for step in report.steps] == ["failed", "not run", "not run", "not run"]


@pytest.mark.parametrize("name", ["sac-custom-model", "ppo-filter", "ppo-multi-agent", "ppo-dict"])
def test_a_correct_migration_passes_every_step(verifier, migrated, name):
    report = verifier.verify(migrated(f"2.5.1/{name}"), against=FIXTURES / "2.5.1" / name)
    assert report.complete, report.steps
    assert report["act"].largest_difference < 1e-6


@pytest.mark.parametrize(
    ("name", "fault", "step", "words"),
    [
        ("ppo-filter", change_one_weight, "act", "weight is not the original's"),
        ("ppo-filter", reset_filter, "act", "has lost the statistics"),
        ("ppo-filter", drop_optimizer_state, "act", "optimizer's state"),
        ("ppo-filter", drop_optimizer, "load", "optimizer/default_policy"),
        ("ppo-dict", reorder_dict_keys, "act", "in the order gear, angle, speed"),
        ("ppo-filter", change_activation, "act", "distribution_inputs differ"),
        ("ppo-filter", change_the_policys_activation, "load", "ReLU"),
        ("ppo-multi-agent", swap_policies, "act", "policy guard: distribution_inputs differ"),
        ("ppo-filter", reset_timestep, "act", "num_env_steps_sampled was 128, and is 0"),
        ("ppo-filter", reset_iteration, "act", "iteration was 2, and is 0"),
        ("ppo-filter", reset_gamma, "act", "gamma was 0.95, and is 0.99"),
    ],
)
def test_a_fault_planted_in_a_migration_is_caught(verifier, migrated, name, fault, step, words):
    damaged = planted(migrated(f"2.5.1/{name}"), fault)
    report = verifier.verify(damaged, against=FIXTURES / "2.5.1" / name, level=step)
    assert not report.passed
    assert any(words in problem for problem in report[step].problems), report.steps
    assert not any(each.traceback for each in report.steps), "it should still load"


def test_counters_that_restart_a_schedule_fail_training_with_no_original(verifier, migrated):
    damaged = planted(
        migrated("2.5.1/ppo-filter"),
        lambda it: mapping(it["algorithm_state.pkl"]["counters"]).clear(),
    )
    assert "restarts its schedules" in verifier.verify(damaged)["train"].summary


def test_a_fault_that_only_one_route_meets_is_not_blamed_on_ray(verifier, migrated):
    damaged = planted(migrated("2.5.1/ppo-filter"), starve_the_policys_config)
    report = verifier.verify(damaged, level="load")
    assert "Policy.from_checkpoint: RuntimeError" in report["load"].summary
    assert not report.passed


def test_a_training_step_that_gives_nan_fails(verifier, migrated):
    report = verifier.verify(planted(migrated("2.5.1/ppo-filter"), poison_the_optimizer))
    assert report["load"].status == "passed"
    assert report["train"].status == "failed"
    assert "nan" in report["train"].summary.lower()


def test_a_setting_changed_on_purpose_is_only_noted(verifier, migrated):
    output = migrated("2.5.1/ppo-filter", settings={"gamma": 0.9})
    report = verifier.verify(output, against=FIXTURES / "2.5.1/ppo-filter", level="act")
    assert report.passed, report.steps
    assert "gamma" in report["act"].notes[0]


def test_a_step_that_did_not_run_never_counts_as_passed(verifier):
    report = verifier.verify(FIXTURES / "2.9.0/dqn", level="act")
    assert [step.status for step in report.steps] == ["passed", "passed", "not run", "not run"]
    assert "--against" in report["act"].summary
    assert report.passed
    assert not report.complete


def test_an_original_that_does_not_load_proves_nothing(verifier, copy_of):
    broken = planted(copy_of("2.9.0/dqn"), lambda it: it[POLICY]["weights"].clear())
    report = verifier.verify(FIXTURES / "2.9.0/dqn", against=broken, level="act")
    assert report["act"].status == "not run"
    assert not report.passed


def test_recorded_answers_serve_as_the_original(verifier):
    answers = FIXTURES / "2.9.0/ppo-filter.answers.json"
    assert verifier.verify(FIXTURES / "2.9.0/ppo-filter", against=answers, level="act").passed
    assert not verifier.verify(FIXTURES / "2.9.0/dqn", against=answers, level="act").passed


def test_what_ray_loses_of_its_own_checkpoints_is_noted(verifier):
    report = verifier.verify(FIXTURES / "2.5.1/dqn", level="load")
    assert report.passed
    assert "loses iteration" in report["load"].notes[0]


def test_a_checkpoint_from_a_gpu_cluster_verifies_on_a_scratch_copy(verifier, migrated):
    cluster = {"num_rollout_workers": 64, "num_gpus": 4, "num_gpus_per_worker": 0.25}
    output = migrated("2.5.1/dqn", settings=cluster)
    before = staging.digest(Checkpoint.open(output))
    report = verifier.verify(output, against=FIXTURES / "2.5.1/dqn")
    assert report.complete, report.steps
    assert "scratch copy" in report.notes[0]
    assert "num_rollout_workers to 0" in report.notes[0]
    assert staging.digest(Checkpoint.open(output)) == before


@pytest.mark.parametrize("name", ["ppo-filter", "ppo-filter-new"])
def test_rays_own_checkpoints_pass_on_both_stacks(verifier, name):
    own = FIXTURES / "2.61.0" / name
    report = verifier.verify(own, against=own)
    assert report.complete, report.steps


def test_connectors_of_remote_runners_reach_the_local_one(verifier, copy_of):
    def as_saved_with_no_local_runner(checkpoint):
        checkpoint.config.update(num_env_runners=8, create_local_env_runner=False)
        for name in files(checkpoint, "env_runner/*"):
            if "connector/" in name:
                checkpoint.move(name, name.removeprefix("env_runner/"))
            else:
                del checkpoint[name]

    folder = planted(copy_of("2.61.0/ppo-filter-new"), as_saved_with_no_local_runner)
    report = verifier.verify(folder, against=FIXTURES / "2.61.0/ppo-filter-new.answers.json")
    assert report.complete, report.steps


def test_a_stale_key_among_overrides_is_caught(verifier, copy_of):
    stale = {"evaluation_config": {"num_envs_per_worker": 2}}
    folder = planted(copy_of("2.61.0/ppo-filter"), lambda it: it.config.update(stale))
    report = verifier.verify(folder, level="config")
    assert "evaluation_config holds num_envs_per_worker" in report["config"].summary


def test_a_renamed_key_left_stale_is_caught(verifier, copy_of):
    report = verifier.verify(planted(copy_of("2.61.0/ppo-filter"), leave_key_stale), level="config")
    assert report["config"].status == "failed"
    assert "num_sgd_iter" in report["config"].summary


def test_a_key_of_the_users_own_is_no_fault(verifier, copy_of):
    own = planted(copy_of("2.61.0/ppo-filter"), lambda it: it.config.update(my_bonus=2))
    report = verifier.verify(own, level="config")
    assert report.passed
    assert "my_bonus" in report["config"].notes[0]


@pytest.mark.parametrize(
    ("fault", "step", "words"),
    [
        (change_one_weight, "act", "is not the original's"),
        (reset_filter, "act", "has lost the statistics"),
        (drop_optimizer_state, "act", "optimizer's state"),
        (misname_a_weight, "load", "value.bias"),
        (shadow_a_property, "config", "train_batch_size_per_learner is 128 in the files"),
    ],
)
def test_a_fault_planted_on_the_new_stack_is_caught(verifier, copy_of, fault, step, words):
    fixture = "2.61.0/ppo-filter-new"
    report = verifier.verify(
        planted(copy_of(fixture), fault), against=FIXTURES / fixture, level=step
    )
    assert any(words in problem for problem in report[step].problems), report.steps


BUILDERS = """
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

def todays_defaults():
    return PPOConfig().environment("CartPole-v1")

def as_it_was_trained():
    config = todays_defaults().training(model={"fcnet_hiddens": [8, 8]})
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    return config.env_runners(observation_filter="MeanStdFilter").build()

def without_the_filter():
    return todays_defaults().rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[8, 8]))

def with_the_filter():
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    return without_the_filter().env_runners(env_to_module_connector=lambda *_: MeanStdFilter())
"""


@pytest.mark.parametrize(
    ("name", "builder", "fits"),
    [
        ("ppo-filter", "todays_defaults", False),
        ("ppo-filter", "as_it_was_trained", True),
        ("ppo-filter-new", "without_the_filter", False),
        ("ppo-filter-new", "with_the_filter", True),
    ],
)
def test_the_users_own_way_of_building_is_tried(verifier, tmp_path, name, builder, fits):
    (tmp_path / "builders.py").write_text(BUILDERS)
    config = f"{tmp_path / 'builders.py'}:{builder}"
    report = verifier.verify(FIXTURES / "2.61.0" / name, config=config, level="load")
    assert report.passed == fits, report.steps
    assert builder in report["load"].summary


def test_an_original_is_drawn_anew_once_it_changes(verifier, copy_of):
    original = copy_of("2.9.0/dqn")
    before = verifier.examine(original)
    assert verifier.examine(original) is before
    shutil.copytree(planted(original, change_one_weight), original, dirs_exist_ok=True)
    assert verifier.examine(original)["state"] != before["state"]


@pytest.mark.matrix
def test_accepted_critics_are_named_in_the_verdict_and_hide_nothing_else(
    verifier, copy_of, tmp_path, capsys
):
    def give_critics_other_layers(checkpoint):
        for config in checkpoint.configs:
            config["q_model_config.fcnet_activation"] = "tanh"

    # Only under TensorFlow are they lost: a torch model is carried whole.
    original = planted(copy_of("2.0.0/sac-tf-graph"), give_critics_other_layers, "original")
    output = rlckpt.migrate(original, to="2.61", stack="new", accept=["critic"]).output
    report = verifier.verify(output, against=original)
    assert report.complete, report.steps
    print_proof(report)
    assert "except for the losses that you accepted: critic." in capsys.readouterr().out

    def drop_a_weight_of_the_actor(checkpoint):
        del mapping(checkpoint[MODULE])["pi.net.mlp.0.bias"]

    damaged = planted(output, drop_a_weight_of_the_actor)
    shutil.copy(output / RECORD, damaged)
    report = verifier.verify(damaged, against=original, level="act")
    assert "pi.net.mlp.0.bias is <absent>" in report["load"].summary
    assert "actions differ" in report["act"].summary


def for_inference(checkpoint):
    """As `algo.get_module().save_to_path()` writes it in Ray 2.40: with a head of no use."""
    checkpoint["class_and_ctor_args.pkl"]["ctor_args_and_kwargs"][1]["inference_only"] = True
    weights = mapping(checkpoint[checkpoint.state_file("module_state")])
    for name in [name for name in weights if "critic_encoder" in name]:
        del weights[name]


def test_an_inference_only_module_owes_no_critic_unless_it_had_one(verifier, copy_of):
    whole = copy_of("2.40.0/ppo-filter-new/learner_group/learner/rl_module/default_policy")
    original = planted(whole, for_inference)
    output = rlckpt.migrate(original, to="2.61").output
    assert verifier.verify(output, against=original).passed
    assert any(
        "inference-only" in it for it in verifier.verify(output, against=whole)["act"].problems
    )


def test_a_pipeline_need_not_load_alone_if_the_migration_says_so(verifier, copy_of):
    def use_a_piece_of_ones_own(checkpoint):
        piece = "env_runner/env_to_module_connector/MeanStdFilter/class_and_ctor_args.pkl"
        checkpoint[piece]["class"] = Global("ray.rllib.connectors.connector_v2", "ConnectorV2")

    original = planted(copy_of("2.34.0/ppo-filter-new"), use_a_piece_of_ones_own)
    output = rlckpt.migrate(original, to="2.61").output
    load = verifier.verify(output, level="load")["load"]
    assert load.status == "passed", load
    assert "only with the algorithm" in load.notes[0]

    record = json.loads((output / RECORD).read_text())
    record["migrations"][0]["findings"] = []
    (output / RECORD).write_text(json.dumps(record))
    assert (
        "the connector pipelines: TypeError"
        in verifier.verify(output, level="load")["load"].summary
    )


def test_both_sides_may_lie_in_an_object_store(verifier, s3):  # noqa: F811
    original = put(s3, FIXTURES / "2.5.1/ppo-filter", "verified")
    output = rlckpt.migrate(original, to="2.9").output
    report = verifier.verify(str(output), against=original)
    assert report.complete, report.steps


def test_named_interpreters_need_no_cached_environment(verifier, tmp_path, monkeypatch):
    old, new = (str(ensure(resolve(release))) for release in ("2.5.1", "2.9.0"))
    original = FIXTURES / "2.5.1/ppo-lstm"
    output = rlckpt.migrate(original, to="2.9", output=tmp_path / "out").output
    monkeypatch.setenv("RLCKPT_CACHE", str(tmp_path / "cache"))
    assert verifier.verify(
        output, python=new, against=original, against_python=old, level="act"
    ).passed
    assert not (tmp_path / "cache").exists()
