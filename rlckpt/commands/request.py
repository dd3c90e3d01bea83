"""The arguments that `migrate` and `migrate_tree` share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from rlckpt.agent.layouts.locate import Folder, settled_survey, survey
from rlckpt.errors import RlckptError
from rlckpt.store.archives import is_archive
from rlckpt.store.storage import Location, PathLike, location
from rlckpt.store.walk import is_excluded
from rlckpt.upgrade.edits import Edits
from rlckpt.upgrade.plan import Options
from rlckpt.upgrade.port.binding import UsersProject

if TYPE_CHECKING:
    from rlckpt.verify.verifier import Trust, Verifier

_Fields = ParamSpec("_Fields")
_Asked = TypeVar("_Asked")
_Report = TypeVar("_Report")


@dataclass(frozen=True)
class Request:
    path: PathLike = "."
    _: KW_ONLY
    to: str | None = None
    output: PathLike | None = None
    python: str | None = None
    from_release: str | None = None
    settings: Mapping[str, Any] | None = None
    cpu: bool = False
    replace: Mapping[str, str] | None = None
    accept: Collection[str] = ()
    stack: str | None = None
    modules: Mapping[str, str] | None = None
    """Your RLModules, as `module:Class` by policy. An empty id stands for every other policy."""
    module_map: str | Path | None = None
    keep_policies: Sequence[str] = ()
    drop_policies: Sequence[str] = ()
    rename_policies: Mapping[str, str] | None = None
    add_policies: Mapping[str, PathLike] | None = None
    strip: Sequence[str] = ()
    algorithm: str | None = None
    exclude: Collection[str] = ()
    in_place: bool = False
    dry_run: bool = False
    verify: bool = False
    source: str | Path | None = None
    against_source: str | Path | None = None
    against_python: str | None = None
    imports: Iterable[str] = ()
    trust: Trust = False
    progress: Callable[[str], None] = lambda message: None

    def __post_init__(self) -> None:
        if self.in_place and self.output is not None:
            raise RlckptError("--in-place and --output contradict each other", "give one of them")
        if self.dry_run and self.verify:
            raise RlckptError("--dry-run writes nothing for --verify to load", "give one of them")
        if self.modules and self.stack != "new":
            raise RlckptError("--module is for a conversion", "add --stack new")
        if self.module_map and not self.modules:
            raise RlckptError(
                "--module-map says how to fill a --module", "add --module module:Class"
            )
        if (self.against_source or self.against_python) and not (self.verify or self.modules):
            raise RlckptError("only --verify runs the original", "add --verify")
        if self.against_source:  # Now, and not after the migration has been written.
            from rlckpt.verify.project_code import ProjectCode

            ProjectCode.here(self.source, ()).require(str(self.against_source))

    @property
    def options(self) -> Options:
        """The part that the plan depends on."""
        changes = (self.settings or {}, self.cpu, self.replace or {}, self.accept, self.stack)
        project = UsersProject(self.source)
        return Options(
            self.to, self.python, self.from_release, *changes, edits=self.edits, project=project
        )

    @property
    def edits(self) -> Edits:
        return Edits(
            _listed(self.keep_policies),
            _listed(self.drop_policies),
            self.rename_policies or {},
            {name: str(given) for name, given in (self.add_policies or {}).items()},
            _listed(self.strip),
            self.algorithm and self.algorithm.upper(),
        )

    def verifier(self) -> Verifier:
        from rlckpt.verify.verifier import Verifier

        return Verifier(
            source=self.source, imports=self.imports, trust=self.trust, progress=self.progress
        )

    @property
    def writes_beside(self) -> bool:
        return self.output is None and not self.in_place

    @property
    def destination(self) -> Location | None:
        if self.output is None:
            return None
        place = location(self.output)
        if is_archive(place.name):
            raise RlckptError(f"the output is a folder, not {place.name}", "leave out the ending")
        return place

    def survey(self) -> list[Folder]:
        """In place, it first finishes what an interrupted run left."""
        writes_here = self.in_place and not self.dry_run
        return settled_survey(self.path) if writes_here else survey(self.path)

    def kept(self, folders: Iterable[Folder]) -> list[Folder]:
        return [each for each in folders if not is_excluded(each.top, each.name, self.exclude)]


def _listed(given: Sequence[str]) -> list[str]:
    """One text is one item, and not its letters."""
    return [given] if isinstance(given, str) else [*given]


def takes(
    request: Callable[_Fields, _Asked],
) -> Callable[[Callable[[_Asked], _Report]], Callable[_Fields, _Report]]:
    """Let a function of a request be called with its fields, for type checkers and `help` too."""

    def decorate(job: Callable[[_Asked], _Report]) -> Callable[_Fields, _Report]:
        @wraps(job)
        def call(*args: _Fields.args, **kwargs: _Fields.kwargs) -> _Report:
            return job(request(*args, **kwargs))

        result = job.__annotations__["return"]
        vars(call)["__signature__"] = inspect.signature(request).replace(return_annotation=result)
        return call

    return decorate
