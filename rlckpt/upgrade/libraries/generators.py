"""numpy's random generators, which every space holds once it has been sampled or seeded.

Up to numpy 1.23 one is pickled as its algorithm's name and a dict of state. 1.24 added a second
argument, and 2.0 nests a bit generator object. Every numpy loads the first form.
"""

from __future__ import annotations

from packaging.version import Version

from rlckpt.formats.graph import Call, Global, attributes, dig

_MODULE = "numpy.random._pickle"
MAKERS = ("__generator_ctor", "__randomstate_ctor", "__bit_generator_ctor")
_GENERATOR, _RANDOM_STATE, _BIT_GENERATOR = (f"{_MODULE}.{name}" for name in MAKERS)
_GYM_GENERATOR = "gym.utils.seeding.RandomNumberGenerator._generator_ctor"


def simplify(node: Call, numpy: Version) -> bool:
    """Put a generator that `numpy` cannot load into the first form, at the same draw."""
    if node.path not in (_GENERATOR, _RANDOM_STATE, _BIT_GENERATOR):
        return False
    kind = dig(node.args, 0)
    if isinstance(kind, str):
        if numpy >= Version("1.24") or len(node.args) == 1:
            return False
    elif numpy.major > 1:
        return False
    state = kind.state if node.state is None and isinstance(kind, Call) else node.state
    if isinstance(state, tuple):
        state = dig(state, 0)  # the other item, a seed sequence, serves only to spawn children
    if not isinstance(name := dig(state, "bit_generator"), str):
        return False
    node.args, node.state = (name,), state
    return True


def leave_gym(node: Call) -> bool:
    """Replace gym's kinds of generator by numpy's `Generator`, which gymnasium samples with."""
    if node.path == _GYM_GENERATOR:
        node.func, node.args = Global.of(_GENERATOR), node.args[:1]
        return True
    space = attributes(node)
    if "dtype" not in space:
        return False
    for key in ("_np_random", "np_random"):
        old = space.get(key)
        if isinstance(old, Call) and old.path == _RANDOM_STATE:
            name = dig(old.state, "bit_generator")
            node.state = space | {key: Call(Global.of(_GENERATOR), (name,), state=old.state)}
            return True
    return False
