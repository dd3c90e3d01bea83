"""What each Ray release holds, as generated from its real wheel by `rlckpt facts`."""

from rlckpt.releases.release import Release, known, minors, resolve

__all__ = ["Release", "known", "minors", "resolve"]
