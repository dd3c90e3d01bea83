"""Which files make up a checkpoint, without reading any or leaving its folder."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from rlckpt.agent.layouts import layout
from rlckpt.errors import RlckptError
from rlckpt.formats.blob import Blob
from rlckpt.store.storage import Location, Remote


@dataclass(frozen=True)
class Listing:
    kind: layout.Kind
    sources: dict[str, Blob]
    links: dict[str, str]
    own_folders: list[str]
    """The user's, which are kept even if they are empty."""


def list_files(root: Location, without: tuple[str, ...]) -> Listing:
    sources: dict[str, Blob] = {}
    links: dict[str, str] = {}
    folders: list[str] = []
    if isinstance(root, Remote):
        listed = root.files().items()
        sources = {name: _remote(file) for name, file in listed if not name.startswith(without)}
    else:
        _scan(root, "", without, sources, links, folders)
    kind = layout.kind_of([*sources, *links])
    if kind is None:
        raise RlckptError(f"{root} is not an RLlib checkpoint")
    if isinstance(root, Path):
        _follow(root, layout.ray_files([*sources, *links], kind), sources, links)
    if any(map(layout.SINGLE_FILE.fullmatch, sources)):
        _adopt_params(root, sources)
    own = [name for name in folders if name.partition("/")[0] not in layout.COMPONENTS]
    return Listing(kind, sources, links, [] if kind == "module" else own)


def _remote(file: Remote) -> Blob:
    if file.size is None:
        return Blob.of(file.read_bytes())
    return Blob(file, 0, file.size)


def _scan(
    folder: str | Path,
    prefix: str,
    without: tuple[str, ...],
    sources: dict[str, Blob],
    links: dict[str, str],
    folders: list[str],
) -> None:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        name = prefix + entry.name
        # Some Windows tools make archives whose paths unpack as names with backslashes.
        if name.partition("\\")[0] in layout.COMPONENTS:
            name = "/".join(part for part in name.split("\\") if part.strip("."))
        if entry.is_symlink():
            links[prefix + entry.name] = os.readlink(entry)
        elif entry.is_file():
            sources[name] = Blob(Path(entry), 0, entry.stat().st_size)
        elif entry.is_dir() and name != ".git" and name + "/" not in without:
            _scan(entry.path, name + "/", without, sources, links, folders)
            folders.append(name)


def _follow(root: Path, needed: list[str], sources: dict[str, Blob], links: dict[str, str]) -> None:
    """A link in the place of Ray's state is read if it leads to a file in the checkpoint."""
    for name in list(links):
        if name in needed or name.partition("/")[0] in layout.COMPONENTS:
            target = Path(os.path.realpath(root / name))
            if not (target.is_relative_to(root) and target.is_file()):
                raise RlckptError(
                    f"{root / name} is a link, and not to a file of the checkpoint",
                    hint=f"if you trust it, use a copy: cp -rL {shlex.quote(str(root))} NEW",
                )
            del links[name]
            sources[name] = Blob.of(target)


def _adopt_params(root: Location, sources: dict[str, Blob]) -> None:
    """Tune keeps the config of a single-file checkpoint one folder up, with the trial."""
    for name in ("params.pkl", "params.json"):
        beside = root.parent / name
        if name not in sources and beside.is_file() and not beside.is_symlink():
            sources[name] = _remote(beside) if isinstance(beside, Remote) else Blob.of(beside)
