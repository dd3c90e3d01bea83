"""Runs in Ray's environment: `serve.py NAME...` prints what each script does in those episodes."""

import importlib
import inspect
import json
import sys
from pathlib import Path

import numpy as np


def as_given(value):
    """JSON has turned arrays into lists, and a `Repeated` space's items are in lists too."""
    if isinstance(value, dict):
        lists = {key: [*map(as_given, value[key])] for key in value.keys() & {"players", "items"}}
        return {key: lists[key] if key in lists else as_given(value[key]) for key in value}
    if isinstance(value, list):
        return np.array(value, np.float32 if np.array(value).dtype.kind == "f" else None)
    return value


def call(function, **offered):
    wanted = inspect.signature(function).parameters
    return function(**{name: offered[name] for name in offered if name in wanted})


def play(name):
    script = importlib.import_module(f"served_{name}")
    for episode in json.loads(Path(f"{name}.json").read_text()):
        agent = call(script.Agent, agent_id=episode["agent"])
        steps = ({**step, "obs": as_given(step["obs"])} for step in episode["steps"])
        yield [np.ravel(call(agent.act, **step)).tolist() for step in steps]


print(json.dumps({name: [*play(name)] for name in sys.argv[1:]}))
