"""`--stack new` for agents that no default RLModule matches."""

import numpy as np
import pytest
from conftest import FIXTURES
from test_export import edited
from test_new_stack import convert, obstacles

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.commands.verify import Verifier
from rlckpt.formats.arrays import as_array, scalar
from rlckpt.formats.by_value import StoredFunction, view
from rlckpt.formats.bytecode.compiler import find_interpreter
from rlckpt.formats.graph import Global, walk
from rlckpt.networks.weights import to_numpy

USERS = [str(FIXTURES / "user_models.py")]
OFFLINE = {"settings": {"input_": "/data/demonstrations"}}


def converted(fixture, tmp_path, to="2.61", **options):
    options |= OFFLINE if fixture.endswith(("bc-normed", "marwil-normed")) else {}
    options |= {"accept": ["dict-order"]} if fixture.endswith(("swapped", "timed")) else {}
    report = convert(fixture, tmp_path, to, **options)
    assert obstacles(report) == []
    return report.output


@pytest.mark.parametrize(
    ("fixture", "classes"),
    [
        ("models/2.5.1/ppo-painted", ["CarriedModel"]),
        ("models/2.9.0/appo-gru", ["CarriedModel"]),
        ("models/2.9.0/sac-sliding", ["CarriedSAC"]),
        ("networks/2.5.1/dqn-atoms", ["CarriedDQN"]),
        ("models/2.40.0/ppo-league", ["CarriedModel", "DefaultPPOTorchRLModule"]),
    ],
)
def test_only_what_no_default_module_matches_is_carried(fixture, classes, tmp_path):
    modules = Agent.open(converted(fixture, tmp_path)).policies
    assert [each.class_name.rpartition(".")[2] for each in modules] == classes


@pytest.mark.parametrize(
    ("fixture", "name"),
    [("models/2.5.1/ppo-league", "masked"), ("2.5.1/sac-custom-model", "gated")],
)
def test_the_user_is_still_told_to_register_the_model(fixture, name, tmp_path):
    assert f"register your custom model {name!r}" in convert(fixture, tmp_path).code


def test_weights_and_moments_are_the_originals(tmp_path):
    (old,) = Agent.open(FIXTURES / "models/2.5.1/ppo-normed").policies
    (new,) = Agent.open(converted("models/2.5.1/ppo-normed", tmp_path)).policies
    assert list(new.weights)[:3] == ["model.idle", "model.gain", "model.body.0.weight"]
    for name, array in old.weights.items():
        np.testing.assert_array_equal(to_numpy(new.weights[f"model.{name}"]), to_numpy(array))
    # `gain` is a buffer, so the first layer is parameter 1.
    before, after = (each.optimizers[0].moments[1] for each in (old, new))
    assert scalar(after["step"]) == 8 and as_array(after["exp_avg"]).shape == (6, 7)
    np.testing.assert_array_equal(*(to_numpy(as_array(x["exp_avg"])) for x in (before, after)))


@pytest.mark.parametrize("trained", [None, ["masked", "plain", "scripted"]])
def test_a_policy_without_weights_is_not_given_to_the_learner(trained, tmp_path):
    def train_all(checkpoint):
        for config in checkpoint.configs:
            config["policies_to_train"] = trained
        Agent(checkpoint).worker["is_policy_to_train"] = trained

    folder = edited("models/2.40.0/ppo-league", tmp_path / "league", train_all)
    config = Agent.open(converted(str(folder), tmp_path)).config
    assert config["policies_to_train"] == ["masked", "plain"]


def test_agents_that_share_the_default_policy_get_a_shared_one(tmp_path):
    agent = Agent.open(converted("models/2.9.0/ppo-twins", tmp_path))
    assert [each.id for each in agent.policies] == ["shared_policy"]
    assert agent.config.is_multi_agent


def test_a_custom_tensorflow_model_is_refused_with_its_way_forward(tmp_path):
    def customize(checkpoint):
        for config in checkpoint.configs:
            config["model.custom_model"] = "mine"

    folder = edited("networks/2.5.1/ppo-tf-graph", tmp_path / "agent", customize)
    (finding,) = (each for each in convert(folder, tmp_path).findings if each.blocks)
    assert "custom_model='mine'" in finding.summary
    assert "torch RLModule" in finding.hint and "weights.safetensors" in finding.hint
    assert rlckpt.export(folder, tmp_path / "weights.safetensors").weights
    with pytest.raises(rlckpt.RlckptError, match="custom_model='mine'") as refusal:
        rlckpt.export(folder, tmp_path / "policy.onnx", trust=True)
    assert "only torch is traced" in refusal.value.hint


