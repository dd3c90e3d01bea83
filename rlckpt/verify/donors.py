"""Hold each policy that `--add-policy` added to the checkpoint that it was taken from."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.store.storage import PathLike, shown
from rlckpt.upgrade.edits import digest_of, donor_of
from rlckpt.verify.declared import Declared, Loss, Migration
from rlckpt.verify.edited import Edited
from rlckpt.verify.likeness import Examination, judge, unexamined
from rlckpt.verify.original import Original
from rlckpt.verify.report import StepResult

_OF_A_POLICY = ("weights", "optimizer", "filter")


@dataclass(frozen=True)
class Addition:
    """A policy that came from another checkpoint, and is still there."""

    name: str
    first_name: str
    given: str
    """`CHECKPOINT[:POLICY]`, as the record has it."""
    digest: str
    since: list[Migration]
    """The migration that added it, and all later ones."""

    @property
    def path(self) -> str:
        return donor_of(self.given)[0]

    @property
    def declared(self) -> Declared:
        declared = Declared.by(self.since)
        now = {self.first_name: self.name}
        losses = (Loss(name, now.get(policy, policy)) for name, policy in declared.losses)
        return replace(declared, losses=tuple(losses))


@dataclass(frozen=True)
class Donor:
    addition: Addition
    examined: Examination
    """Of that policy alone, under the id that it has now. With no `answers`, it says why not."""

    def judge(self, migrated: Examination) -> StepResult:
        name = self.addition.name
        if "answers" not in self.examined:
            return StepResult(
                "act", "not run", self.examined["not_run"], hint=self.examined["hint"]
            )
        alone = _alone(migrated, name, name)
        # On the new stack, the filter that it brought has become the algorithm's.
        filters = {
            key: each for key, each in migrated["state"].items() if key.startswith("filter/")
        }
        alone["state"] |= filters if migrated["stack"] == "new" else {}
        return judge(self.examined, alone, self.addition.declared)


def additions(migrations: Sequence[Migration]) -> list[Addition]:
    found: dict[str | None, Addition] = {}
    for at, migration in enumerate(migrations):
        edited = Edited.by(migration)
        found = {edited.names.get(name, name): each for name, each in found.items() if name}
        for asked, donor in migration.get("options", {}).get("add_policy", {}).items():
            # A conversion may have renamed the policy whose place it takes.
            name = asked if asked in edited.added else edited.names.get(asked) or asked
            found[name] = Addition(name, name, donor["from"], donor["digest"], [*migrations[at:]])
    return [replace(each, name=name) for name, each in found.items() if name]


def find_donors(
    added: list[Addition], named: Iterable[PathLike], original: Original
) -> list[Donor]:
    """Each goes by its digest. A record never sends rlckpt to another machine."""
    if not added:
        return []
    places = {digest_of(each): each for each in named}
    for digest in places.keys() - {each.digest for each in added}:
        raise RlckptError(
            f"{shown(places[digest])} gave it no policy, or has changed since",
            hint=f"the donors are {', '.join(each.path for each in added)}",
        )
    recorded = [each.path for each in added if os.path.exists(os.path.expanduser(each.path))]
    for place in (original.path, *recorded):
        with suppress(RlckptError):
            places.setdefault(digest_of(place), place)
    return [Donor(each, _examined(each, places.get(each.digest), original)) for each in added]


def with_donors(questions: dict[str, Any], donors: Iterable[Donor]) -> dict[str, Any]:
    """An added policy is asked what it was asked at home, and as the same agent."""
    policies = dict(questions["policies"])
    for donor in donors:
        policies |= donor.examined.get("answers", {}).get("policies", {})
    return {**questions, "policies": policies}


def including(result: StepResult, donors: Iterable[Donor], migrated: Examination) -> StepResult:
    """The `act` step, with what the donors say."""
    for donor in donors:
        own, (name, path) = donor.judge(migrated), (donor.addition.name, donor.addition.path)
        problems = [*result.problems, *(f"against {path}: {each}" for each in own.problems)]
        notes = [*result.notes, *_notes(own, name, path)]
        result = replace(result, problems=problems, notes=notes, hint=result.hint or own.hint)
        if own.status == "not run":
            result = replace(result, uncompared=[*result.uncompared, name])
        if problems:
            result = replace(result, status="failed", summary=problems[0])
    return result


def _notes(own: StepResult, name: str, path: str) -> Iterator[str]:
    if own.status == "not run":
        yield f"policy {name} was added, and is not compared with its donor: {own.summary}"
        return
    if own.status == "passed":
        yield f"policy {name} against {path}: {own.summary.removesuffix(' and settings')}"
    yield from own.notes


def _examined(addition: Addition, place: PathLike | None, original: Original) -> Examination:
    if place is None:
        reason = f"{addition.path} is not there, or has changed"
        return {"not_run": reason, "hint": "say where it is now, with --donor PATH"}
    try:
        examined = original.sibling(Checkpoint.open(place)).examine()
    except RlckptError as error:
        return {"not_run": str(error), "hint": error.hint}
    if "answers" not in examined:
        result = unexamined(examined)
        return {"not_run": result.summary.replace("the original", "it", 1), "hint": result.hint}
    ids = [*examined["answers"]["policies"]]
    former = donor_of(addition.given)[1] or addition.first_name
    stripped = [part for each in addition.since for part in Edited.by(each).stripped]
    return _alone(examined, former if ids[1:] else ids[0], addition.name, stripped)


def _alone(
    examined: Examination, former: str, name: str, stripped: Sequence[str] = ()
) -> Examination:
    """One policy's answers, weights, optimizer and filter. The rest is its algorithm's."""
    answers = examined["answers"]
    names: dict[str, str | None] = {**dict.fromkeys(answers["policies"]), former: name}
    alone = Edited(names, stripped=[*stripped]).applied_to(examined)
    seats = [agent for agent, chosen in answers["agents"] if former in chosen]
    seat = next(iter(seats or (agent for agent, _ in answers["agents"])), None)
    played = {key: {**each, "agent": seat} for key, each in alone["answers"]["policies"].items()}
    state = {key: value for key, value in alone["state"].items() if _is_its_own(key, name)}
    answers = {"policies": played, "agents": []}
    return {**alone, "answers": answers, "state": state, "settings": {}, "defects": []}


def _is_its_own(piece: str, name: str) -> bool:
    section, owner = piece.split("/")[:2]
    return section in _OF_A_POLICY and (owner == name or section == "optimizer")
