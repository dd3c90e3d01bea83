"""List and remove the Ray environments that `verify` has built."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlckpt.errors import RlckptError
from rlckpt.verify import environments
from rlckpt.verify.environments import Environment, Progress


@dataclass(frozen=True)
class EnvironmentsReport:
    cache: Path
    environments: list[Environment]


def list_environments() -> EnvironmentsReport:
    return EnvironmentsReport(environments.cache_folder(), environments.installed())


def remove_environments(
    names: Sequence[str] = (),
    *,
    everything: bool = False,
    progress: Progress = lambda message: None,
) -> EnvironmentsReport:
    """Remove environments by name or by Ray release (`2.9`, `2.9.3`), and report those removed."""
    if bool(names) == everything:
        raise RlckptError(
            "name the environments to remove, or pass --all, but not both",
            hint="rlckpt envs remove 2.9",
        )
    cached = environments.installed()
    for name in names:
        if not any(_is_named(environment, name) for environment in cached):
            raise RlckptError(f"no cached environment matches {name!r}", hint="rlckpt envs list")
    chosen = [each for each in cached if everything or any(_is_named(each, n) for n in names)]
    for environment in chosen:
        environments.remove(environment, progress)
    return EnvironmentsReport(environments.cache_folder(), chosen)


def _is_named(environment: Environment, name: str) -> bool:
    return name in (environment.name, environment.ray, environment.ray.rpartition(".")[0])
