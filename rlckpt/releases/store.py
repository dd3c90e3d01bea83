"""The files in data/.

- `releases.json`: each release's date, Pythons, libraries and algorithms.
- `config.NAME.json`: what each release changed in a config. `config.base.json` is AlgorithmConfig,
  and an algorithm's file follows only how it departs from that.
- `classes.json`, `names.json`, `members.json`: by module, the releases in which a name is a class
  defined there, can be imported from there, or can be reached as `Class.member`.
- `interface.json`: by module, what scripts may use, with signatures. See `interface.py`.
"""

from __future__ import annotations

import json
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from packaging.version import Version

from rlckpt.releases.patches import Tree, patched

DATA = Path(__file__).with_name("data")
BASE = "base"
GONE = "$gone"  # Since the release before.
ABSENT = "$absent"  # Though the base config has it.


@cache
def read(name: str) -> Any:
    return json.loads((DATA / f"{name}.json").read_bytes())


@cache
def _history(name: str) -> dict[str, Tree]:
    changes, state = read(f"config.{name}"), Tree()
    history = {}
    for version in read("releases"):
        if version in changes:
            state = patched(state, changes[version], GONE)
        history[version] = state
    return history


def forget() -> None:
    """Read the files afresh from now on."""
    read.cache_clear()
    _history.cache_clear()
    names.cache_clear()
    interface.cache_clear()


def config(name: str, version: str) -> Tree:
    """The facts of one algorithm, or of the base config, in one release. Not to be edited."""
    base = _history(BASE)[version]
    return base if name == BASE else patched(base, _history(name)[version], ABSENT)


@cache
def _within(version: Version, spans: str) -> bool:
    """`2.0.0..2.5.0 2.9.0..` is 2.0.0 up to but without 2.5.0, and all from 2.9.0 on."""
    bounds = (span.split("..") for span in spans.split())
    return any(
        Version(start) <= version and (not end or version < Version(end)) for start, end in bounds
    )


@lru_cache(maxsize=1024)
def names(table: str, module: str, version: Version) -> set[str]:
    """The names that a table lists for a module in one release. Not to be edited."""
    return {
        name
        for spans, listed in read(table).get(module, {}).items()
        if _within(version, spans)
        for name in listed.split()
    }


@lru_cache(maxsize=16384)
def interface(module: str, version: Version) -> dict[str, str]:
    """A description of each name that a module has in one release. Not to be edited."""
    return {
        name: text
        for spans, described in read("interface").get(module, {}).items()
        if _within(version, spans)
        for name, text in described.items()
    }
