"""`packaging`'s Version, in which a checkpoint stores the number of its format.

Its pickled state is a dict up to packaging 25, slots in 26.0 and 26.1, and a tuple after that.
Few of these releases load each other's, but all of them load a call of the constructor.
"""

from __future__ import annotations

from typing import Any

from rlckpt.formats.graph import Call, Global, dig


def construct(node: Call) -> bool:
    """Store a Version as `Version("1.1")`."""
    if not node.path.endswith("packaging.version.Version"):
        return False
    if (text := _text(node.state)) is None:
        return False
    node.func, node.args = Global("packaging.version", "Version"), (text,)
    node.new, node.state = False, None
    return True


def _text(state: Any) -> str | None:
    if isinstance(fields := dig(state, "_version"), Call):
        epoch, release, dev, pre, post, local = (dig(fields.args, index) for index in range(6))
    else:
        names = ("_epoch", "_release", "_pre", "_post", "_dev", "_local")
        in_slots = isinstance(dig(state, 1), dict)
        epoch, release, pre, post, dev, local = (
            dig(state, 1, name) if in_slots else dig(state, index)
            for index, name in enumerate(names)
        )
    if not isinstance(release, tuple):
        return None
    suffixes = [f"{dig(part, 0)}{dig(part, 1)}" for part in (pre, post, dev) if part]
    text = f"{epoch}!" * bool(epoch) + ".".join([*map(str, release), *suffixes])
    return f"{text}+{'.'.join(map(str, local))}" if isinstance(local, tuple) else text
