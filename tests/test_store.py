"""`check`, and `migrate` on a whole store."""

import json
import os
from xml.etree import ElementTree

import pytest
from conftest import FIXTURES

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint

TRIAL = "exp/trial lr=0.1"


@pytest.fixture
def store(copy_of, tmp_path):
    copy_of("2.5.1/dqn", f"store/{TRIAL}/checkpoint_000002")
    copy_of("2.5.1/ppo-filter", "store/renamed")
    copy_of("2.5.1/ppo-lstm", "store/renamed/older/nested")
    copy_of("2.9.0/ppo-filter", "store/current")
    root = tmp_path / "store"
    (root / "exp/experiment_state-2023.json").write_text("{}")
    (root / "train/checkpoint_000000").mkdir(parents=True)
    (root / "train/checkpoint_000000/model.pt").write_bytes(b"weights")
    return root


@pytest.fixture
def troubled(store, copy_of):
    copy_of("2.40.0/ppo-filter-new", "store/newer")
    for name in ("cut`<b>", "cut too"):
        os.truncate(copy_of("2.5.1/dqn", f"store/{name}") / "algorithm_state.pkl", 0)
    return store


def verdicts(report):
    return {each["path"].removeprefix("store/"): each["verdict"] for each in report["checkpoints"]}


def test_each_checkpoint_gets_one_verdict(troubled, cli):
    result = cli("check", "store", "store/current", "--to", "2.9", "--json")
    report = json.loads(result.stdout)
    assert verdicts(report) == {
        f"{TRIAL}/checkpoint_000002": "needs migration",
        "renamed": "needs migration",
        "renamed/older/nested": "needs migration",
        "current": "ready",
        "newer": "blocked",
        "cut`<b>": "unreadable",
        "cut too": "unreadable",
    }
    assert (result.returncode, report["skipped"]) == (1, ["store/train/checkpoint_000000"])


