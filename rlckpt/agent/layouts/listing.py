"""Which files make up a checkpoint, without reading any."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from rlckpt.agent.layouts import layout
from rlckpt.errors import RlckptError
from rlckpt.formats.blob import Blob
from rlckpt.store.links import is_cached, real
from rlckpt.store.names import is_unfinished
from rlckpt.store.storage import Location, Remote


@dataclass(frozen=True)
class Listing:
    kind: layout.Kind
    sources: dict[str, Blob]
    links: dict[str, str]
    own_folders: list[str]
    """The user's, which are kept even if they are empty."""


@dataclass
class _Found:
    without: tuple[str, ...]
    sources: dict[str, Blob] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)

    def scan(self, folder: Path, prefix: str) -> None:
        for entry in sorted(os.scandir(folder), key=attrgetter("name")):
            name = prefix + entry.name
            # Some Windows tools make archives whose paths unpack as names with backslashes.
            if "\\" in name and name.partition("\\")[0] in layout.COMPONENTS:
                name = "/".join(part for part in name.split("\\") if part.strip("."))
            if layout.is_harmless_litter(name) or is_unfinished(entry.name):
                continue
            if entry.is_symlink():
                self.links[prefix + entry.name] = os.readlink(entry)
            elif entry.is_file():
                self.sources[name] = Blob(folder / entry.name, 0, entry.stat().st_size)
            elif entry.is_dir() and name != ".git" and name + "/" not in self.without:
                self.scan(folder / entry.name, name + "/")
                self.folders.append(name)


def list_files(root: Location, without: tuple[str, ...]) -> Listing:
    found = _Found(without)
    sources, links = found.sources, found.links
    if isinstance(root, Path):
        found.scan(root, "")
    else:
        for name, file in root.files().items():
            if not (name.startswith(without) or layout.is_harmless_litter(name)):
                sources[name] = _remote(file)
    kind = layout.kind_of([name for name in (*sources, *links) if "/" not in name])
    if kind is None:
        raise RlckptError(f"{root} is not an RLlib checkpoint")
    if isinstance(root, Path) and links:
        _follow(root, layout.ray_files([*sources, *links], kind), found)
    if any(map(layout.SINGLE_FILE.fullmatch, sources)):
        _adopt_params(root, sources)
    own = [name for name in found.folders if name.partition("/")[0] not in layout.COMPONENTS]
    return Listing(kind, sources, links, [] if kind == "module" else own)


def _remote(file: Remote) -> Blob:
    if file.size is None:
        return Blob.of(file.read_bytes())
    return Blob(file, 0, file.size)


def _follow(root: Path, needed: list[str], found: _Found) -> None:
    """Read through the links that stand for files. Any other could copy a private file out."""
    targets = {name: real(root / name) for name in found.links}
    # As `cp -rs` lays a folder out: every file is a link into one other folder.
    is_farm = bool(needed) and all(name in targets for name in needed)
    farm = targets[needed[0]].parent if is_farm else None
    for name, target in targets.items():
        is_rays = name in needed or name.partition("/")[0] in layout.COMPONENTS
        is_content = is_cached(target) or (farm is not None and target.is_relative_to(farm))
        if (is_content or (is_rays and target.is_relative_to(root))) and os.path.isfile(target):
            del found.links[name]
            found.sources[name] = Blob.of(root / name)
        elif is_rays and not os.path.exists(target):
            raise RlckptError(
                f"{root / name} is a link to a file that is not there",
                hint="fetch it, as with git annex get or dvc pull, or copy the folder with cp -rL",
            )
        elif is_rays:
            raise RlckptError(
                f"{root / name} is a link, and not to a file of the checkpoint",
                hint=f"if you trust it, use a copy: cp -rL {shlex.quote(str(root))} NEW",
            )


def _adopt_params(root: Location, sources: dict[str, Blob]) -> None:
    """Tune keeps the config of a single-file checkpoint one folder up, with the trial."""
    for name in ("params.pkl", "params.json"):
        beside = root.parent / name
        if name in sources or not beside.is_file():
            continue
        if isinstance(beside, Remote):
            sources[name] = _remote(beside)
        elif not beside.is_symlink() or is_cached(real(beside)) or _is_farmed(beside, sources):
            sources[name] = Blob.of(beside)


def _is_farmed(link: Path, sources: dict[str, Blob]) -> bool:
    """Whether it leads to the trial that the state file is linked from."""
    state = next(filter(layout.SINGLE_FILE.fullmatch, sources))
    folder = real(Path(str(sources[state].origin))).parent
    return real(link).parent in (folder, folder.parent)
