"""Ray 2.57: a server for runners' state, and one spec for each module of a MultiRLModuleSpec."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.formats.graph import Call
from rlckpt.rules import AddFields, AddKeys, Harmless, Migration, SetKey, Step, Transform


def _spell_out_specs(agent: Agent, step: Step) -> None:
    for multi in agent.objects("MultiRLModuleSpec"):
        if isinstance(shared := multi.get("rl_module_specs"), Call) and not shared.entries:
            specs = {module.id: shared for module in agent.policies}
            multi.update(rl_module_specs=specs, module_specs=specs)


MIGRATION = Migration(
    SetKey(
        "use_env_runner_state_server",
        False,
        why="runners keep being sent their weights, where they would now fetch them",
    ).only("IMPALA", "APPO"),
    AddKeys(
        "use_env_runner_state_server",
        "env_runner_state_server_max_concurrency",
        why="the state server is new, and off",
    ),
    Transform(
        "module-specs",
        _spell_out_specs,
        does="give each module the spec that they shared",
        why="it must now be a dict",
    ).only(stack="new"),
    Harmless(
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
    AddFields(
        "BayesOptSearch",
        {"_logged_duplicate_warning": False, "_logged_convergence_stop_warning": False},
        why="it warns only once",
    ).only(kind="experiment"),
)
