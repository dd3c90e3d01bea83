"""What RLlib's folders look like, judged by file names alone, as Ray itself does."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Literal

from rlckpt.store.record import RECORD as RECORD

Kind = Literal["algorithm", "policy", "module"]

STATE_ENDINGS = (".pkl", ".pt", ".msgpack", ".msgpck")
CONSTRUCTOR = "class_and_ctor_args.pkl"

SINGLE_FILE = re.compile(r"checkpoint-\d+")
COMPONENTS = frozenset(
    {"policies", "model", "learner", "learner_group", "env_runner", "eval_env_runner"}
    | {"env_to_module_connector", "module_to_env_connector", "offline_eval_runner"}
)
"""The folders that Ray writes at the top of an Algorithm or Policy checkpoint."""

_MODULE_METADATA = re.compile(r"(rl|marl|multi_rl)_module_meta\w*\.json")
_AT_TOP = re.compile(
    r"(algorithm|policy|module)_state\.(pkl|pt|msgpa?ck)|class_and_ctor_args\.pkl"
    r"|rllib_checkpoint\.json|checkpoint-\d+|.*\.tune_metadata|" + _MODULE_METADATA.pattern
)


def kind_of(names: Collection[str]) -> Kind | None:
    """What a folder with these files at its top is a checkpoint of, if anything."""

    def has(stem: str) -> bool:
        return any(stem + ending in names for ending in STATE_ENDINGS)

    if has("algorithm_state") or any(map(SINGLE_FILE.fullmatch, names)):
        return "algorithm"
    if has("policy_state"):
        return "policy"
    if "rllib_checkpoint.json" in names:
        return "algorithm"  # whose state is missing, which reading it will report
    if (has("module_state") and CONSTRUCTOR in names) or any(
        map(_MODULE_METADATA.fullmatch, names)
    ):
        return "module"
    return None


def is_state(name: str) -> bool:
    """Whether a file of this bare name is one that Ray writes anew with each save."""
    return name.endswith(STATE_ENDINGS) or SINGLE_FILE.fullmatch(name) is not None


def arrival_order(name: str) -> tuple[bool, bool, bool]:
    """Ray knows a checkpoint by the files at its top, so those come last, ending with its state."""
    return "/" not in name, kind_of([name]) is not None, not name.endswith(".json")


def is_litter(name: str) -> bool:
    """What file managers leave about. Ray would take one in `policies/` for a policy."""
    base = name.rpartition("/")[2]
    is_theirs = base.startswith("._") or base in (".DS_Store", "Thumbs.db", "desktop.ini")
    return is_theirs and (name.partition("/")[0] in COMPONENTS or name.endswith(".tune_metadata"))


def ray_files(names: Collection[str], kind: Kind) -> list[str]:
    """The files that hold Ray's state, in order of authority. Any others are the user's own."""
    single_file = any(map(SINGLE_FILE.fullmatch, names))

    def is_rays(name: str) -> bool:
        top, _, below = name.partition("/")
        base = name.rpartition("/")[2]
        if below and top in COMPONENTS and kind != "module":
            return base.endswith((*STATE_ENDINGS, ".json"))
        if below and kind != "module":
            return False
        if base == "metadata.json":
            return name.removesuffix(base) + CONSTRUCTOR in names
        if name in ("params.pkl", "params.json"):
            return single_file
        return bool(_AT_TOP.fullmatch(base))

    first = (CONSTRUCTOR, "params.pkl")
    return sorted(
        filter(is_rays, names),
        key=lambda name: (
            name.endswith((".json", ".tune_metadata")),
            name.count("/"),
            name not in first,
            name,
        ),
    )
