"""The vocabulary, on a checkpoint that stores its config in several forms."""

import pytest
from conftest import FIXTURES
from raw import files

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts import optimizers, roster
from rlckpt.errors import RlckptError
from rlckpt.findings import Edit, Kind
from rlckpt.formats.graph import Global
from rlckpt.releases import resolve
from rlckpt.rules import (
    DEFAULT,
    AddKeys,
    ConvertKey,
    DropKey,
    MoveClass,
    Platform,
    Refuse,
    RenameKey,
    SetKey,
    Step,
    Transform,
    run,
)
from rlckpt.upgrade.plan import Options, plan


@pytest.fixture
def checkpoint():
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-multi-agent")
    checkpoint.config["evaluation_config"] = {"num_workers": 3, "gamma": 0.1}
    return checkpoint


def apply(checkpoint, *rules):
    source, target = (Platform(resolve(version), (3, 11)) for version in ("2.5.1", "2.9"))
    return run(
        rules, Agent(checkpoint), Step(source.release, resolve("2.6"), source, target, "PPO")
    )


def test_a_rename_reaches_objects_dicts_and_overrides_in_either_spelling(checkpoint):
    apply(checkpoint, RenameKey("num_rollout_workers", to="samplers"))
    assert checkpoint.config["evaluation_config"] == {"gamma": 0.1, "samplers": 3}
    assert {config["samplers"] for config in checkpoint.configs if config.complete} == {0}


def test_a_dict_that_copies_share_is_converted_once(checkpoint):
    for config in checkpoint.configs:
        config["model"] = checkpoint.config["model"]
    checkpoint.config["model.max_seq_len"] = 10
    apply(checkpoint, ConvertKey("model.max_seq_len", lambda length: length + 1, why=""))
    assert {config["model.max_seq_len"] for config in checkpoint.configs} == {11}


def test_new_keys_go_into_complete_copies_only(checkpoint):
    for config in checkpoint.configs:
        config.pop("lr", None)
    apply(
        checkpoint, AddKeys("lr", "unknown", why=""), SetKey("twice", lambda c: 2 * c["lr"], why="")
    )
    found = {(each.complete, each.get("twice"), "unknown" in each) for each in checkpoint.configs}
    assert found == {(True, 1e-4, False), (False, None, False)}


def test_dropping_a_value_that_is_not_neutral_is_a_loss(checkpoint):
    checkpoint.config["gamma"] = 0.99
    findings = apply(checkpoint, DropKey("gamma", why="", neutral=(DEFAULT,)))
    kinds = {finding.old: finding.kind for finding in findings}
    assert (kinds.get("0.99", Kind.TIDY), kinds["0.1"]) == (Kind.TIDY, Kind.LOSS)


def test_a_move_takes_classes_packages_and_names_given_as_text(checkpoint):
    held = checkpoint.config["env_config"] = {
        "class": Global("ray.a.b", "Old.Inner"),
        "text": "ray.a.b.Old",
        "package": Global("ray.p.q", "Kept"),
        "lookalike": Global("ray.a.b", "Older"),
    }
    apply(checkpoint, MoveClass("ray.a.b.Old", to="ray.c.New"), MoveClass("ray.p", to="ray.r.s"))
    assert (held["class"].module, held["class"].name, held["text"]) == (
        "ray.c",
        "New.Inner",
        "ray.c.New",
    )
    assert (held["package"].module, held["lookalike"].path) == ("ray.r.s.q", "ray.a.b.Older")


@pytest.mark.parametrize(
    ("algorithms", "narrowing", "fires"),
    [
        (["PPO"], {"stack": "old"}, 1),
        (["SAC"], {}, 0),
        ([], {"stack": "new"}, 0),
        ([], {"final": True}, 0),
    ],
)
def test_only_narrows_a_rule(checkpoint, algorithms, narrowing, fires):
    rule = Refuse("no", "no", why="", hint="").only(*algorithms, **narrowing)
    assert len(apply(checkpoint, rule)) == fires


def test_a_kept_default_goes_unmentioned_where_the_target_has_no_such_setting():
    def notes(to):
        found = plan(Checkpoint.open(FIXTURES / "2.2.0/ppo-policy"), Options(to)).findings
        return {finding.name for finding in found if finding.kind is Kind.NOTE}

    assert "enable_connectors" in notes("2.9")
    assert "enable_connectors" not in notes("2.61")


