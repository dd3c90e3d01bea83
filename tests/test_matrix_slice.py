"""A slice of the matrix, on the committed fixtures and under real Ray."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from conftest import FIXTURES
from matrix.cells import Cell, Platform
from matrix.proof import differences_from_stored, prove, stored_answers

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify import probe
from rlckpt.verify.environments import ensure

pytestmark = pytest.mark.ray

FOUNDING_CASE = FIXTURES / "2.5.1" / "sac-custom-model"
FROM_2_5 = sorted(path.name for path in (FIXTURES / "2.5.1").iterdir() if path.is_dir())


def in_stock_ray_2_9(checkpoint, folder):
    observations = stored_answers(FOUNDING_CASE)["policies"]["default_policy"]["observations"]
    script, report = Path(__file__).with_name("founding_case_child.py"), folder / "report.json"
    search_path = os.pathsep.join(map(str, [FIXTURES, Path(probe.__file__).parent]))
    subprocess.run(
        [ensure(resolve("2.9.0")), script, checkpoint, json.dumps(observations), report],
        env={"HOME": str(folder), "PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1"},
        cwd=folder,
        check=True,
        timeout=300,
    )
    return json.loads(report.read_text())


def test_the_founding_case_fails_in_stock_ray(tmp_path):
    routes = in_stock_ray_2_9(FOUNDING_CASE, tmp_path)
    for route in ("from_checkpoint", "build_and_restore"):
        assert "property 'is_atari' of 'SACConfig' object has no setter" in routes[route]["error"]


def test_the_founding_case_loads_by_every_route_once_migrated(cli, tmp_path):
    assert cli("migrate", FOUNDING_CASE, "--to", "2.9", "-o", "rescued").returncode == 0
    routes = in_stock_ray_2_9(tmp_path / "rescued", tmp_path)

    before = stored_answers(FOUNDING_CASE)["policies"]["default_policy"]["answers"]["actions"]
    actions = pytest.approx([action for (action,) in before], abs=1e-5)
    trains_on = {"actions": actions, "iterations": [2, 3], "learned": True}
    assert routes == {
        "from_checkpoint": trains_on,
        "build_and_restore": trains_on,
        "policy_alone": {"actions": actions},
    }


@pytest.mark.parametrize("name", FROM_2_5)
def test_from_2_5_to_2_9_it_is_the_agent_that_was_saved(name, verifier, tmp_path):
    original = FIXTURES / "2.5.1" / name
    migrated = rlckpt.migrate(original, to="2.9", output=tmp_path / "migrated").output
    report = verifier.verify(migrated, against=original)
    assert report.complete, [step for step in report.steps if step.status != "passed"]
    assert differences_from_stored(original, migrated, verifier) == []


@pytest.mark.parametrize(
    ("source", "fixture", "target"),
    [
        ("2.5.1", "sac-custom-model", "2.40.0"),
        ("2.5.1", "ppo-filter", "2.40.0"),
        ("2.5.1", "ppo-filter", "2.61.0"),
        ("2.5.1", "ppo-lstm", "2.61.0"),
        ("2.5.1", "ppo-multi-agent", "2.61.0"),
        ("2.5.1", "sac-custom-model", "2.61.0"),
        ("2.5.1", "dqn", "2.61.0"),
        ("2.40.0", "ppo-filter-new", "2.61.0"),
        ("2.40.0", "ppo-lstm-new", "2.61.0"),
        ("2.40.0", "dqn-new", "2.61.0"),
        ("2.40.0", "sac-new", "2.61.0"),
    ],
)
def test_later_targets_pass_every_step_in_one_hop_or_two(source, fixture, target, verifier):
    result = prove(Cell("slice", Platform(source), fixture, Platform(target)), FIXTURES, verifier)
    assert (result.verdict, result.reason, result.two_hops) == ("passed", "", True), result.details
