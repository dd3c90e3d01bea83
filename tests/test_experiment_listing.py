"""`inspect`'s table of trials, and `--pick`."""

import json
import os
import shutil

import pytest
from conftest import FIXTURES
from experiments import state_file, trial_folder, unpacked
from helpers import last_hints

import rlckpt


def test_the_table_of_an_experiment(tmp_path, cli):
    experiment = unpacked("2.5.1-grid", tmp_path)
    shown = cli("inspect", "grid", encoding="utf-8", env=os.environ | {"PYTHONUTF8": "1"}).stdout
    assert shown.splitlines()[1:7] == [
        "  trial                        lr     Ray    iterations  return       checkpoints",
        "  PPO_CartPole-v1_a48f7_00000  0.001  2.5.1  3           22.94   ▁▂█  2",
        "  PPO_CartPole-v1_a48f7_00001  0.002  2.5.1  1           19.00   ▁    1",
        "  PPO_CartPole-v1_a48f7_00002  0.003  2.5.1  2           19.50   ▁█   2",
        "",
        "3 trials, 5 checkpoints",
    ]
    (hint,) = last_hints(shown)
    assert cli(*hint).stdout.startswith(f"{trial_folder(experiment, 2)}/checkpoint_000002\n")


def test_the_table_needs_neither_the_state_nor_a_pickle(tmp_path):
    experiment = unpacked("2.49.0-grid", tmp_path)
    before = rlckpt.inspect_trials(experiment)
    for file in (state_file(experiment), *experiment.rglob("*.pkl")):
        file.write_bytes(b"damaged")
    assert rlckpt.inspect_trials(experiment) == before
    assert [(row.ray, row.iterations) for row in before.trials] == [
        *(("2.49.0", 3), ("2.49.0", 1), ("2.49.0", 2))
    ]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_long_log_that_is_cut_off_is_sampled_to_its_last_whole_line(tmp_path, ending):
    folder = trial_folder(unpacked("2.9.0-grid", tmp_path), 0)
    results = ({"episode_reward_mean": n, "training_iteration": n} for n in range(1000, 9000))
    log = "".join(json.dumps(result) + ending for result in results)
    (folder / "result.json").write_bytes(f'\ufeff{log}{{"episode_rew'.encode())
    (row,) = rlckpt.inspect_trials(folder).trials
    assert (row.iterations, len(row.returns)) == (8999, 8)
    assert (row.returns[0], row.returns[-1]) == (1000, 8999)
    assert sorted(row.returns) == list(row.returns)


def test_a_secret_that_varies_is_masked(tmp_path):
    experiment = unpacked("2.9.0-grid", tmp_path)
    for number in range(3):
        params = {"env_config": {"api_key": f"hunter{number}"}}
        (trial_folder(experiment, number) / "params.json").write_text(json.dumps(params))
    rows = rlckpt.inspect_trials(experiment).trials
    assert [row.settings for row in rows] == [{"env_config.api_key": "***"}] * 3


def test_a_store_without_logs_is_listed_by_its_checkpoints(copy_of, tmp_path):
    copy_of("2.9.0/dqn", "store/first")
    copy_of("2.5.1/ppo-filter", "store/second")
    (copy_of("2.9.0/dqn", "store/third") / "algorithm_state.pkl").write_bytes(b"")
    rows = rlckpt.inspect_trials(tmp_path / "store").trials
    assert [
        (row.trial, row.ray, row.iterations, row.settings.get("algorithm")) for row in rows
    ] == [
        *(("first", "2.9.0", 2, "DQN"), ("second", "2.5.1", 2, "PPO")),
        ("third", "2.9.0", None, None),
    ]
    assert "algorithm_state.pkl" in rows[2].error


def test_a_long_setting_of_a_checkpoint_is_cut(copy_of, tmp_path):
    copy_of("2.9.0/dqn", "store/first")
    long = {"env_config.sizes": [*range(1, 40)]}
    rlckpt.migrate(
        FIXTURES / "2.9.0/dqn", to="2.9.0", output=tmp_path / "store/second", settings=long
    )
    shown = rlckpt.inspect_trials(tmp_path / "store").trials[1].settings["env_config.sizes"]
    assert (len(shown), shown[-1]) == (60, "…")


@pytest.mark.parametrize("has_state", [True, False])
@pytest.mark.parametrize(
    ("which", "trial", "checkpoint"),
    [
        ("latest", 2, "checkpoint_000001"),
        ("max:episode_reward_mean", 0, "checkpoint_000002"),
        ("max:env_runners/episode_return_mean", 0, "checkpoint_000002"),
        ("min:training_iteration", 1, "checkpoint_000000"),
    ],
)
def test_pick(tmp_path, which, trial, checkpoint, has_state):
    experiment = unpacked("2.9.0-grid", tmp_path)
    if not has_state:
        state_file(experiment).write_text("{cut")
    for path in experiment.rglob("*"):  # as after a copy
        os.utime(path, (1, 1))
    assert rlckpt.pick(experiment, which) == trial_folder(experiment, trial) / checkpoint


def test_a_pick_that_finds_nothing_says_what_would(tmp_path, cli):
    unpacked("2.40.0-grid", tmp_path)
    refused = cli("inspect", "grid", "--pick", "max:reward")
    assert refused.returncode == 2
    assert refused.stderr.splitlines()[1] == "hint: try env_runners/episode_return_mean"
    assert "use latest, max:METRIC or min:METRIC" in cli("inspect", "grid", "--pick", "best").stderr
    assert "needs none" in cli("inspect", FIXTURES / "2.9.0", "--pick", "max:x").stderr


def test_every_command_takes_a_pick(tmp_path, cli):
    best = trial_folder(unpacked("2.9.0-grid", tmp_path), 0) / "checkpoint_000002"
    pick = ("--pick", "max:episode_reward_mean", "--json")
    assert json.loads(cli("migrate", "grid", "--to", "2.40", "-o", "out", *pick).stdout)[
        "path"
    ] == str(best)
    assert (tmp_path / "out/algorithm_state.pkl").is_file()
    assert json.loads(cli("export", "grid", "-o", "w.safetensors", *pick).stdout)["path"] == str(
        best
    )
    assert str(best) in json.loads(cli("diff", "grid", "2.9", *pick).stdout)["first"]
    shutil.rmtree(tmp_path / "out")
    assert f"loading {best} would run its code" in cli("verify", "grid", *pick).stderr
