"""Time all four steps of `verify` beside a bare script that makes the same calls to Ray.

    python benchmarks/verify.py [ROUNDS]

Both run as whole processes with warm environments. The bare script needs two, as `verify` does:
one for the original's Ray, and one for the target's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.upgrade.source import identify
from rlckpt.upgrade.target import resolve_target
from rlckpt.verify import environments, probe

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = [("2.5.1/ppo-filter", "2.9"), ("2.40.0/ppo-filter-new", "2.61")]

BARE = """
import os, sys
folder, path, whole = sys.argv[1:]
sys.path.insert(0, folder)
from probe.no_cluster import disable_cluster
disable_cluster()
from probe import acting
from ray.rllib.algorithms.algorithm import Algorithm

if whole:
    algorithm = Algorithm.from_checkpoint(path)
    config = algorithm.get_default_config().update_from_dict(algorithm.config.to_dict())
    config.validate()
    type(algorithm)(config=algorithm.config.copy(copy_frozen=False)).restore(path)
    if os.path.isdir(path + "/policies"):
        from ray.rllib.policy.policy import Policy
        Policy.from_checkpoint(path)
    else:
        from ray.rllib.connectors.env_to_module import EnvToModulePipeline
        from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline
        from ray.rllib.core.rl_module.rl_module import RLModule
        RLModule.from_checkpoint(path + "/learner_group/learner/rl_module")
        EnvToModulePipeline.from_checkpoint(path + "/env_runner/env_to_module_connector")
        ModuleToEnvPipeline.from_checkpoint(path + "/env_runner/module_to_env_connector")
acting.answers(Algorithm.from_checkpoint(path))
if whole:
    Algorithm.from_checkpoint(path).train()
"""


def interpreter(folder):
    source = identify(Checkpoint.open(folder)).platform
    target = resolve_target(source, str(source.release))
    return environments.ensure(target.release, target.python, "torch", target.libraries)


def seconds(commands, home):
    """On the clock, and of CPU in all the processes."""
    start = time.perf_counter(), sum(os.times()[2:4])
    for command in commands:
        subprocess.run(command, check=True, capture_output=True, cwd=home)
    return time.perf_counter() - start[0], sum(os.times()[2:4]) - start[1]


def measure(fixture, to, rounds, scratch):
    original = FIXTURES / fixture
    output = rlckpt.migrate(original, to=to, output=scratch / to).output
    above_probe = Path(probe.__file__).parents[1]
    fence = ["env", f"HOME={scratch}", "OMP_NUM_THREADS=1"]
    bare = [
        [*fence, interpreter(folder), "-c", BARE, above_probe, folder, whole]
        for folder, whole in ((original, ""), (output, "yes"))
    ]
    ours = [[sys.executable, "-m", "rlckpt", "verify", output, "--against", original, "--trust"]]
    pairs = [(seconds(ours, scratch), seconds(bare, scratch)) for _ in range(rounds)]
    for index, clock in enumerate(("elapsed", "CPU")):
        mine, theirs = (statistics.median(pair[side][index] for pair in pairs) for side in (0, 1))
        times = f"verify {mine:.1f} s, bare {theirs:.1f} s, ratio {mine / theirs:.2f}"
        print(f"{fixture} to {to}, {clock}: {times}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            measure(*case, int(sys.argv[1]) if sys.argv[1:] else 5, Path(folder))
