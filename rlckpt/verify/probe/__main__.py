"""Start the probe under Ray's interpreter: `python path/to/probe REPLY_FD SCRATCH`.

That interpreter has no rlckpt, and must not see the packages beside it. So this folder is loaded
as a package of its own, and taken off the path, where its modules would hide the user's.
"""

import importlib
import os
import sys
from types import ModuleType

if __name__ == "__main__":
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    package = sys.modules["rlckpt_probe"] = ModuleType("rlckpt_probe")
    package.__path__ = [folder]
    importlib.import_module("rlckpt_probe.server").serve(int(sys.argv[1]), sys.argv[2])
