"""Each rule of the small vocabulary fires, on what the real wheels say that its releases have.

The tests of each range of releases cover the transforms and refusals, on real checkpoints.
"""

from functools import cache

import pytest
from conftest import FIXTURES
from rlckpt.migrations.ray_2_37 import PRELEARNER

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.formats.graph import Global
from rlckpt.formats.values import same
from rlckpt.releases import known, minors, resolve, store
from rlckpt.rules import (
    ABSENT,
    AddKeys,
    ConvertKey,
    DropKey,
    KeepDefault,
    MoveClass,
    Platform,
    RenameKey,
    Step,
    default_of,
)
from rlckpt.upgrade.registry import migration_to


def rules(*kinds):
    found = [(to, rule) for to in minors()[1:] for rule in migration_to(to) if type(rule) in kinds]
    return pytest.mark.parametrize(("to", "rule"), found, ids=str)


def before(to):
    return max(release for release in known() if release < to)


@cache
def blank():
    return Checkpoint.open(FIXTURES / "2.9.0/ppo-filter")


def trials(to, rule):
    """For each algorithm that the rule is for: a step, and a checkpoint with its default config."""
    for name in rule.algorithms or before(to).algorithms:
        step = Step(before(to), to, Platform(before(to), None), Platform(to, (3, 11)), name)
        config = Config({key: step.old.default(key) for key in step.old.defaults}, "state.pkl")
        blank().configs = [config]
        yield step, config


@rules(RenameKey)
def test_a_rename_keeps_the_value(to, rule):
    step, config = next(trials(to, rule))
    config[rule.name] = value = 7.0 if rule.convert(7.0) is not None else 0
    assert list(rule.edit(blank(), step))
    assert same(config[rule.to], rule.convert(value))


@rules(DropKey)
def test_a_dropped_key_loses_its_value(to, rule):
    step, config = next(trials(to, rule))
    for key in rule.covers:
        config[key] = "mine"
    assert {finding.name for finding in rule.edit(blank(), step)} == set(rule.covers)
    assert "mine" not in [config.get(key) for key in rule.covers]


@rules(AddKeys, KeepDefault)
def test_a_config_that_lacks_the_key_gets_the_right_default(to, rule):
    for step, config in trials(to, rule):
        for key in rule.covers:
            config.pop(key, None)
        if list(rule.edit(blank(), step)):
            facts = step.new if type(rule) is AddKeys else step.old
            given = [key for key in rule.covers if key in config]
            assert all(same(config[key], default_of(facts, key)) for key in given)
            return
    pytest.fail("it fires for no algorithm")


@rules(ConvertKey)
def test_a_conversion_changes_some_value(to, rule):
    step, config = next(trials(to, rule))
    results = []
    retired = ("tfe", Global.of(PRELEARNER), Global("appo", "UpdateTargetAndKL"), -1)
    for value in (default_of(step.old, rule.name), True, False, None, *retired):
        config[rule.name] = None if value is ABSENT else value
        results += rule.edit(blank(), step)
    assert results


@rules(MoveClass)
def test_a_class_moves_to_a_name_that_the_release_has(to, rule):
    modules = (
        name
        for name in store.read("names")
        if f"{rule.name}.".startswith(f"{name}.") or name.startswith(f"{rule.name}.")
    )
    stored = [
        Global(module, name)
        for module in modules
        for name in store.names("names", module, before(to).version)
        if rule.followed(f"{module}.{name}") != f"{module}.{name}"
    ]
    checkpoint = blank()
    checkpoint["planted.pkl"] = stored
    assert list(rule.edit(checkpoint, None))
    for later in (each for each in migration_to(to) if type(each) is MoveClass):
        checkpoint.refresh()
        list(later.edit(checkpoint, None))
    # The wheel of 2.35 lacks a package that its own code imports.
    judge = resolve("2.36") if to.minor == "2.35" else to
    assert any(judge.has(node.module, node.name) for node in stored)
