"""Ray 2.31: IMPALA and APPO move to env runners, and episode buffers get shorter names."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.rules import (
    AddKeys,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    MoveClass,
    Step,
    Transform,
)
from rlckpt.rules.source import MoveSetting

from .transforms.batches import PER_LEARNER, TOTAL, keep_batch_per_learner
from .transforms.gone import EXAMPLES_GONE
from .transforms.hybrid import refuse_hybrid
from .transforms.loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)

_IGNORED = "the old API stack now ignores train_batch_size_per_learner"

BUFFERS = "ray.rllib.utils.replay_buffers"
PREVIOUS = "ray.rllib.connectors.env_to_module.prev_actions_prev_rewards.PrevActionsPrevRewards"


def store_highest_index(agent: Agent, step: Step) -> None:
    if (pairs := agent.replay_buffer.get("_tree_idx_to_sample_idx")) is not None:
        agent.replay_buffer["_max_idx"] = max((index for index, _ in pairs), default=0)


MIGRATION = Migration(
    refuse_hybrid("IMPALA", "APPO", last="2.30"),
    AddKeys(
        "_dont_auto_sync_env_runner_states",
        why="IMPALA and APPO now sync connector states in their own training step",
    ),
    KeepDefault(
        "learner_queue_size",
        "num_gpu_loader_threads",
        "train_batch_size_per_learner",
        why="they decide how much data the learner gets, and how old it is",
    ),
    DropKey("num_data_loader_buffers", why="it was a stub, and any value was an error"),
    Transform(
        "train_batch_size",
        keep_batch_per_learner,
        does="give train_batch_size the size that was in force",
        why=_IGNORED,
    ).only("PPO", stack="old"),
    MoveClass(
        f"{BUFFERS}.multi_agent_episode_replay_buffer", to=f"{BUFFERS}.multi_agent_episode_buffer"
    ),
    MoveClass(
        f"{BUFFERS}.prioritized_episode_replay_buffer", to=f"{BUFFERS}.prioritized_episode_buffer"
    ),
    MoveClass(f"{PREVIOUS}Connector", to=PREVIOUS),
    Harmless(
        "ray.rllib.algorithms.impala.impala.AggregatorWorker",
        why="IMPALA starts these actors anew, and stores none",
    ),
    Transform(
        "replay-index",
        store_highest_index,
        does="store the replay buffer's highest index",
        why="a prioritized buffer's state now has it",
    ),
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    EXAMPLES_GONE,
    RECURRENT_HYBRID_UNTRAINABLE,
)

SOURCE = [
    MoveSetting(PER_LEARNER, TOTAL, _IGNORED, algorithms=("PPO",), stacks=("old",), wins=True),
]
