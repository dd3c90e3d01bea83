"""What `--module` has to ask real Ray: how the user's RLModule and the original are built."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.formats.pickle_writer import dumps
from rlckpt.rules import Platform
from rlckpt.store.storage import Location
from rlckpt.upgrade.new_stack.own_module import Outline, OwnModules
from rlckpt.verify.verifier import Verifier

_CLASS = re.compile(r"[\w.]+:[\w.]+")


def own_modules(
    verifier: Verifier,
    root: Location,
    classes: Mapping[str, str],
    map_file: str | Path | None,
    **origin: Any,
) -> OwnModules:
    """`origin` says how to run the original: `from_release`, `python` and `source`."""
    ids = [policy.id for policy in Agent.open(root).policies]
    given = read_map(Path(map_file)) if map_file else {}
    for name in (name for name in (*classes, *given) if name and name not in ids):
        raise RlckptError(f"{root} has no policy {name}", hint=f"it has {', '.join(ids)}")
    for name in (name for name in classes.values() if not _CLASS.fullmatch(name)):
        raise RlckptError(f"--module {name} names no class", hint="write module:Class")
    reply = verifier.ask_own_ray(Checkpoint.open(root), "outline.of_original", **origin)
    if "error" in reply:
        raise RlckptError(
            f"--module needs the original, which fails under its own Ray: {reply['error']}",
            hint=reply.get("hint") or "give its code with --source or --import",
        )
    return OwnModules(classes, given, partial(_outline, verifier), reply["parameters"])


def _outline(verifier: Verifier, target: Platform, algorithm: str, recipe: Any) -> Outline | str:
    with tempfile.TemporaryDirectory(prefix="rlckpt-") as folder:
        Path(folder, "recipe").write_bytes(dumps(recipe))
        reply = verifier.ask_target(target, "outline.of_module", folder=folder, algorithm=algorithm)
        if "error" in reply:
            return str(reply["error"])
        with np.load(Path(folder, "weights.npz")) as arrays:
            weights = dict(zip(reply["names"], arrays.values(), strict=True))
    return Outline(weights, reply["parameters"], reply["copies"])


def read_map(file: Path) -> dict[str, Any]:
    hint = "migrate without --module-map prints one to start from"
    try:
        given = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise RlckptError(f"cannot read the map {file}: {error}", hint=hint) from error
    if not (isinstance(given, dict) and all(map(_is_entry, given.values()))):
        raise RlckptError(f"{file} is not a map of policies to their weights", hint=hint)
    return given


def _is_entry(entry: Any) -> bool:
    parts = (
        [entry.get(key, {}) for key in ("weights", "model_config")] if type(entry) is dict else []
    )
    if [*map(type, parts)] != [dict, dict]:
        return False
    return all(source is None or isinstance(source, str) for source in parts[0].values())
