"""Let a trained RLlib agent outlive the Ray release that saved it."""

import gc
from collections.abc import Callable
from functools import cache, wraps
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
GC_THRESHOLD = 200_000
"""A graph is many small objects that live to the end, so frequent collection only costs time."""


def __getattr__(name: str) -> Any:
    """Each command is imported when first used, so that none pays for the others."""
    if name not in __all__:
        raise AttributeError(f"module 'rlckpt' has no attribute {name!r}")
    return _collecting_seldom(getattr(import_module(f"rlckpt.commands.{name}"), name))


@cache
def _collecting_seldom(job: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(job)
    def call(*args: Any, **kwargs: Any) -> Any:
        usual = gc.get_threshold()[0]
        if not 0 < usual < GC_THRESHOLD:  # as in the command, or in a call that is under way
            return job(*args, **kwargs)
        gc.set_threshold(GC_THRESHOLD)
        try:
            return job(*args, **kwargs)
        finally:
            gc.set_threshold(usual)

    return call
