"""`--stack new` for what surrounds a network: spaces, seats, limits and other policies."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from conftest import FIXTURES
from test_export import edited
from test_new_stack import convert, obstacles
from test_new_stack_carried import USERS, converted

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.secrets_in_errors import without_secrets
from rlckpt.formats.graph import Global
from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure

MODELS = "models/2.9.0"


def as_if_others_had_sampled(checkpoint):
    """With remote workers, the one that is saved has played no episode."""
    agent = Agent(checkpoint)
    agent.policies[0].empty_state_buffer()
    agent.counters["num_agent_steps_sampled"] = agent.counters["num_env_steps_sampled"]


def test_agents_that_take_turns_get_a_shared_policy(tmp_path):
    agent = Agent.open(converted(f"{MODELS}/ppo-turns", tmp_path))
    assert [each.id for each in agent.policies] == ["shared_policy"]


@pytest.mark.parametrize("fixture", ["2.5.1/ppo-filter", f"{MODELS}/ppo-masked"])
def test_a_single_agent_leaves_no_doubt(fixture, tmp_path):
    assert "single-agent" not in {each.name for each in convert(fixture, tmp_path).findings}


def test_one_of_rays_multi_agent_environments_leaves_no_doubt(tmp_path):
    def edit(checkpoint):
        as_if_others_had_sampled(checkpoint)
        for config in checkpoint.configs:
            config["env"] = Global.of("ray.rllib.env.wrappers.pettingzoo_env.PettingZooEnv")

    folder = edited(f"{MODELS}/ppo-turns", tmp_path / "agent", edit)
    assert Agent.open(converted(str(folder), tmp_path)).config.is_multi_agent


@pytest.mark.ray
@pytest.mark.matrix
def test_where_nothing_shows_several_agents_the_hint_leads_on(cli, tmp_path):
    folder = edited(f"{MODELS}/ppo-turns", tmp_path / "agent", as_if_others_had_sampled)
    (doubt,) = (x for x in convert(folder, tmp_path).findings if x.name == "single-agent")
    options = shlex.split(doubt.hint.partition(" add ")[2])
    assert (
        cli("migrate", folder, "--to=2.61", "--stack=new", "--output=told", *options).returncode
        == 0
    )
    code = {"source": FIXTURES, "imports": USERS, "trust": True}
    assert rlckpt.verify(tmp_path / "told", against=folder, episodes=1, **code).complete


def test_a_single_agent_cannot_observe_a_list(tmp_path):
    folder = edited(f"{MODELS}/ppo-listed", tmp_path / "agent", as_if_others_had_sampled)
    ((_, summary),) = obstacles(convert(folder, tmp_path))
    assert summary.endswith("of Repeated(Dict('number': Discrete(4), 'prize': Box(1)), 4)")


def test_another_algorithms_policy_that_was_trained_is_frozen_on_acceptance(tmp_path):
    def train_both(checkpoint):
        Agent(checkpoint).worker["is_policy_to_train"] = ["left", "right"]

    folder = edited(f"{MODELS}/ppo-opposed", tmp_path / "agent", train_both)
    assert [name for name, _ in obstacles(convert(folder, tmp_path))] == ["frozen-policy"]
    agent = Agent.open(converted(str(folder), tmp_path, accept=["frozen-policy"]))
    assert agent.config["policies_to_train"] == ["left"]


def test_clipping_rewards_that_a_buffer_sums_is_a_loss(tmp_path):
    def edit(checkpoint):
        (policy,) = Agent(checkpoint).policies
        clip = ("ClipRewardAgentConnector", {"sign": True, "limit": None})
        policy.set_connectors(agent=[clip, *policy.connectors("agent")])
        for config in checkpoint.configs:
            config["n_step"] = 3

    folder = edited("2.5.1/dqn", tmp_path / "agent", edit)
    assert [name for name, _ in obstacles(convert(folder, tmp_path))] == ["clip_rewards"]


def test_the_names_of_a_carried_models_settings_are_no_secrets(tmp_path):
    configs = Agent.open(converted(f"{MODELS}/ppo-twins", tmp_path)).configs
    configs += Agent.open(converted(f"{MODELS}/ppo-listed", tmp_path / "listed")).configs
    assert without_secrets("the size of lstm_cell_size", configs) == "the size of lstm_cell_size"


@pytest.mark.ray
@pytest.mark.parametrize("to", ["2.61", pytest.param("2.40", marks=pytest.mark.matrix)])
def test_each_goes_on_learning_as_it_did(to, tmp_path):
    names = ("ppo-limited", "ppo-opposed", "ppo-counted", "sac-decaying")
    folders = [converted(f"{MODELS}/{name}", tmp_path / name, to) for name in names]
    done = subprocess.run(
        [ensure(resolve(to)), Path(__file__).with_name("learning_child.py"), *folders],
        env={"PYTHONPATH": str(FIXTURES), "HOME": str(tmp_path), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    limited, opposed, counted, decaying = json.loads(done.stdout.splitlines()[-1])

    assert limited["largest_reward"] == {"left": 0.25, "right": 0.25}
    assert limited["largest_return"] > 2 * 12 * 0.25, "returns are reported as they were paid"
    assert {name.partition("/")[0] for name in opposed["moved"]} == {"left"}
    (before,), (after,) = counted["counts"]
    assert before > 128 and after > before + 64
    assert "default_policy/model.idle" in decaying["moved"]


def test_the_order_of_a_dict_is_in_doubt_only_where_its_parts_fit_both(tmp_path):
    assert [name for name, _ in obstacles(convert(f"{MODELS}/ppo-swapped", tmp_path))] == [
        "dict-order"
    ]
    assert obstacles(convert("2.5.1/ppo-dict", tmp_path)) == []


def test_a_sequence_of_earlier_steps_fits_a_minibatch(tmp_path):
    def shrink(checkpoint):
        for config in checkpoint.configs:
            config["sgd_minibatch_size"] = 12

    folder = edited(f"{MODELS}/ppo-frames", tmp_path / "agent", shrink)
    (module,) = Agent.open(converted(str(folder), tmp_path)).policies
    assert module.model_config["max_seq_len"] == 12


@pytest.mark.ray
@pytest.mark.matrix
def test_noisy_layers_act_the_same_on_the_same_noise(tmp_path):
    original, code = FIXTURES / MODELS / "dqn-noisy", {"source": FIXTURES, "trust": True}
    output = converted(f"{MODELS}/dqn-noisy", tmp_path)
    assert rlckpt.verify(output, against=original, episodes=1, **code).complete
