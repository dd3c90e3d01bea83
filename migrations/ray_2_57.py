"""Ray 2.57: a server for runners' state, and one spec for each module of a MultiRLModuleSpec."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import attributes
from rlckpt.rules import AddKeys, Harmless, Migration, SetKey, Step, Transform, change


def _spell_out_specs(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for file, multi in checkpoint.instances("MultiRLModuleSpec"):
        fields = attributes(multi)
        if attributes(shared := fields.get("rl_module_specs")):
            specs = {module.id: shared for module in agent.policies(checkpoint)}
            fields.update(rl_module_specs=specs, module_specs=specs)
            yield change("give each module the spec that they shared", file)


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
    Transform("module-specs", _spell_out_specs, why="it must now be a dict").only(stack="new"),
    Harmless(
        "ray.rllib.examples.*",
        why="the plan blocks a checkpoint that names one, and offers --replace",
    ),
)
