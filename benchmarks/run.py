"""Each command beside its peer, as whole processes, in one run: `python benchmarks/run.py`."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, NamedTuple

import boto3
import inputs
import typer

from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure

BIN = Path(sys.executable).parent
PROBE = Path(__file__).parents[1] / "rlckpt/verify/probe"
UNPICKLE = "import pickle, sys; pickle.load(open(sys.argv[1] + '/algorithm_state.pkl', 'rb'))"
CONVERT = """
import os, sys, no_cluster
os.mkdir(sys.argv[2])
no_cluster.disable_cluster()
from ray.rllib.utils.checkpoints import convert_to_msgpack_checkpoint
convert_to_msgpack_checkpoint(*sys.argv[1:])
"""
DOWNLOAD = "import s3fs, sys; s3fs.S3FileSystem().get(*sys.argv[1:], recursive=True)"
# A child inherits its parent's peak memory, so a small process starts each command and measures it.
MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


class Bench:
    def __init__(self, scratch, runs):
        self.scratch, self.runs, self.out = scratch, runs, scratch / "out"
        self.environment = {**os.environ, "PYTHONPATH": str(PROBE), "HOME": str(scratch)}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def once(self, command, worst_code):
        shutil.rmtree(self.out, ignore_errors=True)
        os.sync()
        measure = [sys.executable, "-S", "-c", MEASURE, *map(str, command)]
        *cost, code = subprocess.check_output(measure, env=self.environment).split()
        assert 0 <= int(code) <= worst_code, f"{shlex.join(map(str, command))} failed"
        return Cost(*map(float, cost))

    def row(self, work, ours, peer, theirs, worst_code=0):
        """The two take turns, so that both meet the same machine."""
        turns = [[self.once(each, worst_code) for each in (ours, theirs)] for _ in range(self.runs)]
        mine, other = (
            Cost(*map(statistics.median, zip(*side, strict=True)))
            for side in zip(*turns, strict=True)
        )
        ratio = other.seconds / mine.seconds
        verdict = f"{ratio:.1f}x faster" if ratio >= 1 else f"{1 / ratio:.1f}x the time"
        print(f"| {work} | {mine} | {peer} | {other} | {verdict} |", flush=True)


def rlckpt(*arguments):
    return [BIN / "rlckpt", *arguments]


def small(bench):
    ray, one = ensure(resolve("2.5.1")), inputs.SMALL
    unpickle, convert = [ray, "-c", UNPICKLE, one], [ray, "-c", CONVERT, one, bench.out]
    migrate = rlckpt("migrate", one, "--to", "2.61", "-o", bench.out)
    for warming in (unpickle, migrate):  # compiles their bytecode
        bench.once(warming, 0)
    api = [sys.executable, "-c", "import rlckpt, sys; rlckpt.inspect(sys.argv[1])", one]
    bench.row("`inspect`", rlckpt("inspect", one), "unpickling under Ray", unpickle)
    bench.row("`rlckpt.inspect()`", api, "unpickling under Ray", unpickle)
    bench.row("`migrate`, 2.5 to 2.61", migrate, "`convert_to_msgpack_checkpoint`", convert)
    bench.row("`diff` with 2.61", rlckpt("diff", one, "2.61"), "unpickling under Ray", unpickle)
    for ending in ("onnx", "safetensors"):
        export = rlckpt("export", one, "-o", bench.out / f"policy.{ending}")
        bench.row(f"`export` to .{ending}", export, "unpickling under Ray", unpickle)


def store(bench):
    folder = inputs.store(bench.scratch / "store", 1000)
    check = rlckpt("check", folder, "--to", "2.61")
    bench.row("`check`, 1,000", check, "picklescan", [BIN / "picklescan", "-p", folder], 2)


def large_store(bench):
    whole, tenth = (
        rlckpt("check", inputs.store(bench.scratch / str(count), count), "--to", "2.61")
        for count in (10_000, 1000)
    )
    bench.row("`check`, 10,000", whole, "a tenth of them", tenth, 1)


def s3(bench):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from s3 import environment, put, server

    with server() as address:
        bench.environment |= environment(address)
        os.environ |= environment(address)
        (client := boto3.client("s3")).create_bucket(Bucket="store")
        url = put(client, inputs.store(bench.scratch / "store", 50), "store")
        fetch = [sys.executable, "-c", DOWNLOAD, url, bench.out]
        bench.row(
            "`check`, 50 on S3", rlckpt("check", url, "--to", "2.61"), "downloading", fetch, 1
        )


def weights(bench):
    large = inputs.large_weights(bench.scratch / "large", 2)
    copy = ["sh", "-c", 'cp -r "$0" "$1" && sync', large, bench.out]
    migrate = rlckpt("migrate", large, "--to", "2.61", "-o", bench.out)
    bench.row("`migrate`, 2 GB", migrate, "`cp -r` and `sync`", copy)
    tiny = rlckpt("inspect", inputs.SMALL)
    bench.row("`inspect`, 2 GB", rlckpt("inspect", large), "`inspect`, tiny", tiny)
    export = rlckpt("export", large, "-o", bench.out / "weights.safetensors")
    bench.row("`export`, 2 GB", export, "`cp -r` and `sync`", copy)


def _tenfold(bench, what, make, size):
    whole, tenth = (
        rlckpt("migrate", make(bench.scratch / f"{what}{n}", n), "--to", "2.61", "-o", bench.out)
        for n in (size, size // 10)
    )
    bench.row(f"`migrate`, {size:,} {what}", whole, "a tenth of them", tenth)


def growth(bench):
    _tenfold(bench, "policies", inputs.many_policies, 1000)
    _tenfold(bench, "replay steps", inputs.replay_buffer, 1_000_000)


def early_replay(bench):
    _tenfold(bench, "replay steps of Ray 2.0", inputs.early_replay_buffer, 1_000_000)
    early, plain = (
        rlckpt("migrate", make(bench.scratch / name, 1_000_000), "--to", "2.61", "-o", bench.out)
        for name, make in (("early", inputs.early_replay_buffer), ("plain", inputs.replay_buffer))
    )
    bench.row("`migrate`, 1,000,000 steps of Ray 2.0", early, "steps that gain no columns", plain)


def main(
    groups: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None, runs: int = 5
):
    """The groups are small, store, s3, weights, growth, early_replay and large_store."""
    print("| Work | rlckpt | Peer | Its cost | Ratio |\n| --- | --- | --- | --- | --- |")
    for group in (small, store, s3, weights, growth, early_replay, large_store):
        if not groups or group.__name__ in groups:
            with tempfile.TemporaryDirectory() as scratch:
                group(Bench(Path(scratch), runs))


typer.run(main)
