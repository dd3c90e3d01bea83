"""Ray 2.44: learners get one `update` method. Nothing that a checkpoint stores has changed."""

from rlckpt.rules import Migration
from rlckpt.rules.source import Removed

MIGRATION = Migration()


SOURCE = [
    Removed(("Learner.update_from_iterator",), "see Learner.update"),
]
