"""Agents of the new stack. Each entry of `AGENTS` is a config for PPO."""

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule, MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn
from worlds import Pair, box, one_policy, own_policy, spaces


class Module(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.head = nn.Linear(int(np.prod(self.observation_space.shape)), 4)

    def encode(self, batch):
        return batch["obs"].flatten(1) + batch.get("extra", 0)

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.head(self.encode(batch)).tanh()}

    def compute_values(self, batch, embeddings=None):
        return self.head(self.encode(batch))[:, 0]


class Strict(Module):
    """Takes what Ray builds a module with, and no more."""

    def __init__(
        self, observation_space, action_space, inference_only, model_config, catalog_class
    ):
        super().__init__(observation_space=observation_space, action_space=action_space)


class Centred(Module):
    """With the operators of Ray's dueling head and of its example for Atari."""

    def encode(self, batch):
        seen = nn.functional.rms_norm(batch["obs"][..., None, None].squeeze((-1, -2)), [4])
        return seen - seen.nanmean(dim=-1, keepdim=True)


class Encoder(Module):
    def encode(self, batch):
        return nn.functional.dropout(batch["obs"], 0.5, self.training)


class SharingAnEncoder(MultiRLModule):
    def _forward_inference(self, batch, **kwargs):
        shared = {name: self["encoder"]._forward(batch[name]) for name in batch}
        return {x: self[x]._forward({"obs": shared[x]["action_dist_inputs"]}) for x in batch}


class Adding(ConnectorV2):
    def __init__(self, extra):
        super().__init__()
        self.extra = extra

    def __call__(self, *, batch, episodes, **kwargs):
        for episode in self.single_agent_episode_iterator(episodes):
            extra = np.ones(1, np.float32) * self.extra(episode)
            self.add_batch_item(batch, "extra", extra, episode)
        return batch


def speed(episode):
    return (episode.get_observations(-1) - episode.get_observations(-2, fill=0.0))[0]


def agent(module=Module, connector=None, mapping=None, **world):
    spec, config = RLModuleSpec(module), {"env_config": world}
    if connector:
        config["_env_to_module_connector"] = lambda *args, **kwargs: connector()
    if mapping:
        policies = {mapping(agent) for agent in ("left", "right")}
        config.update(env=Pair, multiagent={"policies": policies, "policy_mapping_fn": mapping})
        spec = MultiRLModuleSpec(rl_module_specs={name: RLModuleSpec(module) for name in policies})
    return {**config, "_rl_module_spec": spec}


def sharing():
    config = agent(mapping=own_policy)
    specs = {**config["_rl_module_spec"].rl_module_specs}
    specs["encoder"] = RLModuleSpec(Encoder, box(4), box(2))
    spec = MultiRLModuleSpec(multi_rl_module_class=SharingAnEncoder, rl_module_specs=specs)
    return {**config, "_rl_module_spec": spec}


AGENTS = {
    "strict": agent(Strict),
    "centred": agent(Centred),
    "sharing": sharing(),
    "frames": agent(connector=lambda: FrameStackingEnvToModule(num_frames=3), sees=box(2, 2, 1)),
    "from_minus_one": agent(connector=FlattenObservations, sees=spaces.Discrete(3, start=-1)),
    "filters": agent(connector=lambda: MeanStdFilter(multi_agent=True), mapping=one_policy),
    "column": agent(connector=lambda: Adding(lambda episode: episode.get_observations(-1)[0])),
    "sides": agent(connector=lambda: Adding(lambda x: x.agent_id == "left"), mapping=one_policy),
    "tipped": agent(connector=lambda: Adding(lambda episode: episode.get_infos(-1).get("tip", 0))),
    "speed": agent(connector=lambda: Adding(speed)),
    "late": agent(connector=lambda: Adding(lambda episode: len(episode) > 500)),
}
