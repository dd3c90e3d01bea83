"""What each command prints. `python tests/test_snapshots.py` refreshes tests/snapshots/.

A snapshot is a session in a fresh folder of fixtures. To add to one, write a `$ rlckpt` line in it.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import FIXTURES

SNAPSHOTS = sorted(Path(__file__).with_name("snapshots").glob("*.txt"))
FOLDER = {
    "agent": "2.5.1/sac-custom-model",
    "models/cartpole": "2.61.0/ppo-filter-new",
    "models/lander": "2.40.0/ppo-filter-new",
    "models/hybrid": "2.5.1/ppo-hybrid",
    "project": "projects/two-agents",
}
# An installed Ray would be the target, with its Python and libraries.
WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from rlckpt.cli.app import main; main()"


def printed(arguments, folder):
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    return subprocess.run(
        [sys.executable, "-c", WITHOUT_RAY, *arguments],
        cwd=folder,
        env={**kept, "PYTHONUTF8": "1", "COLUMNS": "80", "RLCKPT_CACHE": str(folder / "cache")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=60,
    )


def replayed(snapshot, folder):
    for name, fixture in FOLDER.items():
        shutil.copytree(FIXTURES / fixture, folder / name)
    shutil.unpack_archive(FIXTURES / "experiments/2.49.0-grid.tar.xz", folder / "results")
    parts = []
    for line in snapshot.read_text(encoding="utf-8").splitlines():
        if line.startswith("$ rlckpt "):
            done = printed(shlex.split(line)[2:], folder)
            parts.append(f"{line}\n{done.stdout}[exit {done.returncode}]\n")
    return "\n".join(parts).replace(str(folder.resolve()), "/home/you")


@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda path: path.stem)
def test_it_prints_the_same(snapshot, tmp_path):
    assert replayed(snapshot, tmp_path) == snapshot.read_text(encoding="utf-8")


def test_the_help_of_migrate_fits_two_screens(tmp_path):
    shown = printed(["migrate", "--help"], tmp_path).stdout
    assert "Editing the agent" in shown
    assert len(shown.splitlines()) <= 60


if __name__ == "__main__":
    for each in SNAPSHOTS:
        with tempfile.TemporaryDirectory() as scratch:
            each.write_text(replayed(each, Path(scratch)), encoding="utf-8", newline="\n")
