"""What `migrate` promises about its output and the original. Real Ray judges it elsewhere."""

import errno
import hashlib
import json
import os
import pkgutil
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import FIXTURES
from raw import nodes_in

import rlckpt
from rlckpt import RlckptError
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.locate import find_all
from rlckpt.formats.graph import Call, Global, Persistent
from rlckpt.store import staging
from rlckpt.upgrade.plan import Options, plan

FOUNDING = "2.5.1/sac-custom-model"
POLICY = "policies/default_policy/policy_state.pkl"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def edited(fixture, folder, edit):
    checkpoint = Checkpoint.open(FIXTURES / fixture)
    edit(checkpoint)
    folder.mkdir()
    staging.write_files(checkpoint, folder)
    return folder


def test_the_founding_case_on_the_screen(copy_of, cli):
    root = copy_of(FOUNDING)
    result = cli("migrate", root, "--to", "2.9")
    assert (result.returncode, result.stderr) == (0, "")
    assert "rename is_atari to _is_atari" in result.stdout
    assert f"algo = Algorithm.from_checkpoint('{root}-ray2.9')" in result.stdout
    assert "register your custom model 'gated'" in result.stdout
    assert contents(root) == contents(FIXTURES / FOUNDING)


def test_the_record_holds_the_source_digest_the_target_and_old_values(copy_of):
    output = rlckpt.migrate(root := copy_of(FOUNDING), to="2.9", settings={"gamma": 0.5}).output
    record = json.loads((output / "rlckpt_migration.json").read_text())
    (entry,) = record["migrations"]
    listing = "".join(
        f"{hashlib.sha256(data).hexdigest()}  {name}\n"
        for name, data in sorted(contents(root).items())
    )
    assert record["format"] == 2
    assert entry["source"]["digest"] == "sha256:" + hashlib.sha256(listing.encode()).hexdigest()
    assert (entry["source"]["ray"], entry["target"]["ray"]) == ("2.5.1", "2.9.0")
    values = {each["name"]: (each["old"], each["new"]) for each in entry["findings"]}
    assert values["gamma"] == (repr(Checkpoint.open(root).config["gamma"]), "0.5")
    (gamma,) = (each for each in entry["findings"] if each["name"] == "gamma")
    assert gamma["edits"] == [
        {"subject": "settings", "key": "gamma", "old": values["gamma"][0], "new": "0.5"}
    ]
    assert values["is_atari"][0] in ("False", "None")


def test_inspect_the_dry_run_and_migrate_show_one_plan(copy_of, tmp_path):
    root = copy_of(FOUNDING)
    dry = rlckpt.migrate(root, to="2.9", dry_run=True)
    assert os.listdir(tmp_path) == ["agent"]
    assert rlckpt.inspect(root, to="2.9").findings == dry.findings
    assert rlckpt.migrate(root, to="2.9").findings == dry.findings


@pytest.mark.parametrize("to", ["2.9", "2.40", "2.61"])
def test_a_second_migration_changes_nothing(copy_of, tmp_path, to):
    output = rlckpt.migrate(root := copy_of("2.5.1/ppo-multi-agent"), to=to).output
    before = contents(tmp_path)
    assert rlckpt.migrate(root, to=to).outcome == "already migrated"
    assert rlckpt.migrate(output, to=to).outcome == "already fit"
    assert contents(tmp_path) == before


