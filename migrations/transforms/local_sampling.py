"""In Ray 2.2 and 2.3, IMPALA and APPO with no remote workers sample only if a setting says so.

See `Impala.get_samples_from_workers`. Without it they run on, and never learn.
"""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.rules import Step, Transform


def _sample_locally(agent: Agent, step: Step) -> None:
    if agent.setting("num_rollout_workers") == 0:
        for config in agent.complete_configs:
            config["create_env_on_local_worker"] = True


SAMPLE_LOCALLY = (
    Transform(
        "local-sampling",
        _sample_locally,
        does="set create_env_on_local_worker",
        why="with no remote workers, this release would sample nothing",
    )
    .only("IMPALA", "APPO", kind="algorithm")
    .for_targets("2.2", "2.3")
)
