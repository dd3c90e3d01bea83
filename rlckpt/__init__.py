"""Let a trained RLlib agent outlive the Ray release that saved it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlckpt.errors import RlckptError

if TYPE_CHECKING:
    from rlckpt.commands.check import check
    from rlckpt.commands.diff import diff
    from rlckpt.commands.export import export
    from rlckpt.commands.inspect import inspect
    from rlckpt.commands.inspect_trials import inspect_trials
    from rlckpt.commands.migrate import migrate
    from rlckpt.commands.migrate_tree import migrate_tree
    from rlckpt.commands.pick import pick
    from rlckpt.commands.port import port
    from rlckpt.commands.verify import verify

__version__ = "0.1.0"
__all__ = [
    "RlckptError",
    "check",
    "diff",
    "export",
    "inspect",
    "inspect_trials",
    "migrate",
    "migrate_tree",
    "pick",
    "port",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Each command is imported when first used, so that none pays for the others."""
    if name not in __all__:
        raise AttributeError(f"module 'rlckpt' has no attribute {name!r}")
    return getattr(import_module(f"rlckpt.commands.{name}"), name)
