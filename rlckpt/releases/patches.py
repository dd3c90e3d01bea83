"""Differences between nested dicts, in the manner of JSON Merge Patch.

That format deletes with `null`, which is a common default here, so a marker deletes instead.
"""

from __future__ import annotations

import json
from typing import Any

Tree = dict[str, Any]


def same(one: Any, other: Any) -> bool:
    """Equality that tells 1 from 1.0 and from True."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def difference(before: Tree, after: Tree, marker: str) -> Tree:
    patch: Tree = {key: marker for key in before if key not in after}
    for key, value in after.items():
        if type(value) is dict and type(before.get(key)) is dict:
            if inner := difference(before[key], value, marker):
                patch[key] = inner
        elif key not in before or not same(before[key], value):
            patch[key] = value
    return dict(sorted(patch.items()))


def patched(tree: Tree, patch: Tree, marker: str) -> Tree:
    """A new tree, which shares with `tree` whatever the patch leaves alone."""
    result = dict(tree)
    for key, value in patch.items():
        if value == marker:
            del result[key]
        elif type(value) is dict and type(tree.get(key)) is dict:
            result[key] = patched(tree[key], value, marker)
        else:
            result[key] = value
    return result
