"""Ray 2.49: the new API stack drops TensorFlow, DreamerV3 is rewritten, and IQL arrives."""

from rlckpt.agent.layouts import runners
from rlckpt.rules import AddFields, Migration, MoveClass, Refuse, Transform
from rlckpt.rules.source import FlipFlag

_FRAME_STACKING = "ray.rllib.connectors.common.frame_stacking"

MIGRATION = Migration(
    Refuse(
        "tensorflow-rl-module",
        "this agent uses TensorFlow on the new API stack",
        why="Ray 2.49 removed that, and rewrote DreamerV3 in torch with other layers",
        hint="migrate --to 2.48, the last release that runs it",
        when=lambda agent: agent.framework != "torch",
        covers=[
            "ray.rllib.algorithms.dreamerv3.*",
            "ray.rllib.core.*.tf.*",
            "ray.rllib.models.tf.tf_distributions.*",
            "env_runner_cls",
            "framework_str",
            "gc_frequency_train_steps",
        ],
    ).only(stack="new"),
    MoveClass(f"{_FRAME_STACKING}._FrameStacking", to=f"{_FRAME_STACKING}.FrameStacking"),
    Transform(
        "remote-connectors",
        lambda agent, step: runners.forget_broadcast(agent),
        does="drop the request to send connectors to remote runners",
        why="Algorithm.restore_from_path now does so unasked",
        harmless=True,
    ).only(stack="new", kind="algorithm"),
    AddFields(
        "WandbLoggerCallback", {"video_kwargs": {}, "image_kwargs": {}}, why="new options"
    ).only(kind="experiment"),
)


SOURCE = [
    FlipFlag(
        "enable_new_api_stack", to="old_api_stack", why="the examples' helper now refuses that flag"
    ),
]
