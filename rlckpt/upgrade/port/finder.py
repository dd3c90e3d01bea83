"""Where in the user's project the code is that a checkpoint names. Nothing here parses."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from rlckpt.code.project import module_at, walk
from rlckpt.errors import RlckptError


class Finder:
    def __init__(self, source: Path | None) -> None:
        """With no source it looks in the current folder, and no deeper than an import would."""
        if source and not source.is_dir():
            raise RlckptError(f"--source {source} is no folder", hint="name your project's folder")
        self.is_given, self.root = source is not None, (source or Path.cwd()).resolve()

    @cached_property
    def _files(self) -> dict[Path, bytes]:
        found = walk(self.root) if self.is_given else sorted(self.root.glob("*.py"))
        return {
            path: path.read_bytes() for path in found if path.suffix == ".py" and path.is_file()
        }

    def module(self, dotted: str) -> Path | None:
        """The file of the longest module that `dotted` begins with."""
        parts = dotted.split(".")
        if not all(map(str.isidentifier, parts)):
            return None
        for length in range(len(parts), 0, -1):
            stems = (top.joinpath(*parts[:length]) for top in (self.root, self.root / "src"))
            found = [path for path in map(module_at, stems) if path and path.is_file()]
            if self.is_given and not found:
                name = ".".join(parts[:length])
                found = [path for path in self._files if module_name(path) == name]
            if found:
                return found[0]
        return None

    def defining(self, name: str) -> list[Path]:
        pattern = re.compile(rb"^[ \t]*(class|def)[ \t]+%b\b" % re.escape(name.encode()), re.M)
        return [path for path, raw in self._files.items() if pattern.search(raw)]

    def registering(self, name: str) -> list[Path]:
        """The files that register an environment or a model under that name."""
        quoted = re.escape(name.encode(errors="replace"))
        pattern = re.compile(rb"register\w*\(\s*(\w+\s*=\s*)?['\"]%b['\"]" % quoted)
        return [path for path, raw in self._files.items() if pattern.search(raw)]

    def quoting(self, name: str) -> list[Path]:
        """The files that register something, and hold that name in quotes."""
        pattern = re.compile(rb"['\"]%b['\"]" % re.escape(name.encode(errors="replace")))
        return [p for p, raw in self._files.items() if b"register" in raw and pattern.search(raw)]

    def import_folders(self, names: Iterable[str]) -> list[Path]:
        """What has to be on Python's path for those dotted names to import."""
        files = filter(None, map(self.module, names))
        return list(dict.fromkeys(map(import_folder, files)))


def module_name(file: Path) -> str:
    parts = file.relative_to(import_folder(file)).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def import_folder(file: Path) -> Path:
    return next((each for each in file.parents if not (each / "__init__.py").exists()), file.parent)
