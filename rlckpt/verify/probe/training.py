"""The train step: learning goes on from where it stood."""

from __future__ import annotations

import math
import sys
import time
from typing import Any, Iterator

import numpy as np

from . import snapshot, sums
from .arrival import sync_runners
from .differences import some
from .failures import NotRunError, failing_with_any_thread
from .snapshot import ITERATION, STEPS, Snapshot

# Learners with a queue or an empty replay buffer take a few iterations to make their first update.
_LEAST_TRIES, _MOST_TRIES, _PATIENCE_SECONDS = 8, 100, 20
_SYNTHETIC_ROWS = 32


@failing_with_any_thread()
def train_until_updated(algorithm: Any) -> list[dict[str, Any]]:
    # Ray 2.40's APPO has a thread that spins while it waits, and would starve the sampling.
    sys.setswitchinterval(1e-4)
    before = _weights(algorithm)
    results = [algorithm.train()]
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while len(results) < (_MOST_TRIES if time.monotonic() < deadline else _LEAST_TRIES):
        # The new stack reports NaN for a loss that this iteration did not measure.
        measured = any(not math.isnan(loss) for loss in _losses(results[-1]).values())
        if measured and _weights(algorithm) != before:
            break
        time.sleep(0.05)  # for a learner in another thread
        results.append(algorithm.train())
    return results


def update_by_hand(algorithm: Any) -> None:
    """Move a torch learner's weights and optimizers on made-up gradients."""
    for optimizer in snapshot.learner_of(algorithm)._named_optimizers.values():
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = weight.new_ones(weight.shape)
        optimizer.step()
    sync_runners(algorithm)


def _weights(algorithm: Any) -> Snapshot:
    policies = snapshot.policies_of(algorithm)
    found = snapshot.of_modules(snapshot.modules_of(algorithm))
    return found or snapshot.prints({name: it.get_weights() for name, it in policies.items()}, "")


def _losses(result: Any) -> dict[str, float]:
    named = (
        (name[1:], snapshot.fingerprint(value))
        for name, value in snapshot.leaves(result, "")
        if name.endswith(("loss", "mean_td_error", "mean_q"))
        and not name.startswith(("/config", "/evaluation"))
    )
    return {name: value for name, value in named if isinstance(value, (int, float))}


def check_algorithm(algorithm: Any) -> dict[str, Any]:
    """`miscounts` are kept apart from `problems`, by part, as an accepted loss may excuse them."""
    before = snapshot.of_algorithm(algorithm)
    attached = snapshot.moments(algorithm)
    results, logged = train_watching_sums(algorithm, before)
    after = snapshot.of_algorithm(algorithm)
    notes = []
    if snapshot.RELEASE < (2, 5) and not attached and any("/step" in name for name in before):
        notes.append("this Ray restarts the optimizer, even from its own checkpoints")
        before = {name: value for name, value in before.items() if "/step" not in name}
    problems = list(_restarted(before, after, results))
    # The first releases store no counters, and restart their own schedules.
    if hasattr(algorithm, "from_state"):
        problems += _off_schedule(algorithm, before, after)
    is_idle = len(results) >= _LEAST_TRIES and after.get(STEPS) == before.get(STEPS)
    if is_idle and algorithm.config["input"] == "sampler":
        problems.append(f"{len(results)} iterations sample no step")
    problems = problems or _unsound(_losses(results[-1]), before, after)
    spans = [
        f"{name.partition('/')[2]} {before.get(name, 0):.0f} to {after[name]:.0f}"
        for name in (ITERATION, STEPS)
        if name in after
    ]
    summary = f"{', '.join(spans)}; losses finite"
    miscounts = find_miscounts(algorithm, before, results, logged)
    return {"problems": some(problems), "miscounts": miscounts, "notes": notes, "summary": summary}


def train_watching_sums(algorithm: Any, before: Snapshot) -> tuple[list[Any], dict[str, float]]:
    """Returns each iteration's result, and what was added to the user's lifetime sums."""
    if not _sums(before):
        return train_until_updated(algorithm), {}
    with sums.watching(algorithm.metrics) as logged:
        return train_until_updated(algorithm), logged


def find_miscounts(
    algorithm: Any, before: Snapshot, results: list[Any], logged: dict[str, float]
) -> dict[str, list[str]]:
    """The totals that did not go on from where they stood. It may train once more to be sure."""
    after = snapshot.of_algorithm(algorithm)
    return {
        "steps": [*_miscounted_steps(algorithm, before, after, results), *_fallen(before, after)],
        "sum": list(sums.not_carried_on(_sums(before), _sums(after), logged)),
    }


def _sums(state: Snapshot) -> Snapshot:
    return {name: total for name, total in state.items() if name.startswith("sum/")}


def _miscounted_steps(
    algorithm: Any, before: Snapshot, after: Snapshot, results: list[Any]
) -> Iterator[str]:
    start, sampled, end = before.get(STEPS, 0), sum(map(_sampled, results)), after.get(STEPS, 0)
    is_too_high = start and sampled and end > start + sampled
    if end < start + sampled or (is_too_high and _reports_every_step(algorithm, end)):
        yield f"{start:.0f} environment steps and {sampled} more are counted as {end:.0f}"


