"""What the catalog for an LSTM that takes the previous step has of its own."""

from __future__ import annotations

from typing import Any

from gymnasium.spaces.box import Box
from ray.rllib.core.models.catalog import Catalog


def get_tokenizer_config(observation_space: Any = None, model_config_dict: Any = None) -> Any:
    from types import SimpleNamespace

    import torch

    shape = tuple(model_config_dict["observation_shape"])
    size = torch.Size(shape).numel()
    usual = Catalog.get_tokenizer_config(Box(-1.0, 1.0, shape), model_config_dict)

    class Tokenizer(torch.nn.Module):
        def __init__(self, framework: str) -> None:
            super().__init__()
            self.net = usual.build(framework=framework).net

        def forward(self, inputs: Any) -> Any:
            seen, previous = inputs["obs"][:, :size], inputs["obs"][:, size:]
            return {"encoder_out": torch.cat([self.net(seen.reshape(-1, *shape)), previous], 1)}

    width = usual.output_dims[0] + observation_space.shape[0] - size
    return SimpleNamespace(output_dims=(width,), build=Tokenizer)
