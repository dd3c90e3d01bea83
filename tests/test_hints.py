"""A hint, followed, leads on."""

import re

import pytest
from conftest import FIXTURES

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.findings import Kind
from rlckpt.formats.graph import Global
from rlckpt.store.staging import write_files

PPO_MODULE = "ray.rllib.algorithms.ppo.torch.ppo_torch_rl_module.PPOTorchRLModule"


def blockers(root, **options):
    findings = rlckpt.migrate(root, dry_run=True, **options).findings
    return [finding for finding in findings if finding.kind is Kind.BLOCKER]


def ways(hint, options):
    """The options for each other release or API stack that a hint offers."""
    for way in re.split(r"[,;] or ", hint):
        changed = {"to": found[1]} if (found := re.search(r"--to ([\d.]*\d)", way)) else {}
        if "--stack new" in way:
            changed["stack"] = None if "leave out" in way else "new"
        if changed:
            yield options | changed


def edited(fixture, folder, edit):
    edit(agent := Agent.open(FIXTURES / fixture))
    write_files(agent.raw, folder)
    return folder


def with_own_module(agent):
    own = Global("my_modules", "Mine")
    assert [*agent.rename(lambda name: own if name.path == PPO_MODULE else None)]
    for label in agent.labels:
        if "module_class" in (spec := label.part("module_spec_dict")):
            spec["module_class"] = own.path


@pytest.mark.parametrize("stack", [None, "new"])
def test_a_hybrid_with_its_own_module_is_sent_to_a_release_that_it_reaches(stack, tmp_path):
    root = edited("2.22.0/ppo-hybrid", tmp_path, with_own_module)
    options = {"to": "2.61", "stack": stack}
    offered = [way for each in blockers(root, **options) for way in ways(each.hint, options)]
    assert {"to": "2.37", "stack": None} in offered
    # On the new stack, the user has to supply a module. Nothing else may be in the way.
    assert all("--module" in each.hint for way in offered for each in blockers(root, **way))


@pytest.mark.parametrize(
    ("fixture", "options"),
    [
        ("2.5.1/ppo-hybrid", {"to": "2.61"}),
        ("networks/2.7.0/ppo-image-hybrid", {"to": "2.61"}),
        ("networks/2.5.1/td3", {"to": "2.61"}),
        ("networks/2.5.1/td3", {"to": "2.61", "stack": "new"}),
        ("networks/2.5.1/sac-discrete", {"to": "2.40", "stack": "new"}),
        ("2.5.1/bc", {"to": "2.22"}),
    ],
)
def test_each_way_round_a_blocker_is_open(fixture, options):
    found = blockers(FIXTURES / fixture, **options)
    offered = [way for each in found for way in ways(each.hint, options)]
    assert offered
    assert [blockers(FIXTURES / fixture, **way) for way in offered] == [[]] * len(offered)


def test_binding_ported_callbacks_as_the_hint_says_lifts_the_loss(tmp_path):
    def with_callbacks(agent):
        for config in agent.complete_configs:
            config["callbacks_class"] = Global("training", "Watch")

    root = edited("2.5.1/ppo-filter", tmp_path, with_callbacks)
    options = {"to": "2.61", "stack": "new", "dry_run": True}
    [loss] = [each for each in rlckpt.migrate(root, **options).findings if each.blocks]
    name, destination = re.search(r"--replace ([\w.]+)=([\w:]+)", loss.hint).groups()
    assert rlckpt.migrate(root, replace={name: destination}, **options).outcome == "planned"
