"""Each rule of the small vocabulary, against what the real wheels say that its releases have.

The tests of each range of releases cover the transforms and refusals, on real checkpoints.
"""

from pathlib import Path

import pytest

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.documents import new_document
from rlckpt.formats.graph import Global
from rlckpt.formats.values import same
from rlckpt.releases import known, minors, resolve, store
from rlckpt.rules import (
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

PRELEARNER = "ray.rllib.algorithms.marwil.marwil_offline_prelearner.MARWILOfflinePreLearner"
CONVERSIONS = {
    ("2.0", "evaluation_interval"): [(0, None), (3, 3)],
    ("2.2", "framework_str"): [("tfe", "tf2"), ("torch", "torch")],
    ("2.9", "after_train_step"): [(Global("appo", "UpdateTargetAndKL"), None), ("mine", "mine")],
    ("2.10", "normalize_actions"): [(True, False)],
    ("2.10", "clip_actions"): [(True, False)],
    ("2.36", "disable_env_checking"): [(-1, False), (True, True)],
    ("2.37", "prelearner_class"): [(Global.of(PRELEARNER), None), ("mine", "mine")],
    ("2.38", "v_min"): [(-1, -0.9999999999999999), (-2, -2)],
    ("2.38", "v_max"): [(-1.0, -0.9999999999999999), (1, 1)],
    ("2.38", "target_entropy"): [(-1, -0.9999999999999999), ("auto", "auto")],
    ("2.52", "gym_env_vectorize_mode"): [("SYNC", "sync"), ("async", "async")],
}
NEVER_IN_A_DEFAULT_CONFIG = {"__marl_module_spec", "__multi_rl_module_spec"}
NEEDED = {
    "rollout_fragment_length": 1,
    "gamma": 1,
    "env_config": {},
    "num_gpus": 0,
    "batch_mode": "",
}


def rules(*kinds):
    found = [(to, rule) for to in minors()[1:] for rule in migration_to(to) if type(rule) in kinds]
    return pytest.mark.parametrize(
        ("to", "rule"), found, ids=[f"{to.minor}-{rule.name}" for to, rule in found]
    )


def before(to):
    return max(release for release in known() if release < to)


def agent_of(value):
    return Agent(Checkpoint.of(Path(), "policy", {"state.pkl": new_document("state.pkl", value)}))


def trials(to, rule):
    """For each algorithm that the rule is for: a step, and an agent with its default config."""
    for name in rule.trigger.algorithms or before(to).algorithms:
        step = Step(before(to), to, Platform(before(to), None), Platform(to, (3, 11)), name)
        yield step, agent_of(NEEDED | {key: step.old.default(key) for key in step.old.defaults})


@rules(RenameKey)
def test_a_rename_carries_the_value_to_a_key_that_the_release_has(to, rule):
    step, agent = next(trials(to, rule))
    agent.config[rule.name] = 7
    assert list(rule.apply(agent, step))
    assert agent.config[rule.to] == 7
    assert agent.config.get(rule.name) != 7
    has_it = (each.has(rule.to) for each in (to.base, *to.algorithms.values()))
    assert any(has_it) or rule.to in NEVER_IN_A_DEFAULT_CONFIG


@rules(DropKey)
def test_a_dropped_key_loses_its_value(to, rule):
    step, agent = next(trials(to, rule))
    agent.config.update(dict.fromkeys(rule.keys, "mine"))
    list(rule.apply(agent, step))
    assert "mine" not in [agent.config.get(key) for key in rule.keys]


@rules(AddKeys, KeepDefault)
def test_a_config_that_lacks_the_key_gets_the_wheels_default(to, rule):
    for step, agent in trials(to, rule):
        config = agent.config
        for key in rule.keys:
            config.pop(key, None)
        if list(rule.apply(agent, step)):
            facts = step.new if type(rule) is AddKeys else step.old
            given = [key for key in rule.keys if key in config]
            assert given
            assert all(same(config[key], default_of(facts, key)) for key in given)
            return
    pytest.fail("it fires for no algorithm")


@rules(ConvertKey)
def test_a_conversion_gives_these_values(to, rule):
    step, agent = next(trials(to, rule))
    for old, new in CONVERSIONS[to.minor, rule.name]:
        agent.config[rule.name] = old
        list(rule.apply(agent, step))
        assert agent.config[rule.name] == new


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
        if f"{module}.{name}.".startswith(f"{rule.name}.")
    ]
    agent = agent_of(stored)
    assert list(rule.apply(agent, None))
    for later in (each for each in migration_to(to) if type(each) is MoveClass):
        list(later.apply(agent, None))
    # The wheel of 2.35 lacks a package that its own code imports.
    judge = resolve("2.36") if to.minor == "2.35" else to
    assert any(judge.has(node.module, node.name) for node in stored)
