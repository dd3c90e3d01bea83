"""Where input is found and output goes, and what it takes after."""

import os
import shutil
import stat
import subprocess

import pytest
from conftest import FIXTURES
from helpers import contents, last_hints, with_mounts

import rlckpt
from rlckpt import RlckptError

POLICY = "policies/default_policy/policy_state.pkl"


@pytest.mark.parametrize(
    "mount",
    [
        "mount -t tmpfs none out",
        "mount -t tmpfs none out && mkdir out/lost+found",
        "mkdir volume && mount --bind volume out",
    ],
)
@pytest.mark.parametrize("options", ["", "--tree"])
def test_the_output_may_be_a_mount_point(copy_of, tmp_path, mount, options):
    copy_of("2.5.1/dqn", "store/agent")
    migrate = f"rlckpt migrate store --to 2.9 -o out {options}"
    shown = with_mounts(
        tmp_path, f"mkdir out && {mount} && {migrate} && {migrate} && cp -a out got"
    )
    assert "already" in shown
    assert rlckpt.check(tmp_path / "got", to="2.9").passed
    assert list(tmp_path.rglob(".rlckpt-*")) == []


def test_a_folder_that_has_to_stay_holds_no_checkpoint_until_it_is_whole(tmp_path, monkeypatch):
    agent, rename = FIXTURES / "2.5.1/dqn", os.rename
    expected = contents(rlckpt.migrate(agent, to="2.9", output=tmp_path / "expected").output)
    for survived in range(len(os.listdir(tmp_path / "expected"))):
        (out := tmp_path / str(survived)).mkdir()
        monkeypatch.chdir(out)
        allowed = iter(range(survived))

        def cut(source, destination, allowed=allowed):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            rename(source, destination)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("pathlib.Path.rename", cut)
            rlckpt.migrate(agent, to="2.9", output=".")
        assert not (out / "algorithm_state.pkl").exists()
        with pytest.raises(RlckptError, match="half written"):
            rlckpt.inspect(out)
        rlckpt.migrate(agent, to="2.9", output=".")
        assert (contents(out), os.path.samefile(".", out)) == (expected, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_in_place_keeps_owners_and_modes(copy_of):
    root = copy_of("2.40.0/ppo-filter-new")
    (root / "private").mkdir()
    (root / "private/run.sh").touch()
    (root / "link").symlink_to("private")
    for path in (root, *root.rglob("*")):
        os.lchown(path, 1234, 5678)
        if not path.is_symlink():
            path.chmod(0o2770 if path.is_dir() else 0o460)
    (root / "private").chmod(0o500)
    (root / "private/run.sh").chmod(0o750)
    os.utime(root / "private/run.sh", (0, 0))
    rlckpt.migrate(root, to="2.61", in_place=True)
    found = {path.name: path.lstat() for path in (root, *root.rglob("*"))}
    assert {(each.st_uid, each.st_gid) for each in found.values()} == {(1234, 5678)}
    expected = {"agent": 0o2770, "learner": 0o2770, "private": 0o500, "run.sh": 0o750}
    expected |= {"algorithm_state.pkl": 0o460, "module_state.pkl": 0o460}  # the last one is new
    assert {name: stat.S_IMODE(found[name].st_mode) for name in expected} == expected
    assert found["run.sh"].st_mtime == 0


def test_no_part_of_a_copy_is_less_private_than_the_original(copy_of):
    root = copy_of("2.40.0/ppo-filter-new")
    for path in root.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    output = rlckpt.migrate(root, to="2.61").output
    parts = [output / "learner_group", *output.rglob("*.pkl")]
    assert {path.stat().st_mode & 0o077 for path in parts} == {0}


@pytest.fixture
def trial(copy_of):
    folder = copy_of("2.9.0/dqn", "trial/checkpoint_000001").parent
    (folder / "result.json").write_text('{"checkpoint_dir_name": "checkpoint_000001"}\n')
    return folder


def test_nothing_new_in_a_trial_is_named_as_tune_names_its_checkpoints(trial):
    rlckpt.migrate(trial, to="2.40")
    rlckpt.migrate(trial / "checkpoint_000001", to="2.40", in_place=True)
    assert sorted(os.listdir(trial)) == [
        ".checkpoint_000001-backup-ray2.9.0",
        "checkpoint_000001",
        "ray2.40-checkpoint_000001",
        "result.json",
    ]


@pytest.mark.ray
def test_tune_still_picks_the_trials_own_checkpoint(trial):

    from rlckpt.releases import resolve
    from rlckpt.verify.environments import ensure

    rlckpt.migrate(trial, to="2.61")
    rlckpt.migrate(trial / "checkpoint_000001", to="2.61", in_place=True)
    program = "import ray.air, sys; print(ray.air.Result.from_path(sys.argv[1]).checkpoint.path)"
    python = ensure(resolve("2.61"), (3, 11))
    picked = subprocess.check_output([python, "-c", program, trial], text=True)
    assert picked.strip() == str(trial / "checkpoint_000001")


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["models/a"], []),
        (["models"], []),
        (["models", "models/older"], []),
        (["models/a", "models/b", "models/retired"], ["--exclude", "retired"]),
    ],
)
def test_following_the_gates_hint_makes_it_pass(copy_of, cli, tmp_path, names, options):
    for name in names:
        copy_of("2.5.1/dqn", name)
    gate = ["check", "models", "--to", "2.9", *options]
    (hint,) = last_hints(cli(*gate).stdout)
    assert [cli(*command).returncode for command in (hint, gate, hint)] == [0, 0, 0]
    assert os.listdir(tmp_path) == ["models"] or names[0] == "models"
    assert not options or rlckpt.inspect(tmp_path / "models/retired").ray == "2.5.1"


