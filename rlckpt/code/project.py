"""A folder of source files, of which only those that matter are parsed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from rlckpt.code.file import SourceFile, UnreadableError

PYTHON = (".py", ".ipynb")
MOST_BYTES = 2_000_000
"""Of a `.py` file. A larger one is generated data, and would take minutes."""

_NOT_THE_USERS = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_FROM = re.compile(rb"from[ \t]+([\w.]+)[ \t]+import\b")
_IMPORT = re.compile(rb"import[ \t]*(\([^)]*|[\w., \t]+)")
_WORD = re.compile(rb"\w+")


def walk(top: Path, exclude: Iterable[str] = ()) -> Iterator[Path]:
    """Every file, but for those of hidden folders and of environments."""
    if not top.is_dir():
        yield top
    for folder, folders, files in os.walk(top):
        if _ENVIRONMENT_MARKS.intersection([*folders, *files]) and folder != str(top):
            folders.clear()
            continue
        here = Path(folder)
        wanted = {
            name
            for name in (*folders, *files)
            if not (name.startswith(".") or name in _NOT_THE_USERS)
            and not any(_matches(here.relative_to(top) / name, pattern) for pattern in exclude)
        }
        folders[:] = sorted(wanted.intersection(folders))
        yield from (here / name for name in sorted(wanted.intersection(files)))


def _matches(path: Path, pattern: str) -> bool:
    pattern = pattern.replace("\\", "/").rstrip("/")
    return fnmatch(path.name, pattern) or fnmatch(path.as_posix(), pattern)


class Project:
    def __init__(self, roots: Iterable[Path]) -> None:
        self.roots = [folder for root in roots for folder in (root, root / "src")]
        """Where imports are looked for, beside the importing file's own folders."""
        self.unreadable: dict[Path, UnreadableError] = {}
        self._files: dict[Path, SourceFile | None] = {}

    def read(self, path: Path) -> SourceFile | None:
        if path not in self._files:
            self._files[path] = None
            try:
                if path.suffix == ".py" and path.stat().st_size > MOST_BYTES:
                    raise UnreadableError(f"it is larger than {MOST_BYTES:,} bytes")
                self._files[path] = SourceFile(path, path.read_bytes())
            except OSError as error:
                self.unreadable[path] = UnreadableError(error.strerror or str(error))
            except UnreadableError as error:
                self.unreadable[path] = error
        return self._files[path]

    def using(self, package: str, paths: Iterable[Path], along: str) -> list[SourceFile]:
        """Those that import `package`, or import a file that does. The bytes alone decide.

        Those that use the package `along` count too, as far as imports tie them to these.
        """
        imported = {path: self._imported_words(path) for path in paths}
        found, others = _importers(package, imported), _importers(along, imported)
        tied = set(found)
        while tied:
            words = set[bytes]().union(*(imported[path] for path in tied))
            names = set(map(_name, tied & others))
            tied = {p for p in others - found if _name(p) in words or names & imported[p]}
            found |= tied
        return [file for path in imported if path in found and (file := self.read(path))]

    def _imported_words(self, path: Path) -> set[bytes]:
        try:
            raw = path.read_bytes() if path.is_file() else b""
        except OSError:
            self.read(path)  # Which notes why not.
            return set()
        return set(_WORD.findall(b" ".join([*_FROM.findall(raw), *_IMPORT.findall(raw)])))

    def locate(self, module: str, importer: Path | None = None, level: int = 0) -> Path | None:
        """The file of a module, or the folder of a package that has none."""
        above = list(importer.parents) if importer else []
        if level:
            folders = above[level - 1 : level]
        else:
            inside = [each for each in above if any(map(each.is_relative_to, self.roots))]
            packaged = [each.parent for each in above if (each / "__init__.py").is_file()]
            folders = [*above[:1], *inside, *self.roots, *packaged]
        stems = [folder.joinpath(*module.split(".")) for folder in dict.fromkeys(folders)]
        return next(filter(None, map(module_at, stems)), None)


def _importers(package: str, imported: dict[Path, set[bytes]]) -> set[Path]:
    found: set[Path] = set()
    names = {package.encode()}
    while new := {path for path in imported.keys() - found if names & imported[path]}:
        found |= new
        names = set(map(_name, new))
    return found


def _name(path: Path) -> bytes:
    return os.fsencode(path.parent.name if path.stem == "__init__" else path.stem)


def module_at(stem: Path) -> Path | None:
    files = (stem / "__init__.py", stem.parent / f"{stem.name}.py")
    return next(filter(Path.is_file, files), stem if stem.is_dir() else None)
