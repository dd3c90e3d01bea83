"""Ray 2.36: SAC has three learning rates, and a module sets its own sequence length."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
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
    change,
    holders,
    loss,
)

from ._batches import PER_LEARNER, keep_total_batch
from ._loading_faults import LEARNER_SKIPPED, RECURRENT_HYBRID_UNTRAINABLE
from ._rl_modules import is_stock, model_configs, uses

RATES = ("actor_lr", "critic_lr", "alpha_lr")
# Ray turns doubles into floats on their way to the module.
_FLOATS = ("<f4", "<f8")
_DEFAULT_ENCODER = re.compile(r"encoder\..*\.(mlp|cnn)\.")


def split_learning_rate(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for config in holders(checkpoint, "lr"):
        rate, config["lr"] = config["lr"], None
        config.update({name: fresh(rate) for name in RATES})
        yield change("move lr to actor_lr, critic_lr and alpha_lr", config.file, old=rate, new=None)


def move_sequence_length(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if not checkpoint.config or (is_stock(checkpoint) and not uses(checkpoint, "use_lstm")):
        return
    length = checkpoint.config["model.max_seq_len"]
    for file, model in model_configs(checkpoint):
        if not same(old := model.get("max_seq_len"), length):
            model["max_seq_len"] = length
            yield change("copy model.max_seq_len into the model config", file, old=old, new=length)


def require_floats(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for module in agent.policies(checkpoint):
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
        "observation-dtype", require_floats, why="Ray's encoders no longer convert their input"
    ).only(stack="new"),
    Transform("lr", split_learning_rate, why="SAC's learner now rejects lr").only(
        "SAC", stack="new"
    ),
    AddKeys(*RATES, "deterministic_backup", why="only the new API stack reads them"),
    KeepDefault("lr", PER_LEARNER, why="the agent trained with it").only(stack="new"),
    Transform(PER_LEARNER, keep_total_batch, why="it would now replace train_batch_size").only(
        "DQN", "SAC", stack="new"
    ),
    Transform(
        "max_seq_len",
        move_sequence_length,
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
