"""Under real Ray, in one process: counters, totals and optimizers go on from where they were."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from conftest import FIXTURES

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify import probe
from rlckpt.verify.environments import ensure

pytestmark = pytest.mark.ray


@pytest.fixture
def resumed(tmp_path):
    """What each fixture shows on the release `to` after one more iteration."""

    def resume(to, *fixtures, unmigrated=(), **options):
        checkpoints = [FIXTURES / each for each in unmigrated]
        for number, fixture in enumerate(fixtures):
            output = tmp_path / str(number)
            assert not rlckpt.migrate(FIXTURES / fixture, to=to, output=output, **options).blocked
            checkpoints.append(output)
        script, report = Path(__file__).with_name("resuming_child.py"), tmp_path / "report.json"
        search_path = os.pathsep.join(map(str, [FIXTURES, Path(probe.__file__).parent]))
        subprocess.run(
            [ensure(resolve(to)), script, report, *checkpoints],
            env={"HOME": str(tmp_path), "PYTHONPATH": search_path, "OMP_NUM_THREADS": "1"},
            cwd=tmp_path,
            check=True,
            timeout=300,
        )
        return json.loads(report.read_text())

    return resume


@pytest.mark.parametrize(
    "to",
    [
        "2.40.0",
        *(pytest.param(to, marks=pytest.mark.matrix) for to in ("2.44.0", "2.49.0", "2.50.0")),
    ],
)
def test_steps_are_counted_once_and_epsilon_goes_on(to, resumed):
    ppo, dqn = resumed(to, "2.40.0/ppo-filter-new", "2.40.0/dqn-new")
    assert ppo["steps"] == 128 + 64
    assert ppo["episodes"] >= 5
    assert dqn["steps"] == dqn["runner_steps"]
    assert 64 < dqn["steps"] <= 64 + 32


def test_a_total_of_the_algorithms_goes_on_and_first_weights_are_not_needed(resumed):
    fixtures = ("2.49.0/ppo-totals-new", "2.40.0/ppo-pretrained-new")
    totals, pretrained = resumed("2.61.0", *fixtures, accept=["lifetime-sums"])
    assert (totals["steps"], totals["lessons"]) == (192, 30)
    assert pretrained["steps"] == 192


@pytest.mark.matrix
@pytest.mark.parametrize("to", ["2.49.0", "2.50.0"])
def test_a_runners_total_goes_on_up_to_2_52(to, resumed):
    (totals,) = resumed(to, "2.49.0/ppo-totals-new")
    assert (totals["steps"], totals["moves"], totals["lessons"]) == (192, 192, 30)
    before, after = totals["trained"]
    assert before == 685 < after < 2 * before


@pytest.mark.matrix
@pytest.mark.parametrize("fixture", ["2.3.0/ppo-filter", "2.49.0/ppo-totals-new"])
def test_adam_is_restored_whole_on_the_release_that_would_not(fixture, resumed):
    stock, mended = resumed(fixture.partition("/")[0], fixture, unmigrated=[fixture])
    assert (stock["has_moments"], stock["tensor_betas"]) == (False, True)
    assert (mended["has_moments"], mended["tensor_betas"], mended["steps"]) == (True, False, 192)