def _fallen(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """Ray's other lifetime counters. Before 2.40 it kept copies of them that mean nothing."""
    for name, count in before.items() if snapshot.RELEASE >= (2, 40) else ():
        if name.startswith("counter/") and "_lifetime" in name and after.get(name, 0) < count:
            yield f"{name} falls from {count:g} to {after.get(name, 0):g}"


def _reports_every_step(algorithm: Any, count: float) -> bool:
    """Some algorithms report only a part of what an iteration sampled. One more tells."""
    sampled = _sampled(algorithm.train())
    return bool(sampled and snapshot.of_algorithm(algorithm).get(STEPS) == count + sampled)


def _unsound(losses: dict[str, float], before: Snapshot, after: Snapshot) -> list[str]:
    weights = {name: value for name, value in after.items() if name.startswith("weights")}
    broken = [f"{name} holds NaN" for name, value in weights.items() if value == snapshot.NAN]
    if not broken and (not losses or all(before.get(name) == weights[name] for name in weights)):
        raise NotRunError("it ran, but made no update: learning may not have begun yet")
    lines = [f"{name} is {loss}" for name, loss in losses.items() if not math.isfinite(loss)]
    return [*lines, *broken[:1]]


def _restarted(before: Snapshot, after: Snapshot, results: list[Any]) -> Iterator[str]:
    iteration, following = before.get(ITERATION, 0), results[0]["training_iteration"]
    if following != iteration + 1:
        yield f"iteration {iteration} is followed by {following}"
    for name, count in before.items():
        rising = name.endswith(("/step", "_sampled", "_trained")) and not name.startswith("sum/")
        if rising and after.get(name, 0) < count:
            yield f"{name} falls from {count} to {after.get(name, 0)}"


def _sampled(result: dict[str, Any]) -> int:
    runners = result.get("env_runners") or {}
    return int(
        result.get("num_env_steps_sampled_this_iter") or runners.get("num_env_steps_sampled") or 0
    )


def _off_schedule(algorithm: Any, before: Snapshot, after: Snapshot) -> list[str]:
    """A scheduled value must be one that its schedule takes during the steps just made."""
    start, end = before.get(STEPS, 0), after.get(STEPS, 0)
    # A policy's clock runs a little ahead between updates, and is then set from the counters.
    problems = [
        f"{name} falls from {count} to {after.get(name, 0)}, which restarts its schedules"
        for name, count in before.items()
        if name.endswith("global_timestep") and not start and after.get(name, 0) < count * 0.9
    ]
    if getattr(algorithm, "_learner_thread", None):  # It follows the steps that it has trained on.
        start = min(start, float(before.get("counter/num_agent_steps_trained", math.inf)))
    for name, schedule, value, scale in _scheduled(algorithm):
        if not isinstance(schedule, (list, tuple)) or not isinstance(value, (int, float)):
            continue
        steps, values = zip(*schedule)
        span = [start, *(step for step in steps if start < step < end * scale), end * scale]
        reached = np.interp(span, steps, values)
        if not reached.min() * (1 - 1e-4) <= value <= reached.max() * (1 + 1e-4):
            problems.append(f"{name} is {value:g}, but its schedule stands at {reached[0]:g}")
    return problems


def _scheduled(algorithm: Any) -> Iterator[tuple[str, Any, Any, float]]:
    """Name, schedule, present value, and how many of the schedule's steps make an env step."""
    learner = snapshot.learner_of(algorithm)
    if learner is None:
        for name, policy in snapshot.policies_of(algorithm).items():
            scale = max(int(policy.global_timestep) / _steps(algorithm), 1)
            for key, attribute in (("lr", "cur_lr"), ("entropy_coeff", "entropy_coeff")):
                value = getattr(policy, attribute, None)
                yield f"{name}: {key}", policy.config.get(f"{key}_schedule"), value, scale
        return
    for name, optimizer in learner._named_optimizers.items():
        scheduler = getattr(learner, "_optimizer_lr_schedules", {}).get(optimizer)
        if scheduler is not None and hasattr(optimizer, "param_groups"):
            schedule = getattr(getattr(scheduler, "_schedule", None), "endpoints", None)
            yield f"{name}: lr", schedule, float(optimizer.param_groups[0]["lr"]), 1


def _steps(algorithm: Any) -> int:
    return int(algorithm._counters.get("num_env_steps_sampled") or 1)


def check_policy(policy: Any) -> dict[str, Any]:
    """A policy alone has no environment, so it learns from a made-up batch."""
    if policy.config.get("_enable_rl_module_api") is True or hasattr(policy.model, "forward_train"):
        raise NotRunError("this policy is trained by a learner, which a policy checkpoint lacks")
    before = snapshot.of_policies({"": policy}, beside_a_learner=False)
    rows = _rows_for(policy.config)
    batch = policy._get_dummy_batch_from_view_requirements(rows)
    batch["rewards"] = np.linspace(0, 1, rows, dtype=np.float32)
    states = [key for key in batch if key.startswith("state_in_")]
    if states:
        length = min(policy.config["model"]["max_seq_len"], rows)
        length = math.gcd(length, rows)
        batch.update({key: batch[key][::length] for key in states})
        batch["seq_lens"] = np.full(rows // length, length, np.int32)
    losses = _losses(policy.learn_on_batch(policy.postprocess_trajectory(batch)))
    after = snapshot.of_policies({"": policy}, beside_a_learner=False)
    summary = "one update on a synthetic batch, as a policy has no environment; losses finite"
    return {"problems": _unsound(losses, before, after), "summary": summary}


def _rows_for(config: dict[str, Any]) -> int:
    if "vtrace" in config:  # It cuts a batch into fragments.
        return int(config["rollout_fragment_length"])
    if "bc_iters" in config:  # CQL learns from a batch of no other size.
        return int(config["train_batch_size"])
    return _SYNTHETIC_ROWS
