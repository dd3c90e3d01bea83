"""Real Ray loads and trains each edited agent, and verify holds all the rest to the original."""

import json
import shutil
from pathlib import Path

import cluster
import pytest
from conftest import FIXTURES
from test_editing import (
    CHAMPIONS,
    EDITS,
    FILTERED,
    LADDER,
    LADDER_NEW,
    MAPPING,
    NEW,
    OLD,
    REPLAY,
    TEAM,
    TO_NEW_STACK,
    rewritten,
)

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure
from rlckpt.verify.probe.acting_compare import compare
from rlckpt.verify.verifier import Verifier

EARLY = FIXTURES / "1.13.0/ppo-multi-agent"
UNCONNECTED = FIXTURES / "2.2.0/ppo-filter"
TWINS, LEAGUE = FIXTURES / "models/2.9.0/ppo-twins", FIXTURES / "models/2.5.1/ppo-league"
SWAP = {"rival_1": "rival_2", "rival_2": "rival_1"}
MIXED = {"drop_policies": ["rival_2"], "rename_policies": {"rival_1": "b"}, "accept": [MAPPING]}
HERO = {"drop_policies": ["guard"], "rename_policies": {"scout": "hero"}, "accept": [MAPPING]}
AS_PPO = {"algorithm": "PPO", "accept": ["offline-data"]}
IN_CI = {
    "old": (OLD, {**MIXED, "strip": ["optimizer"], "add_policies": {"c": f"{TEAM}:guard"}}),
    "new": (NEW, {"keep_policies": ["champion"], "replace": CHAMPIONS}),
    "a2c": (EDITS / "2.5.1/a2c", {"to": "2.61", **AS_PPO}),
}
OTHERS = {
    "swap": (NEW, {"rename_policies": SWAP, "strip": ["optimizer"]}),
    "functions": (LADDER, MIXED),
    "functions-new": (LADDER_NEW, {"to": "2.61", "rename_policies": SWAP}),
    "unplayed": (LADDER, {"drop_policies": ["rival_2"], "replace": CHAMPIONS}),
    "gym-single-file": (EARLY, HERO),
    "from-gym": (FIXTURES / "2.5.1/ppo-filter", {"add_policies": {"default_policy": UNCONNECTED}}),
    "gym": (EARLY, {"to": "2.2", **HERO, "add_policies": {"guard": EARLY, "x": f"{EARLY}:guard"}}),
    "converted": (LADDER, {"to": "2.61", "stack": "new", "rename_policies": SWAP}),
    "filters-by-module": (
        OLD,
        {**TO_NEW_STACK, "add_policies": {"rival_1": f"{TEAM}:guard", "x": f"{FILTERED}:scout"}},
    ),
    "no-filter-left": (FILTERED, {**TO_NEW_STACK, "add_policies": {"guard": TEAM, "scout": TEAM}}),
    "filter-left-behind": (
        TEAM,
        {**TO_NEW_STACK, "add_policies": {"guard": FILTERED}, "accept": ["connectors"]},
    ),
    "other-seats": (NEW, {"add_policies": {"x": f"{NEW}:champion", "rival_1": f"{NEW}:rival_2"}}),
    "other-spaces": (LEAGUE, {**TO_NEW_STACK, "add_policies": {"x": f"{LEAGUE}:plain"}}),
    "shared-replaced": (TWINS, {**TO_NEW_STACK, "add_policies": {"default_policy": TWINS}}),
    "shared-renamed": (
        TWINS,
        {**TO_NEW_STACK, "rename_policies": {"default_policy": "t"}, "accept": ["single-agent"]},
    ),
    "becomes-default": (TEAM, {**HERO, "rename_policies": {"scout": "default_policy"}}),
    "recomputed": (
        FIXTURES / "2.40.0/dqn",
        {"add_policies": {"default_policy": FIXTURES / "networks/2.5.1/dqn-atoms"}},
    ),
    "buffers": (REPLAY, MIXED),
    "stripped": (REPLAY, {"to": "2.40", "strip": ["replay-buffer", "optimizer"]}),
    "single-file": (EARLY, {"to": "2.61", "python": "3.11", **HERO}),
    "learner-folder": (FIXTURES / "2.22.0/ppo-multi-agent-new", {**HERO, "strip": ["optimizer"]}),
    "early-tree": (FIXTURES / "2.37.0/ppo-multi-agent-new", HERO),
    "pg": (EDITS / "2.5.1/pg", {"to": "2.61", "stack": "new", **AS_PPO}),
    "bc": (FIXTURES / "2.5.1/bc", {"to": "2.40", **AS_PPO}),
    "marwil-new": (EDITS / "2.61.0/marwil-new", {**AS_PPO, "accept": ["offline-data", "beta"]}),
    "bc-new": (FIXTURES / "2.44.0/bc-new", {"to": "2.61", **AS_PPO}),
}


