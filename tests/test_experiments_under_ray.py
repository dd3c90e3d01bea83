"""Real Tune lists and resumes migrated experiments, by the programs that `migrate` prints."""

import json
import re
import sys
from pathlib import Path

import cluster
import pytest
import s3
from experiments import state_file, trial_folder, unpacked
from helpers import contents

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure
from rlckpt.verify.verifier import Verifier

pytestmark = pytest.mark.ray

TESTS = Path(__file__).parent
WHOLE = [1, 2, 3]
# What a script would build on Ray 2.61, with the objects that Tune never stores.
SPACE_OF_OBJECTS = """
from ray import tune
from ray.rllib.env.multi_agent_env import make_multi_agent
param_space = {
    "env": tune.grid_search([*map(make_multi_agent, ["CartPole-v1", "CartPole-v0"])]),
    "policy_mapping_fn": lambda agent, *args, **kwargs: ("left", "right")[agent],
    "lr": tune.sample_from(lambda spec: 0.002),
}
"""


@pytest.fixture
def resumed(tmp_path):
    """Migrates each fixture with its options, and resumes all on one cluster of the target."""

    def resume(to, *cases, preamble=""):
        programs, originals = [], {}
        for number, (fixture, options) in enumerate(cases):
            original = unpacked(fixture, tmp_path / str(number))
            originals[original] = contents(original)
            (report,) = rlckpt.migrate_tree(original, to=to, **options).experiments
            assert not report.blocked, [each for each in report.findings if each.blocks]
            programs.append(tmp_path / f"{number}.py")
            programs[-1].write_text(preamble + report.code)
        found = on_cluster(to, programs, tmp_path)
        for trials, original in zip(found, originals, strict=True):
            assert contents(original) == originals[original]
            assert all(each["checkpoint"].startswith(f"{original}-ray{to}/") for each in trials)
        return found

    return resume


def on_cluster(release, programs, folder, env=None):
    env = {"PYTHONPATH": str(TESTS), "OMP_NUM_THREADS": "1", **(env or {})}
    python, child = ensure(resolve(release)), TESTS / "resume_child.py"
    cluster.run(python, child, folder / "seen.json", *programs, cwd=folder, env=env)
    found = [*json.loads((folder / "seen.json").read_text()).values()]
    assert [each["error"] for trials in found for each in trials if each["error"]] == []
    return found


def test_a_trial_of_ray_2_5_goes_on_with_its_remote_worker_on_2_61(resumed):
    watched = {"settings": {"callbacks": "remote_state.Witness"}}
    ((trial,),) = resumed("2.61", ("2.5.1-remote", watched))
    assert (trial["iterations"], trial["since_restore"]) == (WHOLE, 1)
    held = json.loads(trial["held"])
    (runner,) = held["runners"]
    assert (held["steps"], runner["weights"]) == (384, held["weights"])
    assert runner["filter"]["count"] > 384  # It would be about 128, had it begun anew.


def test_verify_passes_a_migrated_experiment_and_fails_its_original(tmp_path):
    original = unpacked("2.9.0-grid", tmp_path)
    out = rlckpt.migrate_tree(original, to="2.61").output
    with Verifier(trust=True) as verifier:
        proof = verifier.verify(out, to="2.61", against=original)
        assert proof.complete, proof.steps
        assert proof["load"].summary == "Tuner.restore: 1 finished, 2 to go on, 1 to start"
        assert "_reconstruct" in verifier.verify(original, to="2.61")["config"].summary

        text = state_file(out).read_text()
        state_file(out).write_text(text.replace('\\"ERROR\\"', '\\"TERMINATED\\"'))
        changed = verifier.verify(out, to="2.61", against=original, level="act")
        assert changed["act"].summary.endswith("has status TERMINATED, and had ERROR")
        state_file(out).write_text(re.sub(r'"(ERROR|RUNNING)\\"', r'"TERMINATED\\"', text))
        finished = verifier.verify(out, to="2.61")
        assert finished["load"].summary == "Tuner.restore: 3 finished, 0 to go on, 1 to start"
        assert finished["train"].summary.endswith("_00000 from iteration 3 and a new sample")
        state_file(out).write_text(text)

        moved = out.rename(tmp_path / "moved")
        (trial_folder(moved, 2) / "checkpoint_000001").rename(tmp_path / "gone")
        problems = verifier.verify(moved, to="2.61", level="load")["load"].problems
        assert problems[0].endswith("checkpoint_000001, which is missing")
        assert problems[1] == f"new trials would be written to {out}"


def test_verify_asks_before_it_runs_an_experiments_code(tmp_path, cli):
    unpacked("2.9.0-asha", tmp_path)
    refused = cli("verify", "asha")
    assert refused.returncode == 2
    assert "class Pole" in refused.stderr


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("to", "sources"),
    [
        ("2.9", ["2.5.1", "2.6.3", "2.7.0"]),
        ("2.40", ["2.5.1", "2.6.3", "2.7.0", "2.9.0", "2.10.0"]),
        ("2.61", ["2.5.1", "2.6.3", "2.7.0", "2.9.0", "2.10.0", "2.40.0", "2.49.0"]),
    ],
)
def test_finished_failed_unfinished_and_unstarted_trials(resumed, to, sources):
    for trials in resumed(to, *((f"{source}-grid", {}) for source in sources)):
        assert [each["config"]["lr"] for each in trials] == [0.001, 0.002, 0.003, 0.004]
        assert [each["iterations"] for each in trials] == [WHOLE] * 4
        assert [each["since_restore"] for each in trials] == [3, 2, 1, 3]


@pytest.mark.matrix
def test_random_search_pbt_and_the_new_stack(resumed):
    new = {"stack": "new"}
    asha, converted, pbt = resumed(
        "2.61", ("2.5.1-asha", {}), ("2.9.0-asha", new), ("2.5.1-pbt", {})
    )
    for trials in (asha, converted):
        assert [each["iterations"] for each in trials] == [WHOLE] * 3
        assert {each["config"]["minibatch_size"] for each in trials} <= {32, 64}
    assert [each["iterations"][-1] for each in pbt] == [5, 5]


@pytest.mark.matrix
def test_a_space_that_only_the_script_can_give(resumed):
    (trials,) = resumed(
        "2.61",
        ("2.9.0-objects", {"replace": {"stop": "experiment_code:stop"}}),
        preamble=SPACE_OF_OBJECTS,
    )
    assert [(each["iterations"], each["config"]["lr"]) for each in trials] == [([1, 2], 0.002)] * 2


@pytest.mark.matrix
def test_an_experiment_in_an_object_store(tmp_path):
    # The cluster has a loopback of its own, so the store and the migration run inside it.
    original = unpacked("2.9.0-asha", tmp_path)
    (program := tmp_path / "program.py").write_text(f"""
import subprocess, sys
helper = subprocess.Popen(
    [{sys.executable!r}, {str(TESTS / "experiment_store_child.py")!r}, {str(original)!r}],
    stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
)
exec(eval(helper.stdout.readline()))
""")
    (trials,) = on_cluster("2.61", [program], tmp_path, s3.environment("http://127.0.0.1:5555"))
    assert [each["iterations"] for each in trials] == [WHOLE] * 3
    assert all(each["checkpoint"].startswith("store/runs/asha-ray2.61/") for each in trials)
