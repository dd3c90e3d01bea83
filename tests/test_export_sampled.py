"""Exports act as Ray's own sampler did, for agents that Ray saves as the test runs.

The probe plays an agent step by step, by its own reading of Ray. These episodes do not.
"""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import rlckpt
from rlckpt.errors import RlckptError
from rlckpt.releases import resolve
from rlckpt.verify import probe
from rlckpt.verify.environments import ensure

pytestmark = [pytest.mark.ray, pytest.mark.matrix]

CODE = Path(__file__).with_name("sampled")
OLD = ["recent", "graph", "pooled", "angles", "attending", "lists", "unsorted"]
NEW = ["strict", "centred", "sharing", "frames", "from_minus_one", "filters", "column", "sides"]
EXPORTED = {
    "2.0.0": ["recent", "angles", "attending"],
    "2.5.1": ["unsorted"],
    "2.9.0": OLD,
    "2.61.0": NEW,
}
SERVED_ONLY = {"2.9.0": ["coincidence", "told"], "2.61.0": ["tipped", "late", "speed"]}
OTHERS = {"2.9.0": ["noisy", "dice", "seated", "loose"]}


def code_for(release):
    return {"source": CODE, "imports": ["new_agents" if release == "2.61.0" else "old_agents"]}


def run(release, folder, script, *arguments):
    search_path = os.pathsep.join(map(str, [Path(probe.__file__).parents[1], folder]))
    done = subprocess.run(
        [ensure(resolve(release)), CODE / script, *arguments],
        env={"PYTHONPATH": search_path, "HOME": str(folder), "OMP_NUM_THREADS": "1"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def saved_by(tmp_path_factory):
    @cache
    def folder_of(release):
        folder = tmp_path_factory.mktemp(release)
        names = [name for kind in (EXPORTED, SERVED_ONLY, OTHERS) for name in kind.get(release, [])]
        run(release, folder, "record.py", *code_for(release)["imports"], *names)
        return folder

    return folder_of


def export(folder, release, name, file):
    policy = "left" if name in ("sharing", "dice") else None
    return rlckpt.export(folder / name, file, policy=policy, trust=True, **code_for(release))


def episodes(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def assert_as_sampled(actions, folder, name):
    """Of two agents with a policy each, only the left one's is exported."""
    pairs = zip(actions, episodes(folder, name), strict=True)
    own = [pair for pair in pairs if name != "sharing" or pair[1]["agent"] == "left"]
    assert len(own) >= 2
    for played, episode in own:
        sampled = [step["action"] for step in episode["steps"]]
        np.testing.assert_allclose(played, sampled, atol=1e-5, err_msg=name)


def played_by(code, episode):
    """By the printed lines."""
    opening, call, rest = code.partition("outputs = ")
    exec(opening, names := {})
    names["agent"] = int(episode["agent"] == "right")
    for step in episode["steps"]:
        names.update(step)
        exec(call + rest, names)
        yield names["action"]


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in EXPORTED for name in EXPORTED[release]]
)
def test_the_onnx_file(release, name, saved_by, tmp_path):
    folder = saved_by(release)
    code = export(folder, release, name, tmp_path / "policy.onnx").code
    assert_as_sampled([[*played_by(code, each)] for each in episodes(folder, name)], folder, name)
    assert ("its place in ['left', 'right']" in code) == (name in ("filters", "sides"))


def test_a_lone_policy_keeps_the_order_of_its_keys(saved_by, tmp_path):
    folder = saved_by("2.5.1")
    [policy] = (folder / "unsorted").glob("*/policies/default_policy")
    shutil.copytree(policy, tmp_path / "alone")
    code = export(tmp_path, "2.5.1", "alone", tmp_path / "policy.onnx").code
    played = [[*played_by(code, each)] for each in episodes(folder, "unsorted")]
    assert_as_sampled(played, folder, "unsorted")


def test_a_lone_module_is_served_through_the_encoder_that_it_shares(saved_by, tmp_path):
    folder = saved_by("2.61.0")
    shutil.copytree(folder / "sharing/learner_group/learner/rl_module", tmp_path / "sharing")
    with pytest.raises(RlckptError, match="acts inside SharingAnEncoder"):
        export(tmp_path, "2.61.0", "sharing", tmp_path / "policy.onnx")
    shutil.copy(folder / "sharing.json", tmp_path)
    export(tmp_path, "2.61.0", "sharing", tmp_path / "served_sharing.py")
    played = json.loads(run("2.61.0", tmp_path, "serve.py", "sharing").splitlines()[-1])
    unsquashed = 2 * np.array(played["sharing"])  # A lone module leaves that out.
    assert_as_sampled(unsquashed, folder, "sharing")


@pytest.mark.parametrize("release", EXPORTED)
def test_the_script(release, saved_by):
    folder, names = saved_by(release), EXPORTED[release] + SERVED_ONLY.get(release, [])
    for name in names:
        export(folder, release, name, folder / f"served_{name}.py")
    played = json.loads(run(release, folder, "serve.py", *names).splitlines()[-1])
    for name in names:
        assert_as_sampled(played[name], folder, name)


@pytest.mark.parametrize(
    ("release", "name", "reason"),
    [
        ("2.9.0", "coincidence", r"would freeze the result: old_agents\.py, line \d+$"),
        ("2.9.0", "noisy", "answers the same observation differently each time"),
        ("2.9.0", "told", "reads infos, which is no part of its observation"),
        ("2.9.0", "seated", "reads agent_index"),
        ("2.9.0", "loose", r"never saved \(old_agents\.py, line \d+\)$"),
        ("2.61.0", "tipped", "reads 'tip' from the environment's info"),
        ("2.61.0", "late", "has Adding, which depends on the episode's length"),
        ("2.61.0", "speed", "at step 2 of a trial.* Adding may use more than the latest step"),
    ],
)
def test_what_no_trial_would_show_is_refused(release, name, reason, saved_by, tmp_path):
    with pytest.raises(RlckptError, match=reason):
        export(saved_by(release), release, name, tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("release", "name"), [("2.9.0", "lists"), ("2.9.0", "dice"), ("2.61.0", "sides")]
)
def test_verify_plays_the_file_as_the_original(release, name, saved_by, tmp_path):
    folder = saved_by(release)
    file = export(folder, release, name, tmp_path / "policy.onnx").output
    report = rlckpt.verify(file, against=folder / name, episodes=1, trust=True, **code_for(release))
    [episode] = report.episodes.played
    assert report.passed
    assert episode.verified.by_policy == pytest.approx(episode.original.by_policy, abs=1e-3)


def test_a_random_opponent_repeats_its_moves_after_a_conversion(saved_by, tmp_path):
    original, options = saved_by("2.9.0") / "dice", {"trust": True, **code_for("2.9.0")}
    output = rlckpt.migrate(original, to="2.61", stack="new", output=tmp_path / "new").output
    report = rlckpt.verify(output, against=original, level="config", episodes=2, **options)
    assert [each.verified == each.original for each in report.episodes.played] == [True, True]


def test_episodes_give_connectors_the_environments_info(saved_by):
    folder, options = saved_by("2.61.0"), {"trust": True, **code_for("2.61.0")}
    [played] = rlckpt.verify(
        folder / "tipped", level="config", episodes=1, **options
    ).episodes.played
    first = episodes(folder, "tipped")[0]  # This environment's first seed is 0 too.
    assert played.verified.total == pytest.approx(first["return"], abs=1e-4)


@pytest.mark.parametrize(("name", "column"), [("told", "infos"), ("seated", "agent_index")])
def test_a_carried_model_does_not_go_without_a_column_in_silence(name, column, saved_by, tmp_path):
    original, options = saved_by("2.9.0") / name, {"trust": True, **code_for("2.9.0")}
    output = rlckpt.migrate(original, to="2.61", stack="new", output=tmp_path / "new").output
    report = rlckpt.verify(output, against=original, level="act", **options)
    assert not report.passed and f"a carried model gets no {column}" in report["act"].summary