def test_files_that_need_no_change_are_copied_and_private_ones_stay_private(copy_of):
    root = copy_of(FOUNDING)
    (root / "notes.pkl").write_bytes(b"no pickle at all")
    (root / "latest").symlink_to("../outside")
    (root / POLICY).chmod(0o600)
    output = rlckpt.migrate(root, to="2.9").output
    assert (output / "notes.pkl").read_bytes() == b"no pickle at all"
    assert os.readlink(output / "latest") == "../outside"
    assert (output / POLICY).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"to": "2.4"}, "cannot go back"),
        ({"to": "2.15"}, "2.15"),
        ({"to": "9.0"}, "newer"),
        ({"to": "2.61", "python": "3.8"}, "does not run on Python 3.8"),
        ({"to": "2.9", "python": "no-such-python"}, "not a working Python"),
        ({"to": "2.9", "output": "agent/inside"}, "within the checkpoint"),
        ({"to": "2.9", "output": "."}, "holds something other"),
    ],
)
def test_refusals(copy_of, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    root = copy_of(FOUNDING)
    before = contents(tmp_path)
    with pytest.raises(RlckptError, match=cause) as refusal:
        rlckpt.migrate(root, **options)
    assert refusal.value.hint
    assert contents(tmp_path) == before


def test_an_output_that_differs_in_any_way_is_not_this_migration(copy_of):
    output = rlckpt.migrate(root := copy_of(FOUNDING), to="2.9").output
    with pytest.raises(RlckptError, match="something other"):
        rlckpt.migrate(root, to="2.9", settings={"gamma": 0.5})
    os.truncate(output / POLICY, 10)
    with pytest.raises(RlckptError, match="something other"):
        rlckpt.migrate(root, to="2.9")


def test_in_place_keeps_a_backup_and_leaves_a_repository_where_it_was(copy_of):
    root = copy_of(FOUNDING)
    (root / ".git").mkdir()
    report = rlckpt.migrate(root, to="2.9", in_place=True)
    assert contents(report.backup) == contents(FIXTURES / FOUNDING)
    assert (rlckpt.inspect(root).ray, (root / ".git").is_dir()) == ("2.9.0", True)


KILLED = """
import os, sys, rlckpt
migrate, left = rlckpt.migrate, int(sys.argv[2])
def die(event, arguments):
    global left
    if event in ("os.rename", "os.mkdir", "os.rmdir") or (event == "open" and arguments[1] == "x"):
        left -= 1
        if left < 0:
            os._exit(9)
sys.addaudithook(die)
migrate(sys.argv[1], to="2.6", in_place=sys.argv[3] == "True")
"""


@pytest.mark.parametrize("in_place", [False, True])
def test_a_kill_at_any_write_harms_nothing_and_a_rerun_finishes(copy_of, in_place):
    original = contents(FIXTURES / "2.5.1/dqn")
    expected = contents(rlckpt.migrate(copy_of("2.5.1/dqn"), to="2.6").output)
    for survived in range(100):
        root = copy_of("2.5.1/dqn", f"{survived}/agent")
        command = [sys.executable, "-c", KILLED, root, str(survived), str(in_place)]
        run = subprocess.run(command, cwd=root.parent)
        found = [
            contents(folder) for folder in {*find_all(root.parent), *root.parent.glob("*agent*")}
        ]
        assert original in found
        assert all(each in (original, expected) for each in found)
        assert contents(rlckpt.migrate(root, to="2.6", in_place=in_place).output) == expected
        assert len(os.listdir(root.parent)) == 2
        if run.returncode != 9:
            break
    assert (run.returncode, survived > 8) == (0, True)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_nothing(copy_of, tmp_path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    root = copy_of(FOUNDING)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((RlckptError, KeyboardInterrupt)):
        rlckpt.migrate(root, to="2.9")
    assert os.listdir(tmp_path) == ["agent"]


def test_runs_at_once_all_succeed(copy_of, cli, tmp_path):
    root = copy_of(FOUNDING)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: cli("migrate", root, "--to", "2.9"), range(4)))
    assert [result.stderr for result in results] == [""] * 4
    assert sorted(os.listdir(tmp_path)) == ["agent", "agent-ray2.9"]


@pytest.mark.parametrize("moment", ["commands.migrate.plan", "store.staging.write_record"])
def test_the_loser_of_two_runs_in_place_finds_the_job_done(copy_of, cli, monkeypatch, moment):
    root = copy_of(FOUNDING)
    step = pkgutil.resolve_name(f"rlckpt.{moment}")

    def overtaken(*arguments):
        monkeypatch.undo()
        result = step(*arguments)
        assert cli("migrate", root, "--to", "2.61", "--in-place").returncode == 0
        return result

    monkeypatch.setattr(f"rlckpt.{moment}", overtaken)
    assert rlckpt.migrate(root, to="2.61", in_place=True).outcome == "already fit"
    assert sorted(os.listdir(root.parent)) == [".agent-backup-ray2.5.1", "agent"]
    assert rlckpt.diff(root, FIXTURES / FOUNDING).policies[0].same_weights