@pytest.fixture(scope="module")
def verifier():
    with Verifier(source=FIXTURES, trust=True, timeout=120) as shared:
        yield shared


def problems(report):
    failed = {step.name: step.summary for step in report.steps if step.status != "passed"}
    return failed | dict.fromkeys(report["act"].uncompared, "not compared")


@pytest.mark.parametrize(
    ("root", "options"),
    [
        *(pytest.param(*case, id=name, marks=pytest.mark.ray) for name, case in IN_CI.items()),
        *(pytest.param(*case, id=name, marks=pytest.mark.matrix) for name, case in OTHERS.items()),
    ],
)
def test_all_else_stays_the_same(root, options, verifier, tmp_path):
    output = rlckpt.migrate(root, output=tmp_path / "out", **options).output
    assert problems(verifier.verify(output, against=root)) == {}


@pytest.mark.matrix
def test_a3c_goes_on_as_ppo(verifier, tmp_path):
    root, child = tmp_path / "a3c", Path(__file__).with_name("a3c_child.py")
    cluster.run(ensure(resolve("2.5.1")), child, root, cwd=tmp_path)
    for name, options in {"same": {}, "old": {"to": "2.61"}, "new": TO_NEW_STACK}.items():
        output = rlckpt.migrate(root, output=tmp_path / name, algorithm="PPO", **options).output
        assert problems(verifier.verify(output, against=root)) == {}


def with_the_weights_of_another(agent):
    policies = {policy.id: policy for policy in agent.policies}
    policies["rival_1"].tensors.update(policies["champion"].tensors.stored)


def without_optimizer(agent):
    next(each for each in agent.policies if each.id == "rival_1").drop_optimizers()


@pytest.mark.ray
@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        (with_the_weights_of_another, "policy rival_1: values differ"),
        (without_optimizer, "is gone"),
    ],
)
def test_a_fault_in_an_added_policy_fails(fault, problem, verifier, tmp_path):
    added = {"rival_1": f"{OLD}:rival_1"}
    output = rlckpt.migrate(OLD, output=tmp_path / "out", add_policies=added).output
    damaged = rewritten(output, tmp_path / "damaged", fault)
    shutil.copy(output / "rlckpt_migration.json", damaged)
    act = verifier.verify(damaged, against=OLD, level="act")["act"]
    assert act.status == "failed"
    assert all(each.startswith(f"against {OLD}: ") for each in act.problems)
    assert [each for each in act.problems if problem in each]


@pytest.mark.matrix
def test_a_donor_that_has_moved_is_owned_up_to_and_can_be_named(cli, tmp_path):
    donor = shutil.copytree(TEAM, tmp_path / "donor")
    rlckpt.migrate(OLD, output=tmp_path / "added", add_policies={"guard": donor})
    rlckpt.migrate(tmp_path / "added", output=tmp_path / "out", rename_policies={"guard": "g"})
    donor.rename(tmp_path / "moved")

    def verified(*more):
        done = cli("verify", "out", "--against", OLD, "--source", FIXTURES, "--trust", *more)
        return " ".join((done.stderr + done.stdout).split())

    shown = verified()
    assert "policy g was added, and is not compared with its donor" in shown
    assert "--donor PATH" in shown
    assert shown.endswith("Verified, except for what was added as g.")
    assert verified("--donor", "moved").endswith("it is the same agent, and it trains on.")
    assert "gave it no policy, or has changed since" in verified("--donor", NEW)


