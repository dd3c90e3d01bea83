"""Tune's `experiment_state` file (tune/execution/tune_controller.py)."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.layouts import tune_json
from rlckpt.agent.layouts.tune_trial import TrialText
from rlckpt.formats.blob import FormatError

TRIALS, TRIALS_BEFORE_2_7 = "trial_data", "checkpoints"


@dataclass
class StateFile:
    trials: list[TrialText]
    """Left as text, since each is large and they are worked on one at a time."""
    controller: dict[str, Any]
    stats: Any
    trials_key: str

    @classmethod
    def read(cls, data: bytes) -> StateFile:
        state = tune_json.decode(data) or {TRIALS: [], "runner_data": {}}
        key = TRIALS if TRIALS in state else TRIALS_BEFORE_2_7
        if not isinstance(state.get(key), list) or not isinstance(state.get("runner_data"), dict):
            raise FormatError("it is not Tune's state")
        trials = [each if isinstance(each, list) else [each] for each in state[key]]
        return cls(trials, state["runner_data"], state.get("stats"), key)

    def pieces(self) -> Iterator[bytes]:
        yield f'{{"{self.trials_key}": ['.encode()
        for number, text in enumerate(self.trials):
            yield b", " if number else b""
            yield json.dumps(text if self.trials_key == TRIALS else text[0]).encode()
        rest = tune_json.encode({"runner_data": self.controller, "stats": self.stats})
        yield f"], {rest[1:]}".encode()
