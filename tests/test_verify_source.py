"""--source and --against-source: each Ray imports the code that was written for it."""

import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import FIXTURES

import rlckpt
from rlckpt.verify.project_code import ProjectCode

ONLY_UNDER = "import ray\nassert ray.__version__ == {!r}, 'written for another Ray'\n"


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def project(tmp_path):
    """A folder inside a repository. Its last commit is for Ray 2.5.1, and its work tree for 2.9."""
    folder = tmp_path / "repository/rl project"
    (folder / "src").mkdir(parents=True)
    code, file = (FIXTURES / "user_code.py").read_text(), folder / "src/user_code.py"
    file.write_text(code + ONLY_UNDER.format("2.5.1"))
    git(folder.parent, "init")
    git(folder.parent, "add", ".")
    git(folder.parent, "commit", "-m", "Train")
    file.write_text(code + ONLY_UNDER.format("2.9.0"))
    return folder


@pytest.mark.ray
def test_ported_code_is_proved_against_its_last_commit(cli, project):
    done = cli(
        *("migrate", FIXTURES / "2.5.1/ppo-dict", "--to", "2.9.0", "-o", "out", "--verify"),
        *("--trust", "--source", project, "--against-source", "HEAD", "--against-python", "3.11"),
    )
    assert "Verified: it is the same agent" in done.stdout, done.stdout + done.stderr
    assert "2.9.0" in (project / "src/user_code.py").read_text()


@pytest.mark.ray
@pytest.mark.matrix
def test_the_original_fails_on_ported_code_and_runs_on_a_folder_of_its_own(project, tmp_path):
    original = FIXTURES / "2.5.1/ppo-dict"
    output = rlckpt.migrate(original, to="2.9.0", output=tmp_path / "out").output
    earlier = Path(shutil.copytree(project.parent, tmp_path / "earlier"))
    git(earlier, "checkout", ".")
    options = {"against": original, "source": project, "level": "act", "trust": True}
    act = rlckpt.verify(output, **options)["act"]
    assert "written for another Ray" in act.summary
    assert "--against-source" in act.hint
    assert rlckpt.verify(output, against_source=earlier / project.name, **options).passed


TRAINING = """
import ray
from ray.rllib.models import ModelCatalog

def train(iterations):
    from user_code import GatedModel

    ModelCatalog.register_custom_model("gated", GatedModel)
    ray.init()

train(100)
"""


@pytest.fixture
def registering_as_it_trains(tmp_path):
    code = (FIXTURES / "user_code.py").read_text()
    (tmp_path / "user_code.py").write_text(
        code.replace("ModelCatalog.register_custom_model", "print")
    )
    (tmp_path / "train.py").write_text(TRAINING)
    return tmp_path


@pytest.mark.ray
def test_a_model_that_only_the_training_function_registers_is_found(registering_as_it_trains):
    agent = FIXTURES / "2.40.0/sac-custom-model"
    report = rlckpt.verify(agent, source=registering_as_it_trains, level="load", trust=True)
    assert report.passed, report.steps
    assert "'gated' is registered as at train.py:8" in report.notes


def test_lines_that_register_run_only_after_consent(registering_as_it_trains):
    asked = []
    with pytest.raises(rlckpt.RlckptError, match="would run its code"):
        rlckpt.verify(
            FIXTURES / "2.40.0/sac-custom-model",
            source=registering_as_it_trains,
            trust=lambda root, code: asked.extend(code),
        )
    assert "what registers 'gated' (train.py:8)" in asked


def test_paths_inside_the_project_follow_it_to_the_earlier_folder(tmp_path, monkeypatch):
    now, then = tmp_path / "now", tmp_path / "then"
    for file in (now / "models.py", now / "added.py", then / "models.py"):
        file.parent.mkdir(exist_ok=True)
        file.touch()
    monkeypatch.chdir(now)
    monkeypatch.setenv("PYTHONPATH", f"lib:{tmp_path / 'shared'}")
    code = ProjectCode.here(None, ["models.py", "added.py", "a.module"]).as_in(then)
    assert code.imports == (str(then / "models.py"), str(now / "added.py"), "a.module")
    assert code.search_path == (str(then), str(then / "lib"), str(tmp_path / "shared"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--against", "ORIGINAL", "--against-source", "v9"], "no folder, and no git revision"),
        (["--against", "ORIGINAL", "--against-source=--output=x"], "no git revision"),
        (["--against-source", "HEAD"], "add --against ORIGINAL"),
        (["--source", "nowhere"], "is no folder"),
    ],
)
def test_wrong_sources_are_refused_before_ray_starts(cli, project, options, words):
    agent = FIXTURES / "2.9.0/dqn"
    options = [agent if each == "ORIGINAL" else each for each in options]
    done = cli("verify", agent, "--trust", *options, cwd=project)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert not (project / "x").exists()


def test_migrate_refuses_a_wrong_revision_before_it_writes(cli, project):
    arguments = ("migrate", FIXTURES / "2.5.1/dqn", "--to", "2.9", "-o", "out")
    assert "add --verify" in cli(*arguments, "--against-source", "HEAD", cwd=project).stderr
    done = cli(*arguments, "--verify", "--against-source", "v9", cwd=project)
    assert "no git revision" in done.stderr
    assert not (project / "out").exists()