def test_a_later_name_of_a_setting_leads_to_the_one_that_the_target_has(checkpoint):
    with pytest.raises(RlckptError) as raised:
        plan(checkpoint, Options("2.9", settings={"num_env_runners": 0}))
    assert "num_rollout_workers" in raised.value.hint


def test_an_edit_is_reported_as_data_with_its_files(checkpoint):
    (finding,) = apply(checkpoint, ConvertKey("clip_param", lambda old: 0.5, why=""))
    assert finding.edits == (Edit("settings", "clip_param", "0.3", "0.5"),)
    policies = files(checkpoint, "*/policy_state.pkl")
    assert finding.places == ("algorithm_state.pkl", *policies, ".tune_metadata")


def test_a_transform_that_yields_nothing_is_reported_by_what_it_does(checkpoint):
    def slow_down(agent, step):
        for optimizer in agent.optimizers:
            optimizer.groups[0]["eps"] = 0.5

    rule = Transform("eps", slow_down, does="raise eps", why="")
    (finding,) = apply(checkpoint, rule)
    assert (finding.kind, finding.summary) == (Kind.CHANGE, "raise eps")
    assert finding.edits == (
        Edit("optimizer", "guard.default_optimizer.eps", "1e-08", "0.5"),
        Edit("optimizer", "scout.default_optimizer.eps", "1e-08", "0.5"),
    )
    assert finding.places == tuple(files(checkpoint, "*/policy_state.pkl"))
    assert apply(checkpoint, rule) == []


def test_a_rule_is_a_frozen_value():
    rule = DropKey("a", "b", why="gone", neutral=(None,))
    assert rule == DropKey("a", "b", why="gone", neutral=(None,)) != rule.only("PPO")
    assert (rule.describe(), rule.trigger.algorithms) == ("drop a, b", ())
    with pytest.raises(AttributeError):
        rule.why = "kept"


def test_a_fault_in_a_rule_is_not_blamed_on_the_checkpoint(checkpoint):
    rule = Transform("broken", lambda agent, step: {}["key"], does="", why="")
    with pytest.raises(RlckptError, match=r"rlckpt failed on .*, at broken \(KeyError"):
        apply(checkpoint, rule)


def test_a_model_config_of_the_environments_is_not_a_modules():
    agent = Agent.open(FIXTURES / "2.37.0/sac-new")
    count = len(agent.model_configs)
    agent.config["env_config"] = {"model_config": {"mass": 1.0}, "observation_space": None}
    assert len(agent.model_configs) == count
    assert agent.modules[0].model_config.stored in [each.stored for each in agent.model_configs]


@pytest.mark.parametrize(
    ("fixture", "name"), [("2.40.0/sac-new", "eval_main"), ("2.5.1/ppo-hybrid", "main_v1")]
)
def test_a_module_keeps_its_optimizers_under_any_id(fixture, name):
    agent = Agent.open(FIXTURES / fixture)
    roles = [each.role for each in agent.optimizers]
    roster.relabel(agent, {"default_policy": name})
    assert [(each.policy_id, each.role) for each in agent.optimizers] == [(name, r) for r in roles]


def test_an_optimizers_role_is_not_taken_for_part_of_an_id():
    agent = Agent.open(FIXTURES / "2.40.0/sac-new")
    roster.relabel(agent, {"default_policy": "main"})
    found = optimizers.of_learner(agent.raw, {"main", "main_policy"})
    assert {name: len(each) for name, each in found.items()} == {"main": 4}


def test_a_dotted_setting_reaches_into_an_object_and_leaves_the_rest_of_it():
    checkpoint = Checkpoint.open(FIXTURES / "2.61.0/ppo-filter-new")
    plan(checkpoint, Options("2.61", settings={"model_config.max_seq_len": 10}))
    model = checkpoint.config["_model_config"]
    assert model.path.endswith(".DefaultModelConfig")
    assert (model.state["max_seq_len"], model.state["fcnet_hiddens"]) == (10, [8, 8])
    planned = plan(checkpoint, Options("2.61", settings={"model_config.fcnet_hiddens": [4]}))
    assert planned.blocked


@pytest.mark.parametrize(
    ("path", "blocks"), [("ray.data.iterator.DataIterator", False), ("ray.rllib.gone.Thing", True)]
)
def test_only_a_name_that_the_facts_cover_can_be_called_missing(checkpoint, path, blocks):
    checkpoint.config["env_config"] = {"kind": Global.of(path)}
    assert plan(checkpoint, Options("2.9")).blocked is blocks
