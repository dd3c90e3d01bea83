"""Ray 2.4 to 2.40 mean to hold a local learner to one GPU, but test the env runners' setting."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.rules import Step, Transform, blocker

_RENAMED_IN = (2, 23)


def _refuse_several_gpus(agent: Agent, step: Step) -> Iterator[Finding]:
    release, main = step.target.release.version.release[:2], agent.config
    if release < _RENAMED_IN:
        gpus, learners = "num_gpus_per_worker", "num_learner_workers"
    else:
        gpus, learners = "num_gpus_per_env_runner", "num_learners"
    # Ray validates the evaluation config even if it never evaluates, but no policy's own.
    for config in agent.configs:
        if config is main or (config.amends is main and config.role == "evaluation_config"):
            count = scalar(config.effective(gpus)) or 0
            if count > 1 and not scalar(config.effective(learners)):
                yield blocker(
                    f"this release rejects {gpus}={count}",
                    config.file,
                    hint=f"add --set {gpus}=1, or migrate --to 2.41 or later",
                )


ONE_GPU_PER_RUNNER = Transform(
    "runner-gpus",
    _refuse_several_gpus,
    does="refuse an env runner with several GPUs",
    why="with no remote learners, Ray 2.4 to 2.40 allow an env runner at most one GPU",
).only(kind="algorithm")
