"""`port` beside pyupgrade, on 1,000 files of which 50 use Ray: `python benchmarks/port.py`.

The 50 are example scripts from the wheel of Ray 2.9, and the others are modules of Ray's
dependencies, each cut off from its package.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure

FILES, USING_RAY = 1000, 50


def make_tree(folder):
    packages = next(ensure(resolve("2.9.0")).parents[1].glob("lib/*/site-packages"))
    scripts = sorted((packages / "ray/rllib/examples").glob("[!_]*.py"))[:USING_RAY]
    others = [
        path
        for name in ("scipy", "pandas", "networkx", "skimage", "gymnasium")
        for path in sorted((packages / name).rglob("[!_]*.py"))
        if 1_000 < path.stat().st_size < 20_000
    ]
    chosen = [*scripts, *random.Random(0).sample(others, FILES - len(scripts))]
    for index, path in enumerate(chosen):
        (folder / f"part{index % 20}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"part{index % 20}" / f"{path.stem}_{index}.py")
    return sorted(folder.rglob("*.py"))


def cpu_seconds(*command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command[:3]
    return usage.ru_utime + usage.ru_stime


def main():
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        lines = sum(path.read_bytes().count(b"\n") for path in make_tree(ours))
        route = ("--from", "2.9", "--to", "2.61", "--write")
        port = cpu_seconds(sys.executable, "-m", "rlckpt", "port", ours, *route)
        peer = cpu_seconds(sys.executable, "-m", "pyupgrade", "--py310-plus", *make_tree(theirs))
    print(f"{FILES} files, {lines} lines: port {port:.2f} s, pyupgrade {peer:.2f} s of CPU")
    print(f"ratio {port / peer:.2f}")


if __name__ == "__main__":
    main()
