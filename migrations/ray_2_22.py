"""Ray 2.22: checkpoints stay as they were."""

from rlckpt.rules import Migration

from .transforms.loading_faults import (
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)

MIGRATION = Migration(
    ENV_RUNNERS_SKIPPED,
    OLD_STACK_BC_UNLOADABLE,
    RECURRENT_HYBRID_UNTRAINABLE,
)
