"""Run each program that `migrate` printed, on a real cluster: `resume_child.py OUT PROGRAM...`.

Writes to OUT, for each program, what Tune then says of every trial.
"""

import json
import runpy
import sys
from pathlib import Path

import ray
from ray import tune


def described(result):
    return {
        "error": result.error and str(result.error),
        "iterations": result.metrics_dataframe["training_iteration"].tolist(),
        "since_restore": result.metrics.get("iterations_since_restore"),
        "checkpoint": result.checkpoint.path,
        "config": {
            key: value for key, value in result.config.items() if type(value) in (int, float)
        },
        "held": result.metrics.get("held"),
    }


ray.init(num_cpus=8, include_dashboard=False, object_store_memory=200_000_000)
outcomes = {}
for program in sys.argv[2:]:
    results = runpy.run_path(program)["results"]
    grid = results if isinstance(results, tune.ResultGrid) else tune.ResultGrid(results)
    outcomes[program] = [described(each) for each in sorted(grid, key=lambda each: each.path)]
    Path(sys.argv[1]).write_text(json.dumps(outcomes))
