"""Policies that another Ray saved, whose folders were put in to make up a league."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.labels import LABEL
from rlckpt.agent.layouts.policies import Module
from rlckpt.agent.layouts.runners import has_local_runner
from rlckpt.agent.pipeline import PIPELINES


@dataclass(frozen=True)
class Guest:
    host: Agent
    folder: str
    agent: Agent
    """The policy or module alone. It is out of the host until it is put back."""

    def put_back(self) -> None:
        for name in [*self.agent.raw.files]:
            self.host.raw.put(self.folder + name, self.agent.raw.take(name))


def take_guests(host: Agent) -> list[Guest]:
    """Each whose own label states another minor release than the checkpoint does."""
    guests, own = [], _minor(host.stated_release)
    for policy in host.policies if own else ():
        is_module = isinstance(policy, Module)
        folder = policy.file[: policy.file.rfind("/") + 1]
        label = host.raw.entries(folder + ("metadata.json" if is_module else LABEL))
        if folder and _minor(label.get("ray_version")) not in (None, own):
            names = [name for name in host.raw.files if name.startswith(folder)]
            files = {name.removeprefix(folder): host.raw.take(name) for name in names}
            alone = Checkpoint.of(
                host.root / folder[:-1], "module" if is_module else "policy", files
            )
            guests.append(Guest(host, folder, Agent(alone)))
    return guests


def stray_part(host: Agent) -> tuple[str, str] | None:
    """The folder and release of a part from another Ray that cannot be migrated by itself.

    Only parts that Ray reads count: saving over an older checkpoint leaves others behind.
    """
    own = _minor(host.stated_release)
    if not (own and host.config and host.learner_group.exists):
        return None
    parts = [host.learner_group, *host.learner_group.children]
    if has_local_runner(host.config):
        parts.append(host.runner)
    for pipeline in map(host.pipeline, PIPELINES):
        parts += [pipeline.component, *(each for each in pipeline.saved_pieces if each.state)]
    for part in parts:
        stated = _minor(host.raw.entries(part.folder + "metadata.json").get("ray_version"))
        if stated not in (None, own):
            return part.folder, str(stated)
    return None


def _minor(version: object) -> str | None:
    """None for a nightly build, whose label does not tell."""
    found = re.fullmatch(r"(\d+\.\d+)\.\d+", str(version))
    return found[1] if found else None
