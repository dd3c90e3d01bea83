"""RLModules that hold a ModelV2 or a hand-written Policy of the old stack."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.rl_module.apis.inference_only_api import InferenceOnlyAPI
from ray.rllib.core.rl_module.apis.self_supervised_loss_api import SelfSupervisedLossAPI
from ray.rllib.core.rl_module.apis.target_network_api import TargetNetworkAPI
from ray.rllib.core.rl_module.apis.value_function_api import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.core.rl_module.torch.torch_rl_module import TorchRLModule
from ray.rllib.models.catalog import ModelCatalog
from ray.rllib.models.modelv2 import ModelV2
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from .distribution import Distribution
from .inputs import Inputs


class Carrier:
    """What the torch modules share. Each builds its `model` and `distribution` as a Policy did."""

    model_config: Any
    build_model: Any
    distribution: Any

    def __init__(self, *args: Any, **options: Any) -> None:
        TorchRLModule.__init__(self, *args, **{**options, "catalog_class": None})

    def setup(self) -> None:
        self.inputs = Inputs(self)
        self.model = self.build_model()
        self.inputs.follow(self.model.view_requirements, self.model.get_initial_state())

    def from_catalog(self, outputs: Any, **options: Any) -> Any:
        """A space's sizes are numpy's integers, which torch's recurrent layers no longer take."""
        from unittest import mock

        inputs, build = self.inputs, torch.nn.RNNBase.__init__

        def plain(value: Any) -> Any:
            return int(value) if isinstance(value, np.integer) else value

        def with_plain_sizes(*args: Any, **named: Any) -> None:
            build(*map(plain, args), **{key: plain(named[key]) for key in named})

        with mock.patch.object(torch.nn.RNNBase, "__init__", with_plain_sizes):
            return ModelCatalog.get_model_v2(
                inputs.space, inputs.action_space, outputs, inputs.model_config, "torch", **options
            )

    def get_initial_state(self) -> Any:
        return self.inputs.initial_state(self.model.get_initial_state())

    def get_inference_action_dist_cls(self) -> Any:
        return SimpleNamespace(from_logits=partial(Distribution, self))

    def get_exploration_action_dist_cls(self) -> Any:
        return self.get_inference_action_dist_cls()

    def get_train_action_dist_cls(self) -> Any:
        return self.get_inference_action_dist_cls()

    def get_non_inference_attributes(self) -> list[str]:
        return ["target_model"]

    def make_target_networks(self) -> None:
        """Built anew, since a model keeps tensors from its last call that cannot be copied."""
        self.target_model = self.build_model().to(next(self.model.parameters()).device)
        self.target_model.load_state_dict(self.model.state_dict())
        self.target_model.requires_grad_(False)

    def get_target_network_pairs(self) -> Any:
        return [(self.model, self.target_model)]


class OwnLoss(SelfSupervisedLossAPI):
    """Lets the model's `custom_loss` amend the algorithm's."""

    def compute_self_supervised_loss(self, *, learner: Any, batch: Any, **others: Any) -> Any:
        loss = learner.compute_loss_for_module(batch=batch, **others)
        if not self.has_own_loss():
            return loss
        if "loss_mask" in batch and not self.inputs.is_stateful:
            batch = self.real_steps(batch)
            # The loss may use what the model has kept from its last call.
            self._forward_train(batch)
        return sum(tree.flatten(self.model.custom_loss([loss], self.inputs.for_loss(batch))))

    def has_own_loss(self) -> bool:
        return type(self.model).custom_loss is not ModelV2.custom_loss

    def real_steps(self, batch: Any) -> Any:
        """The new stack makes up a step after each episode, for the value of its last state."""
        is_real = batch["loss_mask"].bool()
        return {
            name: tree.map_structure(lambda x: x[is_real], column)
            for name, column in batch.items()
            if all(map(torch.is_tensor, tree.flatten(column)))
        }


