"""What each Ray release holds, as generated from its real wheel by `tools/facts`."""

from rlckpt.releases.algorithm import Algorithm, algorithm_name
from rlckpt.releases.release import Release, known, minors, resolve

__all__ = ["Algorithm", "Release", "algorithm_name", "known", "minors", "resolve"]
