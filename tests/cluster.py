"""Runs a program that may start a real Ray cluster, which can then address nothing but loopback.

Left alone, `ray.init()` asks the clouds' metadata services where it runs, and finds its own
address by connecting to a public one. Each look-up is turned off here, and a network namespace
holds in whatever a release might add. The program should start Ray like this:

    ray.init(num_cpus=8, include_dashboard=False, object_store_memory=200_000_000)
"""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest
from packaging.version import Version

# The precautions are known to stop every look-up only from this release on.
EARLIEST_RAY = Version("2.5")

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # As on a laptop: the node's address is 127.0.0.1, with no search for it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}
_HOME_FILES = {
    # A provider that is named here is not asked of a metadata service.
    "ray_bootstrap_config.yaml": "provider: {type: local}\n",
    # torch.distributed resolves the names of its peers.
    "resolv.conf": "nameserver 127.0.0.1\n",
}
# With its own process ids, every process of the cluster ends when the program does.
_UNSHARE = ("unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
_ENTER = (
    "ip link set lo up && hostname localhost"
    ' && mount --bind "$HOME/resolv.conf" /etc/resolv.conf && "$@"'
)


def run(python, *arguments, cwd, env=None, timeout=300, check=True):
    """Run `python` with `arguments`, and capture its text. Skips the test where that is unsafe.

    The program gets an empty home, and of our environment only PATH; `env` adds to that.
    """
    if (ray := _ray_of(python)) < EARLIEST_RAY:
        raise ValueError(f"a cluster of Ray {ray} may look for outside addresses")
    if reason := obstacle():
        pytest.skip(f"no Ray cluster can be isolated here: {reason}")
    done = _isolated([python, *arguments], cwd, env or {}, timeout)
    if check and done.returncode:
        pytest.fail(f"exit {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-8000:]}")
    return done


@cache
def obstacle():
    """Why this machine cannot isolate a cluster, or None if it can."""
    if missing := [tool for tool in ("unshare", "ip", "hostname") if not shutil.which(tool)]:
        return f"it lacks {' and '.join(missing)}"
    trial = _isolated(["true"], None, {}, 60)
    return f"it takes root on Linux ({trial.stderr.strip()})" if trial.returncode else None


@cache
def _ray_of(python):
    program = "from importlib.metadata import version; print(version('ray'))"
    return Version(subprocess.check_output([python, "-c", program], text=True))


def _isolated(command, cwd, env, timeout):
    # Ray's sockets go here. Their paths are limited to 107 bytes, which rules out `tmp_path`.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:
        for name, text in _HOME_FILES.items():
            Path(home, name).write_text(text)
        return subprocess.run(
            [*_UNSHARE, "sh", "-c", _ENTER, "sh", *map(str, command)],
            cwd=cwd,
            env={"PATH": os.environ["PATH"], **env, **_SETTINGS, "HOME": home, "RAY_TMPDIR": home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
