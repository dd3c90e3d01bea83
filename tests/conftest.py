import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rlckpt.verify.verifier import Verifier

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def copy_of(tmp_path):
    """`copy_of("2.5.1/dqn")` gives a copy of that fixture, free to damage."""

    def copy(fixture, name="agent"):
        return Path(shutil.copytree(FIXTURES / fixture, tmp_path / name))

    return copy


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a process of its own, from a temporary folder."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "rlckpt", *map(str, arguments)]
        options = {"cwd": tmp_path, "stdin": subprocess.DEVNULL, **options}
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    return run


@pytest.fixture(scope="session")
def verifier():
    """One for all tests, since starting a Ray takes longer than most of them."""
    with Verifier(imports=[str(FIXTURES / "user_code.py")], trust=True, timeout=120) as shared:
        yield shared
