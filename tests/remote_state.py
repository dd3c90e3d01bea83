"""What the processes of a running algorithm hold. This runs inside Ray's own environment."""

import json

import numpy as np
from ray.rllib.algorithms.callbacks import DefaultCallbacks

POLICY = "default_policy"
SAMPLED = "num_env_steps_sampled_lifetime"


def held(algorithm):
    """Plain data about a single-agent algorithm. The lists have an entry for each remote actor."""
    names = vars(algorithm)
    runners = names.get("env_runner_group") or names["workers"]
    evaluators = names.get("eval_env_runner_group") or names.get("evaluation_workers")
    found = {
        "iteration": algorithm.iteration,
        "runners": _ask(runners),
        "evaluators": _ask(evaluators) if evaluators else [],
    }
    if (learners := names.get("learner_group")) is not None:
        local = runners.local_env_runner
        pipeline = local._env_to_module if local else algorithm.env_to_module_connector
        return found | {
            "steps": _steps(algorithm.metrics),
            "weights": _fingerprints(learners.get_weights()[POLICY]),
            "filter": _pipeline_filter(pipeline),
        }
    local = getattr(runners, "local_env_runner", None) or runners.local_worker()
    return found | _runner(local) | {"steps": algorithm._counters["num_env_steps_sampled"]}


class Witness(DefaultCallbacks):
    """Adds `held` to each result, as text, since Tune would spread a dict over many columns."""

    def on_train_result(self, *, algorithm, result, **others):
        # Ray counts the iteration only after it has called this.
        result["held"] = json.dumps(held(algorithm) | {"iteration": result["training_iteration"]})


def _ask(group):
    if hasattr(group, "foreach_env_runner"):
        return group.foreach_env_runner(_runner, local_env_runner=False)
    local = "local_env_runner" if hasattr(group, "local_env_runner") else "local_worker"
    return group.foreach_worker(_runner, **{local: False})


def _steps(metrics):
    """Up to Ray 2.39 the count is at the top."""
    return int(metrics.peek(SAMPLED, default=0) or metrics.peek(("env_runners", SAMPLED)))


def _runner(runner):
    if not hasattr(runner, "policy_map"):
        return {
            "steps": int(runner.get_state(components=[])[SAMPLED]),
            "weights": _fingerprints(runner.module.get_state()),
            "filter": _pipeline_filter(runner._env_to_module),
        }
    policy = runner.policy_map[POLICY]
    # With connectors, it is their filter that acts, whatever `runner.filters` holds.
    connectors = policy.agent_connectors.connectors if policy.agent_connectors else []
    filters = [each.filter for each in connectors if hasattr(each, "filter")]
    return {
        "steps": int(policy.global_timestep),
        "weights": _fingerprints(policy.get_weights()),
        "filter": _statistics(filters[0] if filters else runner.filters[POLICY]),
    }


def _pipeline_filter(pipeline):
    for piece in (each for each in pipeline.connectors if hasattr(each, "_filters")):
        piece.get_state()  # It makes its filter on first use.
        return _statistics(*piece._filters.values())
    return None


def _statistics(normalizer):
    running = normalizer.running_stats
    return {"count": int(running.n), "mean": np.round(running.mean, 6).tolist()}


def _fingerprints(weights):
    """A number for each array. Names are left out, as they differ between the API stacks."""
    arrays = (np.asarray(each, np.float64) for each in weights.values())
    return sorted(round(float(np.square(each).sum()), 6) for each in arrays)
