"""Runs in Ray's environment: does each printed script build the config that its checkpoint has?"""

import dataclasses
import json
import sys
from pathlib import Path

from no_cluster import disable_cluster

disable_cluster()

import user_code  # noqa: E402, F401
from ray.rllib.algorithms.algorithm import Algorithm  # noqa: E402


def plain(value):
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items() if each is not None}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    return getattr(value, "__name__", value)


def settings(algorithm):
    found = plain(vars(algorithm.config))
    mapped = [
        algorithm.config.policy_mapping_fn(agent, None, worker=None)
        for agent in ("scout_1", "guard")
    ]
    return {**found, "policies": sorted(found["policies"]), "mapped": mapped}


differences = {}
for script in Path(sys.argv[1]).glob("*.py"):
    exec(script.read_text(), names := {})
    checkpoint = str(script.with_suffix(""))
    built, stored = settings(names["algo"]), settings(Algorithm.from_checkpoint(checkpoint))
    names["algo"].restore(checkpoint)
    differences[script.stem] = {
        key: f"{built.get(key)} != {stored.get(key)}"
        for key in {*built, *stored}
        if built.get(key) != stored.get(key)
    }
Path(sys.argv[1], "differences.json").write_text(json.dumps(differences))
