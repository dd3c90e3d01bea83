"""Ray environments, and the probe that runs inside one."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _AlsoTheCommand(ModuleType):
    """Once this package is imported, `rlckpt.verify` names it, and no longer the function."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return import_module("rlckpt.commands.verify").verify(*args, **kwargs)


sys.modules[__name__].__class__ = _AlsoTheCommand