def test_identical_findings_are_grouped_in_every_report(troubled, cli, tmp_path):
    shown = cli(
        "check", "store", "--to", "2.9", "--junit", "r/j.xml", "--markdown", "r/s.md"
    ).stdout
    summary = (tmp_path / "r/s.md").read_text()
    assert shown.count("algorithm_state.pkl: it is empty") == summary.count("it is empty") == 1
    assert "3 x rename is_atari" in shown
    assert "`` store/cut`<b> ``" in summary
    suite = ElementTree.parse(tmp_path / "r/j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("8421")


def test_the_gate(store, cli, tmp_path):
    (tmp_path / "empty").mkdir()
    codes = [
        cli("check", *arguments, "--to", "2.9").returncode
        for arguments in (
            ["store"],
            ["store", "--fail-on", "blocked"],
            ["store", "--exclude", "exp", "--exclude", "ren*"],
            ["empty"],
            ["absent"],
        )
    ]
    assert codes == [1, 0, 0, 1, 2]


def test_the_shell_completes_a_release(cli):
    typed = {"_RLCKPT_COMPLETE": "complete_bash", "COMP_WORDS": "rlckpt check --to 2.1"}
    offered = cli(env={**os.environ, **typed, "COMP_CWORD": "3"}).stdout.split()
    assert offered == ["2.1", "2.10", "2.11", "2.12"]


def test_pyproject_gives_the_paths_the_target_the_excludes_and_the_losses(copy_of, cli, tmp_path):
    copy_of("2.2.0/ppo-policy", "models/lossy")
    copy_of("2.22.0/ppo-hybrid", "models/retired")
    (tmp_path / "src").mkdir()
    lines = ["[tool.rlckpt]", 'paths = ["models"]', 'to = "2.40"', 'exclude = ["retired"]']
    lines.append('fail-on = "blocked"')

    def run():
        (tmp_path / "pyproject.toml").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
        return cli("check", cwd=tmp_path / "src")

    assert "--accept filter-statistics" in run().stdout
    lines.append('accept = ["filter-statistics"]')
    assert run().returncode == 0
    lines[2] = "to = 2.40"
    assert "to must be text" in run().stderr


def test_a_store_is_mirrored_and_then_passes(store, cli, tmp_path):
    result = cli("migrate", "store", "--to", "2.9")
    out = tmp_path / "store-ray2.9"
    assert result.returncode == 0
    assert (out / "exp/experiment_state-2023.json").read_text() == "{}"
    assert (out / "train/checkpoint_000000/model.pt").read_bytes() == b"weights"
    assert rlckpt.check(out, to="2.9").counts["ready"] == 4
    assert "4 already migrated" in cli("migrate", "store", "--to", "2.9").stdout


def test_a_bad_checkpoint_does_not_stop_the_rest(troubled, copy_of):
    for number in range(12):  # enough to be shared among processes
        copy_of("2.5.1/dqn", f"store/many/{number}")
    report = rlckpt.migrate_tree(troubled, to="2.9")
    assert {each.path.name for each in report.failures} == {"newer", "cut`<b>", "cut too"}
    assert (report.succeeded, len(report.checkpoints)) == (False, 16)
    assert rlckpt.check(report.output, to="2.9").passed


def test_one_cause_of_many_failures_is_told_once(store, cli):
    shown = cli("migrate", store, "--to", "2.9", "--set", "gama=1").stdout
    assert (shown.count("no setting 'gama' for PPO"), "4 failed" in shown) == (1, True)


def test_a_store_in_place_passes_despite_its_backups(store):
    assert rlckpt.migrate_tree(store, to="2.9", in_place=True).succeeded
    assert rlckpt.check(store, to="2.9").counts["ready"] == 4
    assert Checkpoint.open(store / ".renamed-backup-ray2.5.1").config["is_atari"] in (None, False)


def test_a_mirror_goes_into_no_folder_that_holds_something_else(store, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    for output in (tmp_path / "mine", store / "inside"):
        with pytest.raises(rlckpt.RlckptError, match=r"something other|within"):
            rlckpt.migrate_tree(store, to="2.9", output=output)
    assert os.listdir(tmp_path / "mine") == ["notes.txt"]


@pytest.mark.parametrize(
    ("fixture", "to", "calls"),
    [
        ("2.5.1/ppo-filter", "2.6", {"compute-actions": "fails", "compute-single-action": "skips"}),
        ("2.5.1/ppo-filter", "2.9", {"save": "subfolder", "compute-single-action": "skips"}),
        ("2.9.0/ppo-filter", "2.57", {"compute-single-action": "now applies"}),
        ("2.5.1/dqn", "2.40", {"save": "subfolder"}),
        ("2.40.0/ppo-filter-new", "2.61", {"get-policy": "get_module"}),
    ],
)
def test_findings_name_the_calls_that_change(fixture, to, calls):
    findings = rlckpt.inspect(FIXTURES / fixture, to=to).findings
    named = {
        f.name.removeprefix("call-"): f.summary for f in findings if f.name.startswith("call-")
    }
    assert named.keys() == calls.keys()
    assert all(words in named[name] for name, words in calls.items())


@pytest.mark.ray
def test_verify_confirms_verdicts_under_real_ray(copy_of, tmp_path):
    copy_of("2.5.1/dqn", "store/sound")
    copy_of("2.5.1/sac-custom-model", "store/unregistered")
    sound, unregistered = rlckpt.check(tmp_path, to="2.9", verify=True, trust=True).checkpoints
    assert (sound.verdict, sound.verified) == ("needs migration", True)
    assert unregistered.verdict == "blocked"
    assert "gated" in unregistered.reasons[0].summary


@pytest.mark.parametrize(
    ("fixture", "lost"),
    [
        ("2.40.0/ppo-multi-agent-new", ["learner_group/learner/rl_module/guard"]),
        ("2.61.0/ppo-filter-new", ["env_runner"]),
        ("2.9.0/dqn", ["algorithm_state.pkl", "rllib_checkpoint.json"]),
        ("2.0.0/ppo-filter/checkpoint_000002", ["checkpoint-2"]),
    ],
)
def test_a_checkpoint_that_has_lost_a_part_is_unreadable(copy_of, tmp_path, fixture, lost):
    root = copy_of(fixture, "store/checkpoint_000002")
    for name in lost:
        (root / name).rename(tmp_path / os.path.basename(name))
    (checked,) = rlckpt.check(root.parent, to="2.61").checkpoints
    assert checked.verdict == "unreadable"


def test_the_gate_passes_over_nothing_in_silence(store, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/run").symlink_to(store / "renamed")
    ready = store / "current"
    assert rlckpt.check(ready, to="2.9", exclude=[tmp_path.name]).passed
    assert not rlckpt.check(ready, tmp_path / "empty", to="2.9").passed
    assert rlckpt.check(tmp_path / "linked", to="2.9").counts["unreadable"] == 1


def test_a_rerun_finishes_a_swap_that_was_cut_in_a_store(store, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rlckpt.store.swap._settle", lambda original, backups: None)
        rlckpt.migrate(store / TRIAL, to="2.9", in_place=True)
    assert rlckpt.check(store, to="2.9").counts["unreadable"] == 1
    assert cli("migrate", store, "--to", "2.9", "--in-place").returncode == 0
    assert rlckpt.check(store, to="2.9").counts["ready"] == 4


def test_a_mirror_is_of_one_store_and_as_private_as_that(store, tmp_path):
    (store / "exp").chmod(0o700)
    output = rlckpt.migrate_tree(store, to="2.9").output
    assert (output / "exp").stat().st_mode & 0o777 == 0o700
    with pytest.raises(rlckpt.RlckptError, match="other than a mirror"):
        rlckpt.migrate_tree(store / "exp", to="2.9", output=output)
