"""`--source`: stored code is bound to its definitions, and named code is examined."""

import shlex
import shutil
from pathlib import Path

import pytest

import rlckpt

PROJECTS = Path(__file__).parents[1] / "fixtures/projects"
TO = {"to": "2.61", "python": "3.11"}
BROKEN = "\n    import ray.rllib.core.rl_module.marl_module\n"


@pytest.fixture
def project(tmp_path):
    def copy(name, ported=True):
        folder = Path(shutil.copytree(PROJECTS / name, tmp_path / name))
        if ported:
            rlckpt.port(folder, to="2.61", write=True)
        return folder

    return copy


def findings(folder, **options):
    return rlckpt.inspect(folder / "checkpoint", **TO, **options).findings


def stopping(found):
    return [each.summary for each in found if each.blocks]


def bound(found):
    return sorted(each.summary.split()[-1] for each in found if each.name == "replace")


def test_classes_that_cannot_cross_pythons_are_bound(project):
    found = findings(folder := project("one-script"), source=folder)
    assert (stopping(found), bound(found)) == (
        [],
        ["train.Corridor", "train.Progress", "train.Tiny"],
    )


def test_on_the_same_python_only_what_had_to_change_is_bound(project):
    folder = project("preprocessor")
    assert bound(findings(folder, source=folder)) == ["train.AddSquares", "train.CountRunners"]
    shutil.copy(PROJECTS / "preprocessor/train.py", folder)
    found = rlckpt.inspect(folder / "checkpoint", to="2.40", source=folder).findings
    assert bound(found) == []


def test_what_an_older_cloudpickle_stored_is_carried_without_binding(project):
    folder = project("one-script", ported=False)
    found = rlckpt.inspect(folder / "checkpoint", to="2.10", python="3.8", source=folder).findings
    assert "train.Corridor" not in bound(found)
    assert [each.summary for each in found if "cannot be carried" in each.why] == []


def test_without_source_nothing_is_bound_and_the_hint_gives_it(project, monkeypatch):
    monkeypatch.chdir(folder := project("preprocessor"))
    found = findings(folder)
    assert bound(found) == []
    assert {each.hint for each in found if each.blocks} == {"add --source ."}


def test_unported_code_fails_the_gate_and_the_hint_mends_it(project, cli):
    folder = project("custom-module", ported=False)
    gate = ("check", "checkpoint", "--to", "2.61", "--fail-on", "blocked")
    failed = cli(*gate, cwd=folder)
    assert failed.returncode == 1
    assert "network.py:10: Shared takes keywords in place of config" in failed.stdout
    hint = next(line for line in failed.stdout.splitlines() if "hint: rlckpt port" in line)
    assert cli(*shlex.split(hint)[2:], cwd=folder).returncode == 0
    assert cli(*gate, cwd=folder).returncode == 0


def test_code_that_the_agent_does_not_use_is_no_fault(project):
    folder = project("custom-connector")
    with (folder / "pieces.py").open("a") as file:
        file.write(f"def unused():{BROKEN}")
    assert stopping(findings(folder, source=folder)) == []


