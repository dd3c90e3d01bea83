"""RLModules that hold the ModelV2 of the old stack's DQN or SAC."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from ray.rllib.algorithms.dqn.dqn_torch_model import DQNTorchModel
from ray.rllib.algorithms.dqn.dqn_torch_policy import compute_q_values
from ray.rllib.algorithms.dqn.torch.dqn_rainbow_torch_rl_module import DQNRainbowTorchRLModule
from ray.rllib.algorithms.sac.sac_torch_model import SACTorchModel
from ray.rllib.algorithms.sac.sac_torch_policy import _get_dist_class
from ray.rllib.algorithms.sac.torch.sac_torch_rl_module import SACTorchRLModule
from ray.rllib.models.torch.torch_action_dist import TorchCategorical
from ray.rllib.utils.schedules.scheduler import Scheduler

from .modules import Carrier, OwnLoss


class CarriedDQN(Carrier, DQNRainbowTorchRLModule, OwnLoss):
    def build_model(self) -> Any:
        config, model = self.model_config, self.inputs.model_config
        self.distribution = TorchCategorical
        self.uses_noisy = False  # Ray 2.40 would redraw the noise. These layers do so themselves.
        self.epsilon_schedule = Scheduler(
            fixed_value_or_schedule=config["epsilon"], framework="torch"
        )
        outputs = self.action_space.n
        if config["hiddens"]:
            outputs, model["no_final_linear"] = [256, *model["fcnet_hiddens"]][-1], True
        shape = {key: config[key] for key in ("dueling", "num_atoms", "v_min", "v_max", "sigma0")}
        return self.from_catalog(
            outputs,
            name="q_func",
            model_interface=DQNTorchModel,
            q_hiddens=config["hiddens"],
            use_noisy=config["use_noisy"],
            add_layer_norm=config["add_layer_norm"],
            **shape,
        )

    def ask(self, model: Any, observations: Any) -> Any:
        config, (given, _) = self.model_config, self.inputs.of({"obs": observations})
        values, logits, chances, _ = compute_q_values(SimpleNamespace(config=config), model, given)
        atoms = torch.linspace(config["v_min"], config["v_max"], config["num_atoms"])
        atoms = atoms.to(values.device)
        return {"qf_preds": values, "qf_logits": logits, "qf_probs": chances, "atoms": atoms}

    def compute_q_values(self, batch: Any) -> Any:
        return self.ask(self.model.eval(), batch["obs"])

    def forward_target(self, batch: Any) -> Any:
        return self.ask(self.target_model, batch["obs"])

    def _forward_inference(self, batch: Any, **others: Any) -> Any:
        with torch.no_grad():
            return {"actions": self.compute_q_values(batch)["qf_preds"].argmax(1)}

    def _forward_exploration(self, batch: Any, t: int = 0, **others: Any) -> Any:
        with torch.no_grad():
            values = self.compute_q_values(batch)["qf_preds"]
        self.epsilon_schedule.update(t)
        explores = torch.rand_like(values[:, 0]) < self.epsilon_schedule.get_current_value()
        # Ray's own module would also try actions that are masked with the lowest float.
        at_random = (torch.rand_like(values) + (values > -3.4e38)).argmax(1)
        return {"actions": torch.where(explores, at_random, values.argmax(1))}

    def _forward_train(self, batch: Any, **others: Any) -> Any:
        target = self.ask(self.target_model, batch["new_obs"])
        output = {
            "qf_target_next_preds": target["qf_preds"],
            "qf_target_next_probs": target["qf_probs"],
        }
        if self.model_config["double_q"]:
            output["qf_next_preds"] = self.ask(self.model.train(), batch["new_obs"])["qf_preds"]
        return {**output, **self.ask(self.model.train(), batch["obs"])}


class Part:
    """Stands where SAC's module and learner expect an encoder or a head."""

    def __init__(self, call: Any, parameters: Any) -> None:
        self.call, self.owned = call, list(parameters)

    def __call__(self, value: Any) -> Any:
        return value if self.call is None else self.call(value)

    def parameters(self) -> Any:
        return iter(self.owned)


