"""Ray 2.36: SAC has three learning rates, and a module sets its own sequence length."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.formats.values import fresh, same
from rlckpt.rules import (
    DEPRECATED,
    AddKeys,
    ConvertKey,
    KeepDefault,
    Migration,
    Step,
    Transform,
    loss,
)
from rlckpt.rules.source import Removed, RenameArgument, RenameMember, UnsetSetting

from .transforms.batches import PER_LEARNER, TOTAL, keep_total_batch
from .transforms.loading_faults import LEARNER_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE
from .transforms.rl_modules import is_stock, uses

RATES = ("actor_lr", "critic_lr", "alpha_lr")
# Ray turns doubles into floats on their way to the module.
_FLOATS = ("<f4", "<f8")
_WOULD_REPLACE = "it would now replace train_batch_size"
_DEFAULT_ENCODER = re.compile(r"encoder\..*\.(mlp|cnn)\.")


def split_learning_rate(agent: Agent, step: Step) -> None:
    for config in agent.holding("lr"):
        rate, config["lr"] = config["lr"], None
        config.update({name: fresh(rate) for name in RATES})


def move_sequence_length(agent: Agent, step: Step) -> None:
    if agent.config and (uses(agent, "use_lstm") or not is_stock(agent)):
        for model in agent.model_configs:
            model["max_seq_len"] = agent.config["model.max_seq_len"]


def require_floats(agent: Agent, step: Step) -> Iterator[Finding]:
    for module in agent.policies:
        space = module.observation_space
        low = space.array("low") if space and space.kind == "Box" else None
        if low and low.dtype not in _FLOATS and any(map(_DEFAULT_ENCODER.search, module.weights)):
            yield loss(
                f"{module.id} fails on its observations until they come as float32",
                module.file,
                hint="have the environment return the same numbers as float32, and declare them "
                "so; or migrate --to 2.35",
            )


MIGRATION = Migration(
    Transform(
        "observation-dtype",
        require_floats,
        does="point out observations that are not floats",
        why="Ray's encoders no longer convert their input",
    ).only(stack="new"),
    Transform(
        "lr",
        split_learning_rate,
        does="move lr to actor_lr, critic_lr and alpha_lr",
        why="SAC's learner now rejects lr",
    ).only("SAC", stack="new"),
    AddKeys(*RATES, "deterministic_backup", why="only the new API stack reads them"),
    KeepDefault("lr", PER_LEARNER, why="the agent trained with it").only(stack="new"),
    Transform(
        PER_LEARNER,
        keep_total_batch,
        does="unset train_batch_size_per_learner where it had no effect",
        why=_WOULD_REPLACE,
    ).only("DQN", "SAC", stack="new"),
    Transform(
        "max_seq_len",
        move_sequence_length,
        does="copy model.max_seq_len into the model config",
        why="training cut sequences by model.max_seq_len, and now does by the module's own",
    ).only(stack="new"),
    ConvertKey(
        "disable_env_checking",
        lambda old: False if same(old, DEPRECATED) else old,
        why="it is a setting again, and its stub would read as true",
    ),
    AddKeys(
        "disable_env_checking",
        "torch_ddp_kwargs",
        "torch_skip_nan_gradients",
        "_torch_grad_scaler_class",
        "_torch_lr_scheduler_classes",
        "input_read_sample_batches",
        "input_filesystem",
        "input_filesystem_kwargs",
        why="their defaults do what Ray did before",
    ),
    LEARNER_SKIPPED,
    RECURRENT_HYBRID_UNTRAINABLE,
)


SOURCE = [
    UnsetSetting(
        PER_LEARNER, over=TOTAL, why=_WOULD_REPLACE, algorithms=("DQN", "SAC"), stacks=("new",)
    ),
    RenameArgument("ConnectorV2.__call__", "data", to="batch", lingers=True),
    RenameMember(
        "ConnectorV2.recompute_observation_space_from_input_spaces",
        to="recompute_output_observation_space",
    ),
    RenameMember(
        "ConnectorV2.recompute_action_space_from_input_spaces", to="recompute_output_action_space"
    ),
    RenameMember("Learner.compute_loss", to="compute_losses"),
    Removed(("Learner.update_from_*(*)",), "see Learner.update"),
]
