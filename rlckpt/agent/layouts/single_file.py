"""The `checkpoint-N` file of Ray 1.13 and 2.0, and the folder of files that replaced it in 2.1."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.journal import blocker, change, tidy
from rlckpt.agent.layouts.algorithm import TUNE_METADATA
from rlckpt.agent.layouts.configs import SPEC_FIELDS
from rlckpt.agent.layouts.labels import TUNE_MARKER, format_version
from rlckpt.agent.layouts.layout import SINGLE_FILE
from rlckpt.agent.serialized_spaces import UnknownSpaceError, serialize_space
from rlckpt.findings import Finding
from rlckpt.formats.arrays import scalar
from rlckpt.formats.blob import Blob
from rlckpt.formats.documents import PickleFile
from rlckpt.formats.graph import Call, Global, attributes, copied, dig, mapping
from rlckpt.formats.values import fresh, name_of, same, show

PARAMS = ("params.pkl", "params.json")
MULTI_AGENT_KEYS = (
    "policies",
    "policy_map_capacity",
    "policy_map_cache",
    "policy_mapping_fn",
    "policies_to_train",
    "observation_fn",
    "replay_mode",
    "count_steps_by",
)

UNFIT_FOR_A_FOLDER = re.compile(r'^$|[<>:"/\\|?\x00-\x1f]|[ .]$')
_PLAN_COUNTERS = {
    "num_steps_sampled": "num_env_steps_sampled",
    "num_steps_trained": "num_env_steps_trained",
}
_STEP_COUNTERS = [f"num_{unit}_steps_sampled" for unit in ("env", "agent")]


def make_spec(stored: Call | tuple[Any, ...]) -> Call:
    """A PolicySpec object, from one, or from the tuple or named tuple that came before."""
    if isinstance(stored, Call) and attributes(stored):
        return stored
    fields = stored.args if isinstance(stored, Call) else stored
    state = {name: dig(fields, index) for index, name in enumerate(SPEC_FIELDS)}
    return Call.instance("ray.rllib.policy.policy.PolicySpec", state)


def merged(base: dict[Any, Any], overrides: dict[Any, Any]) -> dict[Any, Any]:
    """A new config, merged as Ray does: a nested dict that names another type starts afresh."""
    result: dict[Any, Any] = fresh(base)
    for key, value in overrides.items():
        held = result.get(key)
        same_type = same(mapping(value).get("type", kind := dig(held, "type")), kind)
        if isinstance(held, dict) and isinstance(value, dict) and same_type:
            result[key] = merged(held, value)
        else:
            result[key] = fresh(value)
    return result


def move_metadata(agent: Agent, version: str) -> Iterator[Finding]:
    """`restore` reads the iteration from this file, and finds the folder by `.is_checkpoint`."""
    if not (file := agent.single_file):
        return
    checkpoint = agent.raw
    if file + TUNE_METADATA in checkpoint:
        checkpoint.move(file + TUNE_METADATA, TUNE_METADATA)
        yield change(f"rename {file}{TUNE_METADATA} to {TUNE_METADATA}", TUNE_METADATA)
    elif TUNE_METADATA not in checkpoint:
        checkpoint[TUNE_METADATA] = {
            "experiment_id": "",
            "iteration": int(file.partition("-")[2]),
            "timesteps_total": None,
            "time_total": 0.0,
            "episodes_total": None,
            "last_result": {},
            "ray_version": version,
            "saved_as_dict": False,
        }
        yield change(f"write {TUNE_METADATA}, with the iteration in the name {file}", TUNE_METADATA)
    checkpoint.entries(TUNE_METADATA)["relative_checkpoint_path"] = file
    if TUNE_MARKER not in checkpoint:
        checkpoint[TUNE_MARKER] = Blob.of(b"")
    yield tidy("mark the folder as Tune's checkpoint")


def split(agent: Agent, algorithm: str | None, version: str, commit: str) -> Iterator[Finding]:
    """Write the algorithm's state, and for each policy a checkpoint that stands on its own.

    `algorithm` is the dotted name of its class.
    """
    if not (file := agent.single_file):
        return
    checkpoint = agent.raw
    state, worker = checkpoint[file], agent.worker.stored
    config, specs = worker["policy_config"], worker["policy_specs"]
    policies = {scalar(name): mapping(stored) for name, stored in worker["state"].items()}
    if reasons := list(_obstacles(checkpoint, policies, file, algorithm)):
        yield from reasons
        return
    try:
        for name, stored in worker["state"].items():
            stored["policy_spec"] = _serialize_spec(specs[name], config)
    except UnknownSpaceError as error:
        yield blocker(
            f"Ray 2.1 and later cannot store the space {error}",
            file,
            hint="migrate --to 2.0, or run rlckpt export -o weights.safetensors",
        )
        return

    multi_agent = config["multiagent"]
    new_worker = {
        "policy_ids": list(policies),
        "policy_mapping_fn": multi_agent.get("policy_mapping_fn"),
        "filters": worker["filters"],
    }
    # from_checkpoint discards the config's policies_to_train, and goes by this.
    if (trainable := multi_agent.get("policies_to_train")) is not None:
        new_worker["is_policy_to_train"] = trainable
    new_state = {
        "algorithm_class": Global.of(algorithm or ""),
        "config": config,
        **state,
        "worker": new_worker,
        "checkpoint_version": format_version("1.0"),
    }
    if config.get("_disable_execution_plan_api", True):
        plan = new_state.pop("train_exec_impl", None)
        new_state["counters"] = _counters(agent, plan, policies)

    # The document is kept, as it knows which lists of a replay buffer were left unparsed.
    checkpoint.move(file, "algorithm_state.pkl")
    document = checkpoint.file("algorithm_state.pkl").document
    assert isinstance(document, PickleFile)
    document.pickle.protocol = max(document.pickle.protocol, 4)  # as the worker's state needs
    checkpoint["algorithm_state.pkl"] = new_state
    label = {"checkpoint_version": "1.0", "ray_version": version, "ray_commit": commit}
    checkpoint["rllib_checkpoint.json"] = {"type": "Algorithm", **label}
    for name, stored in policies.items():
        stored["checkpoint_version"] = format_version("1.0")
        checkpoint[f"policies/{name}/policy_state.pkl"] = stored
        checkpoint[f"policies/{name}/rllib_checkpoint.json"] = {"type": "Policy", **label}
    checkpoint.entries(TUNE_METADATA)["relative_checkpoint_path"] = "."
    yield change(f"split {file} into algorithm_state.pkl and a folder for each policy", file)
    if "counters" in new_state:
        why = "schedules go by them, and Ray now saves them"
        counters = new_state["counters"].entries
        yield tidy("store the step counters", "algorithm_state.pkl", why=why, new=counters)


def _obstacles(
    checkpoint: Checkpoint, policies: dict[Any, Any], file: str, algorithm: str | None
) -> Iterator[Finding]:
    if algorithm is None:
        yield blocker(
            "it is not clear which of Ray's algorithms this is",
            file,
            name="unknown-algorithm",
            why="from_checkpoint needs the class, which a single file does not name",
            hint="restore it with your class under Ray 2.1, save it again, and migrate that",
        )
    for other in checkpoint.files:
        if other != file and "/" not in other and SINGLE_FILE.match(other):
            yield blocker(
                f"{other} lies beside {file}",
                other,
                name="stray-checkpoint",
                why="Ray takes any folder with such a file for a single-file checkpoint",
                hint="give each checkpoint a folder of its own",
            )
    for name in policies:
        if not isinstance(name, str) or UNFIT_FOR_A_FOLDER.search(name):
            yield blocker(
                f"{show(name, 60)} cannot be the id of a policy",
                file,
                name="policy-id",
                why="each policy now has a folder of that name",
                hint="under the Ray that saved it, copy its state to a policy with a plain name",
            )


def _serialize_spec(spec: Any, config: dict[Any, Any]) -> Any:
    """The class stays a class, which Ray takes as readily as the name that it would write."""
    kind, observations, actions, overrides = (dig(spec, name) for name in SPEC_FIELDS)
    if isinstance(spec, Call):  # with connectors on, Ray 2.0 has serialized it already
        observations, actions = serialize_space(observations), serialize_space(actions)
    local = {"worker_index": 0, "tf_session_args": config.get("local_tf_session_args", {})}
    own = merged(merged(config, local), mapping(overrides))
    if own.get("hiddens") and "DQN" in (name_of(kind) or ""):
        own["model"]["no_final_linear"] = True  # as DQN's policy notes while it builds its model
    # The policy's file shares no node with the algorithm's.
    fields = dict(zip(SPEC_FIELDS, (kind, observations, actions, own), strict=True))
    return copied(fields)


def _counters(agent: Agent, plan: Any, policies: dict[Any, Any]) -> Call:
    """An execution plan saved its own. Otherwise they survive only in the last result."""
    last_result = agent.tune_metadata.get("last_result")
    stored = mapping(dig(plan, "counters")) or mapping(dig(last_result, "counters"))
    counters = {key: scalar(value) for key, value in stored.items() if key not in _PLAN_COUNTERS}
    for old, new in _PLAN_COUNTERS.items():
        if old in stored and not counters.get(new):
            counters[new] = scalar(stored[old])
    steps = max(scalar(state.get("global_timestep", 0)) for state in policies.values())
    for key in _STEP_COUNTERS:
        counters.setdefault(key, steps)
    if plan:  # Its schedules went by the steps sampled. IMPALA's now go by this.
        counters.setdefault("num_agent_steps_trained", counters["num_agent_steps_sampled"])
    return Call(
        Global("collections", "defaultdict"), (Global("builtins", "int"),), entries=counters
    )