def test_a_checkpoint_that_is_saved_over_meanwhile_gives_no_mixture(copy_of, monkeypatch):
    root, step = copy_of(FOUNDING), staging.write_files

    def saved_over(*arguments):
        os.utime(root / POLICY, ns=(0, (root / POLICY).stat().st_mtime_ns + 10**9))
        return step(*arguments)

    monkeypatch.setattr(staging, "write_files", saved_over)
    with pytest.raises(RlckptError, match="changed while it was being read"):
        rlckpt.migrate(root, to="2.9")
    assert os.listdir(root.parent) == ["agent"]


def without_privileges(*arguments):
    """Permissions do not bind root, unless it gives that right up."""
    bound = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    if bound and not (shutil.which("setpriv") and subprocess.call([*bound, "true"]) == 0):
        pytest.skip("root cannot give up its rights here")
    command = [*bound, sys.executable, "-m", "rlckpt", *map(str, arguments), "--to", "2.9"]
    return subprocess.run(command, capture_output=True, text=True, cwd=FIXTURES)


def test_a_read_only_source_is_migrated_elsewhere(copy_of, tmp_path):
    root = copy_of(FOUNDING, "store/agent")
    for path in (root.parent, *root.parent.rglob("*")):
        path.chmod(path.stat().st_mode & 0o555)
    for options in ([], ["--in-place"]):
        refusal = without_privileges("migrate", root, *options).stderr
        assert "Permission denied\nhint: the original is unharmed; choose another" in refusal
    assert without_privileges("migrate", root, "-o", tmp_path / "out").returncode == 0
    assert (os.listdir(root.parent), contents(root)) == (["agent"], contents(FIXTURES / FOUNDING))


def test_a_folder_that_cannot_be_searched_does_not_stop_the_rest(copy_of, tmp_path):
    store = copy_of("2.9.0/dqn", "store/agent").parent
    (store / "lost+found").mkdir(0)
    assert "1 ready, 1 unreadable" in without_privileges("check", store).stdout
    assert without_privileges("check", store, "--exclude", "lost+found").returncode == 0
    assert "1 migrated, 1 failed" in without_privileges("migrate", store, "--tree").stdout


def test_set_reaches_every_copy_and_the_stored_optimizer(copy_of, cli):
    root = copy_of("2.5.1/dqn")
    asked = ("lr=0.125", "explore=false", "model.max_seq_len=7", "env_config.name=a b")
    result = cli("migrate", root, "--to", "2.9", "--json", *(f"--set={each}" for each in asked))
    output = Checkpoint.open(json.loads(result.stdout)["output"])
    keys = ("lr", "explore", "model.max_seq_len", "env_config.name")
    values = {tuple(each[key] for key in keys) for each in output.configs if each.complete}
    assert values == {(0.125, False, 7, "a b")}
    assert output[POLICY]["_optimizer_variables"][0]["param_groups"][0]["lr"] == 0.125


def test_one_of_sacs_rates_retunes_only_its_own_optimizers(copy_of):
    settings = {"optimization.critic_learning_rate": 0.125}
    output = Checkpoint.open(rlckpt.migrate(copy_of(FOUNDING), to="2.9", settings=settings).output)
    rates = [each["param_groups"][0]["lr"] for each in output[POLICY]["_optimizer_variables"]]
    assert [rate == 0.125 for rate in rates] == [False, True, True, False]


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        ("num_rollout_workers", "num_env_runners"),
        ("num_workers", "num_env_runners"),
        ("sgd_minibatch_size", "minibatch_size"),
        ("gama", "gamma"),
        ("model.use_lsmt", "model.use_lstm"),
    ],
)
def test_set_suggests_the_current_name(key, suggestion):
    with pytest.raises(RlckptError, match="has no setting") as refusal:
        rlckpt.migrate(FIXTURES / "2.5.1/ppo-filter", to="2.61", settings={key: 1}, dry_run=True)
    assert f"--set {suggestion}=" in refusal.value.hint