@pytest.mark.matrix
def test_a_converted_league_is_edited_further(verifier, tmp_path):
    root = rlckpt.migrate(OLD, output=tmp_path / "converted", **TO_NEW_STACK).output
    added = {"x": f"{root}:rival_2"}
    output = rlckpt.migrate(root, output=tmp_path / "out", **MIXED, add_policies=added).output
    assert problems(verifier.verify(output, against=root)) == {}


@pytest.mark.matrix
def test_a_renamed_mapping_by_name_is_converted_later(verifier, tmp_path):
    edits = {"rename_policies": {"default_policy": "t"}, "accept": ["single-agent"]}
    renamed = rlckpt.migrate(TWINS, output=tmp_path / "renamed", **edits).output
    output = rlckpt.migrate(renamed, output=tmp_path / "out", **TO_NEW_STACK).output
    assert problems(verifier.verify(output, against=TWINS)) == {}


@pytest.mark.matrix
def test_renamed_policies_play_the_same_episodes(verifier, tmp_path):
    output = rlckpt.migrate(OLD, output=tmp_path / "out", rename_policies=SWAP).output
    played = verifier.verify(output, against=OLD, level="act", episodes=1).episodes
    assert (played.status, played.notes) == ("passed", [])
    assert played.played[0].original is not None


@pytest.mark.ray
@pytest.mark.parametrize(
    ("subject", "problem"),
    [("policies", "policy rival_1: actions differ"), ("mapping", "policies differ by inf")],
)
def test_an_edit_that_the_record_leaves_out_fails(subject, problem, verifier, tmp_path):
    edits = {"rename_policies": SWAP} if subject == "policies" else MIXED
    output = rlckpt.migrate(OLD, output=tmp_path / "out", **edits).output
    record = json.loads((output / "rlckpt_migration.json").read_text())
    for finding in record["migrations"][0]["findings"]:
        finding["edits"] = [edit for edit in finding["edits"] if edit["subject"] != subject]
    (output / "rlckpt_migration.json").write_text(json.dumps(record))
    (act,) = (s for s in verifier.verify(output, against=OLD, level="act").steps if s.name == "act")
    assert act.status == "failed"
    assert [each for each in act.problems if problem in each]


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("host", "name", "donor", "former"),
    [
        (OLD, "rival_1", "2.5.1/ppo-multi-agent", "guard"),
        (LADDER_NEW, "rival_1", "2.5.1/ppo-multi-agent", "guard"),
        (LADDER_NEW, "extra", "2.22.0/ppo-multi-agent-new", "scout"),
        (FIXTURES / "2.61.0/ppo-filter", "default_policy", "2.2.0/ppo-filter", "default_policy"),
        (
            FIXTURES / "2.61.0/ppo-filter-new",
            "default_policy",
            "2.5.1/ppo-filter",
            "default_policy",
        ),
        (FIXTURES / "2.61.0/ppo-filter", "default_policy", "edits/2.5.1/a2c", "default_policy"),
        (FIXTURES / "2.22.0/ppo-new", "default_policy", "2.32.0/ppo-module-new", "default_policy"),
        (FIXTURES / "2.22.0/ppo-new", "default_policy", "2.40.0/ppo-lstm-new", "default_policy"),
    ],
)
def test_an_added_policy_answers_as_it_did_at_home(host, name, donor, former, verifier, tmp_path):
    added = {name: f"{FIXTURES / donor}:{former}"}
    output = rlckpt.migrate(host, to="2.61", output=tmp_path / "out", add_policies=added).output
    assert problems(verifier.verify(output, against=host)) == {}
    at_home = json.loads((FIXTURES / f"{donor}.answers.json").read_text())["policies"][former]
    questions = {"policies": {name: at_home}, "agents": []}
    checkpoint = Checkpoint.open(output)
    answers = verifier.ask_own_ray(checkpoint, "examine", questions=questions)["answers"]
    differences = compare(questions, {**answers, "policies": {name: answers["policies"][name]}})
    assert differences and [str(each) for each in differences if each.matters] == []