def test_no_module_is_suggested_where_none_would_help(tmp_path):
    def observe(checkpoint):
        for config in checkpoint.configs:
            config["observation_fn"] = Global("project", "observe")

    folder = edited("models/2.9.0/ppo-masked", tmp_path / "agent", observe)
    (finding,) = (each for each in convert(folder, tmp_path).findings if each.blocks)
    assert "observation_fn" in finding.summary and finding.hint == "leave out --stack new"


def test_a_greedy_action_that_the_target_would_mix_up_is_a_loss(tmp_path):
    report = convert("networks/2.5.1/ppo-multi-discrete", tmp_path, "2.48")
    assert [name for name, _ in obstacles(report)] == ["greedy-actions"]
    assert obstacles(convert("networks/2.5.1/ppo-multi-discrete", tmp_path, "2.49")) == []


def test_curiosity_has_no_bearing_on_the_export(tmp_path):
    fixture = FIXTURES / "models/2.9.0/ppo-curious"
    file = rlckpt.export(fixture, tmp_path / "policy.onnx").output
    act = rlckpt.verify(file, against=f"{fixture}.answers.json")["act"]
    assert act.status == "passed" and act.largest_difference < 1e-5


def test_a_default_module_beside_carried_ones_exports_without_ray(tmp_path):
    league = converted("models/2.5.1/ppo-league", tmp_path)
    file = rlckpt.export(league, tmp_path / "plain.onnx", policy="plain").output
    act = rlckpt.verify(file, against=FIXTURES / "models/2.5.1/ppo-league.answers.json")["act"]
    assert act.status == "passed" and act.largest_difference < 1e-5


def stored_functions(folder):
    agent = Agent.open(folder)
    graphs = [file.document.graph for file in agent.raw.indexed]
    return [each for each in map(view, walk(*graphs)) if isinstance(each, StoredFunction)]


@pytest.mark.skipif(not find_interpreter((3, 12)), reason="needs Python 3.12")
@pytest.mark.parametrize("fixture", ["models/2.5.1/dqn-masked", "networks/2.5.1/ppo-lstm-previous"])
def test_the_stored_code_follows_to_another_ray_and_python(fixture, tmp_path):
    first = converted(fixture, tmp_path, "2.40")
    report = rlckpt.migrate(first, to="2.61", python="3.12", output=tmp_path / "later")
    assert obstacles(report) == []
    functions = stored_functions(report.output)
    assert "make_connectors" in {each.name for each in functions}
    assert all(each.code.is_for((3, 12)) for each in functions)
    names = walk(
        *(each.node for each in functions), Agent.open(report.output).policies[0].stored_class
    )
    assert not [each for each in names if isinstance(each, Global) and "rainbow" in each.path]


@pytest.fixture(scope="module")
def verifier():
    with Verifier(source=FIXTURES, imports=USERS, trust=True, timeout=120) as shared:
        yield shared


@pytest.mark.ray
@pytest.mark.matrix
def test_a_lone_policy_takes_its_filter_into_its_module(verifier, copy_of, tmp_path):
    policy = copy_of("models/2.5.1/ppo-normed/policies/default_policy")
    assert {name for name, _ in obstacles(convert(policy, tmp_path))} == {
        "frozen-filter",
        "connectors",
    }
    module = converted(str(policy), tmp_path, accept=["frozen-filter", "connectors"])
    answers = verifier.examine(policy)["answers"]
    played = verifier.examine(module)["answers"]
    before, after = (x["policies"]["default_policy"]["answers"] for x in (answers, played))
    np.testing.assert_allclose(
        after["distribution_inputs"], before["distribution_inputs"], atol=1e-5
    )


@pytest.mark.ray
@pytest.mark.matrix
def test_one_policys_filter_leaves_anothers_dict_alone(verifier, tmp_path):
    (filtered,) = Agent.open(FIXTURES / "2.5.1/ppo-filter").policies
    (normalizer,) = (each for each in filtered.connectors("agent") if "MeanStd" in each[0])

    def add_filter(checkpoint):
        (plain,) = (each for each in Agent(checkpoint).policies if each.id == "plain")
        first, *others = plain.connectors("agent")
        plain.set_connectors(agent=[first, normalizer, *others])

    league = edited("models/2.5.1/ppo-league", tmp_path / "league", add_filter)
    report = verifier.verify(converted(str(league), tmp_path))
    assert [report[step].status for step in ("load", "train")] == ["passed", "passed"]


@pytest.mark.ray
@pytest.mark.matrix
@pytest.mark.parametrize("fixture", ["2.5.1/ppo-gru", "2.9.0/ppo-counted", "2.9.0/ppo-limited"])
def test_the_stored_code_runs_after_it_has_followed(fixture, verifier, tmp_path):
    first = converted(f"models/{fixture}", tmp_path, "2.40")
    later = rlckpt.migrate(first, to="2.61", python="3.13", output=tmp_path / "later").output
    assert verifier.verify(later, against=FIXTURES / "models" / fixture, episodes=1).complete
