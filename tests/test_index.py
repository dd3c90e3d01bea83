"""What a checkpoint remembers between rules is what a new search would find."""

import pytest
from conftest import FIXTURES

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import find_configs
from rlckpt.agent.index import Index
from rlckpt.agent.layouts.locate import find_all
from rlckpt.formats.graph import Call, Global
from rlckpt.rules import EditData, Rule, tidy
from rlckpt.upgrade.plan import Options, plan


def identities(nodes):
    return set(map(id, nodes))


def stale_answers(checkpoint):
    for file, kept in checkpoint.indexes.items():
        fresh = Index(file, checkpoint.document(file))
        names = {name for name in fresh.names.split() if not name.startswith("numpy.")}
        if not names <= set(kept.names.split()):
            yield file, "names"
        held = (each.entries for each in checkpoint.configs if each.file == file)
        if identities(held) != identities(each.entries for each in find_configs(fresh)):
            yield file, "configs"
        if kept.globals.keys() != fresh.globals.keys():
            yield file, "globals"
        if any(identities(kept.of(kind)) != identities(fresh.of(kind)) for kind in (Call, Global)):
            yield file, "nodes"


@pytest.mark.parametrize(
    "root", find_all(FIXTURES), ids=lambda root: str(root.relative_to(FIXTURES))
)
def test_no_rule_leaves_an_answer_stale(root, monkeypatch):
    stale = []

    def checked(rule, checkpoint, *arguments, apply=Rule.apply):
        findings = apply(rule, checkpoint, *arguments)
        if any(finding.edits for finding in findings):
            stale.extend((rule, *each) for each in stale_answers(checkpoint))
        return findings

    monkeypatch.setattr(Rule, "apply", checked)
    plan(Checkpoint(root), Options("2.61"))
    assert stale == []


@pytest.mark.parametrize(
    "fixture", ["2.0.0/ppo-filter", "2.5.1/ppo-multi-agent", "2.22.0/ppo-multi-agent-new"]
)
def test_what_is_remembered_between_rules_never_changes_the_plan(fixture, monkeypatch):
    def findings():
        return plan(Checkpoint.open(FIXTURES / fixture), Options("2.61")).findings

    def afresh(rule, checkpoint, *arguments, apply=Rule.apply):
        checkpoint.refresh()
        return apply(rule, checkpoint, *arguments)

    remembering = findings()
    monkeypatch.setattr(Rule, "apply", afresh)
    assert findings() == remembering


def test_a_rule_that_breaks_its_promise_is_noticed():
    def smuggle(checkpoint, step):
        checkpoint["algorithm_state.pkl"]["extra"] = Global("ray.rllib", "Smuggled")
        yield tidy("add a class", "algorithm_state.pkl")

    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-filter")
    assert not [*stale_answers(checkpoint)]
    EditData("smuggle", smuggle, why="").apply(checkpoint, None)
    assert [*stale_answers(checkpoint)] == [("algorithm_state.pkl", "names")]


@pytest.mark.parametrize(
    "value", [Global("ray.new", "Thing"), "ray.new.Thing", {"a": "ray.new.Thing"}]
)
def test_a_name_set_through_a_config_is_found(value):
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-filter")
    assert not checkpoint.naming("ray.new.")
    checkpoint.config["env"] = value
    assert [index.file for index in checkpoint.naming("ray.new.")] == [checkpoint.config.file]
