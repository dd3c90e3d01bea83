"""Migrating Tune's own state. test_experiments_under_ray.py has real Tune judge it."""

import json
import os
import re
import shlex
import shutil
from itertools import count
from pathlib import Path

import pytest
from experiments import pickled, state_file, trial_folder, trials, unpacked
from helpers import contents, last_hints

import rlckpt
from rlckpt.formats.graph import Call, Global, dig
from rlckpt.formats.pickle_writer import dumps
from rlckpt.store.record import read_history

RETURN = "env_runners/episode_return_mean"
GRIDS = ["2.5.1-grid", "2.6.3-grid", "2.7.0-grid", "2.9.0-grid", "2.10.0-grid", "2.40.0-grid"]


@pytest.fixture
def migrated(tmp_path):
    """Gives the report on a fixture's experiment, which goes to `tmp_path / "out"`."""

    def migrate(fixture, to="2.61", **options):
        experiment = unpacked(fixture, tmp_path) if isinstance(fixture, str) else fixture
        report = rlckpt.migrate_tree(experiment, to=to, output=tmp_path / "out", **options)
        assert not report.failures
        return report.experiments[0]

    return migrate


def blocking(report):
    return [finding.name for finding in report.findings if finding.blocks]


def space_of(experiment):
    return dig(pickled(experiment, "basic-variant-*"), "_iterators", 0, "unresolved_spec", "config")


@pytest.mark.parametrize("fixture", GRIDS)
def test_trials_keep_their_progress_and_nothing_points_at_the_original(fixture, migrated, tmp_path):
    original = contents(unpacked(fixture, tmp_path))
    out = migrated(tmp_path / "grid").output
    assert contents(tmp_path / "grid") == original
    found = trials(out)
    assert [trial["config"]["lr"] for trial in found] == [0.001, 0.002, 0.003]
    assert [trial["status"] == "TERMINATED" for trial in found] == [True, False, False]
    for trial, iteration in zip(found, (3, 1, 2), strict=True):
        latest = dig(trial["checkpoint_manager"], "_latest_checkpoint_result")
        assert dig(latest, "metrics", "training_iteration") == iteration
        assert Path(dig(latest, "checkpoint", "path")).parent == out / trial["relative_logdir"]
        assert trial["stopping_criterion"] == {"training_iteration": 3, RETURN: 400}
        assert trial["metric_analysis"].keys() >= {RETURN}
    for file in filter(Path.is_file, out.iterdir()):
        assert b"/tmp/project-" not in (data := file.read_bytes())
        assert b"/tmp/project-".hex().encode() not in data


def test_a_few_settings_stay_few_and_the_search_follows_renames(migrated):
    out = migrated("2.5.1-asha").output
    space, config = space_of(out), trials(out)[0]["config"]
    assert dig(space["minibatch_size"], "categories") == [32, 64]
    assert (dig(space["num_epochs"], "lower"), dig(space["num_epochs"], "upper")) == (1, 3)
    assert dig(space["model"]["fcnet_hiddens"], "categories") == [[4], [4, 4]]
    for each in (space, config):
        assert each.keys().isdisjoint({"sgd_minibatch_size", "num_sgd_iter", "gamma"})
        assert (each["num_env_runners"], each["enable_rl_module_and_learner"]) == (0, False)
    assert trials(out)[0]["evaluated_params"].keys() == {
        *("lr", "minibatch_size", "num_epochs", "model/fcnet_hiddens")
    }
    params = json.loads((trial_folder(out, 0) / "params.json").read_bytes())
    assert params["num_epochs"] == pickled(trial_folder(out, 0), "params.pkl")["num_epochs"]


@pytest.mark.parametrize(("to", "digest"), [("2.53", "1181ad55"), ("2.54", "c2960e0c")])
def test_a_placeholder_is_the_one_that_the_target_makes(migrated, to, digest):
    assert space_of(migrated("2.9.0-asha", to).output)["env"] == ("__ref_ph", digest)


def test_pbt_mutates_the_same_settings_by_their_new_names(migrated):
    tuner = pickled(migrated("2.5.1-pbt").output, "tuner.pkl")
    mutations = dig(tuner, "_tune_config", "scheduler", "_hyperparam_mutations")
    assert (list(mutations), mutations["num_epochs"]) == (["lr", "num_epochs"], [1, 2])
    assert dig(tuner, "_tune_config", "metric") == RETURN


def test_set_reaches_every_trial_and_a_grid_that_it_fixes_keeps_its_size(migrated):
    out = migrated("2.9.0-grid", settings={"lr": 0.5}).output
    search = dig(pickled(out, "basic-variant-*"), "_iterators", 0)
    waiting = [spec["config"]["lr"] for _, spec in dig(search, "variants", "iterable")]
    assert [trial["config"]["lr"] for trial in trials(out)] + waiting == [0.5] * 4


