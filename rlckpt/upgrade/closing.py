"""The first and last steps of every plan, which no release module should have to repeat."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import labels
from rlckpt.agent.layouts.validation import lacks_own_connectors
from rlckpt.agent.settings import DICT_SPELLINGS
from rlckpt.findings import Finding
from rlckpt.formats.values import show
from rlckpt.releases import known
from rlckpt.rules import Lose, Migration, Step, Transform, blocker, note, tidy
from rlckpt.upgrade.edits import PREDECESSORS, SUCCESSOR
from rlckpt.upgrade.needs import calls_on_load


def _algorithm_remains(agent: Agent, step: Step) -> Iterator[Finding]:
    name = step.algorithm
    if name is None or name in step.after.algorithms or name not in step.before.algorithms:
        return
    runs = [release for release in known() if name in release.algorithms]
    later = next((release for release in runs if release > step.after), None)
    last = max(release for release in runs if release < step.after)
    as_ppo = f"add --algorithm {SUCCESSOR}; or " if name in PREDECESSORS else ""
    yield blocker(
        f"Ray {step.after.minor} cannot run {name}",
        why=f"Ray {last.minor} is the last release before it that does",
        hint=f"{as_ppo}migrate --to {(later or last).minor}, "
        "or take the policy out with rlckpt export",
    )


def _point_out_calls(agent: Agent, step: Step) -> Iterator[Finding]:
    for need in calls_on_load(agent):
        yield note(f"loading it would call {need.name}", *need.places)


def _keys_are_writable(agent: Agent, step: Step) -> Iterator[Finding]:
    # Some are also how a dict spells an attribute, as `num_workers` is.
    read_only = step.new.read_only - step.new.dict_keys - {*DICT_SPELLINGS.values()}
    for config in agent.configs:
        for key in sorted(filter(config.entries.__contains__, read_only)):
            del config.entries[key]
            yield tidy(f"drop {key}", name=key)


def _learner_resources(agent: Agent, step: Step) -> Iterator[Finding]:
    key = "custom_resources_per_learner"
    for config in agent.holding(key) if key in step.new.defaults else ():
        for device in sorted({"CPU", "GPU"} & config.part(key).keys()):
            amount = show(config[key][device], 20)
            others = {
                name: each for name, each in config[key].items() if name not in ("CPU", "GPU")
            }
            yield blocker(
                f"{key}={show(config[key], 60)} asks for {device}",
                config.file,
                hint=f"--set num_{device.lower()}s_per_learner={amount} "
                f"--set {shlex.quote(f'{key}={show(others)}')}",
            )


def _names_remain(agent: Agent, step: Step) -> Iterator[Finding]:
    gone = agent.imports(lambda name: step.after.lacks(name.module, name.name))
    for path, files in gone.items():
        yield blocker(
            f"Ray {step.after.minor} has no {path}",
            *files,
            hint=f"bind it to code that you can import: --replace {path}=module:attribute",
        )


def _stamp(agent: Agent, step: Step) -> Iterator[Finding]:
    return labels.stamp(agent, str(step.after), step.after.commit)


CALLS = "calls-on-load"
OPENING = Migration(
    Transform(
        CALLS,
        _point_out_calls,
        does="point out what loading would call",
        why="that is more than rebuilding data",
    ),
    Transform(
        "repair",
        lambda agent, step: labels.repair(agent),
        does="undo what copying did to the files",
        why="Ray would trip on them",
    ),
    Lose(
        "connector-state",
        "none of the connectors that your function makes was saved, so a filter would start afresh",
        why="Ray saves a folder for each, and there is none",
        hint="copy the whole folder again, unless that function makes no connector",
        when=lacks_own_connectors,
    ).only(stack="new", kind="algorithm"),
    Transform(
        "removed-algorithm",
        _algorithm_remains,
        does="refuse an algorithm that the target lacks",
        why="",
    ),
)
FIT_TO_TARGET = Migration(
    Transform(
        "read-only",
        _keys_are_writable,
        does="drop the settings that have become read-only",
        why="Ray works it out, and lets nobody set it",
    ),
    Transform(
        "custom_resources_per_learner",
        _learner_resources,
        does="refuse CPUs and GPUs among a learner's custom resources",
        why="Ray takes CPUs and GPUs from settings of their own",
    ),
    Transform(
        "missing-name",
        _names_remain,
        does="refuse a name of Ray's that the target lacks",
        why="loading imports it by that name",
    ),
    Transform(
        "ray_version",
        _stamp,
        does="state the target's release",
        why="so that it is not migrated twice",
    ),
)
