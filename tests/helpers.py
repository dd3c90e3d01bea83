"""What tests in several files need."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def last_hints(shown):
    """The arguments of the commands that a report ends by advising."""
    lines = [line for line in shown.splitlines() if line.startswith(("hint: ", "then: "))]
    return [shlex.split(line)[2:] for line in lines]


def with_mounts(folder, script):
    """Run a shell script that may mount, in a namespace of its own. Returns all that it printed."""
    private = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    trial = [*private, "mount", "-t", "tmpfs", "none", folder]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this machine gives no mount namespace")
    define = f'rlckpt() {{ {shlex.quote(sys.executable)} -m rlckpt "$@"; }}'
    command = [*private, "sh", "-ec", f"exec 2>&1; {define}\n{script}"]
    result = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, timeout=120)
    assert result.returncode == 0, result.stdout
    return result.stdout