def test_the_new_stack_takes_the_search_space_and_the_stopping_criterion_along(migrated):
    out = migrated("2.9.0-asha", stack="new").output
    space = space_of(out)
    assert dig(space["_model_config"]["fcnet_hiddens"], "categories") == [[4], [4, 4]]
    assert space["_train_batch_size_per_learner"] == 128
    assert trials(out)[0]["stopping_criterion"] == {"num_env_steps_sampled_lifetime": 384}


def test_a_class_of_the_script_needs_replacing_for_another_python(migrated):
    report = migrated("2.9.0-asha", python="3.12", replace={"Pole": "envs:Pole"})
    assert trials(report.output)[0]["config"]["env"].path == "envs.Pole"
    (history,) = read_history(trial_folder(report.output, 0) / "checkpoint_000000")
    assert history["options"]["replace"] == {"Pole": "envs:Pole"}


def test_the_log_has_the_new_names_and_each_checkpoint(migrated, tmp_path):
    with (trial_folder(unpacked("2.9.0-grid", tmp_path), 0) / "result.json").open("a") as log:
        log.write('{"cut off')
    log = trial_folder(migrated(tmp_path / "grid").output, 0) / "result.json"
    results = [*map(json.loads, log.read_text().splitlines())]
    names = [result["checkpoint_dir_name"] for result in results]
    assert names == [None, "checkpoint_000001", "checkpoint_000002"]
    assert results[-1]["env_runners"]["episode_return_mean"] == 22.9375
    assert "episode_reward_mean" not in results[-1]


def test_two_hops_give_the_same_trials_as_one(tmp_path):
    original = unpacked("2.5.1-asha", tmp_path)
    rlckpt.migrate_tree(original, to="2.61", output=tmp_path / "one")
    rlckpt.migrate_tree(original, to="2.9", output=tmp_path / "half")
    report = rlckpt.migrate_tree(tmp_path / "half", to="2.61", output=tmp_path / "two")
    assert str(report.experiments[0].source.release) == "2.9.0"
    for name in ("params.json", "result.json"):
        one, two = (trial_folder(tmp_path / out, 0) / name for out in ("one", "two"))
        assert json.loads(one.read_text().replace("}\n{", "},{").join("[]")) == json.loads(
            two.read_text().replace("}\n{", "},{").join("[]")
        )


def test_a_trial_whose_last_checkpoint_was_deleted_goes_on_from_the_one_before(migrated, tmp_path):
    shutil.rmtree(trial_folder(unpacked("2.9.0-grid", tmp_path), 2) / "checkpoint_000001")
    report = migrated(tmp_path / "grid")
    manager = trials(report.output)[2]["checkpoint_manager"]
    latest = dig(manager, "_latest_checkpoint_result")
    assert dig(latest, "checkpoint", "path").endswith("checkpoint_000000")
    assert dig(latest, "metrics", "training_iteration") == 1
    assert dig(manager, "_checkpoint_results") == [latest]
    assert "trial-start" in [finding.name for finding in report.findings]


def test_no_state_is_written_that_needs_a_checkpoint_which_failed(tmp_path):
    experiment = unpacked("2.9.0-grid", tmp_path)
    (trial_folder(experiment, 2) / "checkpoint_000001/algorithm_state.pkl").write_bytes(b"")
    report = rlckpt.migrate_tree(experiment, to="2.61", output=tmp_path / "out")
    assert blocking(report.experiments[0]) == ["checkpoints"]
    assert not list((tmp_path / "out").glob("experiment_state-*"))


