"""`rlckpt port` as a command: what it reads, what it writes, and what it says."""

import json
import subprocess

import pytest
from porting import left_to_do, port_files

import rlckpt
from rlckpt import RlckptError

OLD = "from ray.rllib.algorithms.ppo import PPO\n\nprint(PPO.from_checkpoint('/a').workers)\n"
NEW = OLD.replace("workers", "env_runner_group")
ROUTE = ("--from", "2.9", "--to", "2.61")


def ported(folder, raw, name="serve.py"):
    (folder / name).write_bytes(raw)
    rlckpt.port(folder, from_release="2.9", to="2.61", write=True)
    return (folder / name).read_bytes()


def test_it_shows_a_diff_and_writes_only_when_asked(cli, tmp_path):
    (script := tmp_path / "serve.py").write_text(OLD)
    shown = cli("port", *ROUTE)
    assert (shown.returncode, script.read_text()) == (1, OLD)
    assert shown.stdout == (
        "--- a/serve.py\n"
        "+++ b/serve.py\n"
        "@@ -1,3 +1,3 @@\n"
        " from ray.rllib.algorithms.ppo import PPO\n"
        " \n"
        "-print(PPO.from_checkpoint('/a').workers)\n"
        "+print(PPO.from_checkpoint('/a').env_runner_group)\n"
        "\n"
        "Changes\n"
        "  ~ serve.py:3: workers becomes env_runner_group\n"
        "      Ray 2.34: renamed\n"
        "\n"
        "From Ray 2.9.0 (--from) to 2.61.0.\n"
        "1 file examined, 1 to change.\n"
        "hint: add --write to apply the diff\n"
    )
    assert (cli("port", *ROUTE, "--write").returncode, script.read_text()) == (0, NEW)
    assert cli("port", *ROUTE).returncode == 0


def test_the_diff_applies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "serve.py").write_text(OLD.rstrip())
    diff = rlckpt.port(from_release="2.9", to="2.61").diffs["serve.py"]
    subprocess.run(["git", "apply"], input=diff, text=True, check=True)
    assert script.read_text() == NEW.rstrip()


def test_json_gives_each_finding_its_place_and_release(cli, tmp_path):
    (tmp_path / "serve.py").write_text(OLD)
    report = json.loads(cli("port", *ROUTE, "--json").stdout)
    (finding,) = report["findings"]
    assert [finding[key] for key in ("file", "line", "why", "release")] == [
        *("serve.py", 3, "renamed", "2.34")
    ]
    assert (report["passed"], list(report["diffs"])) == (False, ["serve.py"])


def test_it_runs_none_of_the_code(tmp_path):
    ported(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')\n{OLD}".encode())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
        lambda text: f"\f\n{text}".rstrip().encode(),
    ],
    ids=["crlf", "cr", "byte-order-mark", "latin-1", "form-feed"],
)
def test_line_ends_and_encoding_stay(tmp_path, save):
    head = "from ray.rllib.algorithms.ppo import PPOConfig\n\nname, config = 'é', PPOConfig()"
    flags = "enable_rl_module_and_learner=False,\n    enable_env_runner_and_connector_v2=False"
    before = f"{head}.rollouts(num_rollout_workers=0)\n"
    after = f"{head}.api_stack(\n    {flags},\n).env_runners(num_env_runners=0)\n"
    assert ported(tmp_path, save(before)) == save(after)


def test_a_link_stays_a_link_and_a_script_stays_executable(tmp_path):
    (script := tmp_path / "real.txt").write_text(OLD)
    script.chmod(0o755)
    (tmp_path / "serve.py").symlink_to(script)
    rlckpt.port(tmp_path, from_release="2.9", to="2.61", write=True)
    assert (script.read_text(), script.stat().st_mode & 0o777) == (NEW, 0o755)
    assert (tmp_path / "serve.py").is_symlink()


def test_a_failed_write_leaves_the_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        ported(tmp_path, OLD.encode())
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"serve.py": OLD}


def test_what_does_not_parse_is_named_and_skipped(tmp_path):
    files = {"broken.py": "import ray\nprint 'old'\n", "serve.py": OLD, "unrelated.py": "print 1\n"}
    texts, report = port_files(tmp_path, files, "2.9")
    assert texts == {**files, "serve.py": NEW}
    assert left_to_do(report) == [(2, "skipped, as it does not parse")]


def test_environments_and_excluded_folders_are_passed_over(tmp_path):
    names = ("env/lib/a.py", ".hidden/a.py", "old/a.py")
    files = {**dict.fromkeys(names, OLD), "env/pyvenv.cfg": ""}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert rlckpt.port(tmp_path, from_release="2.9", to="2.61", exclude=["old"]).diffs == {}


def test_a_notebook_changes_only_in_its_code(tmp_path):
    def notebook(member):
        cells = [
            {"cell_type": "markdown", "source": ["algo.workers, café"]},
            {"cell_type": "code", "source": ["%load_ext x\n", "!ls é\n", OLD.split("\n")[0]]},
            {"cell_type": "code", "source": "algo = PPO.from_checkpoint('/a')"},
            {"cell_type": "code", "source": ["%%bash\n", "echo algo.workers"]},
            {
                "cell_type": "code",
                "outputs": [{"source": "x", "text": ["1.50"]}],
                "source": [f"%time algo.{member}\n", "algo.save_to_object()"],
            },
        ]
        return json.dumps({"cells": cells, "nbformat": 4}, indent=1, ensure_ascii=False)

    texts, report = port_files(tmp_path, {"a.ipynb": notebook("workers")}, "2.5")
    assert texts["a.ipynb"] == notebook("env_runner_group")
    (left,) = (each for each in report.findings if each.kind == "blocker")
    assert (left.cell, left.line, left.summary) == (5, 2, "PPO.save_to_object is gone")


