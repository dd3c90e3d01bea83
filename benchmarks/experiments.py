"""Listing and migrating large Tune experiments: `python benchmarks/experiments.py [ROW...]`.

Each figure is the processor time of a whole command with its children, and its peak memory.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure

FIXTURE = Path(__file__).parents[1] / "fixtures/experiments/2.9.0-grid.tar.xz"
RLCKPT = [sys.executable, "-m", "rlckpt"]
ITERATIONS = 30
ANALYSE = "import sys; from ray import tune; assert tune.ExperimentAnalysis(sys.argv[1]).trials"
# A child inherits its parent's peak memory, so a small process starts each command.
MEASURE = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
assert status == 0
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def experiment(scratch, trials):
    """Copies of a finished trial of real Tune's, each with a learning rate of its own."""
    original, top = scratch / "grid", scratch / f"trials-{trials}"
    if top.exists():
        return top
    (state_file,) = original.glob("experiment_state-*.json")
    state = json.loads(state_file.read_bytes())
    texts, (first,) = state.pop("trial_data")[0], original.glob("*_00000_*")
    result = json.loads((first / "result.json").read_text().splitlines()[-1])
    log = "".join(
        json.dumps(result | {"training_iteration": n + 1, "episode_reward_mean": 20.0 + n}) + "\n"
        for n in range(ITERATIONS)
    )
    (log_file := scratch / "log").write_text(log)
    shutil.copytree(original, top, ignore=shutil.ignore_patterns("PPO_*"))
    with (top / state_file.name).open("w") as file:
        file.write(json.dumps(state)[:-1] + ', "trial_data": [')
        for number in range(trials):

            def own(text, number=number):
                # The second is the same in the paths that pickles hold.
                for old, new in (
                    ("_00000", f"_{number:05}"),
                    (b"_00000_".hex(), f"_{number:05}_".encode().hex()),
                ):
                    text = text.replace(old, new)
                return text.replace('"lr": 0.001', f'"lr": {(number + 1) / 1e6}')

            folder = top / own(first.name)
            rewritten = shutil.ignore_patterns("result.json", "params.json")
            shutil.copytree(first, folder, copy_function=os.link, ignore=rewritten)
            (folder / "params.json").write_text(own((first / "params.json").read_text()))
            os.link(log_file, folder / "result.json")
            file.write(", " * bool(number) + json.dumps([*map(own, texts)]))
        file.write("]}")
    return top


def cost(*command):
    measured = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *map(str, command)])
    return [*map(float, measured.split())]


def row(work, ours, peer, theirs):
    ratio = (
        f"{theirs[0] / ours[0]:.1f}x faster"
        if ours < theirs
        else f"{ours[0] / theirs[0]:.1f}x the time"
    )
    costs = [f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in (ours, theirs)]
    print(f"| {work} | {costs[0]} | {peer} | {costs[1]} | {ratio} |", flush=True)


def listing(scratch):
    top = experiment(scratch, 1000)
    theirs = cost(ensure(resolve("2.9.0")), "-c", ANALYSE, top)
    row("`inspect`, 1,000 trials", cost(*RLCKPT, "inspect", top), "`ExperimentAnalysis`", theirs)


def listing_growth(scratch):
    large, small = (cost(*RLCKPT, "inspect", experiment(scratch, n)) for n in (10_000, 1000))
    row("`inspect`, 10,000 trials", large, "a tenth of them", small)


def migration_growth(scratch):
    large, small = (
        cost(*RLCKPT, "migrate", experiment(scratch, n), "--to", "2.61") for n in (500, 50)
    )
    row("`migrate`, 500 trials", large, "a tenth of them", small)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rlckpt-") as folder, tarfile.open(FIXTURE) as archive:
        archive.extractall(folder, filter="data")
        for name in sys.argv[1:] or ["listing", "listing_growth", "migration_growth"]:
            globals()[name](Path(folder))
