"""The vocabulary, on a checkpoint that stores its config in several forms."""

import pytest
from conftest import FIXTURES

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.findings import Kind
from rlckpt.formats.graph import Global
from rlckpt.releases import resolve
from rlckpt.rules import (
    DEFAULT,
    AddKeys,
    ConvertKey,
    DropKey,
    MoveClass,
    MoveFile,
    Platform,
    Refuse,
    RenameKey,
    SetKey,
    Step,
)
from rlckpt.upgrade.plan import Options, plan, run


@pytest.fixture
def checkpoint():
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-multi-agent")
    checkpoint.config["evaluation_config"] = {"num_workers": 3, "gamma": 0.1}
    checkpoint.refresh()
    return checkpoint


def apply(checkpoint, *rules):
    source, target = (Platform(resolve(version), (3, 11)) for version in ("2.5.1", "2.9"))
    return run(rules, checkpoint, Step(source.release, resolve("2.6"), source, target, "PPO"))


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
    checkpoint.refresh()
    apply(checkpoint, MoveClass("ray.a.b.Old", to="ray.c.New"), MoveClass("ray.p", to="ray.r.s"))
    assert (held["class"].module, held["class"].name, held["text"]) == (
        "ray.c",
        "New.Inner",
        "ray.c.New",
    )
    assert (held["package"].module, held["lookalike"].path) == ("ray.r.s.q", "ray.a.b.Older")


def test_a_file_moves_in_every_folder(checkpoint):
    count = len(checkpoint.glob("*/policy_state.pkl"))
    apply(checkpoint, MoveFile("policy_state.pkl", to="other.pkl", why=""))
    assert (len(checkpoint.glob("*/other.pkl")), checkpoint.glob("*/policy_state.pkl")) == (
        count,
        [],
    )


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
