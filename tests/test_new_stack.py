"""`--stack new`. Without Ray, a conversion is judged by exporting it again."""

import base64
import io
import re
import zlib

import numpy as np
import pytest
from conftest import FIXTURES
from raw import algorithm_state
from test_export import POLICY_STATE, answers_file, clip_from_below, edited, episodes

import rlckpt
from rlckpt import RlckptError
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.pipeline import PIPELINES
from rlckpt.formats.arrays import as_array, scalar
from rlckpt.formats.graph import Global, dig
from rlckpt.formats.values import name_of
from rlckpt.networks.weights import to_numpy

OTHERS = "networks/2.5.1"


def convert(original, tmp_path, to="2.61", **options):
    return rlckpt.migrate(
        FIXTURES / original, to=to, stack="new", output=tmp_path / "new", **options
    )


def obstacles(report):
    return [(each.name, each.summary) for each in report.findings if each.blocks]


def assert_acts_as_saved(converted, fixture, tmp_path):
    assert Agent(Checkpoint.open(converted)).stack == "new"
    for policy in episodes(fixture):
        file = rlckpt.export(converted, tmp_path / f"{policy}.onnx", policy=policy).output
        act = rlckpt.verify(file, against=answers_file(fixture))["act"]
        assert act.status == "passed" and act.largest_difference < 1e-5, act


@pytest.mark.parametrize(
    "fixture",
    [
        "networks/2.7.0/ppo-image-hybrid",
        *("1.13.0/impala", "1.13.0/ppo-filter", "2.22.0/ppo-hybrid", "2.40.0/ppo-image"),
        *(
            "2.61.0/ppo-filter",
            "2.5.1/ppo-dict",
            "2.40.0/ppo-msgpack",
            "2.5.1/ppo-multi-agent",
            "2.5.1/dqn",
        ),
        *(f"{OTHERS}/{name}" for name in ("sac", "sac-discrete", "dqn-plain", "dqn-tf")),
        *(f"{OTHERS}/ppo-{name}" for name in ("free-std", "head-apart", "image-lstm", "tuple")),
        *(f"{OTHERS}/ppo-{name}" for name in ("lstm-previous", "no-connectors")),
        *(
            f"{OTHERS}/ppo-{name}"
            for name in ("tf-graph", "lstm-tf", "image-tf", "multi-agent-filter")
        ),
    ],
)
def test_an_ordinary_agent_converts_without_a_loss(fixture, tmp_path):
    report = convert(fixture, tmp_path)
    assert obstacles(report) == []
    assert_acts_as_saved(report.output, fixture, tmp_path)


def test_a_space_may_hold_an_empty_box(tmp_path):
    def add_empty_box(checkpoint):
        np.save(file := io.BytesIO(), np.zeros(0, "<f4"))
        bound = base64.b64encode(zlib.compress(file.getvalue())).decode()
        space = checkpoint[POLICY_STATE]["policy_spec"]["observation_space"]["original_space"]
        box = {"space": "box", "low": bound, "high": bound, "shape": (0,), "dtype": "<f4"}
        space["space"]["spaces"]["cargo"] = box

    report = convert(edited("2.5.1/ppo-dict", tmp_path / "old", add_empty_box), tmp_path)
    assert obstacles(report) == []
    plain = convert("2.5.1/ppo-dict", tmp_path / "old-plain")
    ours, theirs = (Agent.open(each.output).policies[0] for each in (report, plain))
    assert ours.weights.keys() == theirs.weights.keys()
    assert all(ours.weights[name].flat() == each.flat() for name, each in theirs.weights.items())


def test_a_replay_buffer_may_state_only_its_type(tmp_path):
    def keep_the_type(checkpoint):
        for config in Agent(checkpoint).holding("replay_buffer_config"):
            config["replay_buffer_config"] = {"type": "MultiAgentPrioritizedReplayBuffer"}

    report = convert(edited("2.40.0/dqn", tmp_path / "old", keep_the_type), tmp_path)
    buffer = Checkpoint.open(report.output).config["replay_buffer_config"]
    defaults = {"capacity": 10000, "alpha": 0.6, "beta": 0.4}
    assert buffer == {"type": "PrioritizedEpisodeReplayBuffer", **defaults}


