"""Agents with models of their own get the original's returns: converted, as ONNX, as a script.

The environments with masks raise on a forbidden action, also while an agent explores.
"""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest
from conftest import FIXTURES
from test_new_stack_carried import USERS, converted

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.commands.verify import Verifier
from rlckpt.releases import resolve
from rlckpt.upgrade.source import identify
from rlckpt.verify.environments import ensure

pytestmark = pytest.mark.ray

MODELS = FIXTURES / "models"
EPISODES = 2
# By fixture, its environment.
AGENTS = {
    "2.5.1/ppo-league": "League",
    "2.5.1/ppo-masked": "Doors",
    "2.5.1/ppo-normed": "SlidingDoors",
    "2.5.1/ppo-foreseeing": "Doors",
    "2.5.1/ppo-gru": "OpenDoors",
    "2.5.1/ppo-recent": "OpenDoors",
    "2.5.1/ppo-recalling": "CountedDoors",
    "2.5.1/ppo-painted": "PaintedDoors",
    "2.5.1/dqn-masked": "Doors",
    "2.5.1/bc-normed": "CartPole-v1",
    "2.9.0/ppo-masked": "Doors",
    "2.9.0/ppo-frames": "OpenDoors",
    "2.9.0/ppo-twins": "Twins",
    "2.9.0/ppo-turns": "InTurn",
    "2.9.0/ppo-listed": "Listers",
    "2.9.0/ppo-numbered": "NumberedDoors",
    "2.9.0/ppo-swapped": "SwappedDoors",
    "2.9.0/ppo-timed": "SwappedDoors",
    "2.9.0/ppo-clipped": "OpenDoors",
    "2.9.0/ppo-counted": "CountedDoors",
    "2.9.0/ppo-opposed": "Twins",
    "2.9.0/ppo-outbid": "Sliders",
    "2.9.0/ppo-limited": "Sliders",
    "2.9.0/appo-gru": "OpenDoors",
    "2.9.0/impala-masked": "Doors",
    "2.9.0/marwil-normed": "CartPole-v1",
    "2.9.0/sac-masked": "Doors",
    "2.9.0/sac-sliding": "SlidingDoors",
    "2.9.0/sac-decaying": "SlidingDoors",
    "2.40.0/ppo-league": "League",
    "2.40.0/ppo-recent": "OpenDoors",
    "2.40.0/ppo-chained": "TwoDoors",
    "2.40.0/ppo-shares": "SharedDoors",
}
IN_CI = "2.5.1/ppo-league"


def cases(names):
    return [pytest.param(x, marks=[] if x == IN_CI else pytest.mark.matrix) for x in names]


@pytest.fixture(scope="module")
def verifier():
    with Verifier(source=FIXTURES, imports=USERS, trust=True, timeout=120) as shared:
        yield shared


@pytest.fixture(scope="module")
def returns_of(verifier):
    """What the original earns under its own Ray, in each episode."""

    @cache
    def play(fixture):
        played = verifier.verify(MODELS / fixture, level="config", episodes=EPISODES).episodes
        assert len(played.played) == EPISODES, played
        return [each.verified for each in played.played]

    def returns(fixture, without=None):
        totals = [each.total - each.by_policy.get(without, 0) for each in play(fixture)]
        return pytest.approx(totals, abs=1e-4)

    return returns


def assert_proved(report, expected):
    failed = [each for each in (*report.steps, report.episodes) if each.status == "failed"]
    assert not failed and report["act"].largest_difference < 1e-5, failed
    assert [each.verified.total for each in report.episodes.played] == expected


@pytest.mark.parametrize("fixture", cases(AGENTS))
def test_converted(fixture, verifier, returns_of, tmp_path):
    output = converted(f"models/{fixture}", tmp_path)
    report = verifier.verify(output, against=MODELS / fixture, episodes=EPISODES)
    assert_proved(report, returns_of(fixture))
    assert report.complete


@pytest.mark.parametrize(
    "fixture",
    cases(
        ["2.5.1/dqn-masked", "2.5.1/ppo-foreseeing", "2.40.0/ppo-league", "2.9.0/sac-decaying"]
        + [f"2.9.0/ppo-{name}" for name in ("listed", "counted", "outbid", "limited")]
    ),
)
def test_converted_for_the_first_release_that_can(fixture, verifier, returns_of, tmp_path):
    output = converted(f"models/{fixture}", tmp_path, "2.40")
    report = verifier.verify(output, against=MODELS / fixture, episodes=EPISODES)
    assert_proved(report, returns_of(fixture))
    assert report.complete


@pytest.mark.matrix
@pytest.mark.parametrize("fixture", AGENTS)
def test_as_onnx(fixture, verifier, returns_of, tmp_path):
    original = MODELS / fixture
    for policy in (each.id for each in Agent.open(original).policies if each.weights):
        file = tmp_path / f"{policy}.onnx"
        rlckpt.export(original, file, policy=policy, trust=True, imports=USERS)
        assert_proved(
            verifier.verify(file, against=original, episodes=EPISODES), returns_of(fixture)
        )


def played_by_scripts(checkpoints, folder):
    """By fixture, the returns of its checkpoint's scripts. All are of one Ray."""
    jobs = {}
    for number, (fixture, checkpoint) in enumerate(checkpoints.items()):
        scripts = {}
        for policy in Agent.open(checkpoint).policies:
            file = folder / f"served_{number}_{policy.id}.py"
            code = rlckpt.export(checkpoint, file, policy=policy.id, imports=USERS).code
            scripts[policy.id] = code.splitlines()
        jobs[fixture] = {"env": AGENTS[fixture], "scripts": scripts, "episodes": EPISODES}
    platform = identify(Agent.open(checkpoint).raw).platform
    python = ensure(resolve(str(platform.release)), platform.python)
    search_path = os.pathsep.join(map(str, [FIXTURES, folder]))
    done = subprocess.run(
        [python, Path(__file__).with_name("episodes_child.py"), json.dumps(jobs)],
        env={"PYTHONPATH": search_path, "HOME": str(folder), "OMP_NUM_THREADS": "1"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.matrix
@pytest.mark.parametrize("release", ["2.5.1", "2.9.0", "2.40.0"])
def test_as_a_script(release, returns_of, tmp_path):
    checkpoints = {name: MODELS / name for name in AGENTS if name.startswith(release)}
    expected = {name: returns_of(name) for name in checkpoints}
    assert played_by_scripts(checkpoints, tmp_path) == expected


@pytest.mark.matrix
def test_converted_and_then_as_a_script(returns_of, tmp_path):
    checkpoints = {name: converted(f"models/{name}", tmp_path / name) for name in AGENTS}
    # A module without weights is no policy to export, so that agent sits the episodes out.
    expected = {name: returns_of(name, without="scripted") for name in checkpoints}
    assert played_by_scripts(checkpoints, tmp_path) == expected
