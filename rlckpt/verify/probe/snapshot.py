"""An agent's state as a flat dict of plain values, alike for stored files and live objects.

A name starts with its section: weights, optimizer, filter, counter, sum or replay.
"""

from __future__ import annotations

import hashlib
from typing import Any, Dict, Iterator, Mapping

import numpy as np
import ray

from .acting import local_runner as local_runner
from .stored import Stored, folders, read
from .sums import own_sums

Snapshot = Dict[str, Any]

RELEASE = tuple(map(int, ray.__version__.split(".")[:2]))
NAN = "<values that include NaN>"
ITERATION = "counter/iteration"
STEPS = "counter/environment steps"
_RUNNER_STEPS = "counter/the runner's steps"
_LIFETIME_STEPS = "num_env_steps_sampled_lifetime"
_TUNED = ("lr", "betas", "eps", "weight_decay", "momentum")


def fingerprint(value: Any) -> Any:
    """A number as itself. An array as its size, a digest, and a sum of its bit patterns.

    The sum stays the same when the values are reordered or padded with zeros.
    """
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.kind not in "biuf":
        return None
    if array.size > 1 and np.isnan(array).any():
        return NAN
    if array.size == 1:
        return array.item()
    numbers = np.ascontiguousarray(array, np.float32) + np.float32(0)  # -0.0 becomes 0.0
    digest = hashlib.sha256(numbers.data).hexdigest()[:12]
    return f"<{array.size} values, {digest}/{numbers.view(np.uint32).sum(dtype=np.uint64):x}>"


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (Mapping, list, tuple)):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            steps = key if isinstance(key, tuple) else [key]
            yield from leaves(part, "/".join(map(str, [name, *steps])))
    else:
        yield name, value


def prints(value: Any, name: str) -> Snapshot:
    found = {leaf: fingerprint(part) for leaf, part in leaves(value, name) if part is not None}
    return {leaf: part for leaf, part in found.items() if part is not None}


def of_stored(stored: Stored) -> Snapshot:
    state = stored.state
    found = _of_policy_states(stored.policies, beside_a_learner=bool(stored.modules))
    found.update(_of_worker_filters(stored.worker.get("filters", {})))
    found.update(prints(stored.modules, "weights"))
    for name, optimizer in stored.optimizers.items():
        wrapped = isinstance(optimizer, dict) and "module_id" in optimizer
        found.update(_of_optimizer(optimizer["state"] if wrapped else optimizer, name))
    for name, folder in stored.pipelines.items():
        parts = {part.name: read(part / "state") for part in folders(folder)}
        found.update(_of_pipeline({**(read(folder / "state") or {}), **parts}, name))
    if stored.kind == "algorithm":
        iteration = state.get("training_iteration", stored.tune.get("iteration"))
        counters = state.get("counters") or state.get("train_exec_impl", {}).get("counters", {})
        found.update(_of_progress(iteration, counters, _stored_metrics(state), stored.runner))
        found.update(_of_replay(state.get("local_replay_buffer")))
    return found


def _stored_metrics(state: dict[str, Any]) -> Any:
    if "metrics_logger" not in state:
        return None
    from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

    metrics = MetricsLogger()
    if hasattr(metrics, "_is_root_logger"):
        metrics = MetricsLogger(root=True)
    metrics.set_state(state["metrics_logger"])
    return metrics


