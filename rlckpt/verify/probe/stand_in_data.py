"""Random episodes in the place of offline data that is elsewhere, or needs a cluster to read."""

from __future__ import annotations

import glob
import itertools
from typing import Any, Iterator

import numpy as np

from .acting_spaces import draw, for_space
from .stored import DEFAULT
from .user_code import placeholders_in

_LENGTH = 16
_draws = itertools.count()


def arrange(settings: dict[str, Any], *, components: bool) -> dict[str, Any] | None:
    """The settings that bring the stand-in in, or None if the agent's own input will do."""
    key = "input_" if "input_" in settings else "input"
    source = settings.get(key, "sampler")
    if source == "sampler":
        return None
    if components:
        own_reader = settings.get("offline_data_class")
        if own_reader and not placeholders_in(own_reader):
            return None
        from ray.rllib.offline import offline_data

        offline_data.OfflineData = _Dataset
        return {"offline_data_class": None}
    if callable(source) and not placeholders_in(source):
        return None
    paths = source if isinstance(source, (list, tuple)) else [source]
    if all(isinstance(path, str) and path.startswith("/") and glob.glob(path) for path in paths):
        return None
    return {key: lambda context: _reader(context), "off_policy_estimation_methods": {}}


def _some(space: Any, count: int) -> list[Any]:
    return [for_space(space, draw(space, str(next(_draws)))) for _ in range(count)]


def _reader(context: Any) -> Any:
    from ray.rllib.offline import InputReader
    from ray.rllib.policy.sample_batch import SampleBatch

    class Reader(InputReader):  # type: ignore[misc]
        def next(self) -> Any:
            policy = context.worker.get_policy()
            rows = policy.config["train_batch_size"]  # CQL learns from no other number.
            seen = np.array(_some(policy.observation_space, rows + 1))
            ended = np.arange(rows) == rows - 1
            columns = {
                "obs": seen[:-1],
                "new_obs": seen[1:],
                "actions": np.array(_some(policy.action_space, rows)),
                "rewards": np.linspace(0, 1, rows, dtype=np.float32),
                getattr(SampleBatch, "TERMINATEDS", "dones"): ended,
                "truncateds": np.zeros_like(ended),
                **dict.fromkeys(("eps_id", "agent_index", "unroll_id"), np.zeros(rows, int)),
            }
            return policy.postprocess_trajectory(SampleBatch(columns))

    return Reader()


class _Dataset:
    """What the new stack asks of its `OfflineData`, and of the iterators that this hands out."""

    spaces: Any
    learner_handles: Any

    def __init__(self, config: Any) -> None:
        self.config = config
        self.iter_batches_kwargs: dict[str, Any] = {}

    def sample(self, num_samples: int, return_iterator: bool = False, **options: Any) -> Any:
        from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

        if return_iterator:
            return [self]
        batch = SampleBatch(self._columns())
        return MultiAgentBatch({DEFAULT: batch}, len(batch))

    def iter_torch_batches(self, **options: Any) -> Iterator[dict[str, Any]]:
        while True:
            yield {f"{DEFAULT}/{name}": column for name, column in self._columns().items()}

    def _columns(self) -> Any:
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode
        from ray.rllib.utils.torch_utils import convert_to_torch_tensor

        observations, actions = self.spaces.get("__env_single__") or self.spaces["__env__"]
        episode = SingleAgentEpisode(
            observations=_some(observations, _LENGTH + 1),
            actions=_some(actions, _LENGTH),
            rewards=list(np.linspace(0, 1, _LENGTH)),
            terminated=True,
            len_lookback_buffer=0,
        )
        (getattr(episode, "to_numpy", None) or episode.finalize)()
        connect = self.config.build_learner_connector(observations, actions)
        module = self.learner_handles[0].module
        batch = connect(rl_module=module, batch={}, episodes=[episode], shared_data={})
        return convert_to_torch_tensor(dict(batch[DEFAULT]))