@pytest.mark.parametrize("pattern", ["experiment_state-*", "tuner.pkl", "basic-variant-*"])
@pytest.mark.parametrize("damage", ["cut", "empty", "other"])
def test_a_damaged_state_file_is_named_and_the_checkpoints_migrate(tmp_path, pattern, damage):
    experiment = unpacked("2.9.0-grid", tmp_path)
    (file,) = experiment.glob(pattern)
    data = file.read_bytes()
    other = b'{"a": 1}' if data.startswith(b"{") else b"\x80\x04]."
    file.write_bytes({"cut": data[: len(data) // 2], "empty": b"", "other": other}[damage])
    report = rlckpt.migrate_tree(experiment, to="2.61", output=tmp_path / "out")
    assert [each.outcome for each in report.checkpoints] == ["migrated"] * 5
    assert report.failures[0].error.startswith(f"cannot read {file}: ")
    assert not report.succeeded
    assert not list((tmp_path / "out").glob("*.pkl"))
    verdicts = rlckpt.check(experiment, to="2.61").checkpoints
    assert [each.verdict for each in verdicts if each.is_experiment] == ["unreadable"]


def test_damage_inside_one_trial_is_named_too(tmp_path):
    file = state_file(unpacked("2.9.0-grid", tmp_path))
    state = json.loads(file.read_text())
    state["trial_data"][2][1] = state["trial_data"][2][1].replace("800595", "8005ff")
    file.write_text(json.dumps(state))
    (failure,) = rlckpt.migrate_tree(file.parent, to="2.61", dry_run=True).failures
    assert failure.error.startswith(f"cannot read {file}: ")


def test_before_ray_2_5_resuming_is_a_named_loss(copy_of, migrated, tmp_path):
    copy_of("2.4.0/ppo-filter", "old/PPO_00000/checkpoint_000002")
    (tmp_path / "old/experiment_state-2023.json").write_text('{"checkpoints": []}')
    assert blocking(migrated(tmp_path / "old")) == ["resume"]
    assert (tmp_path / "out/PPO_00000/checkpoint_000002/algorithm_state.pkl").is_file()
    assert migrated(tmp_path / "old", accept=["resume"]).succeeded
    assert not list((tmp_path / "out").glob("experiment_state-*"))


def test_an_experiment_with_no_checkpoint_is_dated_by_its_configs(migrated, tmp_path):
    for checkpoint in unpacked("2.9.0-grid", tmp_path).glob("*/checkpoint_*"):
        shutil.rmtree(checkpoint)
    report = migrated(tmp_path / "grid")
    assert report.source.release.minor == "2.9"
    assert trials(report.output)[1]["config"]["num_epochs"] == 1


def grow(experiment):
    """As if Tune had been run on it again."""
    file = state_file(experiment)
    text = file.read_text().replace('\\"RUNNING\\"', '\\"TERMINATED\\"')
    file.with_name("experiment_state-2099-01-01_00-00-00.json").write_text(text)
    for name, line in (("result.json", '{"training_iteration": 3}\n'), ("progress.csv", "3\n")):
        with (trial_folder(experiment, 2) / name).open("a") as log:
            log.write(line)


def test_a_rerun_brings_a_grown_experiment_up_to_date(migrated, tmp_path):
    out = migrated("2.9.0-grid").output
    assert migrated(tmp_path / "grid").outcome == "already migrated"
    grow(tmp_path / "grid")
    assert migrated(tmp_path / "grid").outcome == "migrated"
    assert [file.name[-24:] for file in out.glob("experiment_state-*")] == [
        "2099-01-01_00-00-00.json"
    ]
    assert trials(out)[2]["status"] == "TERMINATED"
    assert len((trial_folder(out, 2) / "result.json").read_text().splitlines()) == 3
    assert (trial_folder(out, 2) / "progress.csv").read_text().endswith("\n3\n")


def test_a_rerun_leaves_alone_an_output_that_tune_has_run_in(migrated, tmp_path):
    out = migrated("2.9.0-grid").output
    grow(out)
    (out / "experiment_state-2099-01-01_00-00-00.json").rename(out / "experiment_state-2098.json")
    before = contents(out)
    report = rlckpt.migrate_tree(tmp_path / "grid", to="2.61", output=out)
    assert (report.succeeded, report.resumed) == (True, [out])
    grow(tmp_path / "grid")
    report = rlckpt.migrate_tree(tmp_path / "grid", to="2.61", output=out)
    assert report.failures[0].error.startswith("Tune has gone on both in")
    assert contents(out) == before


def test_the_gate_and_its_hint(tmp_path, cli):
    original = contents(experiment := unpacked("2.49.0-grid", tmp_path))
    assert cli("check", "grid", "--to", "2.49").stdout.endswith(
        "1 experiment on Ray 2.49.0: 6 ready\n"
    )
    refused = cli("check", "grid", "--to", "2.61")
    assert refused.stdout.count("6 need migration") == 1
    (hint,) = last_hints(refused.stdout)
    assert cli(*hint).returncode == 0
    assert cli("check", "grid", "--to", "2.61").returncode == 0
    backup = contents(experiment / ".tune-backup-ray2.49")
    assert backup.keys() >= {"tuner.pkl", state_file(experiment).name}
    assert backup.items() <= original.items()


def test_state_that_was_left_behind_by_its_checkpoints_still_needs_migration(tmp_path):
    experiment = unpacked("2.5.1-grid", tmp_path)
    for checkpoint in experiment.glob("*/checkpoint_*"):
        rlckpt.migrate(checkpoint, to="2.61", in_place=True)
    report = rlckpt.check(experiment, to="2.61")
    assert [each.verdict for each in report.checkpoints] == ["ready"] * 5 + ["needs migration"]
    assert report.checkpoints[-1].ray == "2.5.1"


@pytest.mark.parametrize("cut_at", [1, 5, 12])
def test_a_migration_in_place_that_is_cut_off_is_finished_by_the_next(
    tmp_path, monkeypatch, cut_at
):
    original = contents(experiment := unpacked("2.9.0-grid", tmp_path))
    rename, calls = os.rename, count(1)

    def failing(source, destination):
        if ".tune-backup" in str(destination) and next(calls) == cut_at:
            raise KeyboardInterrupt
        rename(source, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "rename", failing)
        rlckpt.migrate_tree(experiment, to="2.61", in_place=True)
    report = rlckpt.migrate_tree(experiment, to="2.61", in_place=True)
    assert [each.outcome for each in report.experiments] == ["already fit"]
    assert trials(experiment)[0]["config"]["num_epochs"] == 1
    assert contents(experiment / ".tune-backup-ray2.9").items() <= original.items()


def test_one_trial_with_one_checkpoint_is_still_an_experiment(tmp_path, cli):
    shutil.rmtree(trial_folder(unpacked("2.5.1-asha", tmp_path), 0) / "checkpoint_000001")
    shown = cli("migrate", "asha", "--to", "2.61").stdout
    assert re.search(r"tune.run\(PPO, name='asha-ray2.61', storage_path=.*resume=", shown)


def test_a_stopper_that_looks_up_a_former_name_is_a_loss_until_it_is_replaced(migrated, tmp_path):
    (lost,) = (each for each in migrated("2.9.0-objects").findings if each.blocks)
    name = shlex.split(lost.hint)[-1].partition("=")[0]
    assert lost.name == "tune-code"
    report = migrated(tmp_path / "objects", replace={name: "ported:stop"})
    assert dig(pickled(report.output, "tuner.pkl"), "_run_config", "stop").path == "ported.stop"
    assert "param_space=param_space" in report.code
    assert space_of(report.output)["policies"] == dict.fromkeys(["left", "right"], (None,) * 4)


def test_a_searcher_is_kept_unless_it_suggests_a_setting_that_was_renamed(migrated, tmp_path):
    out = migrated("2.9.0-optuna", "2.12").output
    (original,) = (tmp_path / "optuna").glob("searcher-state-*")
    assert (out / original.name).read_bytes() == original.read_bytes()
    shutil.rmtree(out)
    searcher = pickled(migrated(tmp_path / "optuna", "2.34").output, "searcher-state-*")
    assert searcher["_metric"] == RETURN
    shutil.rmtree(out)
    assert blocking(migrated(tmp_path / "optuna")) == ["searcher"]
    migrated(tmp_path / "optuna", accept=["searcher"])
    assert not list(out.glob("search*"))
    assert dig(pickled(out, "tuner.pkl"), "_tune_config", "search_alg") is None


def test_a_function_of_the_users_keeps_its_config(migrated):
    (trial,) = trials(migrated("2.9.0-function", settings={"num_epochs": 5}).output)
    assert trial["config"] == {"rate": 0.001}
    assert RETURN in trial["metric_analysis"]


@pytest.mark.parametrize("where", ["stats", "trial", "search"])
def test_a_call_is_pointed_out_wherever_tune_would_make_it(tmp_path, where):
    experiment = unpacked("2.40.0-grid", tmp_path)
    assert rlckpt.check(experiment, to="2.40").checkpoints[-1].calls == []
    discarded = b"\x80\x04cos\ngetcwd\n)R0N."
    state = json.loads(state_file(experiment).read_text())
    if where == "stats":
        state["stats"] = {"_type": "CLOUDPICKLE_FALLBACK", "value": discarded.hex()}
    elif where == "trial":
        state["trial_data"][2][0] = state["trial_data"][2][0].replace(
            "80054e2e", discarded.hex(), 1
        )
    else:
        search = pickled(experiment, "basic-variant-*")
        search["_trial_iter"] = Call(Global("os", "getcwd"))
        max(experiment.glob("basic-variant-*")).write_bytes(dumps(search))
    state_file(experiment).write_text(json.dumps(state))
    assert rlckpt.check(experiment, to="2.40").checkpoints[-1].calls == [
        "loading it would call os.getcwd"
    ]
    asked = []
    with pytest.raises(rlckpt.RlckptError, match="would run its code"):
        rlckpt.verify(experiment, trust=lambda root, code: asked.extend(code))
    assert "call os.getcwd" in asked


def test_a_checkpoint_migrated_before_its_experiment_tells_only_libraries(tmp_path):
    experiment = unpacked("2.9.0-grid", tmp_path)
    for checkpoint in list(experiment.glob("*/checkpoint_0*")):
        rlckpt.migrate(checkpoint, to="2.61", in_place=True)
    (report,) = rlckpt.migrate_tree(experiment, to="2.61", in_place=True).experiments
    assert sorted(report.source.libraries) == ["gymnasium", "numpy"]