class CarriedModel(
    Carrier, TorchRLModule, ValueFunctionAPI, TargetNetworkAPI, InferenceOnlyAPI, OwnLoss
):
    """For PPO, APPO, IMPALA, BC and MARWIL."""

    def build_model(self) -> Any:
        self.distribution, outputs = ModelCatalog.get_action_dist(
            self.action_space, self.inputs.model_config, framework="torch"
        )
        return self.from_catalog(outputs)

    def run(self, model: Any, batch: Any, training: bool) -> Any:
        given, kept = self.inputs.of(batch)
        model.train(training)
        # With a guard for Ray's dummy batch, a model would do without these in silence.
        rows = len(tree.flatten(given["obs"])[0])
        blanks = {"agent_index": torch.zeros(rows, dtype=torch.long)}
        if "infos" in model.view_requirements:
            blanks["infos"] = np.array([{}] * rows)
        given.update(blanks)
        logits, states = model(given)
        for name in given.accessed_keys.intersection(blanks):
            raise ValueError(f"a carried model gets no {name}: put what it reads into `obs`")
        output = {"action_dist_inputs": self.inputs.with_time(logits, batch)}
        if self.inputs.is_stateful:
            output["state_out"] = self.inputs.next_state(batch, kept, states)
        return output

    def _forward(self, batch: Any, **others: Any) -> Any:
        # As outputs, these are kept in the episode, and so reach the learner.
        columns = ("prev_actions", "prev_rewards", "t")
        previous = {name: batch[name] for name in columns if name in batch}
        with torch.no_grad():
            return {**self.run(self.model, batch, False), **previous}

    def _forward_train(self, batch: Any, **others: Any) -> Any:
        return {**self.run(self.model, batch, True), "embeddings": self.last_values(batch)}

    def compute_values(self, batch: Any, embeddings: Any = None) -> Any:
        if embeddings is not None:
            return embeddings
        self.run(self.model, batch, False)
        return self.last_values(batch)

    def last_values(self, batch: Any) -> Any:
        try:
            values = self.model.value_function().reshape(-1)
        except NotImplementedError:  # Cloning behaviour takes none.
            values = torch.zeros_like(self.model.last_output()[:, 0])
        return self.inputs.with_time(values, batch)

    def forward_target(self, batch: Any) -> Any:
        logits = self.run(self.target_model, batch, False)["action_dist_inputs"]
        # APPO's name for it in Ray 2.40, in 2.41, and since.
        names = "target_action_dist_logits old_action_dist_logits target_network_action_dist_inputs"
        return dict.fromkeys(names.split(), logits)


class CarriedPolicy(RLModule):
    """For a Policy without weights, which acts and never learns."""

    def __init__(self, *args: Any, **options: Any) -> None:
        RLModule.__init__(self, *args, **{**options, "catalog_class": None})

    def setup(self) -> None:
        self.inputs, config = Inputs(self), self.model_config
        settings = {**config["settings"], "model": self.inputs.model_config}
        self.policy = config["policy_class"](self.inputs.space, self.action_space, settings)
        if config["own_state"]:  # What its `get_weights` gave, which holds no arrays
            self.policy.set_weights(config["own_state"])
        self.inputs.follow(self.policy.view_requirements, self.get_policy_state())

    def get_policy_state(self) -> Any:
        is_fed = "state_in_0" in self.policy.view_requirements
        return self.policy.get_initial_state() if is_fed else []

    def get_initial_state(self) -> Any:
        return self.inputs.initial_state(self.get_policy_state())

    def _forward_inference(self, batch: Any, **others: Any) -> Any:
        return self.act(batch, False)

    def _forward_exploration(self, batch: Any, **others: Any) -> Any:
        return self.act(batch, True)

    def act(self, batch: Any, explore: bool) -> Any:
        batch = convert_to_torch_tensor(dict(batch))
        given, kept = self.inputs.of(batch)
        for name in list(given):
            given[name] = convert_to_numpy(given[name])
        actions, states, _ = self.policy.compute_actions_from_input_dict(given, explore=explore)
        if isinstance(actions, list):  # One action for each row
            actions = tree.map_structure(
                lambda *rows: torch.stack(list(map(torch.as_tensor, rows))), *actions
            )
        output = {
            "actions": self.inputs.with_time(tree.map_structure(torch.as_tensor, actions), batch)
        }
        if self.inputs.is_stateful:
            output["state_out"] = self.inputs.next_state(batch, kept, states)
        return output

    def compile(self, *args: Any, **options: Any) -> Any:
        return self