def test_cpu_reaches_an_evaluation_config_that_set_brought():
    checkpoint = Checkpoint.open(FIXTURES / "2.40.0/ppo-filter")
    settings = {"evaluation_config": {"num_gpus_per_env_runner": 1}}
    plan(checkpoint, Options("2.61", settings=settings, cpu=True))
    assert checkpoint.config["evaluation_config"] == {"num_gpus_per_env_runner": 0}


def test_cpu_moves_tensors_and_drops_gpu_requests(tmp_path):
    def onto_gpu(checkpoint):
        for config in checkpoint.configs:
            config.update(num_gpus=1, num_gpus_per_worker=0.5)
        for node in devices(checkpoint):
            if type(node) is Persistent:
                node.key = (*node.key[:3], "cuda:0", *node.key[4:])
        checkpoint[POLICY]["device"] = Call(Global("torch", "device"), ("cuda", 0))

    def devices(checkpoint):
        return [node for node in nodes_in(checkpoint) if type(node) is Persistent]

    root = edited(FOUNDING, tmp_path / "gpu", onto_gpu)
    assert {node.key[3] for node in devices(Checkpoint.open(root))} == {"cuda:0"}
    output = Checkpoint.open(rlckpt.migrate(root, to="2.9", cpu=True).output)
    assert {node.key[3] for node in devices(output)} == {"cpu"}
    assert output[POLICY]["device"].args == ("cpu",)
    assert {(each["num_gpus"], each["num_gpus_per_worker"]) for each in output.configs} == {(0, 0)}


def test_a_ray_name_that_the_target_lacks_blocks(tmp_path, cli):
    def plant(checkpoint):
        checkpoint.config["env_config.kind"] = Global("ray.rllib.utils.gone", "Gone")

    result = cli("migrate", edited(FOUNDING, tmp_path / "agent", plant), "--to", "2.9")
    assert result.returncode == 1
    assert "--replace ray.rllib.utils.gone.Gone=module:attribute" in result.stdout
    assert os.listdir(tmp_path) == ["agent"]


def test_a_checkpoints_text_stays_text_and_its_secrets_stay_masked(tmp_path, cli):
    def plant(checkpoint):
        checkpoint.config["env"] = "[red]\x1b[2J\nimport os"
        checkpoint.config["env_config"] = {"\x1b]0;x": "[/bold]", "token": "hunter2"}

    root = edited(FOUNDING, tmp_path / "agent", plant)
    masked = cli("inspect", root).stdout + cli("migrate", root, "--to", "2.9").stdout
    shown = cli("inspect", root, "--show-secrets").stdout
    assert ("[/bold]" in shown, "hunter2" in shown) == (True, True)
    assert not any(text in masked + shown for text in ("\x1b", "\nimport os", "  import os"))
    assert "hunter2" not in masked + cli("inspect", root, "--json").stdout


def test_no_report_or_record_holds_a_secret(tmp_path, cli):
    secrets = {"token": "hunter2", "db": "sql://me:hunter2@db", "run": ["--password", "hunter2"]}

    def plant(checkpoint):
        checkpoint.config.update(env="https://me:hunter2@envs/a", env_config=secrets)
        checkpoint.config["logger_config"] = {"wandb": {**secrets}}  # a loss from Ray 2.55 on

    root = edited(FOUNDING, tmp_path / "agent", plant)
    shown = [
        cli("inspect", root, "--to", "2.61", "--code", "--json").stdout,
        cli("diff", root, "2.61", "--json").stdout,
        cli("check", root, "--to=2.61", "--json", "--junit=j.xml", "--markdown=s.md").stdout,
        cli("migrate", root, "--to=2.61", "--accept=logger_config", "-o", "out", "--json").stdout,
        *((tmp_path / name).read_text() for name in ("j.xml", "s.md", "out/rlckpt_migration.json")),
    ]
    assert [("logger_config" in each, "hunter2" in each) for each in shown] == [(True, False)] * 7
    assert Checkpoint.open(tmp_path / "out").config["env_config"] == secrets


