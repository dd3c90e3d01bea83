"""Measure custom models: the speed of their traced ONNX, and how they learn on the new stack.

python benchmarks/models.py [speed|learning]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify import environments, probe

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
CHILD = Path(__file__).with_name("models_child.py")
OLD, NEW = "2.5.1", "2.61"
TIMED = ("ppo-masked", "ppo-gru", "ppo-recent", "ppo-painted")
SEEDS = (1, 2, 3)

ONNX = """
import sys, time, timeit
import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = {each.name: np.ones((1, *each.shape[1:]), "float32") for each in session.get_inputs()}
act = lambda: session.run(None, feed)[0][0]
print(min(timeit.repeat(act, timer=time.process_time, number=300, repeat=5)) / 300)
"""


def run(command, home):
    folders = os.pathsep.join(map(str, (Path(probe.__file__).parents[1], FIXTURES)))
    env = {**os.environ, "HOME": str(home), "PYTHONPATH": folders}
    done = subprocess.run(command, check=True, capture_output=True, text=True, env=env, cwd=home)
    return json.loads(done.stdout.splitlines()[-1])


def under_ray(release, home, *arguments):
    return run([environments.ensure(resolve(release), (3, 11), "torch"), CHILD, *arguments], home)


def speed(scratch):
    originals = [FIXTURES / "models" / OLD / name for name in TIMED]
    code = {"trust": True, "imports": [str(FIXTURES / "user_models.py")]}
    for original, rllib in zip(
        originals, under_ray(OLD, scratch, "speed", *originals), strict=True
    ):
        file = rlckpt.export(original, scratch / f"{original.name}.onnx", **code).output
        onnx = run([sys.executable, "-c", ONNX, file], scratch)
        times = f"ONNX {onnx * 1e6:.0f} µs, RLlib {rllib * 1e6:.0f} µs"
        print(f"{original.name}: {times} ({rllib / onnx:.0f} times)")


def learning(scratch):
    """A masked agent is saved half-way. The original and its conversion both go on from there."""
    runs = under_ray(OLD, scratch, "begin", *map(str, SEEDS))
    converted = [
        rlckpt.migrate(saved, to=NEW, stack="new", output=scratch / f"new-{seed}").output
        for seed, (saved, _) in zip(SEEDS, runs, strict=True)
    ]
    curves = {
        "original": [curve for _, curve in runs],
        "converted": under_ray(NEW, scratch, "resume", *converted),
    }
    for name, by_seed in curves.items():
        means = (statistics.mean(returns) for returns in zip(*by_seed, strict=True))
        print(f"{name}:", " ".join(f"{mean:.2f}" for mean in means))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for job in sys.argv[1:] or ("speed", "learning"):
            {"speed": speed, "learning": learning}[job](Path(folder))
