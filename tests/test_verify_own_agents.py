"""verify on agents with code of their own, and on what it must not supply in silence."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import FIXTURES
from test_verify import planted

import rlckpt
from rlckpt.cli.verify import print_proof
from rlckpt.formats.graph import Global
from rlckpt.releases import resolve
from rlckpt.store.record import RECORD
from rlckpt.verify.environments import ensure

pytestmark = pytest.mark.ray
matrix = pytest.mark.matrix
TESTS = Path(__file__).parent


def trained(release, folder, *names):
    command = [ensure(resolve(release)), TESTS / "training_child.py", folder, *names]
    done = subprocess.run(command, env={"HOME": str(folder)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    return trained("2.61", tmp_path_factory.mktemp("agents"), "masked", "league")


def test_a_module_that_takes_its_batch_apart_is_compared(verifier, agents):
    report = verifier.verify(agents / "masked", against=agents / "masked", episodes=1)
    assert report.complete, report.steps
    assert "actions, distribution inputs, values" in report["act"].summary
    (episode,) = report.episodes.played  # The environment raises on a forbidden action.
    assert episode.verified.length > 0


def test_hand_written_opponents_leave_a_league_compared(verifier, agents, tmp_path):
    def nudge_the_frozen_one(checkpoint):
        main, frozen = (checkpoint[f"policies/{it}/policy_state.pkl"] for it in ("main", "frozen"))
        frozen["weights"] = main["weights"]

    league = Path(shutil.copytree(agents / "league", tmp_path / "league"))
    report = verifier.verify(league, against=league, episodes=1)
    assert report.complete, report.steps
    assert report["act"].notes == [
        "policy unseeded acts at random, so its actions are not compared"
    ]
    assert verifier.examine(league)["answers"]["policies"]["listing"]["answers"]["actions"]
    other = verifier.verify(planted(league, nudge_the_frozen_one), against=league, level="act")
    assert any("policy frozen: distribution_inputs" in each for each in other["act"].problems)


@matrix
def test_a_league_whose_opponents_stay_frozen_has_lost_nothing(verifier, tmp_path):
    league = trained("2.12", tmp_path, "league") / "league"
    load = verifier.verify(league, level="load")["load"]
    assert (load.status, load.notes) == ("passed", [])


def test_an_agent_that_now_acts_as_it_learned_is_compared_with_its_learner(verifier, tmp_path):
    original = trained("2.40", tmp_path, "two_networks") / "two_networks"
    options = {"to": "2.61", "accept": ["runner-network"], "output": tmp_path / "out"}
    output = rlckpt.migrate(original, **options).output
    report = verifier.verify(output, against=original, level="act", episodes=1)
    assert report.passed, report.steps
    assert report.losses == ["runner-network"]
    assert "an accepted loss: the original acts here through its learner's network" in report.notes


def with_a_record(folder):
    """As a migration that changed nothing would leave it."""
    platform = {"ray": json.loads((folder / "rllib_checkpoint.json").read_text())["ray_version"]}
    migration = {"source": platform, "target": platform, "findings": []}
    (folder / RECORD).write_text(json.dumps({"format": 1, "migrations": [migration]}))
    return folder


def test_steps_counted_twice_fail_unless_ray_does_so_to_the_agent_that_it_saved(verifier, copy_of):
    folder, twice = (
        copy_of("2.40.0/ppo-filter-new"),
        "128 environment steps and 64 more are counted as 320",
    )
    own = verifier.verify(folder)["train"]
    assert (own.status, own.notes) == ("passed", [f"even on this Ray's own checkpoints: {twice}"])
    assert own.hint == "rlckpt migrate --to 2.40 mends that"
    mended = verifier.verify(rlckpt.migrate(folder, to="2.40").output)["train"]
    assert (mended.status, mended.notes) == ("passed", [])
    assert verifier.verify(with_a_record(folder))["train"].problems == [twice]


@matrix
def test_a_callbacks_sum_that_restarts_is_seen(verifier, tmp_path):
    original = trained("2.49.0", tmp_path, "counting") / "counting"
    output = rlckpt.migrate(original, to="2.61", accept=["lifetime-sums"]).output
    (output / RECORD).unlink()
    problems = verifier.verify(output, against=original, level="act")["act"].problems
    assert "the lifetime sum env_runners/moves was 192, and is 0" in problems
    problems = verifier.verify(with_a_record(original))["train"].problems
    assert "the lifetime sum moves stood at 192, gained 64, and reads 64" in problems


@matrix
def test_files_that_a_recent_torch_refuses_fail_until_they_are_migrated(verifier, tmp_path):
    original = FIXTURES / "2.22.0/ppo-new"
    load = verifier.verify(original, level="load")["load"]
    assert "UnpicklingError" in load.summary
    assert load.hint == "rlckpt migrate --to 2.22 mends that"
    output = rlckpt.migrate(original, to="2.22", output=tmp_path / "out").output
    report = verifier.verify(output, against=original)
    assert report.complete, report.steps


@matrix
def test_an_eager_optimizer_that_ray_never_restored_is_noted(verifier, tmp_path):
    """It takes the stored variables only into an optimizer that has made a step."""
    make = [sys.executable, FIXTURES / "make.py", "1.13", "dqn-tf", "--out", tmp_path]
    subprocess.run(make, check=True)
    original = tmp_path / "1.13.0/dqn-tf"
    output = rlckpt.migrate(
        original, to="2.0", output=tmp_path / "out", accept=["step-count"]
    ).output
    report = verifier.verify(output, against=original)
    assert report.complete, report.steps
    assert report["load"].notes == [
        "restore(), even on this Ray's own checkpoints: loses optimizer"
    ]
    assert report.needs == ["tf.compat.v1.enable_eager_execution() before it loads"]


def test_code_that_verify_did_without_is_named_in_the_verdict(verifier, copy_of, capsys):
    def name_a_lost_function(checkpoint):
        checkpoint["algorithm_state.pkl"]["extra"] = Global("my_project.shaping", "bonus")

    folder = planted(copy_of("2.61.0/ppo-filter"), name_a_lost_function)
    print_proof(verifier.verify(folder, against=FIXTURES / "2.61.0/ppo-filter.answers.json"))
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "Verified with help: it is the same agent, and it trains on.",
        "Your own load also needs: my_project.shaping.bonus.",
    ]


@matrix
def test_a_gpu_that_the_users_own_interpreter_lacks_fails_the_load(verifier, copy_of, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    folder = planted(copy_of("2.61.0/ppo-filter"), lambda it: it.config.update(num_gpus=1))
    python = str(ensure(resolve("2.61")))
    load = verifier.verify(folder, python=python, level="load")["load"]
    assert load.problems == [f"it needs a GPU, and {python} finds none"]
    assert "--cpu" in load.hint
    output = rlckpt.migrate(folder, python=python, cpu=True).output
    assert verifier.verify(output, python=python, level="load").passed


def test_a_migration_with_a_record_of_format_1_verifies(verifier):
    """It was made with --set gamma=0.9 --set train_batch_size=128."""
    migrated = TESTS / "records/format-1"
    assert json.loads((migrated / RECORD).read_text())["format"] == 1
    report = verifier.verify(migrated, against=FIXTURES / "2.5.1/ppo-filter")
    assert report.complete, report.steps
    assert "gamma" in report["act"].notes[0]
