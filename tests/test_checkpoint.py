"""Finding and reading checkpoints as users really have them."""

import json
import os
import pickle
import shutil

import pytest
from conftest import FIXTURES
from raw import files, state_in

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.locate import locate

POLICY = "policies/default_policy/policy_state.pkl"


def test_a_path_may_be_the_checkpoint_a_file_in_it_or_a_folder_above(copy_of, tmp_path):
    root = copy_of("2.5.1/dqn", "runs/trial é/renamed")
    for path in (root, root / "algorithm_state.pkl", root / "policies", tmp_path):
        assert locate(path) == root
    assert Checkpoint.open(root / POLICY).kind == "policy"


def test_a_folder_inside_a_checkpoint_that_is_not_rays_is_searched_on_its_own(copy_of):
    outer = copy_of("2.5.1/dqn")
    inner = copy_of("2.5.1/ppo-filter", "agent/older/run")
    assert locate(outer / "older") == inner
    assert rlckpt.inspect(outer).algorithm == "DQN"


def test_every_copy_of_the_config_is_found_under_one_spelling():
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-multi-agent")
    complete = [config for config in checkpoint.configs if config.complete]
    assert {config.file for config in complete} >= set(files(checkpoint, "*_state.pkl"))
    assert checkpoint.config.file == "algorithm_state.pkl"
    for config in complete:
        assert (config["framework_str"], config["num_rollout_workers"]) == ("torch", 0)
        assert config["model.use_lstm"] is False
        assert "policy_mapping_fn" in config


def cut(root):
    os.truncate(root / POLICY, 2000)


def empty(root):
    os.truncate(root / POLICY, 0)


def lfs_pointer(root):
    (root / POLICY).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")


def windows_line_ends(root):
    (root / POLICY).write_bytes((root / POLICY).read_bytes().replace(b"\n", b"\r\n"))


def lose_policy(root):
    shutil.rmtree(root / "policies")


def lose_state(root):
    (root / "algorithm_state.pkl").unlink()


def break_json(root):
    (root / "rllib_checkpoint.json").write_text('{"type": ')


def lose_everything(root):
    shutil.rmtree(root)
    root.mkdir()


def link_outside(root):
    (root / POLICY).rename(root.parent.parent / "elsewhere")
    (root / POLICY).symlink_to(root.parent.parent / "elsewhere")


def policy_outside(root):
    shutil.copytree(root / "policies/default_policy", root.parent.parent / "elsewhere")
    label = root / "rllib_checkpoint.json"
    label.write_text(label.read_text().replace("default_policy", "../../../elsewhere"))


def from_the_future(root):
    label = root / "rllib_checkpoint.json"
    label.write_text(label.read_text().replace("2.5.1", "2.99.0"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut, "policy_state.pkl: it is"),
        (empty, "policy_state.pkl: it is empty"),
        (lfs_pointer, "policy_state.pkl is a Git LFS pointer"),
        (windows_line_ends, "policy_state.pkl: it is damaged"),
        (lose_policy, f"lacks {POLICY}"),
        (lose_state, "lacks algorithm_state.pkl"),
        (break_json, "rllib_checkpoint.json: it is damaged"),
        (lose_everything, "is not an RLlib checkpoint"),
        (shutil.rmtree, "does not exist"),
        (link_outside, "policy_state.pkl is a link"),
        (policy_outside, "lacks policies/../../../elsewhere"),
        (from_the_future, "Ray 2.99.0"),
    ],
)
def test_bad_input_gets_a_cause_and_a_hint_and_writes_nothing(damage, cause, copy_of, cli):
    root = copy_of("2.5.1/dqn", "store/agent")
    damage(root)
    result = cli("migrate", root, "--to", "2.9")
    error, hint = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert error.startswith("error: ")
    assert cause in error
    assert hint.startswith("hint: ")
    assert set(os.listdir(root.parent)) <= {"agent"}


