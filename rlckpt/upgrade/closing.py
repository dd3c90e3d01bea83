"""The first and last steps of every plan, which no release module should have to repeat."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import DICT_SPELLINGS
from rlckpt.agent.layouts.layout import is_litter
from rlckpt.findings import Finding
from rlckpt.formats.documents import JsonFile
from rlckpt.formats.graph import mapping
from rlckpt.formats.values import show
from rlckpt.releases import known
from rlckpt.rules import ABSENT, EditData, Step, Transform, blocker, change, holders, note, tidy
from rlckpt.upgrade.needs import needs


def _algorithm_remains(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    name = step.algorithm
    if name is None or name in step.after.algorithms or name not in step.before.algorithms:
        return
    runs = [release for release in known() if name in release.algorithms]
    later = next((release for release in runs if release > step.after), None)
    last = max(release for release in runs if release < step.after)
    yield blocker(
        f"Ray {step.after.minor} cannot run {name}",
        why=f"Ray {last.minor} is the last release before it that does",
        hint=f"migrate --to {(later or last).minor}, or take the policy out with rlckpt export",
    )


def _repair(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    """rlckpt reads these as they are, but Ray does not."""
    for name, source in checkpoint.sources.items():
        if is_litter(name):
            yield change("leave out the files that a file manager added", name)
        elif "\\" in getattr(source.origin, "name", "") and "\\" not in name:
            yield change("turn backslashes in file names into folders", name)
        held = checkpoint.files.get(name)
        if isinstance(held, JsonFile) and source.read(0, 1) in (b"\xef", b"\xff", b"\xfe"):
            held.source = None
            yield change("remove the byte-order mark", name)


def _point_out_calls(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for need in needs(checkpoint):
        if need.kind == "call":
            yield note(f"loading it would call {need.name}", *need.places)


def _keys_are_writable(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    # Some are also how a dict spells an attribute, as `num_workers` is.
    read_only = step.new.read_only - step.new.dict_keys - {*DICT_SPELLINGS.values()}
    for config in checkpoint.configs:
        for key in sorted(read_only & config.entries.keys()):
            yield tidy(f"drop {key}", config.file, name=key, old=config.entries.pop(key))


def _learner_resources(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    key = "custom_resources_per_learner"
    for config in holders(checkpoint, key) if key in step.new.defaults else ():
        for device in sorted({"CPU", "GPU"} & mapping(config[key]).keys()):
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


def _names_remain(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for path, uses in checkpoint.globals.items():
        node = uses[0][1]
        if path.startswith("ray.") and not step.after.has(node.module, node.name):
            yield blocker(
                f"Ray {step.after.minor} has no {path}",
                *(file for file, _ in uses),
                hint=f"bind it to code that you can import: --replace {path}=module:attribute",
            )


def _stamp(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    version = str(step.after.version)
    if (agent.stated_release(checkpoint) or "").startswith(f"{step.after.minor}."):
        return
    for name in checkpoint.documents:
        described = mapping(checkpoint[name])
        is_label = name.endswith("rllib_checkpoint.json")
        if not is_label and ("ray_version" not in described or name.endswith(".pkl")):
            continue
        yield tidy(
            f"mark as Ray {version}", name, old=described.get("ray_version", ABSENT), new=version
        )
        described["ray_version"] = version
        if "ray_commit" in described:
            old, described["ray_commit"] = described["ray_commit"], step.after.commit
            yield tidy(f"mark as Ray {version}", name, old=old, new=step.after.commit)
        stored = described.get("state_file")
        if isinstance(stored, str) and (base := stored.replace("\\", "/").split("/")[-1]) != stored:
            described["state_file"] = base
            why = "it held the path where the checkpoint was first saved"
            yield tidy(
                f"state_file becomes {base}", name, name="state_file", why=why, old=stored, new=base
            )


CALLS = "calls-on-load"
OPENING = (
    Transform(CALLS, _point_out_calls, why="that is more than rebuilding data"),
    Transform("repair", _repair, why="Ray would trip on them"),
    Transform("removed-algorithm", _algorithm_remains, why=""),
)
FIT_TO_TARGET = (
    Transform("read-only", _keys_are_writable, why="Ray works it out, and lets nobody set it"),
    Transform(
        "custom_resources_per_learner",
        _learner_resources,
        why="Ray takes CPUs and GPUs from settings of their own",
    ),
    Transform("missing-name", _names_remain, why="loading imports it by that name"),
    EditData("ray_version", _stamp, why="so that it is not migrated twice"),
)
