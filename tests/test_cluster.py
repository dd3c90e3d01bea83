"""The harness for real clusters keeps its precautions. No Ray runs here."""

import json
import subprocess
import sys
import time
from pathlib import Path

import cluster
import pytest

SURROUNDINGS = """
import json, os, pathlib, socket
print(json.dumps({
    "interfaces": [line.split(":")[0].strip() for line in open("/proc/net/dev") if ":" in line],
    "routes": open("/proc/net/route").readlines()[1:],
    "host": socket.gethostname(),
    "resolver": open("/etc/resolv.conf").read(),
    "provider": (pathlib.Path.home() / "ray_bootstrap_config.yaml").read_text(),
    "environment": dict(os.environ),
}))
"""


@pytest.fixture
def python_with(tmp_path):
    """An interpreter whose package metadata names this Ray."""

    def interpreter(version):
        (tmp_path / "ray.dist-info").mkdir()
        (tmp_path / "ray.dist-info" / "METADATA").write_text(f"Name: ray\nVersion: {version}\n")
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
        python.chmod(0o755)
        return python

    return interpreter


def test_the_program_has_only_loopback_and_no_reason_to_look_further(python_with, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    careless = {"RAY_USAGE_STATS_ENABLED": "1"}
    done = cluster.run(python_with("2.5.0"), "-c", SURROUNDINGS, cwd=None, env=careless)
    seen = json.loads(done.stdout)
    environment = seen.pop("environment")
    # Some kernels put idle tunnel devices in every namespace.
    assert [name for name in seen.pop("interfaces") if name.startswith(("lo", "e", "w"))] == ["lo"]
    assert seen == {
        "routes": [],
        "host": "localhost",
        "resolver": "nameserver 127.0.0.1\n",
        "provider": "provider: {type: local}\n",
    }
    assert {name: value for name, value in environment.items() if name.startswith("RAY_")} == {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_TMPDIR": environment["HOME"],
    }
    assert not Path(environment["HOME"]).exists()


def test_nothing_outlives_a_program_that_is_cut_off(python_with, tmp_path):
    program = (
        "import subprocess, time;"
        "subprocess.Popen('while :; do echo >>beats; sleep 0.02; done', shell=True,"
        " start_new_session=True); time.sleep(60)"
    )
    with pytest.raises(subprocess.TimeoutExpired):
        cluster.run(python_with("2.61.0"), "-c", program, cwd=tmp_path, timeout=2)
    time.sleep(0.2)
    (tmp_path / "beats").unlink()
    time.sleep(0.2)
    assert not (tmp_path / "beats").exists()


def test_ray_before_2_5_is_refused(python_with, tmp_path):
    with pytest.raises(ValueError, match=r"Ray 2\.4\.0 may look for outside addresses"):
        cluster.run(python_with("2.4.0"), "-c", "open('ran', 'w')", cwd=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_missing_tool_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cluster.obstacle.__wrapped__() == "it lacks unshare and ip and hostname"
