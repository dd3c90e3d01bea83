"""Agents that Tune trained with remote workers, resumed on a real cluster of the target.

Each has two env runners, an evaluation runner and, on the new stack, a remote learner. It is saved
after three iterations of 64 steps.
"""

import json
import os
from pathlib import Path

import cluster
import pytest
from matrix import CACHE, FIXTURES

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure

pytestmark = pytest.mark.matrix

CHILD = Path(__file__).with_name("cluster_child.py")
SOURCES = {
    "2.5.1-no-connectors": ("ppo-filter", {"enable_connectors": False}),
    "2.9.0-connectors": ("ppo-filter", {}),
    "2.34.0-new": ("ppo-filter-new", {}),
    "2.40.0-new": ("ppo-filter-new", {}),
    "2.49.0-no-local-runner": ("ppo-filter-new", {"create_local_env_runner": False}),
}
CLIPPING_CONSTANTS = {400.0, float("inf")}
# The callback that reports from inside Tune is written for both stacks.
TO_NEW_STACK = {"stack": "new", "accept": ["callbacks"]}


def on_cluster(release, *arguments, cwd):
    search_path = os.pathsep.join(map(str, [CHILD.parent, FIXTURES]))
    environment = {"PYTHONPATH": search_path, "OMP_NUM_THREADS": "1"}
    cluster.run(ensure(resolve(release)), CHILD, *arguments, cwd=cwd, env=environment)


@pytest.fixture
def resumed(tmp_path):
    """Gives what the agent held when it was saved, once loaded, and an iteration later."""

    def resume(source, to, **options):
        folder, (recipe, settings) = CACHE / "cluster" / source, SOURCES[source]
        if not (folder / "held.json").exists():
            release = source.partition("-")[0]
            on_cluster(release, "write", recipe, folder, json.dumps(settings), cwd=tmp_path)
        output = rlckpt.migrate(folder / "checkpoint", to=to, output=tmp_path / "out", **options)
        assert not output.blocked, [each for each in output.findings if each.blocks]
        on_cluster(to, "resume", "seen.json", output.output, cwd=tmp_path)
        (seen,) = json.loads((tmp_path / "seen.json").read_text())
        return json.loads((folder / "held.json").read_text()), seen["loaded"], seen["trained"]

    return resume


def has_weights_of(worker, whole):
    """The policy has six arrays. A worker's value function may be missing, or never trained."""
    learned = set(whole["weights"]) - CLIPPING_CONSTANTS
    return len(learned.intersection(worker["weights"])) >= 6


def assert_goes_on(saved, loaded, trained):
    assert (loaded["iteration"], loaded["steps"]) == (3, 192)
    assert (trained["iteration"], trained["steps"]) == (4, 256)

    assert has_weights_of(saved, loaded)
    assert not has_weights_of(saved, trained)
    assert all(has_weights_of(each, loaded) for each in loaded["runners"])
    assert all(has_weights_of(each, trained) for each in trained["runners"] + trained["evaluators"])

    assert saved["filter"]["count"] >= 192
    assert all(each["filter"] == saved["filter"] for each in [loaded, *loaded["runners"]])
    (evaluator,) = trained["evaluators"]
    # A filter that began empty would know this one episode, and a reset or two.
    assert evaluator["filter"]["count"] > trained["evaluated"] + 20


def assert_filters_merge(saved, trained):
    assert trained["filter"]["count"] >= saved["filter"]["count"] + 64
    assert [each["filter"] for each in trained["runners"]] == [trained["filter"]] * 2


@pytest.mark.parametrize(
    ("source", "to", "options"),
    [
        ("2.5.1-no-connectors", "2.61.0", {}),
        ("2.5.1-no-connectors", "2.40.0", TO_NEW_STACK),
        ("2.9.0-connectors", "2.61.0", TO_NEW_STACK),
        ("2.34.0-new", "2.44.0", {}),
        ("2.40.0-new", "2.49.0", {}),
        ("2.40.0-new", "2.50.0", {}),
        ("2.40.0-new", "2.61.0", {}),
        ("2.40.0-new", "2.61.0", {"settings": {"create_local_env_runner": False}}),
        ("2.49.0-no-local-runner", "2.61.0", {}),
    ],
)
def test_remote_workers_go_on_where_they_stopped(source, to, options, resumed):
    saved, loaded, trained = resumed(source, to, **options)
    assert_goes_on(saved, loaded, trained)
    assert_filters_merge(saved, trained)


def test_with_the_old_stacks_connectors_each_worker_goes_on_with_its_own_filter(resumed):
    """Every release does so with its own checkpoints, which is what the migration's note says."""
    saved, loaded, trained = resumed("2.9.0-connectors", "2.61.0")
    assert_goes_on(saved, loaded, trained)
    assert trained["filter"] == saved["filter"]
    assert all(each["filter"]["count"] > saved["filter"]["count"] for each in trained["runners"])


def test_the_local_runner_takes_over_from_remote_ones(resumed):
    settings = {"num_env_runners": 0}
    saved, loaded, trained = resumed("2.49.0-no-local-runner", "2.61.0", settings=settings)
    assert_goes_on(saved, loaded, trained)
    assert trained["runners"] == []
    assert trained["filter"]["count"] >= saved["filter"]["count"] + 64


@pytest.mark.parametrize("fixture", ["2.5.1/ppo-masked", "2.5.1/ppo-gru", "2.9.0/ppo-counted"])
def test_remote_workers_and_a_remote_learner_take_a_carried_model(fixture, tmp_path):
    remote = {"num_env_runners": 2, "num_cpus_per_env_runner": 1, "num_learners": 1}
    output = tmp_path / "new"
    options = {"to": "2.61", "stack": "new", "settings": remote, "output": output}
    assert rlckpt.migrate(FIXTURES / "models" / fixture, **options).succeeded
    on_cluster("2.61", "carry_on", "seen.json", output, cwd=tmp_path)
    loaded, trained = json.loads((tmp_path / "seen.json").read_text())
    assert (loaded["steps"], trained["steps"]) == (128, 192)
    assert loaded["weights"] != trained["weights"]
    for held in (loaded, trained):
        assert [each["weights"] for each in held["runners"]] == [held["weights"]] * 2
    if "counted" in fixture:
        assert_filters_merge(loaded, trained)
