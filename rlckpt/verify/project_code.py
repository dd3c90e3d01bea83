"""Where the child finds the user's code: as it is now, or as it was for the original."""

from __future__ import annotations

import io
import os
import subprocess
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rlckpt.errors import RlckptError
from rlckpt.verify.registrations import Registration


@dataclass(frozen=True)
class ProjectCode:
    """All paths are absolute, for a child that runs in another folder."""

    root: Path
    imports: tuple[str, ...]
    source_path: tuple[str, ...]
    """Searched before the interpreter's packages, among which the project may be installed."""
    search_path: tuple[str, ...]
    """Searched after them."""
    registrations: tuple[Registration, ...] = ()

    @classmethod
    def here(cls, source: str | os.PathLike[str] | None, imports: Iterable[str]) -> ProjectCode:
        root = Path(source or ".").expanduser().resolve()
        if not root.is_dir():
            raise RlckptError(f"--source {source} is no folder", hint="give your project's folder")
        entries = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        return cls(
            root,
            tuple(map(absolute, imports)),
            _import_roots(root) if source else (),
            tuple(map(os.path.realpath, entries)),
        )

    @property
    def for_the_probe(self) -> dict[str, tuple[object, ...]]:
        return {
            "imports": self.imports,
            "source_path": self.source_path,
            "search_path": self.search_path,
            "registrations": self.registrations,
        }

    def as_in(self, earlier: Path) -> ProjectCode:
        """The same project in another folder. A file to import that it lacks stays as it is."""

        def moved(path: str) -> Path:
            inside = Path(path).is_relative_to(self.root)
            return earlier / Path(path).relative_to(self.root) if inside else Path(path)

        imports = (str(moved(name)) if moved(name).is_file() else name for name in self.imports)
        search_path = (str(moved(entry)) for entry in self.search_path)
        return ProjectCode(earlier, tuple(imports), _import_roots(earlier), tuple(search_path))

    def require(self, earlier: str) -> None:
        """Refuse what is neither a folder nor a git revision of the project."""
        if not Path(earlier).expanduser().is_dir():
            self._git(earlier, "rev-parse", "--verify", "--end-of-options", f"{earlier}^{{tree}}")

    def check_out(self, revision: str, folder: Path) -> None:
        """Write the project as git has it at `revision`. The work tree stays as it is."""
        archive = self._git(revision, "archive", "--format=tar", "--end-of-options", revision)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="tar")

    def _git(self, revision: str, *arguments: str) -> bytes:
        try:
            done = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True)
        except FileNotFoundError as error:
            raise RlckptError(
                f"--against-source {revision} is no folder, and git is not installed",
                hint="give a folder with the code that trained the original",
            ) from error
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise RlckptError(
                f"--against-source {revision} is no folder, and no git revision of {self.root} "
                f"({said})",
                hint="give the folder, commit or tag with the code that trained the original",
            )
        return done.stdout


def absolute(name: str) -> str:
    """`module` or `file.py`, with any `:function`."""
    name = os.path.expanduser(name)
    module = name if name.endswith(".py") else name.rpartition(":")[0]
    if not module.endswith(".py"):
        return name
    if not os.path.isfile(module):
        raise RlckptError(f"{module} does not exist", hint="give a source file, or a module's name")
    # The file may be a link, whose own name is the module's.
    return os.path.join(os.path.realpath(os.path.dirname(name)), os.path.basename(name))


def _import_roots(root: Path) -> tuple[str, ...]:
    return str(root), str(root / "src")
