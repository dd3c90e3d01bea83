"""Whether an ONNX file, under onnxruntime, answers as the policy that it came from."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from rlckpt.errors import RlckptError
from rlckpt.networks.onnx_model import OBSERVATION_PATHS
from rlckpt.releases import resolve
from rlckpt.rules import Platform
from rlckpt.store.storage import Location
from rlckpt.verify.likeness import Intent, Portrait, judge
from rlckpt.verify.report import Level, StepResult, VerifyReport

_DTYPES = {"float": "float32", "double": "float64"}


class ExportedPolicy:
    def __init__(self, file: Path) -> None:
        content = file.read_bytes()
        try:
            self.session = onnxruntime.InferenceSession(content)
        except Exception as error:  # onnxruntime's errors share no class of their own
            raise RlckptError(
                f"onnxruntime cannot load {file}: {error}", hint="rlckpt export writes it again"
            ) from error
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        if not self.metadata.keys() >= {"policy", "ray", OBSERVATION_PATHS}:
            raise RlckptError(
                f"{file} is not from rlckpt export", hint="rlckpt export -o FILE.onnx"
            )

    def play(self, episode: dict[str, Any]) -> dict[str, list[list[float]]]:
        """Its answers to an episode that the original was asked."""
        inputs, paths = self.session.get_inputs(), json.loads(self.metadata[OBSERVATION_PATHS])
        given = {each.name: np.zeros(each.shape[1:]) for each in inputs}
        answers = defaultdict(list)
        for observation, reward in zip(episode["observations"], episode["rewards"], strict=True):
            given |= {name: reduce(_part, path, observation) for name, path in paths.items()}
            given["reward"] = reward
            feed = {each.name: _batch(given[each.name], each) for each in inputs}
            names = (each.name for each in self.session.get_outputs())
            outputs = dict(zip(names, self.session.run(None, feed), strict=True))
            given |= {name.removeprefix("next_"): value for name, value in outputs.items()}
            answers["actions"].append(outputs["action"].ravel().tolist())
            answers["distribution_inputs"].append(outputs["distribution_inputs"].ravel().tolist())
        return dict(answers)

    def compare(self, original: Portrait) -> StepResult:
        name = self.metadata["policy"]
        policies = original["answers"]["policies"]
        episode = policies.get(name)
        if episode is None:
            problem = f"the original has no policy {name}"
            return StepResult("act", "failed", problem, [problem])
        try:
            played = self.play(episode)
        except (LookupError, TypeError, ValueError):
            problem = "the original has another observation space"
            return StepResult("act", "failed", problem, [problem])
        asked = episode["answers"]
        # The new stack's DQN reveals its distribution inputs under this name alone.
        inputs = asked.get("distribution_inputs") or asked.get("q_values")
        expected = {"actions": asked["actions"], "distribution_inputs": inputs}
        before, after = (
            {"answers": {"policies": {name: {"answers": each}}, "agents": []}}
            for each in (expected, played)
        )
        return judge(before, after, Intent({}))


def verify_export(
    file: Path, original: Location | None, level: Level, draw: Callable[[Location], Portrait]
) -> VerifyReport:
    policy = ExportedPolicy(file)
    act, notes = (
        StepResult("act", "not run", "nothing to compare with: give --against ORIGINAL"),
        [],
    )
    if level in ("config", "load"):
        act = StepResult("act", "not run", f"the level is {level}")
    elif original is not None and "answers" in (portrait := draw(original)):
        act, notes = policy.compare(portrait), portrait.get("stand_ins", [])
    elif original is not None:
        why = f"the original fails under its own Ray {portrait['release']}: {portrait.get('error')}"
        act = StepResult("act", "not run", why, hint=portrait.get("hint"))
    steps = [
        StepResult("config", "not run", "an ONNX file has none"),
        StepResult("load", "passed", f"under onnxruntime {onnxruntime.__version__}"),
        act,
        StepResult("train", "not run", "an ONNX file only acts"),
    ]
    platform = Platform(
        resolve(policy.metadata["ray"]), None, {"onnxruntime": onnxruntime.__version__}
    )
    return VerifyReport(file, platform, original, level, steps, notes)


def _part(observation: Any, key: Any) -> Any:
    return observation[str(key) if isinstance(observation, dict) else key]


def _batch(value: Any, wanted: Any) -> Any:
    dtype = wanted.type.removeprefix("tensor(").removesuffix(")")
    return np.asarray(value, _DTYPES.get(dtype, dtype)).reshape(1, *wanted.shape[1:])
