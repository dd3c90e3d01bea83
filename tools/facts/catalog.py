"""All facts in memory, to take in a release and be written back to data/."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from packaging.version import Version

from rlckpt.releases import store
from rlckpt.releases.algorithm import algorithm_name
from rlckpt.releases.patches import Tree, difference
from tools.facts.sources import Name, Package


@dataclass
class _Facts:
    entry: Tree
    configs: dict[str, Tree]
    names: set[Name]
    classes: set[Name]
    interface: set[tuple[str, str, str]]


@dataclass
class Catalog:
    releases: dict[Version, _Facts] = field(default_factory=dict)

    @classmethod
    def shipped(cls) -> Catalog:
        def listed(table: str, version: Version) -> set[Name]:
            modules = store.read(table)
            return {(path, name) for path in modules for name in store.names(table, path, version)}

        catalog = cls()
        for text, entry in store.read("releases").items():
            version = Version(text)
            catalog.releases[version] = _Facts(
                entry,
                {name: store.config(name, text) for name in (store.BASE, *entry["algorithms"])},
                listed("names", version) | listed("members", version),
                listed("classes", version),
                {
                    (path, *described)
                    for path in store.read("interface")
                    for described in store.interface(path, version).items()
                },
            )
        return catalog

    def add(self, version: Version, entry: Tree, probed: Tree, package: Package) -> None:
        """Take in what the probe found, and the names in `package`."""
        configs = {
            algorithm_name(name): {key: facts[key] for key in facts if key != "errors"}
            for name, facts in probed["algorithms"].items()
            if facts["stacks"]
        }
        # A name that it merely imports counts if some other release declared it there.
        others = (facts.names for other, facts in self.releases.items() if other != version)
        candidates = set(package.declared()).union(*others)
        self.releases[version] = _Facts(
            {**entry, "algorithms": sorted(configs)},
            {store.BASE: probed["base"], **configs},
            {name for name in candidates if package.offers(*name)},
            package.classes(),
            package.interface(),
        )

    def write(self, folder: Path) -> None:
        ordered = {str(version): self.releases[version] for version in sorted(self.releases)}
        entries = {version: facts.entry for version, facts in ordered.items()}
        _write(folder / "releases.json", entries, depth=1)
        configs = {
            folder / f"config.{name}.json": name
            for facts in ordered.values()
            for name in facts.configs
        }
        for file, name in configs.items():
            _write(file, _timeline(name, ordered), depth=3)
        for file in set(folder.glob("config.*.json")) - configs.keys():
            file.unlink()
        names = {version: facts.names for version, facts in ordered.items()}
        listed = set[Name]().union(*names.values())
        members = {name for name in listed if "." in name[1]}
        classes = {version: facts.classes for version, facts in ordered.items()}
        _write(folder / "names.json", _table(listed - members, names), depth=2)
        _write(folder / "members.json", _table(members, names), depth=2)
        _write(folder / "classes.json", _table(set().union(*classes.values()), classes), depth=2)
        interfaces = {version: facts.interface for version, facts in ordered.items()}
        _write(folder / "interface.json", interface_table(interfaces), depth=2)


def _timeline(name: str, releases: dict[str, _Facts]) -> Tree:
    timeline, before = {}, Tree()
    for version, facts in releases.items():
        if (state := facts.configs.get(name)) is None:
            continue
        if name != store.BASE:
            state = difference(facts.configs[store.BASE], state, store.ABSENT)
        if change := difference(before, state, store.GONE):
            timeline[version] = change
        before = state
    return timeline


def _table(names: Iterable[Name], present: dict[str, set[Name]]) -> Tree:
    table: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(names):
        table[name[0]][_spans(name, present)].append(name[1])
    return {
        module: {spans: " ".join(group) for spans, group in groups.items()}
        for module, groups in table.items()
    }


def interface_table(present: dict[str, set[tuple[str, str, str]]]) -> Tree:
    table: dict[str, dict[str, Tree]] = defaultdict(lambda: defaultdict(dict))
    for entry in sorted(set().union(*present.values())):
        module, name, text = entry
        table[module][_spans(entry, present)][name] = text
    return table


def _spans(entry: object, present: Mapping[str, Container[object]]) -> str:
    runs = groupby(present, key=lambda version: entry in present[version])
    starts = [(next(run), is_present) for is_present, run in runs]
    ends = [start for start, _ in starts[1:]] + [""]
    return " ".join(f"{start}..{end}" for (start, on), end in zip(starts, ends, strict=True) if on)


def _write(file: Path, value: Tree, depth: int) -> None:
    staged = file.with_suffix(".tmp")
    staged.write_text(_layout(value, depth) + "\n", encoding="utf-8")
    staged.replace(file)


def _layout(value: Any, depth: int, indent: str = "") -> str:
    """JSON with a line for each entry down to `depth`, so that a diff is easy to review."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value)
    inner = indent + " "
    lines = (f"{inner}{json.dumps(key)}: {_layout(value[key], depth - 1, inner)}" for key in value)
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