def test_values_are_followed_into_files_that_never_name_ray(tmp_path):
    files = {
        "pkg/__init__.py": "from .build import make\n",
        "pkg/settings.py": "SETTINGS = {'num_workers': 0}\nLOADER = {'num_workers': 4}\n",
        "pkg/build.py": "from ray.rllib.algorithms.ppo import PPOConfig\n"
        "from . import settings\n"
        "def make():\n"
        "    return PPOConfig().update_from_dict(settings.SETTINGS)\n",
        "scripts/serve.py": "import pkg\npkg.make().training(num_sgd_iter=1).build().workers\n",
    }
    texts, _ = port_files(tmp_path, files, "2.9")
    assert (
        texts["pkg/settings.py"]
        == "SETTINGS = {'num_env_runners': 0}\nLOADER = {'num_workers': 4}\n"
    )
    assert "training(num_epochs=1).build().env_runner_group" in texts["scripts/serve.py"]


def test_a_name_that_another_file_borrows_keeps_its_alias(tmp_path):
    files = {
        "common.py": "from ray.rllib.agents.ppo import PPOTrainer\n",
        "use.py": "from common import PPOTrainer\nprint(PPOTrainer)\n",
    }
    texts, _ = port_files(tmp_path, files, "2.0")
    assert texts == {
        **files,
        "common.py": "from ray.rllib.algorithms.ppo import PPO as PPOTrainer\n",
    }


def test_yaml_is_reported_and_left(tmp_path):
    text = "run: PPO\nenv: a\nconfig:\n  env_config:\n    num_workers: 7\n  num_sgd_iter: 3\n"
    files = {"tuned.yaml": text, "loader.yaml": "num_workers: 4\n"}
    texts, report = port_files(tmp_path, files, "2.9")
    assert texts == files
    assert [(each.line, each.hint) for each in report.findings] == [(6, "write num_epochs")]


def test_stack_new_lists_what_that_stack_needs(tmp_path):
    script = """
        from ray.rllib.algorithms.ppo import PPOConfig
        from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

        class Mine(TorchModelV2): ...

        config = PPOConfig().api_stack(enable_rl_module_and_learner=False)
        config.training(model={"custom_model": Mine})
        config.build().compute_single_action(0)
    """
    _, report = port_files(tmp_path, {"a.py": script}, "2.61", stack="new")
    assert [(line, summary.split()[0]) for line, summary in left_to_do(report)] == [
        *((4, "TorchModelV2"), (6, "this"), (7, "model"), (8, "compute_single_action"))
    ]


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("requirements.txt", b"xarray==1.2\n# ray==2.0\nray[rllib,tune] == 2.9.3 ; os_name\r\n"),
        ("requirements.txt", "ray==2.9.3\r\n".encode("utf-16")),
        ("pyproject.toml", b'dependencies = ["numpy", "ray[rllib]==2.9.3"]\n'),
        ("pyproject.toml", b'ray = { extras = ["rllib"], version = "^2.9.3" }\n'),
        ("environment.yml", b"dependencies:\n  - ray-rllib=2.9.3\n"),
        ("uv.lock", b'[[package]]\nname = "ray"\nversion = "2.9.3"\n'),
    ],
)
def test_from_defaults_to_the_pin(tmp_path, name, raw):
    (tmp_path / name).write_bytes(raw)
    assert rlckpt.port(tmp_path, to="2.61").source == "2.9.3"


def test_checkpoints_tell_the_release_once_the_pin_is_raised(tmp_path, copy_of):
    (tmp_path / "requirements.txt").write_text("ray==2.61.0\n")
    copy_of("2.5.1/ppo-filter")
    assert rlckpt.port(tmp_path, to="2.61").source == "2.5.1"
    copy_of("2.10.0/ppo-new", "later")
    with pytest.raises(RlckptError, match="names several Rays"):
        rlckpt.port(tmp_path, to="2.61")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--to", "2.61"], "nothing here says which Ray"),
        (["--from", "2.40", "--to", "2.9"], "cannot go back"),
        (["missing", *ROUTE], "missing does not exist"),
        (["--stack", "old", *ROUTE], "no way to the stack old"),
    ],
)
def test_bad_arguments_are_refused(cli, arguments, error):
    refused = cli("port", *arguments)
    assert (refused.returncode, error in refused.stderr, "hint:" in refused.stderr) == (
        2,
        True,
        True,
    )


def test_files_that_use_gym_are_ported_as_far_as_they_are_tied_to_ray(tmp_path):
    files = {
        "train.py": "import ray\nfrom walk import Walk\n",
        "walk.py": (
            "import gym\nfrom shapes import SEEN\n\n"
            "class Walk(gym.Env):\n    def reset(self):\n        return 0\n"
        ),
        "shapes.py": "from gym.spaces import Discrete\n\nSEEN = Discrete(2)\n",
        "play.py": "from walk import Walk\n\nprint(Walk().reset())\n",
        "apart.py": "import gym\n\nprint(gym.make('CartPole-v1').reset())\n",
    }
    texts, _ = port_files(tmp_path, files, "2.0")
    assert texts["shapes.py"].startswith("from gymnasium.spaces import Discrete\n")
    assert texts["play.py"].endswith("print(Walk().reset()[0])\n")
    assert texts["apart.py"] == files["apart.py"]


def test_a_removed_algorithm_has_one_way_forward(tmp_path):
    script = "from ray.rllib.algorithms.a3c import A3CConfig\n\nA3CConfig().build()\n"
    _, report = port_files(tmp_path, {"train.py": script}, "2.3")
    assert {each.hint for each in report.findings} == {
        "write PPO in its place, port again, and migrate with --algorithm PPO; or stay on Ray 2.8.1"
    }