def test_a_rerun_on_a_folder_above_one_checkpoint_finds_the_job_done(copy_of, cli, tmp_path):
    copy_of("2.5.1/dqn", "models/agent")
    assert "Wrote" in cli("migrate", "models", "--to", "2.9").stdout
    assert "already holds this migration" in cli("migrate", "models", "--to", "2.9").stdout
    assert rlckpt.migrate(tmp_path / "models", to="2.40").output.name == "agent-ray2.40"
    assert os.listdir(tmp_path) == ["models"]


def test_a_mirror_is_still_known_once_a_formatter_has_been_over_its_marker(copy_of):
    store = copy_of("2.5.1/dqn", "store/agent").parent
    marker = rlckpt.migrate_tree(store, to="2.9").output / "rlckpt_mirror.json"
    marker.write_text(marker.read_text().replace("{", "{\n  ") + "\n", "utf-8-sig", newline="\r\n")
    assert rlckpt.migrate_tree(store, to="2.9").checkpoints[0].outcome == "already migrated"


def littered(root):
    """By Finder, by Windows' marks of a download as WSL shows them, and by a zip from macOS."""
    for path in [root, *root.rglob("*")]:
        fork = root.parent / "__MACOSX" / path.relative_to(root.parent)
        fork.parent.mkdir(parents=True, exist_ok=True)
        for folder in (fork.parent, path.parent):
            if folder.name != "policies":
                for name in (f"._{path.name}", f"{path.name}:Zone.Identifier", ".DS_Store"):
                    (folder / name).write_bytes(b"\0\5\x16\7")
    shutil.copytree(root.parent / "__MACOSX", root / "__MACOSX")
    return root


@pytest.mark.parametrize(
    ("fixture", "own"),
    [("2.9.0/dqn", "2.9"), ("2.61.0/ppo-filter-new", "2.61"), ("2.32.0/ppo-module-new", "2.32")],
)
def test_litter_that_ray_ignores_changes_nothing(copy_of, fixture, own):
    clean, root = copy_of(fixture, "clean/agent"), littered(copy_of(fixture, "store/agent"))
    reports = [rlckpt.check(each.parent, to=own) for each in (clean, root)]
    assert (reports[1].counts, reports[1].skipped) == (reports[0].counts, [])
    outputs = [each.parent / "out" for each in (clean, root)]
    for each, output in zip((clean, root), outputs, strict=True):
        output.mkdir()
        (output / ".DS_Store").touch()
        rlckpt.migrate(each, to="2.61", output=output)
    assert contents(outputs[1]) == contents(outputs[0])


@pytest.mark.parametrize(
    ("fixture", "name"),
    [
        ("2.9.0/dqn", "policies/default_policy:Zone.Identifier"),
        ("2.9.0/dqn", "policies/__MACOSX/._default_policy"),
        ("2.0.0/ppo-filter", "checkpoint_000002/checkpoint-2:Zone.Identifier"),
    ],
)
def test_litter_that_misleads_ray_is_left_out(copy_of, fixture, name):
    root = copy_of(fixture)
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text("[ZoneTransfer]")
    report = rlckpt.migrate(root, to="2.9")
    assert "leave out the files that a file manager added" in [f.summary for f in report.findings]
    assert b"[ZoneTransfer]" not in contents(report.output).values()


def test_file_urls_and_the_home_folder(copy_of, cli, tmp_path):
    root, out = copy_of("2.5.1/dqn", "my runs/é"), tmp_path / "out put"
    assert rlckpt.migrate(root.as_uri(), to="2.9", output=out.as_uri()).output == out
    assert rlckpt.inspect(f"file://localhost{root}").path == root
    with pytest.raises(RlckptError, match="another machine"):
        rlckpt.inspect("file://server/runs")
    home = {**os.environ, "HOME": str(tmp_path / "my runs")}
    cli("check", "~/é", "--to=2.9", "--junit=~/x.xml", "--markdown=~/x.md", env=home)
    assert sorted(os.listdir(tmp_path / "my runs")) == ["x.md", "x.xml", "é"]
