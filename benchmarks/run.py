"""Each job as a command and through the API, beside its peer: `python benchmarks/run.py`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NamedTuple

import inputs
import typer
from rows import ROWS

from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure

RAYS = {"RAY_2_5": "2.5.1", "RAY_2_9": "2.9.0", "RAY_2_40": "2.40.0", "RAY_2_61": "2.61.0"}
COLUMNS = ("Work", "Input", "Command", "API", "Peer", "Its cost", "Speed-up", "In CPU time")
PATIENCE = 8  # seconds, after which a case is not repeated
# A child inherits its parent's peak memory, so a small process starts each command and measures it.
MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)]
quiet.append((os.POSIX_SPAWN_DUP2, 1, 2))
child = os.posix_spawnp("sh", ["sh", "-c", sys.argv[1]], os.environ, file_actions=quiet)
_, status, used = os.wait4(child, 0)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(bool(status))
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


class Bench:
    def __init__(self, scratch, shelf, stack):
        self.scratch, self.shelf, self.stack = scratch, shelf, stack
        self.environment = os.environ | {
            "PYTHON": sys.executable,
            "PEERS_PATH": inputs.PYTHONPATH,
            "PEERS": str(inputs.HERE / "peers.py"),
            "FIXTURES": str(inputs.FIXTURES),
            **{name: str(ensure(resolve(release))) for name, release in RAYS.items()},
        }
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def input(self, name):
        if not name.startswith("bucket-"):
            return inputs.made(self.shelf, name)
        import boto3

        sys.path.append(str(inputs.HERE.parent / "tests"))
        from s3 import environment, put, server

        variables = environment(self.stack.enter_context(server()))
        self.environment |= variables
        os.environ |= variables
        (client := boto3.client("s3")).create_bucket(Bucket="store")
        return put(client, self.input(name.replace("bucket", "store")), name)

    def once(self, command, given, is_rewritten):
        shutil.rmtree(self.scratch)
        self.scratch.mkdir()
        if is_rewritten:
            given = shutil.copytree(given, self.scratch / "copy")
        os.sync()
        done = subprocess.run(
            [sys.executable, "-S", "-c", MEASURE, command],
            cwd=self.scratch,
            env=self.environment | {"IN": str(given)},
            stdout=subprocess.PIPE,
        )
        if done.returncode:
            sys.exit(f"{command} failed on {given}:\n{(self.scratch / 'log').read_text()[-2000:]}")
        return Cost(*map(float, done.stdout.split()))

    def case(self, row, name, runs):
        """The three take turns, so that all meet the same machine. Each is given its best."""
        given, peer, turns = self.input(name), row.cases[name], []
        if isinstance(given, Path):  # or whoever goes first would fetch it from the disk for all
            read = ["find", given, "-type", "f", "-exec", "cat", "{}", "+"]
            subprocess.run(read, stdout=subprocess.DEVNULL, check=True)
        program = f"import os, rlckpt; IN = os.environ['IN']; {row.call}"
        commands = (
            f"$PYTHON -m rlckpt {row.command}",
            f"$PYTHON -c {shlex.quote(program)}",
            f"export HOME=$PWD PYTHONPATH=$PEERS_PATH; {peer.command}",  # Ray logs to its home.
        )
        while len(turns) < runs and sum(c.seconds for turn in turns for c in turn) < PATIENCE:
            turns.append([self.once(each, given, row.rewrites_input) for each in commands])
        command, api, theirs = (
            Cost(*map(min, zip(*side, strict=True))) for side in zip(*turns, strict=True)
        )
        ratios = [_ratio(theirs[clock] / max(command[clock], api[clock])) for clock in (0, 1)]
        return row.work, name, command, api, peer.name, theirs, *ratios


def _ratio(value):
    return f"{value:.{0 if value >= 10 else 1 if value >= 1 else 2}f}x"


def _print(cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(
    pattern: Annotated[str, typer.Argument(help="Only the cases whose `WORK INPUT` has it.")] = "",
    runs: int = 3,
    shelf: Annotated[Path | None, typer.Option(help="Keep the inputs here, for next time.")] = None,
):
    _print(COLUMNS)
    _print("---" for _ in COLUMNS)
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rlckpt-")))
        (scratch := top / "work").mkdir()
        (shelf := (shelf or top / "inputs").resolve()).mkdir(exist_ok=True)
        bench = Bench(scratch, shelf, stack)
        for row in ROWS:
            for name in row.cases:
                if re.search(pattern, f"{row.work} {name}"):
                    _print(bench.case(row, name, runs))


typer.run(main)