class CarriedSAC(Carrier, SACTorchRLModule, OwnLoss):
    def build_model(self) -> Any:
        config, model = self.model_config, self.inputs.model_config
        self.distribution = _get_dist_class(None, {**config, "model": model}, self.action_space)
        options = {
            key: {**model, **config[key]} for key in ("policy_model_config", "q_model_config")
        }
        return self.from_catalog(
            None, name="sac_model", default_model=SACTorchModel, twin_q=config["twin_q"], **options
        )

    def setup(self) -> None:
        Carrier.setup(self)
        self.twin_q, critics = self.model_config["twin_q"], self.model.q_variables()
        half = len(critics) // 2 if self.twin_q else len(critics)
        self.pi = self.qf = self.qf_twin = Part(None, [])
        self.pi_encoder = Part(self.actor, self.model.policy_variables())
        self.qf_encoder = Part(partial(self.critic, self.model, False), critics[:half])
        self.qf_twin_encoder = Part(partial(self.critic, self.model, True), critics[half:])

    def make_target_networks(self) -> None:
        Carrier.make_target_networks(self)
        self.target_qf = self.target_qf_twin = self.qf
        self.target_qf_encoder = Part(partial(self.critic, self.target_model, False), [])
        self.target_qf_twin_encoder = Part(partial(self.critic, self.target_model, True), [])

    def compute_self_supervised_loss(self, *, learner: Any, batch: Any, **others: Any) -> Any:
        """The learner keeps a loss for each optimizer: among its metrics, before Ray 2.43."""
        learner.compute_loss_for_module(batch=batch, **others)
        roles = ["policy", "qf", *["qf_twin"] * self.twin_q, "alpha"]
        keys = [(others["module_id"], f"{role}_loss") for role in roles]
        held = getattr(learner, "_temp_losses", None)
        losses = [held[key] if held else learner.metrics.peek(key) for key in keys]
        given, _ = self.inputs.of(batch)
        given.update({name: batch[name] for name in batch if name not in given})
        losses = self.model.custom_loss(losses, given)
        for key, loss in zip(keys, losses):
            if held:
                held[key] = loss
            else:
                learner.metrics.log_value(key, loss, window=1)
        return sum(losses)

    def features(self, model: Any, batch: Any) -> Any:
        given, _ = self.inputs.of({"obs": batch["obs"]})
        return model(given, [], None)[0]

    def actor(self, batch: Any) -> Any:
        logits, _ = self.model.get_action_model_outputs(self.features(self.model, batch))
        return {"encoder_out": logits}

    def critic(self, model: Any, twin: bool, batch: Any) -> Any:
        ask = model.get_twin_q_values if twin else model.get_q_values
        return ask(self.features(model, batch), None if model.discrete else batch["actions"])[0]

    def _forward_train_discrete(self, batch: Any) -> Any:
        """Ray takes the log of a masked action's probability, and multiplies it by that 0."""
        output = SACTorchRLModule._forward_train_discrete(self, batch)
        for ending in ("", "_next"):
            chances = output[f"action_probs{ending}"]
            output[f"action_log_probs{ending}"] = chances.clamp(min=1e-30).log()
        return output

    def _qf_forward_train_helper(
        self, batch: Any, encoder: Any, head: Any, squeeze: bool = True
    ) -> Any:
        return encoder(batch).squeeze(-1) if squeeze else encoder(batch)

    def _forward_inference(self, batch: Any, **others: Any) -> Any:
        self.model.eval()
        with torch.no_grad():
            return {"action_dist_inputs": self.actor(batch)["encoder_out"]}

    def _forward_exploration(self, batch: Any, **others: Any) -> Any:
        return self._forward_inference(batch)
