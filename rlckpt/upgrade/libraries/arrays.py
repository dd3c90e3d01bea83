"""numpy's arrays and dtypes, whose pickled names differ between numpy 1 and 2."""

from __future__ import annotations

from packaging.version import Version

from rlckpt.formats.graph import Call, Global, dig

_CORE_PACKAGES = {1: "numpy.core", 2: "numpy._core"}
_NAMES_IN_NUMPY_1 = {"numpy.bool": "numpy.bool_", "numpy.rec.recarray": "numpy.recarray"}
_FIRST_WITH_AXIS_ORDER = Version("2.3")
STRING_DTYPE = "_convert_to_stringdtype_kwargs"
"""Makes a `StringDType`, for which numpy 1 has nothing."""
_FLAGS = 7  # where a dtype's state holds them


def renamed(name: Global, major: int) -> Global | None:
    """What that major release of numpy calls it, if that is something else."""
    other = _CORE_PACKAGES[1 if major == 2 else 2]
    if name.module.startswith(other):
        return Global(_CORE_PACKAGES[major] + name.module.removeprefix(other), name.name)
    return (
        Global.of(_NAMES_IN_NUMPY_1[name.path])
        if major == 1 and name.path in _NAMES_IN_NUMPY_1
        else None
    )


def transpose_explicitly(node: Call, numpy: Version) -> bool:
    """Spell out the permuted axes that only a newer `_frombuffer` takes as an argument."""
    if not node.path.endswith("._frombuffer") or numpy >= _FIRST_WITH_AXIS_ORDER:
        return False
    if dig(node.args, 3) != "K" or dig(node.args, 4) is None:
        return False
    as_stored = Call(node.func, (*node.args[:3], "C"))
    node.func, node.args = Global("numpy", "transpose"), (as_stored, node.args[4])
    return True


def sign_flags(node: Call, numpy: Version) -> bool:
    """numpy 1 keeps a dtype's flags in a signed byte, which an aligned record overflows."""
    if node.path != "numpy.dtype" or numpy.major > 1:
        return False
    flags = dig(node.state, _FLAGS)
    if type(flags) is not int or flags < 128:
        return False
    node.state = (*node.state[:_FLAGS], flags - 256, *node.state[_FLAGS + 1 :])
    return True
