"""`[tool.rlckpt]` in the nearest pyproject.toml."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, fields
from pathlib import Path

from rlckpt.errors import RlckptError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass
class Project:
    paths: list[str] = field(default_factory=list)
    """Given relative to the file."""
    to: str | None = None
    python: str | None = None
    exclude: list[str] = field(default_factory=list)
    accept: list[str] = field(default_factory=list)
    fail_on: str | None = None
    source: str | None = None
    """Given relative to the file."""


def read_project(folder: Path) -> Project:
    """The first file at or above `folder` that has the table decides."""
    for file in (each / "pyproject.toml" for each in (folder, *folder.parents)):
        try:
            table = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {}).get("rlckpt")
        except FileNotFoundError:
            continue
        except (ValueError, AttributeError) as error:
            raise RlckptError(f"cannot read {file}: {error}", hint="mend its TOML") from error
        if table is not None:
            return _project(file, table)
    return Project()


def _project(file: Path, table: object) -> Project:
    project = Project()
    names = {each.name.replace("_", "-"): each.name for each in fields(project)}
    for key, value in table.items() if isinstance(table, dict) else [("tool.rlckpt", None)]:
        if key not in names:
            raise RlckptError(
                f"{file}: [tool.rlckpt] has no setting {key}", hint=f"it takes {', '.join(names)}"
            )
        is_list = isinstance(getattr(project, names[key]), list)
        items = value if is_list and isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            # As a number, 2.40 would be read as 2.4.
            raise RlckptError(
                f"{file}: {key} must be text", hint=f'put it in quotes: {key} = "..."'
            )
        setattr(project, names[key], items if is_list else value)
    project.paths = [_beside(file, path) for path in project.paths]
    project.source = project.source and _beside(file, project.source)
    return project


def _beside(file: Path, path: str) -> str:
    return path if "://" in path else str(file.parent / Path(path.replace("\\", "/")).expanduser())
