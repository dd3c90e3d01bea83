"""numpy's arrays and dtypes, whose pickled names differ between numpy 1 and 2."""

from __future__ import annotations

from packaging.version import Version

from rlckpt.formats.graph import Call, Global, dig

_CORE_PACKAGES = {1: "numpy.core", 2: "numpy._core"}
_NAMES_IN_NUMPY_1 = {"numpy.bool": "numpy.bool_", "numpy.rec.recarray": "numpy.recarray"}
_FIRST_WITH_AXIS_ORDER = Version("2.3")
_FLAGS = 7  # where a dtype's state holds them


def rename(node: Global, numpy: Version) -> bool:
    """Call a numpy name what `numpy` calls it."""
    if not node.module.startswith("numpy"):
        return False
    before = node.path
    package = ".".join(node.module.split(".")[:2])
    if package in _CORE_PACKAGES.values():
        node.module = _CORE_PACKAGES[min(numpy.major, 2)] + node.module.removeprefix(package)
    elif numpy.major == 1 and before in _NAMES_IN_NUMPY_1:
        node.module, _, node.name = _NAMES_IN_NUMPY_1[before].rpartition(".")
    return node.path != before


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


def needs_numpy_2(node: Global) -> bool:
    """Whether this makes a `StringDType`, for which numpy 1 has nothing."""
    return node.name == "_convert_to_stringdtype_kwargs"
