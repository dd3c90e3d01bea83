"""What a checkpoint remembers between rules is what a new search would find."""

import pytest
from conftest import FIXTURES

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.index import File
from rlckpt.agent.journal import Journal
from rlckpt.agent.layouts.locate import find_all
from rlckpt.agent.settings import find_settings
from rlckpt.formats.graph import Call, Global, find
from rlckpt.rules import running
from rlckpt.upgrade.plan import Options, plan


def stale_answers(checkpoint):
    """It asks copies, since a search would put the index right."""
    for kept in checkpoint.indexed:
        found = find(kept.document.graph)
        if not all(checkpoint.mentions(node.path) for node in found.globals):
            yield kept.name, "names"
        for kind in ("globals", "calls", "dicts"):
            there, listed = ({id(n) for n in getattr(f, kind) if n} for f in (found, kept._found))
            if not listed - kept._maybe_gone <= there <= listed:
                yield kept.name, kind
        fresh = File(kept.name, kept.document, Journal())
        fresh.reindex()
        held = [id(each.entries.stored) for each in checkpoint.configs if each.file == kept.name]
        if held != [id(each.entries.stored) for each in find_settings(fresh)]:
            yield kept.name, "configs"


@pytest.mark.parametrize(
    "root", find_all(FIXTURES), ids=lambda root: str(root.relative_to(FIXTURES))
)
def test_no_rule_leaves_the_index_stale(root, monkeypatch):
    stale = []

    def checked(rule, agent, step, claims=running._claims):
        found = claims(rule, agent, step)
        if any(edits for _, edits in found) and type(rule).__name__ != "AddKeys":
            agent.raw.close()
            stale.extend((rule.name, *each) for each in stale_answers(agent.raw))
        return found

    monkeypatch.setattr(running, "_claims", checked)
    plan(Checkpoint(root), Options("2.61"))
    assert stale == []


def test_an_edit_behind_the_models_back_is_what_that_test_notices():
    agent = Agent.open(FIXTURES / "2.5.1/ppo-filter")
    assert not [*stale_answers(agent.raw)]
    agent.state.stored["extra"] = Global("ray.rllib", "Smuggled")
    assert {what for _, what in stale_answers(agent.raw)} == {"names", "globals"}


@pytest.mark.parametrize(
    "value", [Global("ray.new", "Thing"), "ray.new.Thing", {"a": "ray.new.Thing"}]
)
def test_a_name_is_found_once_it_is_set_and_not_once_it_is_gone(value):
    agent = Agent.open(FIXTURES / "2.5.1/ppo-filter")

    def found():
        return agent.names(lambda name: name.startswith("ray.new."))

    assert found() == set()
    agent.config["env"] = value
    assert found() == {"ray.new.Thing"}
    agent.config["env"] = None
    assert found() == set()


def test_a_dict_is_found_whether_it_is_set_whole_or_filled_later():
    agent = Agent.open(FIXTURES / "2.5.1/ppo-filter")
    agent.config["env_config"] = {"whole": {"needle": 1}, "later": {}}
    agent.config.part("env_config", "later")["needle"] = 2
    assert [each["needle"] for each in agent.having("needle", "")] == [1, 2]


def test_overrides_become_settings_as_they_are_set():
    agent = Agent.open(FIXTURES / "2.5.1/ppo-filter")
    agent.config["evaluation_config"] = {"gamma": 0.5}
    assert [(c.role, c["gamma"]) for c in agent.configs if not c.complete] == [
        ("evaluation_config", 0.5)
    ]


def test_an_edit_through_the_bare_graph_is_indexed():
    agent = Agent.open(FIXTURES / "2.5.1/ppo-filter")
    agent.raw["algorithm_state.pkl"]["extra"] = Call.instance("mine.Thing", {"size": 3})
    assert [each["size"] for each in agent.objects("Thing")] == [3]


def test_a_part_that_is_missing_refuses_edits():
    agent = Agent.open(FIXTURES / "2.5.1/ppo-filter")
    with pytest.raises(LookupError, match="there is no modle to edit"):
        agent.config.part("modle")["use_lstm"] = True
