"""State that some releases drop in silence when they load a checkpoint, even one of their own.

These rules come last, and each stores the state so that the target keeps it. A checkpoint that
stays on its own release is as fit without them as Ray made it, so `check` does not ask for them.
"""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.rules import Advise, Migration, Transform

from .transforms import runner_state, step_count
from .transforms.parameter_numbers import WRAP_NUMBERS


def _filters_part_ways(agent: Agent) -> bool:
    is_remote = agent.setting("num_env_runners") or agent.setting("num_rollout_workers")
    connectors = (name for each in agent.worker_policies for name, _ in each.connectors("agent"))
    return bool(is_remote) and any("MeanStd" in name for name in connectors)


MIGRATION = Migration(
    # `TorchPolicy.set_state`, and `TorchLearner._set_optimizer_state`
    WRAP_NUMBERS.only(stack="old").for_targets("1.13", "2.4"),
    WRAP_NUMBERS.only(stack="new").for_targets("2.41", "2.55"),
    Transform(
        "exploration-schedule",
        step_count.keep_exploration,
        does="keep epsilon where its schedule ended",
        why="Ray 2.40 to 2.52 do not give remote runners the step count",
    )
    .only("DQN", stack="new", kind="algorithm")
    .for_targets("2.40", "2.52"),
    Transform(
        "step-count",
        step_count.keep_counting,
        does="store the lifetime counters so that Ray counts on from them",
        why="Ray 2.40 to 2.52 would count them twice, or start again at 0",
    )
    .only(stack="new", kind="algorithm")
    .for_targets("2.40", "2.52"),
    Transform(
        "step-count",
        step_count.give_local_runner_its_count,
        does="give the local runner the step count",
        why="schedules read it there",
    )
    .only(stack="new", kind="algorithm")
    .for_targets("2.53"),
    Transform(
        "remote-connectors",
        runner_state.reach_remote_runners,
        does="have Ray send the connectors' state to remote runners",
        why="up to Ray 2.48 they would sample through an empty filter",
    )
    .only(stack="new", kind="algorithm")
    .for_targets("2.33", "2.48"),
    Transform(
        "evaluation-connectors",
        runner_state.reach_evaluation,
        does="give evaluation the state of training's connectors",
        why="it would run on an empty filter",
    )
    .only(stack="new", kind="algorithm")
    .for_targets("2.33"),
    Transform(
        "remote-weights",
        runner_state.make_room_for_weights,
        does="let two requests be in flight to each env runner",
        why="from Ray 2.51 on, one may miss the restored weights and sample with untrained ones",
    )
    .only(stack="new", kind="algorithm")
    .for_targets("2.51"),
    Transform(
        "evaluation-connectors",
        runner_state.reach_remote_evaluation,
        does="let two requests be in flight to each evaluation runner",
        why="from Ray 2.51 on, it would get the weights but not the filter",
    )
    .only(stack="new", kind="algorithm")
    .for_targets("2.51"),
    # `RolloutWorker.set_state` fills the filters, and `Policy.set_state` then replaces them.
    Advise(
        "unmerged-filters",
        "if you train on, the workers' filters are no longer merged, nor saved up to date",
        why="every release does so once it has loaded the old stack's connectors",
        hint="add --stack new",
        when=_filters_part_ways,
    ).only(stack="old", kind="algorithm"),
)