def of_algorithm(algorithm: Any) -> Snapshot:
    runner, learner = local_runner(algorithm), learner_of(algorithm)
    found = of_policies(policies_of(algorithm), beside_a_learner=learner is not None)
    found.update(_of_worker_filters(getattr(runner, "filters", {})))
    if learner is not None:
        found.update(of_modules(modules_of(algorithm)))
        for name, optimizer in learner._named_optimizers.items():
            if hasattr(optimizer, "state_dict"):
                found.update(_of_optimizer(optimizer.state_dict(), name))
    runner_state: dict[str, Any] = {}
    if hasattr(runner, "_env_to_module"):
        pipelines = {"env_to_module_connector": runner._env_to_module}
        found.update(of_pipelines({**pipelines, "module_to_env_connector": runner._module_to_env}))
        runner_state = runner.get_state() if hasattr(runner, "save_to_path") else {}
    executor = getattr(algorithm, "train_exec_impl", None)
    counters = executor.shared_metrics.get().counters if executor else algorithm._counters
    metrics = None if policies_of(algorithm) else getattr(algorithm, "metrics", None)
    found.update(_of_progress(algorithm.iteration, counters, metrics, runner_state))
    replay = getattr(algorithm, "local_replay_buffer", None)
    if replay is not None and algorithm.config.get("store_buffer_in_checkpoints"):
        found.update(_of_replay(replay.get_state()))
    return found


def learner_of(algorithm: Any) -> Any:
    return getattr(getattr(algorithm, "learner_group", None), "_learner", None)


def policies_of(algorithm: Any) -> dict[str, Any]:
    policy_map = getattr(local_runner(algorithm), "policy_map", {})
    return {name: policy_map[name] for name in list(policy_map.keys())}


def modules_of(algorithm: Any) -> dict[str, Any]:
    learner = learner_of(algorithm)
    return {} if learner is None else dict(learner.module._rl_modules)


def of_policies(policies: dict[str, Any], *, beside_a_learner: bool) -> Snapshot:
    states = {name: policy.get_state() for name, policy in policies.items()}
    return _of_policy_states(states, beside_a_learner=beside_a_learner)


def of_modules(modules: dict[str, Any]) -> Snapshot:
    return prints({name: module.get_state() for name, module in modules.items()}, "weights")


def of_pipelines(pipelines: dict[str, Any]) -> Snapshot:
    found = {}
    for name, pipeline in pipelines.items():
        # Before it has seen an observation, a filter of the early releases has no state to give.
        begun = (part for part in pipeline.connectors if getattr(part, "_filters", ()) is not None)
        parts = {type(part).__name__: part.get_state() for part in begun}
        found.update(_of_pipeline(parts, name))
    return found


def _of_pipeline(parts: dict[str, Any], name: str) -> Snapshot:
    """Ray's filters belong to agents. Those that a conversion wrote belong to modules."""
    found = {}
    for module, state in (parts.pop("FilterByModule", None) or {}).items():
        found.update(_of_filters(state, f"{module}/{name}"))
    return {**found, **_of_filters(parts, name)}


def _of_policy_states(states: dict[str, Any], *, beside_a_learner: bool) -> Snapshot:
    found = {}
    for name, state in states.items():
        weights = f"acting weights/{name}" if beside_a_learner else f"weights/{name}"
        found.update(prints(_unscoped(state["weights"]), weights))
        optimizers = _unscoped(state.get("_optimizer_variables") or [])
        for key, part in (
            optimizers.items() if isinstance(optimizers, dict) else enumerate(optimizers)
        ):
            found.update(_of_optimizer(part, f"{name}/{key}"))
        found.update(_of_filters(state.get("connector_configs"), f"{name}/connector"))
        counters = {key: state.get(key) for key in ("global_timestep", "current_kl_coeff")}
        counters["exploration"] = (state.get("_exploration_state") or {}).get("last_timestep")
        found.update(prints(counters, f"counter/{name}"))
    return found


def _unscoped(variables: Any) -> Any:
    """A TensorFlow graph names its variables after a scope, which differs from route to route."""
    if not isinstance(variables, dict) or not all("/" in str(name) for name in variables):
        return variables
    return {
        "/".join(part for part in name.split("/") if part != name.partition("/")[0]): value
        for name, value in variables.items()
    }