def test_routine_edits_do_not_bury_the_rest(cli):
    arguments = ("migrate", FIXTURES / FOUNDING, "--to", "2.61", "--dry-run")
    brief, whole = cli(*arguments).stdout, cli(*arguments, "-v").stdout
    assert ("renames; --verbose" in brief, "keep the iteration count" in brief) == (True, True)
    assert ("rename is_atari" in brief, "rename is_atari" in whole) == (False, True)


def test_a_policys_folder_is_never_migrated_into_its_checkpoint(copy_of, tmp_path):
    root = copy_of("2.5.1/dqn")
    policy = root / "policies/default_policy"
    assert rlckpt.migrate(policy, to="2.9").output == tmp_path / "agent-default_policy-ray2.9"
    for options in ({"in_place": True}, {"output": root / "policies/other"}):
        with pytest.raises(RlckptError, match="part of the checkpoint"):
            rlckpt.migrate(policy, to="2.9", **options)
    assert contents(root) == contents(FIXTURES / "2.5.1/dqn")


def test_another_secret_is_another_migration(copy_of):
    root = copy_of("2.5.1/dqn")
    output = rlckpt.migrate(root, to="2.9", settings={"env_config.token": "AAA"}).output
    assert "AAA" not in (output / "rlckpt_migration.json").read_text()
    with pytest.raises(RlckptError, match="something other"):
        rlckpt.migrate(root, to="2.9", settings={"env_config.token": "BBB"})


def test_a_rate_replaces_a_schedule_in_the_stored_optimizer_too(copy_of):
    root = copy_of("2.5.1/ppo-filter")
    with pytest.raises(RlckptError, match="lr_schedule would override"):
        rlckpt.migrate(root, to="2.9", settings={"lr": 0.125})
    output = rlckpt.migrate(root, to="2.9", settings={"lr": 0.125, "lr_schedule": None}).output
    (optimizer,) = Checkpoint.open(output)[POLICY]["_optimizer_variables"]
    assert optimizer["param_groups"][0]["lr"] == 0.125


@pytest.mark.parametrize("settings", [{"gamma": "abc"}, {"gamma.x": 1}, {"train_batch_size": 9}])
def test_set_refuses_what_ray_would_choke_on_or_ignore(settings):
    with pytest.raises(RlckptError, match=next(iter(settings))):
        rlckpt.migrate(
            FIXTURES / "2.61.0/ppo-filter-new", to="2.61", settings=settings, dry_run=True
        )


@pytest.mark.parametrize(("key", "value"), [("model.fcnet_hiddens", [4]), ("framework_str", "tf2")])
def test_setting_what_the_weights_were_made_for_is_a_loss(key, value):
    options = {"to": "2.9", "settings": {key: value}, "dry_run": True}
    assert rlckpt.migrate(FIXTURES / "2.5.1/dqn", **options).blocked
    assert not rlckpt.migrate(FIXTURES / "2.5.1/dqn", accept=[key], **options).blocked


def test_in_place_keeps_the_users_own_files_as_they_are(copy_of):
    root = copy_of("2.5.1/dqn")
    (root / "code/.git/refs").mkdir(parents=True)
    (root / "a\\b.txt").write_text("mine")
    rlckpt.migrate(root, to="2.9", in_place=True)
    assert ((root / "code/.git/refs").is_dir(), (root / "a\\b.txt").read_text()) == (True, "mine")


def test_the_closing_lines_restore_too_where_from_checkpoint_is_not_enough():
    agent = FIXTURES / "2.22.0/ppo-new"
    short, whole = (rlckpt.migrate(agent, to=to, dry_run=True).code for to in ("2.24", "2.61"))
    assert ("algo.restore(" in short, "algo.restore(" in whole) == (True, False)
