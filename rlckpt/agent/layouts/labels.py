"""The small files that say what a checkpoint is: Ray's JSON, and Tune's marks."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.journal import change, note, tidy
from rlckpt.agent.layouts.algorithm import TUNE_METADATA
from rlckpt.agent.layouts.layout import is_litter
from rlckpt.findings import Finding
from rlckpt.formats.documents import JsonFile
from rlckpt.formats.graph import Call, Global

TUNE_MARKER = ".is_checkpoint"
LABEL = "rllib_checkpoint.json"

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def format_version(text: str) -> Call:
    return Call(Global("packaging.version", "Version"), (text,))


def describe_as_1_1(agent: Agent) -> None:
    for label in agent.labels:
        folder = label.place.removesuffix(LABEL)
        is_policy = folder + "policy_state.pkl" in agent.raw
        file = "policy_state.pkl" if is_policy else "algorithm_state.pkl"
        if folder + file in agent.raw:
            agent.raw.entries(folder + file)["checkpoint_version"] = format_version("1.1")
            label.update(checkpoint_version="1.1", format="cloudpickle", state_file=file)
            if not is_policy:
                label["policy_ids"] = [policy.id for policy in agent.policies]


def describe_as_2_1(agent: Agent) -> None:
    for label in agent.labels:
        if "class_and_ctor_args_file" in label and "state_file" in label:
            stem = str(label["state_file"]).partition(".")[0]
            label.update(state_file=stem, checkpoint_version="2.1")


def remove_tunes_marks(agent: Agent) -> Iterator[Finding]:
    if TUNE_METADATA in agent.raw:
        totals = {key: value for key, value in agent.tune_metadata.items() if "_total" in key}
        del agent.raw[TUNE_METADATA]
        yield tidy(f"remove {TUNE_METADATA}", old=totals)
        yield note(
            "time_total_s and episodes_total restart at 0",
            why="its own checkpoints leave them out too",
        )
    if TUNE_MARKER in agent.raw:
        del agent.raw[TUNE_MARKER]
        yield tidy(f"remove {TUNE_MARKER}")


def stamp(agent: Agent, version: str, commit: str) -> Iterator[Finding]:
    """Have each label state this release, unless it states another patch of it."""
    minor = version.rpartition(".")[0]
    stale = [
        label
        for label in (*agent.labels, agent.tune_metadata)
        if ("ray_version" in label or label.place.endswith(LABEL))
        and not str(label.get("ray_version")).startswith(f"{minor}.")
    ]
    for label in stale:
        label["ray_version"] = version
        if "ray_commit" in label:
            label["ray_commit"] = commit
    yield tidy(f"mark as Ray {version}")
    for label in stale:
        if isinstance(stored := label.get("state_file"), str):
            label["state_file"] = base = stored.replace("\\", "/").rpartition("/")[2]
            why = "it held the path where the checkpoint was first saved"
            yield tidy(f"state_file becomes {base}", name="state_file", why=why)


def repair(agent: Agent) -> Iterator[Finding]:
    """rlckpt reads these as they are, but Ray does not."""
    for name, source in agent.raw.sources.items():
        if is_litter(name):
            yield change("leave out the files that a file manager added", name)
        elif "\\" in getattr(source.origin, "name", "") and "\\" not in name:
            yield change("turn backslashes in file names into folders", name)
        held = agent.raw.files.get(name)
        if isinstance(held, JsonFile) and source.read(0, 3).startswith(_BYTE_ORDER_MARKS):
            held.source = None
            yield change("remove the byte-order mark", name)
