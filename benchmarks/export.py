"""Take a CartPole agent from Ray 2.5 to the new stack and to ONNX, and measure both.

    python benchmarks/export.py [returns|speed] [CHECKPOINT]

Without a checkpoint it first trains one, which takes about two minutes.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify import environments, probe

CHILD = Path(__file__).with_name("export_child.py")
OLD, NEW = "2.5.1", "2.61"
ROUNDS, CALLS = 3, 1000

ONNX = """
import sys, timeit
import numpy as np
import onnxruntime

session, count = onnxruntime.InferenceSession(sys.argv[1]), int(sys.argv[2])
obs = np.array([0.01, 0.02, 0.03, 0.04], np.float32)
act = lambda: session.run(None, {"obs": obs[None]})[0][0]
print(min(timeit.repeat(act, number=count, repeat=5 if count > 1 else 1)) / count)
"""


def under_ray(release, *arguments):
    return [environments.ensure(resolve(release), (3, 11), "torch"), CHILD, *arguments]


def run(command, home):
    """What the command prints last, and how long its whole process took."""
    env = {**os.environ, "HOME": str(home), "PYTHONPATH": str(Path(probe.__file__).parents[1])}
    start = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True, env=env, cwd=home)
    return json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - start


def speed(original, converted, scratch):
    file = rlckpt.export(original, scratch / "policy.onnx").output
    commands = {
        "onnxruntime": [sys.executable, "-c", ONNX, file],
        f"Policy, Ray {OLD}": under_ray(OLD, "policy", original),
        f"RLModule, Ray {NEW}": under_ray(NEW, "module", converted),
    }
    for name, command in commands.items():
        action, _ = run([*command, str(CALLS)], scratch)
        start = statistics.median(run([*command, "1"], scratch)[1] for _ in range(ROUNDS))
        print(f"{name}: {action * 1e6:.1f} µs an action, {start:.2f} s for a process with one")


def returns(original, converted, scratch):
    (loaded, *later), _ = run(under_ray(NEW, "returns", converted), scratch)
    print(f"return after conversion {loaded:.0f}, then", ", ".join(f"{x:.0f}" for x in later))


if __name__ == "__main__":
    jobs = [{"returns": returns, "speed": speed}[name] for name in sys.argv[1:2]]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        given = sys.argv[2:] or run(under_ray(OLD, "train", scratch / "trained"), scratch)
        original = Path(given[0]).resolve()
        converted = rlckpt.migrate(original, to=NEW, stack="new", output=scratch / "new").output
        for job in jobs or (returns, speed):
            job(original, converted, scratch)