def test_code_that_is_not_found_is_said_to_be_unexamined(project, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    found = findings(project("custom-connector"), source=empty)
    assert "not examined: pieces.HidePosition" in [each.summary for each in found]


def test_a_file_that_trains_on_import_is_refused_with_the_line(project):
    script = (folder := project("preprocessor")) / "train.py"
    script.write_text(text := script.read_text().replace('if __name__ == "__main__":\n    ', ""))
    line = text.count("\n")
    assert f"importing AddSquares would start the script, at train.py:{line}" in stopping(
        findings(folder, source=folder)
    )


def test_the_source_may_stand_in_pyproject(project, cli):
    folder = project("one-script")
    (folder.parent / "pyproject.toml").write_text('[tool.rlckpt]\nsource = "one-script"\n')
    options = ("one-script/checkpoint", "--to", "2.61", "--python", "3.11")
    assert cli("inspect", *options).returncode == 0
    assert cli("check", *options, "--fail-on", "blocked").returncode == 0
    assert "is no folder" in cli("inspect", *options, "--source", "missing").stderr


def test_a_migrated_checkpoint_is_not_ready_while_its_code_is_unported(project):
    folder = project("custom-module", ported=False)
    migrated = folder / "migrated"
    rlckpt.migrate(folder / "checkpoint", output=migrated, **TO)
    (checked,) = rlckpt.check(migrated, source=folder, **TO).checkpoints
    assert checked.verdict == "blocked"
    rlckpt.port(folder, to="2.61", write=True)
    (checked,) = rlckpt.check(migrated, source=folder, **TO).checkpoints
    assert checked.verdict == "ready"


def test_a_class_that_needs_the_scripts_arguments_is_not_bound(project):
    script = (folder := project("preprocessor")) / "train.py"
    script.write_text(script.read_text().replace("** 2", "** power") + "    power = 2\n")
    assert stopping(findings(folder, source=folder))[0] == (
        "AddSquares reads power, which importing train.py does not set"
    )


@pytest.mark.parametrize("name", ["custom-module", "custom-connector", "self-play"])
def test_ported_code_in_the_current_folder_passes(project, monkeypatch, name):
    monkeypatch.chdir(folder := project(name))
    assert stopping(findings(folder)) == []


OTHER = """\
from ray.rllib.algorithms.callbacks import DefaultCallbacks
import ray.rllib.core.rl_module.marl_module  # It once had a HidePosition.
class CountRunners(DefaultCallbacks):
    def on_algorithm_init(self, *, algorithm, **kwargs):
        print(algorithm.evaluation_workers)
"""


@pytest.mark.parametrize(
    ("name", "file"), [("preprocessor", "train.py"), ("custom-connector", "pieces.py")]
)
def test_another_projects_file_of_the_same_name_is_not_examined(
    project, tmp_path, monkeypatch, name, file
):
    folder = project(name)
    (tmp_path / file).write_text(OTHER)
    monkeypatch.chdir(tmp_path)
    found = findings(folder)
    assert [each.summary for each in found if each.name == "unported-code"] == []
    assert "not-examined" in [each.name for each in found]


def test_a_function_named_like_a_method_that_is_called_is_no_fault(project, monkeypatch):
    monkeypatch.chdir(folder := project("custom-connector"))
    with (folder / "pieces.py").open("a") as file:
        file.write(f"def get_observations():{BROKEN}")
    assert stopping(findings(folder)) == []


def test_a_helper_in_another_file_is_examined(project, monkeypatch):
    monkeypatch.chdir(folder := project("custom-connector"))
    (folder / "aid.py").write_text(f"def aid():{BROKEN}")
    text = (folder / "pieces.py").read_text()
    (folder / "pieces.py").write_text(
        f"import aid\n{text}\n    def more(self):\n        aid.aid()\n"
    )
    assert [each.split()[0] for each in stopping(findings(folder))] == ["aid.py:2:"]


def test_an_old_script_beside_a_ported_one_is_no_fault(copy_of, tmp_path, monkeypatch):
    agent = copy_of("2.5.1/sac-custom-model", "checkpoint")
    monkeypatch.chdir(tmp_path)
    script = (
        "from ray.rllib.models import ModelCatalog\n"
        "def Gated():{}\n"
        "ModelCatalog.register_custom_model('gated', Gated)\n"
    )

    def unported():
        found = findings(agent.parent)
        return [each.summary.split()[0] for each in found if each.name == "unported-code"]

    (tmp_path / "old.py").write_text(script.format("\n    import ray.rllib.algorithms.pg"))
    assert unported() == ["old.py:3:"]
    (tmp_path / "ported.py").write_text(script.format(" ..."))
    assert unported() == []
