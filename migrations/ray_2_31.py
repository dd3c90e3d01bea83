"""Ray 2.31: IMPALA and APPO move to env runners, and episode buffers get shorter names."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import mapping
from rlckpt.rules import (
    AddKeys,
    DropKey,
    Harmless,
    KeepDefault,
    Migration,
    MoveClass,
    Step,
    Transform,
    change,
)

from ._batches import keep_batch_per_learner
from ._gone import EXAMPLES_GONE
from ._hybrid import refuse_hybrid
from ._loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)

BUFFERS = "ray.rllib.utils.replay_buffers"
PREVIOUS = "ray.rllib.connectors.env_to_module.prev_actions_prev_rewards.PrevActionsPrevRewards"


def store_highest_index(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    buffer = mapping(agent.algorithm_state(checkpoint).get("local_replay_buffer"))
    if "_tree_idx_to_sample_idx" in buffer:
        used = (index for index, _ in buffer["_tree_idx_to_sample_idx"])
        buffer["_max_idx"] = max(used, default=0)
        yield change("store the replay buffer's highest index", "algorithm_state.pkl")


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
        why="the old API stack now ignores train_batch_size_per_learner",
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
    Transform("replay-index", store_highest_index, why="a prioritized buffer's state now has it"),
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    EXAMPLES_GONE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