def through_a_windows_editor(root):
    for label in root.rglob("*.json"):
        described = {**json.loads(label.read_text()), "state_file": "C:\\runs\\a\\state.pkl"}
        label.write_text(json.dumps(described, indent=2), "utf-8-sig", newline="\r\n")


def through_a_windows_zip(root):
    for file in [file for file in root.glob("*/**/*") if file.is_file()]:
        file.rename(root / file.relative_to(root).as_posix().replace("/", "\\"))
    shutil.rmtree(root / "policies")


def through_macos(root):
    (root / "policies/.DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (root / "policies/default_policy/._policy_state.pkl").write_bytes(b"\0\5\x16\7")


@pytest.mark.parametrize(
    "journey", [through_a_windows_editor, through_a_windows_zip, through_macos]
)
def test_a_travelled_checkpoint_migrates_like_a_clean_one(journey, copy_of):
    clean = rlckpt.migrate(copy_of("2.5.1/ppo-filter", "clean"), to="2.9").output
    journey(travelled := copy_of("2.5.1/ppo-filter", "mon modèle"))
    output = rlckpt.migrate(travelled, to="2.9").output
    for name in ("algorithm_state.pkl", POLICY):
        assert (output / name).read_bytes() == (clean / name).read_bytes()
    assert json.loads((output / "rllib_checkpoint.json").read_text())["ray_version"] == "2.9.0"
    assert os.listdir(output / "policies") == ["default_policy"]
    assert rlckpt.check(travelled, to="2.5").counts["needs migration"] == 1
    assert rlckpt.check(rlckpt.migrate(travelled, to="2.5").output, to="2.5").passed


def test_reading_runs_nothing_and_points_out_what_loading_would(copy_of, cli, tmp_path):
    root = copy_of("2.5.1/dqn")
    name = bytes(tmp_path / "planted")
    call = b"cio\nopen\nX" + len(name).to_bytes(4, "little") + name + b"\x8c\x01w\x86R0"
    state = root / "algorithm_state.pkl"
    state.write_bytes(state.read_bytes()[:2] + call + state.read_bytes()[2:])
    shown = cli("inspect", root, "--to", "2.9")
    assert "Loading it would call\n  ! io.open (in algorithm_state.pkl)" in shown.stdout
    for command in ("check", "migrate"):
        assert "loading it would call io.open" in cli(command, root, "--to", "2.9").stdout
    for command in (["diff", "2.9"], ["inspect", "--code"], ["export", "-o", "policy.safetensors"]):
        assert cli(command[0], root, *command[1:]).returncode == 0
    assert not (tmp_path / "planted").exists()


def test_no_fixture_raises_a_false_alarm():
    report = rlckpt.check(FIXTURES, to="2.61")
    assert [call for each in report.checkpoints for call in each.calls] == []


@pytest.mark.parametrize(
    "fixture", ["2.40.0/ppo-filter-new", "2.41.0/ppo-msgpack-new", "2.61.0/ppo-filter-new"]
)
def test_steps_are_counted_when_only_remote_runners_sampled(fixture):
    checkpoint = Checkpoint.open(FIXTURES / fixture)
    runner = state_in(checkpoint, "env_runner/state")
    sampled, runner["num_env_steps_sampled_lifetime"] = Agent(checkpoint).env_steps, 0
    assert sampled
    assert Agent(checkpoint).env_steps == sampled


def test_a_module_may_have_no_weights_but_may_not_be_missing(copy_of):
    root = copy_of("2.40.0/ppo-multi-agent-new")
    guard = root / "learner_group/learner/rl_module/guard"
    (guard / "module_state.pkl").write_bytes(pickle.dumps({}))
    recipe = guard / "class_and_ctor_args.pkl"  # Ray's own modules all have weights.
    recipe.write_bytes(
        recipe.read_bytes().replace(b"ray.rllib.algorithms", b"our.rllib.algorithms")
    )
    assert rlckpt.inspect(root).missing == []
    shutil.rmtree(guard)
    assert rlckpt.inspect(root).missing == ["learner_group/learner/rl_module/guard/"]
