"""The commands that the README and the guides show, run as they stand there."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import FIXTURES

from rlckpt.cli.project import read_project

ROOT = FIXTURES.parent
INSTALL = "python3 -m venv .venv && . .venv/bin/activate && pip install -q -e .\n"


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def shell(script, folder, **variables):
    """All that it prints. The first command that fails ends it, and the test."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env={**os.environ, "PATH": path, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A clone after the README's commands. The installation is that which runs the tests."""
    clone = tmp_path_factory.mktemp("clone")
    shutil.copytree(FIXTURES / "projects", clone / "fixtures/projects")
    first = blocks("README.md", "sh")[0]
    assert first.startswith(INSTALL)
    shell(first.removeprefix(INSTALL), clone)
    return clone


@pytest.mark.matrix
def test_the_readmes_first_commands_work_in_a_fresh_clone(tmp_path):
    """It downloads the dependencies from whichever index pip is set to."""
    for name in ("rlckpt", "migrations", "fixtures/projects"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    printed = shell(f"{blocks('README.md', 'sh')[0]}command -v rlckpt", tmp_path, PYTHONPATH="")
    assert printed.endswith(f"\n{tmp_path}/.venv/bin/rlckpt\n")
    assert (tmp_path / "demo/migrated/rlckpt_migration.json").exists()


def test_the_readme_takes_a_project_to_the_latest_ray(demo):
    assert ".env_runners(num_env_runners=0" in (demo / "demo/train.py").read_text()
    assert "1 ready" in shell("rlckpt check demo/migrated --to latest --source demo", demo)


@pytest.mark.ray
def test_the_readme_proves_it(demo):
    command, *shown = blocks("README.md", "console")[0].splitlines()
    printed = shell(command.removeprefix("$ "), demo).splitlines()
    assert [line for line in shown if line != "..." and line not in printed] == [], printed


def test_the_readme_runs_the_tests_as_ci_does():
    readme = blocks("README.md", "sh")[1].strip().split(" && ")
    ci = (ROOT / ".ci/run").read_text()
    for long, short in {" --clear": "", "--quiet": "-q", "--editable": "-e"}.items():
        ci = ci.replace(long, short)
    assert readme[-1] == ".venv/bin/pytest"
    assert set(readme) <= set(ci.splitlines())


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert {page.name for page in (ROOT / "docs").iterdir()} - set(listed) == set()


def without_ray(page):
    """The page's commands, but for those that run the checkpoint's code."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    commands = (line for line in lines if line.startswith("rlckpt "))
    return "\n".join(line for line in commands if not re.search("verify|--trust", line))


def test_upgrading_a_project(copy_of):
    project = copy_of("projects/self-play")
    # Before `port`, the dry run stops for the loss that the guide names.
    script = without_ray("docs/upgrade.md").replace("--dry-run", "--dry-run || echo stopped")
    printed = shell(script, project)
    assert re.search(r"--accept unported-code.*\nstopped\n.*\nWrote ", printed, re.DOTALL)
    assert "PPOConfig()" in printed.partition("\nWrote ")[2]


@pytest.mark.ray
@pytest.mark.matrix
def test_upgrading_a_project_with_its_proof(copy_of):
    project = copy_of("projects/self-play")
    commit = "git init -q; git add .; git -c user.name=- -c user.email=- commit -qm before\n"
    script = "".join(blocks("docs/upgrade.md", "sh")[1:]).replace("HEAD", "HEAD --trust")
    assert "\nVerified: " in shell(commit + script, project)


def test_deploying(copy_of):
    folder = copy_of("2.5.1/ppo-filter").parent
    shell(without_ray("docs/export.md"), folder)
    written = {path.name for path in folder.iterdir() if path.is_file()}
    assert written == {"policy.onnx", "served.py", "weights.safetensors"}


def test_editing(copy_of, tmp_path):
    for name in ("league", "runs/2023/checkpoint_000400"):
        copy_of("edits/2.5.1/ppo-ladder", name)
    copy_of("edits/2.5.1/a2c", "a2c_agent")
    copy_of("2.5.1/dqn")
    assert shell(without_ray("docs/editing.md"), tmp_path).count("\nWrote ") == 6


def test_resuming_and_picking(tmp_path):
    shutil.unpack_archive(FIXTURES / "experiments/2.5.1-grid.tar.xz", tmp_path / "ray_results")
    examples = "".join(blocks("docs/experiments.md", "console")).splitlines()
    commands = [line[2:] for line in examples if line.startswith("$ ")]
    script = "\n".join([*commands, without_ray("docs/experiments.md")])
    printed = shell(script, tmp_path, HOME=str(tmp_path)).replace(str(tmp_path), "/home/you")
    shown = {line for line in examples if line != "..." and not line.startswith("$ ")}
    assert shown - set(printed.splitlines()) == set()
    assert (tmp_path / "best.onnx").exists()


def test_gating_a_mirror(copy_of, tmp_path):
    copy_of("2.5.1/dqn", "models/first")
    copy_of("2.40.0/dqn-new", "models/second")
    assert shell(without_ray("docs/ci.md"), tmp_path).endswith("on Ray 2.61.0: 2 ready\n")


def test_the_gates_settings_are_read(tmp_path):
    (tmp_path / "pyproject.toml").write_text(*blocks("docs/ci.md", "toml"))
    assert read_project(tmp_path).paths == [str(tmp_path / "models"), "s3://bucket/runs"]


@pytest.mark.parametrize(
    ("page", "snapshot"),
    [("docs/ci.md", "check"), ("docs/commands.md", "inspect"), ("docs/commands.md", "diff")],
)
def test_an_example_shows_what_is_printed(page, snapshot):
    printed = (ROOT / f"tests/snapshots/{snapshot}.txt").read_text(encoding="utf-8").splitlines()
    (example,) = (each for each in blocks(page, "console") if each.startswith(printed[0]))
    assert {line for line in example.splitlines() if line.strip() != "..."} - {*printed} == set()
