"""Ray 2.59: RLlib's code is that of 2.58."""

from rlckpt.rules import Migration

MIGRATION = Migration()
