"""The few lines of Python that resume a Tune experiment."""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.printed.loading import registrations
from rlckpt.releases import Release, algorithm_name
from rlckpt.upgrade.experiments.plan import Migrated

_STAGE_AT_HOME = ("2.7", "2.8", "2.9")
_FRESH_STAGING = [
    "# This Ray copies ~/ray_results/NAME over an experiment of that name, and the other way.",
    'os.environ["RAY_AIR_LOCAL_CACHE_DIR"] = tempfile.mkdtemp()',
]


def resuming_code(migrated: Migrated, target: Release) -> str:
    name, place = migrated.trainable, migrated.place
    lines = ["from ray import tune", ""]
    if target.minor in _STAGE_AT_HOME:
        lines = ["import os", "import tempfile", "", *lines, *_FRESH_STAGING]
    lines += registrations(Agent(Checkpoint(migrated.donor))) if migrated.donor else []
    known = target.algorithms.get(algorithm_name(name))
    module, _, attribute = known.path.rpartition(".") if known else ("", "", "")
    if attribute == name:
        lines.insert(lines.index("from ray import tune") + 1, f"from {module} import {name}")
        trainable = name
    else:
        lines += [] if known else [f"# First register {name!r} with tune.register_trainable."]
        trainable = repr(name)
    if migrated.stored.tuner:
        space = ", param_space=param_space" if migrated.needs_param_space else ""
        lines.append(
            f"tuner = tune.Tuner.restore({place.uri!r}, {trainable}{space}, resume_errored=True)"
        )
        return "\n".join([*lines, "results = tuner.fit()"])
    config = ", config=param_space" if migrated.needs_param_space else ""
    where = f"name={place.location.name!r}, storage_path={place.uri_above!r}"
    lines.append("# Add the scheduler, searcher and callbacks that you gave tune.run, if any.")
    lines.append(f'results = tune.run({trainable}, {where}{config}, resume="AUTO+ERRORED")')
    return "\n".join(lines)
