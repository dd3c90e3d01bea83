"""Whatever changes between neighbouring releases has a rule, or a reason to need none."""

import pytest

from rlckpt.releases import minors, resolve
from rlckpt.rules import DropKey, Harmless, MoveClass, Refuse
from rlckpt.upgrade.registry import migration_to
from tools.facts.changes import Change
from tools.facts.completeness import changes_in, unaccounted
from tools.facts.interface_changes import unaccounted_in

every_release = pytest.mark.parametrize("release", minors()[1:], ids=str)


@every_release
def test_every_change_is_accounted_for(release):
    lacking = unaccounted(changes_in(release), migration_to(release))
    assert [str(change) for change in lacking] == []


@every_release
def test_rules_give_reasons_and_no_blanket_cover(release):
    made_up = [Change("key added", "made_up"), Change("class gone", "ray.rllib.made.Up")]
    assert unaccounted(made_up, migration_to(release)) == made_up
    assert [rule for rule in migration_to(release) if not rule.why] == []


@every_release
def test_every_lost_member_and_argument_is_accounted_for(release):
    assert unaccounted_in(release) == []


def test_a_missing_source_rule_is_noticed(monkeypatch):
    monkeypatch.setattr("rlckpt.migrations.ray_2_36.SOURCE", [])
    assert "ConnectorV2.__call__(data)" in unaccounted_in(resolve("2.36"))


def test_a_missing_rule_is_noticed():
    release = resolve("2.6")
    others = [rule for rule in migration_to(release) if "is_atari" not in rule.covers]
    assert Change("key removed", "is_atari") in unaccounted(changes_in(release), others)


def test_a_rule_for_one_algorithm_leaves_the_others_open():
    rules = [DropKey("gone", why="unused").only("PPO")]
    assert not unaccounted([Change("key removed", "gone", ("PPO",))], rules)
    assert unaccounted([Change("key removed", "gone", ("PPO", "SAC"))], rules)
    assert unaccounted([Change("key removed", "gone")], rules)


def test_a_nested_key_needs_its_own_rule():
    nested = [Change("default changed", "model.fcnet_hiddens")]
    assert unaccounted(nested, [Harmless("model", why="unused")])
    assert not unaccounted(nested, [Harmless("model.fcnet_*", why="unused")])


def test_only_classes_that_an_agent_can_store_need_rules():
    stored = [Change("class gone", "ray.rllib.old.Spec")]
    assert unaccounted([*stored, Change("class gone", "ray._private.node.Node")], []) == stored
    assert not unaccounted(stored, [MoveClass("ray.rllib.old", to="ray.rllib.new")])


def test_a_stack_that_stops_building_needs_a_rule():
    broken = [Change("stack gone", "old", ("DQN",))]
    refusal = Refuse("old-dqn", "it does not build", why="a fault", hint="use an earlier release")
    assert unaccounted(broken, [refusal.only("SAC", stack="old")])
    assert not unaccounted(broken, [refusal.only("DQN", stack="old")])