def _of_optimizer(state: Any, name: str) -> Snapshot:
    if isinstance(state, dict) and "param_groups" in state:
        groups = [{key: group.get(key) for key in _TUNED} for group in state["param_groups"]]
        state = {**state["state"], "groups": groups}
    return prints(state, f"optimizer/{name}")


def _of_worker_filters(filters: dict[str, Any]) -> Snapshot:
    found = {}
    for name, normalizer in filters.items():
        found.update(_of_filters(getattr(normalizer, "__dict__", {}), f"{name}/worker"))
    return found


def _of_filters(state: Any, name: str) -> Snapshot:
    found = {}
    for index, statistic in enumerate(_running_statistics(state)):
        values = {"count": statistic.n, "mean": statistic.mean, "deviation": statistic.std}
        for quantity, value in values.items():
            found[f"filter/{name}/{index}/{quantity}"] = np.ravel(value).tolist()
    return found


def _running_statistics(state: Any) -> Iterator[Any]:
    from ray.rllib.utils.filter import RunningStat

    if isinstance(state, Mapping):
        held = state.get("running_stats", state.get("rs"))
        if held is not None:
            import tree

            encoded = isinstance(held, list) and all(isinstance(part, dict) for part in held)
            yield from map(RunningStat.from_state, held) if encoded else tree.flatten(held)
            return
        state = [state[key] for key in sorted(state, key=str)]
    for part in state if isinstance(state, (list, tuple)) else ():
        yield from _running_statistics(part)


def _of_progress(iteration: Any, counters: Any, metrics: Any, runner: Any) -> Snapshot:
    found = {f"counter/{name}": count for name, count in counters.items()}
    found[ITERATION] = iteration
    found[STEPS] = counters.get("num_env_steps_sampled") or counters.get("num_steps_sampled")
    found[_RUNNER_STEPS] = runner.get(_LIFETIME_STEPS)
    if metrics is not None:
        for name, statistic in leaves(metrics.stats, "counter"):
            if "lifetime" in name and "throughput" not in name:
                found[name] = statistic.peek()
        for path, total in own_sums(metrics).items():
            found.pop(f"counter/{path}", None)
            found[f"sum/{path}"] = total
        places = [f"counter/env_runners/{_LIFETIME_STEPS}", f"counter/{_LIFETIME_STEPS}"]
        # Before 2.40 the first of these counts steps twice, and Ray goes by the other.
        places = places[:: 1 if RELEASE >= (2, 40) else -1]
        # A total that the local runner alone holds reaches the algorithm with its first sample.
        places.append(_RUNNER_STEPS)
        found[STEPS] = next(filter(None, map(found.get, places)), found[STEPS])
    # Ray makes a counter when it first reads it, so zero and absent are alike.
    counts = {name: fingerprint(count) for name, count in found.items() if count is not None}
    return {name: count for name, count in counts.items() if count and count == count}


def _of_replay(state: Any) -> Snapshot:
    if not state:
        return {}
    buffers = state.get("replay_buffers") or {"all": state}
    sizes = {
        name: len(part.get("_storage", part.get("episodes", ()))) for name, part in buffers.items()
    }
    return {f"replay/{name}/entries": size for name, size in sizes.items() if size}


def moments(algorithm_or_policies: Any) -> dict[str, Any]:
    """Each torch weight's optimizer state, under that weight's fingerprint.

    Names and positions change between releases. A weight must keep its own moments regardless.
    """
    subject = algorithm_or_policies
    policies = subject if isinstance(subject, dict) else policies_of(subject)
    optimizers = list(getattr(learner_of(subject), "_named_optimizers", {}).values())
    for policy in policies.values():
        optimizers += getattr(policy, "_optimizers", None) or []
    found: dict[str, list[Any]] = {}
    for optimizer in optimizers:
        for weight, state in getattr(optimizer, "state", {}).items():
            if hasattr(weight, "detach"):  # Up to 2.4, restored state is attached to no weight.
                found.setdefault(str(fingerprint(weight)), []).append(prints(state, ""))
    return found
