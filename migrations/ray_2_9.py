"""Ray 2.9: one flag chooses the API stack, and most algorithms leave for rllib_contrib."""

from __future__ import annotations

from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.formats.graph import Global
from rlckpt.formats.values import name_of
from rlckpt.rules import (
    ConvertKey,
    DropKey,
    Harmless,
    Migration,
    RenameKey,
    Step,
    Transform,
    change,
)

from .transforms.gone import EXAMPLES_GONE, LEFT_IN_2_9, packages_gone
from .transforms.loading_faults import ENV_RUNNERS_UNLOADABLE, LEARNER_SKIPPED

_PG_POLICIES = {
    "PGTorchPolicy": "ray.rllib.algorithms.pg.pg_torch_policy",
    "PGTF1Policy": "ray.rllib.algorithms.pg.pg_tf_policy",
    "PGTF2Policy": "ray.rllib.algorithms.pg.pg_tf_policy",
}


def import_pg_policies(agent: Agent, step: Step) -> Iterator[Finding]:
    for policy in agent.worker_policies:
        if isinstance(name := policy.stored_class, str) and name in _PG_POLICIES:
            policy.set_class(Global(_PG_POLICIES[name], name))
            yield change(f"{name} becomes {policy.class_name}")


MIGRATION = Migration(
    RenameKey(
        "_enable_rl_module_api",
        to="_enable_new_api_stack",
        why="one flag now turns on both RLModules and Learners",
    ),
    DropKey("_enable_learner_api", why="it always had to equal _enable_rl_module_api"),
    RenameKey("rl_module_spec", to="_rl_module_spec", why="rl_module_spec is now a property"),
    DropKey("sample_async", why="workers no longer sample in a thread", neutral=(False,)),
    ConvertKey(
        "after_train_step",
        lambda step: None if (name_of(step) or "").endswith(".UpdateTargetAndKL") else step,
        why="APPO put a step of its execution plan there, and now does the same without one",
    ),
    Transform(
        "pg-policy",
        import_pg_policies,
        does="store PG's policies by their classes",
        why="PG still runs, but its policies lost their names",
    ).only("PG"),
    Harmless(
        "exploration_config.type",
        "_AlgorithmConfig__prior_exploration_config",
        why="these defaults follow the API stack, and every config stores its own",
    ),
    packages_gone(*LEFT_IN_2_9),
    Harmless(
        "*.UpdateKL",
        "*.UpdateTargetAndKL",
        "*.AsyncSampler",
        "*.SingleAgentGymEnvRunner",
        "*._Episode",
        "ray.rllib.execution.*",
        why="they work while training runs, and no checkpoint still stores one",
    ),
    Harmless(
        "ray.rllib.models.base_model.*",
        "ray.rllib.models.jax.*",
        "ray.rllib.models.temp_spec_classes.*",
        "ray.rllib.models.*.primitives.*",
        "ray.rllib.models.torch.model.*",
        why="prototypes, which no algorithm uses",
    ),
    EXAMPLES_GONE,
    LEARNER_SKIPPED,
    ENV_RUNNERS_UNLOADABLE,
)
