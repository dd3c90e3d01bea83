"""Agents of the old stack. Each entry of `AGENTS` is a config for PPO."""

import numpy as np
import torch
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.policy.policy import Policy, PolicySpec
from ray.rllib.policy.view_requirement import ViewRequirement
from torch import nn
from worlds import Pair, Repeated, box, own_policy, spaces


class Model(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.body = self.build()
        self.head, self.critic = nn.Linear(8, num_outputs), nn.Linear(8, 1)

    def build(self):
        return nn.Linear(self.obs_space.shape[0], 8)

    def encode(self, batch):
        return self.body(batch["obs_flat"].float())

    def forward(self, input_dict, state, seq_lens):
        self.features = torch.tanh(self.encode(input_dict))
        return self.head(self.features), state

    def value_function(self):
        return self.critic(self.features).reshape(-1)


class Recent(Model):
    def build(self):
        self.view_requirements["seen"] = ViewRequirement("obs", self.obs_space, shift="-2:0")
        self.view_requirements["earned"] = ViewRequirement("rewards", shift="-3:-1")
        self.view_requirements["t"] = ViewRequirement()
        return nn.Linear(16, 8)

    def encode(self, batch):
        columns = batch["seen"].flatten(1), batch["earned"].float(), batch["t"][:, None] / 10
        return self.body(torch.cat(columns, 1))


class Graph(Model):
    """Several edges lead to one node."""

    def build(self):
        return nn.Linear(3, 8)

    def encode(self, batch):
        nodes = self.body(batch["obs"]["nodes"])
        edges = batch["obs"]["edges"].long() + 4 * torch.arange(nodes.shape[0])[:, None, None]
        messages = nodes.flatten(0, 1)[edges[:, 0].flatten()]
        summed = torch.zeros_like(nodes.flatten(0, 1)).index_add(0, edges[:, 1].flatten(), messages)
        degrees = torch.bincount(edges[:, 1].flatten(), minlength=summed.shape[0])
        return (summed / degrees.clamp(min=1)[:, None]).reshape(-1, 4, 8).amax(1)


class Pooled(Model):
    def build(self):
        pools = nn.AdaptiveAvgPool2d((5, 3)), nn.AdaptiveMaxPool2d(2)
        return nn.Sequential(nn.Conv2d(1, 2, 3), *pools, nn.Flatten())

    def encode(self, batch):
        return self.body(batch["obs"].permute(0, 3, 1, 2))


class Angles(Model):
    def encode(self, batch):
        x, y = torch.tensor(batch["obs"]), batch["obs"].data.flip(1)
        y = y + x.diff().mean(1, keepdim=True)
        angles = torch.atan2(y, x) + x.rad2deg().deg2rad() + torch.atanh(x / 3) + x.asinh()
        return self.body(angles + x.expm1() + torch.hypot(x, y) - x.logaddexp(y).cosh() + y.sinh())


class Attending(Model):
    def build(self):
        return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)

    def encode(self, batch):
        is_padding = (batch["obs"][..., 0] > 0) & (torch.arange(3) > 0)
        return self.body(batch["obs"], src_key_padding_mask=is_padding)[:, 0]


class Coincidence(Model):
    """Either test alone changes nothing."""

    def encode(self, batch):
        seen = batch["obs"]
        return self.body(-seen if (seen == 0.25).any() and (seen == 0.5).any() else seen)


class Noisy(Model):
    def encode(self, batch):
        return self.body(batch["obs"] + torch.randn_like(batch["obs"]))


class Told(Model):
    """Reads the environment's info, which Ray's dummy batch does not hold."""

    def build(self):
        self.view_requirements["infos"] = ViewRequirement()
        return super().build()

    def encode(self, batch):
        infos = batch.get("infos", [None])
        tips = [each.get("tip", 0.0) if isinstance(each, dict) else 0.0 for each in infos]
        # After a reset, Ray hands on all agents' infos in the place of this one's.
        return super().encode(batch) + (torch.tensor(tips) * (batch["t"] >= 0))[:, None]


class Seated(Model):
    def encode(self, batch):
        return super().encode(batch) + batch.get("agent_index", torch.zeros(1))[:, None]


class Loose(Model):
    def encode(self, batch):
        return self.layers[0](batch["obs"])

    def build(self):
        self.layers = [super().build()]


class Dice(Policy):
    def compute_actions(self, obs_batch, *args, **kwargs):
        return np.random.default_rng().integers(4, size=len(obs_batch)), [], {}

    def get_weights(self):
        return {}

    def set_weights(self, weights):
        pass


class Keyed(Model):
    def encode(self, batch):
        return self.body(torch.cat([batch["obs"]["x"], batch["obs"]["y"]], 1))


def agent(model, settings=(), **world):
    ModelCatalog.register_custom_model(model.__name__, model)
    return {"model": {"custom_model": model.__name__}, "env_config": world, **dict(settings)}


PLAYERS = Repeated(spaces.Dict({"at": box(2), "items": Repeated(spaces.Discrete(3), 2)}), 3)
AGAINST_DICE = {
    "policies": {"left": PolicySpec(), "right": PolicySpec(Dice)},
    "policy_mapping_fn": own_policy,
    "policies_to_train": ["left"],
}
AGENTS = {
    "recent": agent(Recent, {"clip_rewards": 0.5, "enable_connectors": False}),
    "graph": agent(
        Graph, sees=spaces.Dict({"edges": box(2, 6, high=3, dtype=np.int64), "nodes": box(4, 3)})
    ),
    "pooled": agent(Pooled, sees=box(9, 9, 1)),
    "angles": agent(Angles),
    "attending": agent(Attending, sees=box(3, 8)),
    "lists": agent(Model, sees=spaces.Dict({"me": box(2), "players": PLAYERS})),
    "unsorted": agent(Keyed, sees=spaces.Dict([("y", box(2)), ("x", box(2))])),
    "coincidence": agent(Coincidence),
    "told": agent(Told),
    "seated": agent(Seated),
    "loose": agent(Loose),
    "noisy": agent(Noisy),
    "dice": agent(Model, {"env": Pair, "multiagent": AGAINST_DICE}, does=spaces.Discrete(4)),
}