def test_settings_and_counters_keep_their_effect(tmp_path):
    old = Checkpoint.open(FIXTURES / "2.5.1/ppo-filter")
    new = Checkpoint.open(convert("2.5.1/ppo-filter", tmp_path).output)
    assert new.config["lr"] == old.config["lr_schedule"]
    assert new.config["_train_batch_size_per_learner"] == old.config["train_batch_size"]
    assert new.config["kl_coeff"] == old[POLICY_STATE]["current_kl_coeff"] != old.config["kl_coeff"]
    assert (Agent(new).iteration, Agent(new).env_steps) == (2, Agent(old).env_steps)


def test_no_note_says_that_the_old_stack_is_kept(tmp_path):
    findings = convert("2.5.1/ppo-filter", tmp_path).findings
    assert [f.kind for f in findings if f.name == "enable_rl_module_and_learner"][-1] == "change"
    assert not [f for f in findings if f.kind == "note" and "enable_rl_module" in f.summary]


def test_exploration_and_replay_become_their_equivalents(tmp_path):
    config = Checkpoint.open(convert("2.5.1/dqn", tmp_path).output).config
    assert config["epsilon"] == [[0, 1.0], [10000, 0.02]]
    assert config["replay_buffer_config.type"] == "PrioritizedEpisodeReplayBuffer"
    assert config["replay_buffer_config.capacity"] == 200


def test_a_setting_of_minus_one_is_not_taken_for_deprecated(tmp_path):
    def lowest_value(checkpoint):
        for config in checkpoint.configs:
            config["v_min"] = -1.0

    folder = edited("2.5.1/dqn", tmp_path / "agent", lowest_value)
    stored = Checkpoint.open(convert(folder, tmp_path).output).config["v_min"]
    assert stored != -1 == np.float32(stored)


def test_tensorflows_moments_follow_their_weights(tmp_path):
    fixture = f"{OTHERS}/ppo-tf-graph"
    old = Checkpoint.open(FIXTURES / fixture)[POLICY_STATE]
    new = Checkpoint.open(convert(fixture, tmp_path).output)["learner_group/learner/state.pkl"]
    # The critic's first layer comes after the actor's two.
    state = dig(new, "optimizer", "default_policy_default_optimizer", "state", "state", 4)
    stored = dig(
        old, "_optimizer_variables", "default_policy/default_policy/fc_value_1/kernel/Adam"
    )
    np.testing.assert_array_equal(
        to_numpy(as_array(state["exp_avg"])), to_numpy(as_array(stored)).T
    )
    assert scalar(state["step"]) == old["num_grad_updates"]


@pytest.mark.parametrize(
    ("fixture", "reason"),
    [
        ("2.5.1/bc", "input reader of your own"),
        ("2.0.0/ppo-mixed", "saved without the weights"),
        ("2.2.0/ppo-policy", "no algorithm|only the Algorithm's checkpoint"),
    ],
)
def test_what_cannot_be_the_same_agent_is_blocked(fixture, reason, tmp_path):
    report = convert(fixture, tmp_path)
    (finding,) = (each for each in report.findings if each.blocks)
    assert re.search(reason, finding.summary) and finding.hint
    assert not (tmp_path / "new").exists()


def test_a_setting_that_only_the_old_stack_heeds_is_a_loss(tmp_path):
    def render_env(checkpoint):
        checkpoint.config["render_env"] = True

    folder = edited("2.5.1/ppo-filter", tmp_path / "agent", render_env)
    assert [name for name, _ in obstacles(convert(folder, tmp_path))] == ["render_env"]
    assert not convert(folder, tmp_path, accept=["render_env"]).blocked


