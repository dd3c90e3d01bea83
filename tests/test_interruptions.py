"""Real signals, full disks and runs at once, on a whole store."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import FIXTURES
from helpers import contents, with_mounts

import rlckpt
from rlckpt.formats.documents import JsonFile
from rlckpt.store import publish
from rlckpt.store.parallel import process_count

KILLED = """
import os, signal, sys, rlckpt
migrate_tree, left = rlckpt.migrate_tree, int(sys.argv[2])
def die(event, arguments):
    global left
    if event in ("os.rename", "os.symlink", "shutil.copystat" * (sys.argv[3] == "False")) or (
        event == "open" and arguments[1] == "x" and os.path.basename(arguments[0]) == "file"
    ):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die)
migrate_tree(sys.argv[1], to="2.6", in_place=sys.argv[3] == "True")
"""


def leftovers(folder):
    return [path.name for path in folder.rglob(".rlckpt-*")]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_rerun_finishes_a_store_after_a_kill_at_any_step(copy_of, in_place):
    def make(name):
        store = copy_of("2.5.1/dqn", f"{name}/store/agent").parent
        (store / "agent/.git").mkdir()
        (store / "agent/.git/HEAD").write_text("ref")
        (store / "notes.txt").write_text("mine")
        (store / "best").symlink_to("agent")
        return store

    def rerun(store):
        report = rlckpt.migrate_tree(store, to="2.6", in_place=in_place)
        assert report.succeeded
        return {
            name: data for name, data in contents(report.output).items() if "mirror" not in name
        }

    expected = rerun(make("whole"))
    for survived in range(50):
        store = make(survived)
        command = [sys.executable, "-c", KILLED, store, str(survived), str(in_place)]
        code = subprocess.run(command, cwd=store.parent).returncode
        assert (rerun(store), leftovers(store.parent)) == (expected, [])
        if code != -signal.SIGKILL:
            break
    assert (code, survived >= 4) == (0, True)
    assert ("agent/.git/HEAD" in expected) is in_place


def test_what_rlckpt_0_1_left_is_passed_over_and_mended(copy_of, tmp_path):
    backup = copy_of("2.5.1/dqn", "store/agent-backup-ray2.5.1")
    copy_of("2.5.1/dqn", "store/agent-backup-ray2.5.1-2")
    (backup / ".git").mkdir()
    rlckpt.migrate(backup, to="2.9", output=tmp_path / "store/new")
    (tmp_path / "store/new").rename(tmp_path / "store/.rlckpt-d4f0bc5a29de-ready")
    assert (
        rlckpt.migrate(tmp_path / "store/agent", to="2.9", in_place=True).outcome == "already fit"
    )
    assert (tmp_path / "store/agent/.git").is_dir()
    assert rlckpt.check(tmp_path / "store", to="2.9").passed

    (tmp_path / "mirror").mkdir()
    (tmp_path / "mirror/rlckpt_mirror.json").touch()
    (tmp_path / "mirror/.rlckpt-k3j_x9ab").mkdir()
    assert rlckpt.migrate_tree(tmp_path / "store", to="2.9", output=tmp_path / "mirror").succeeded
    assert leftovers(tmp_path) == []


@pytest.fixture(scope="module")
def large_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    for number in range(200):
        for name in contents(FIXTURES / "2.5.1/dqn"):
            (file := store / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes((FIXTURES / "2.5.1/dqn" / name).read_bytes())
    return store


def under_way(store, out):
    command = [sys.executable, "-m", "rlckpt", "migrate", store, "--to", "2.61", "-o", out]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    run = subprocess.Popen(command, cwd=store, start_new_session=True, **pipes)
    while len(list(out.glob("[0-9]*"))) < 3:
        assert run.poll() is None
        time.sleep(0.005)
    return run


def ended(run):
    """The pipes close only once every worker has gone too."""
    try:
        return run.communicate(timeout=20)[1]
    except subprocess.TimeoutExpired:
        os.killpg(run.pid, signal.SIGKILL)
        raise


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
        (os.killpg, signal.SIGTERM, 143),
        (os.killpg, signal.SIGINT, 130),
    ],
)
def test_workers_stop_with_the_command(large_store, tmp_path, send, number, code):
    run = under_way(large_store, out := tmp_path / "out")
    send(run.pid, number)
    written = len(os.listdir(out))
    assert (ended(run), run.returncode) == ("", code)
    assert len(os.listdir(out)) <= written + 4 * os.cpu_count()
    assert leftovers(out) == [] or number is signal.SIGKILL
    assert rlckpt.check(out, to="2.61").passed


@pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs workers, and /proc"
)
def test_a_worker_that_is_killed_is_reported(large_store, tmp_path):
    run = under_way(large_store, tmp_path / "out")
    with open(f"/proc/{run.pid}/task/{run.pid}/children") as children:
        os.kill(int(children.read().split()[-1]), signal.SIGKILL)
    assert (ended(run).startswith("error: a worker process was killed"), run.returncode) == (
        True,
        2,
    )


def test_workers_that_are_spawned_as_on_macos_and_windows_give_the_same(large_store):
    program = (
        "import multiprocessing, rlckpt; multiprocessing.set_start_method('spawn');"
        "print(rlckpt.check(*map(str, range(20)), to='2.9').counts['needs migration'])"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=large_store, capture_output=True)
    assert (run.stdout, run.stderr) == (b"20\n", b"")


def test_windows_gets_no_more_workers_than_it_allows(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(128), raising=False)
    monkeypatch.setattr(sys, "platform", "win32")
    assert [process_count(items) for items in (11, 60, 10_000)] == [1, 10, 61]


@pytest.mark.parametrize("free", ["0", "4k", "40k"])
def test_a_rerun_finishes_once_a_full_disk_has_room(copy_of, tmp_path, free):
    store = copy_of("2.5.1/dqn", "store/agent").parent
    (store / "log.txt").write_bytes(bytes(100_000))
    shown = with_mounts(
        tmp_path,
        f"""
        mkdir disk && mount -t tmpfs -o size=1m none disk
        head -c 1m /dev/zero > disk/ballast && truncate -s -{free} disk/ballast
        ! rlckpt migrate store --tree --to 2.9 -o disk/out || exit 1
        rm disk/ballast
        rlckpt migrate store --tree --to 2.9 -o disk/out && cp -a disk/out out
        """,
    )
    assert "No space left on device" in shown
    assert "make room" in shown
    assert (rlckpt.check(tmp_path / "out", to="2.9").passed, leftovers(tmp_path)) == (True, [])
    assert (tmp_path / "out/log.txt").stat().st_size == 100_000


def test_runs_in_place_at_once_all_succeed(copy_of, cli, tmp_path):
    for number in range(8):
        copy_of("2.40.0/ppo-filter-new", f"store/{number}")
    paths = ["store", "store", "store/0", "store/0", "store/7"]
    with ThreadPoolExecutor(len(paths)) as pool:
        results = pool.map(lambda path: cli("migrate", path, "--to", "2.61", "--in-place"), paths)
    assert [(each.returncode, each.stderr) for each in results] == [(0, "")] * len(paths)
    assert len(os.listdir(tmp_path / "store")) == 16
    for backup in tmp_path.glob("store/*backup*"):
        assert contents(backup) == contents(FIXTURES / "2.40.0/ppo-filter-new")


def test_an_output_that_another_run_publishes_at_the_first_look_is_done(copy_of, cli, monkeypatch):
    root, entries = copy_of("2.5.1/dqn"), publish.entries

    def overtaken(place):
        monkeypatch.undo()
        assert cli("migrate", root, "--to", "2.9").returncode == 0
        return entries(place)

    monkeypatch.setattr(publish, "entries", overtaken)
    assert rlckpt.migrate(root, to="2.9").outcome == "already migrated"


def test_a_swap_between_reading_a_file_and_writing_it_is_no_error(copy_of, cli, monkeypatch):
    root, write = copy_of("2.5.1/dqn"), JsonFile.write

    def overtaken(document, file):
        monkeypatch.undo()
        assert cli("migrate", root, "--to", "2.61", "--in-place").returncode == 0
        write(document, file)

    monkeypatch.setattr(JsonFile, "write", overtaken)
    assert rlckpt.migrate(root, to="2.61", in_place=True).outcome == "already fit"