def test_clipping_that_the_new_stack_skips_gets_a_connector(tmp_path):
    folder = edited(f"{OTHERS}/ppo-free-std", tmp_path / "agent", clip_from_below)
    report = convert(folder, tmp_path)
    assert obstacles(report) == []
    pieces = Agent.open(report.output).pipeline(PIPELINES[1]).pieces
    assert "RescaleByModule" in [name_of(kind) for kind, *_ in pieces]


def test_the_settings_of_one_policy_are_not_overlooked(tmp_path):
    def override(checkpoint):
        checkpoint["policies/scout/policy_state.pkl"]["policy_spec"]["config"]["use_gae"] = False

    folder = edited("2.5.1/ppo-multi-agent", tmp_path / "agent", override)
    assert obstacles(convert(folder, tmp_path)) == [
        ("use_gae", "use_gae=False can no longer be honoured")
    ]


def test_an_lstm_that_took_clipped_rewards_goes_on_clipping_them(tmp_path):
    def clip_rewards(checkpoint):
        connectors = checkpoint[POLICY_STATE]["connector_configs"]["agent"][1]
        connectors.insert(0, ("ClipRewardAgentConnector", {"sign": True, "limit": None}))

    folder = edited(f"{OTHERS}/ppo-lstm-previous", tmp_path / "agent", clip_rewards)
    (module,) = Agent.open(convert(folder, tmp_path).output).policies
    assert module.class_name == "CarriedModel"
    assert module.model_config["reward_limit"] is True


def test_a_lone_policy_takes_its_filter_into_its_first_layer(copy_of, tmp_path):
    policy = copy_of("2.5.1/ppo-filter/policies/default_policy")
    assert [name for name, _ in obstacles(convert(policy, tmp_path))] == ["frozen-filter"]
    converted = convert(policy, tmp_path, accept=["frozen-filter"]).output
    assert Checkpoint.open(converted).kind == "module"
    assert_acts_as_saved(converted, "2.5.1/ppo-filter", tmp_path)


def test_a_league_keeps_the_roles_that_its_worker_was_last_given(tmp_path):
    latest = Global("league", "newest_mapping")

    def add_policy(checkpoint):
        worker = Entries(algorithm_state(checkpoint)["worker"]).stored
        worker.update(policy_mapping_fn=latest, is_policy_to_train=["guard"])

    original = edited("2.5.1/ppo-multi-agent", tmp_path / "league", add_policy)
    converted = Checkpoint.open(convert(original, tmp_path).output)
    for config in (each for each in converted.configs if each.complete):
        assert config["policy_mapping_fn"].args[0].path == latest.path
        assert config["policies_to_train"] == ["guard"]


def test_the_target_must_have_the_stack(tmp_path):
    with pytest.raises(RlckptError, match=r"needs Ray 2\.40 or later"):
        convert("2.5.1/dqn", tmp_path, to="2.9")


@pytest.mark.ray
@pytest.mark.parametrize(
    ("fixture", "to"),
    [
        *((f"2.5.1/ppo-{name}", "2.61") for name in ("filter", "lstm", "dict", "multi-agent")),
        ("2.5.1/ppo-hybrid", "2.61"),
        ("2.5.1/dqn", "2.61"),
        (f"{OTHERS}/sac", "2.61"),
        (f"{OTHERS}/ppo-lstm-previous", "2.61"),
        (f"{OTHERS}/ppo-multi-agent-filter", "2.61"),
        ("2.61.0/ppo-filter", "2.61"),
        ("2.5.1/ppo-filter", "2.40"),
    ],
)
def test_real_ray_loads_it_acts_the_same_and_trains_on(fixture, to, verifier, tmp_path):
    report = verifier.verify(convert(fixture, tmp_path, to).output, against=FIXTURES / fixture)
    assert report.complete, [step for step in report.steps if step.status != "passed"]
    assert report["act"].largest_difference < 1e-5
