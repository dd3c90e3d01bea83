"""What RLlib's folders look like, judged by file names alone, as Ray itself does."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import accumulate
from typing import Literal

from rlckpt.store.names import is_litter as is_littered

Kind = Literal["algorithm", "policy", "module", "settings", "experiment"]
"""No folder is of the last two. They are made in memory, of a trial's config and Tune's state."""

STATE_ENDINGS = (".pkl", ".pt", ".msgpack", ".msgpck")
CONSTRUCTOR = "class_and_ctor_args.pkl"

BULK = frozenset({"_storage", "episodes", "_indices"})
"""Keys under which replay buffers keep their steps. Only the start of such a list is parsed."""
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
_ALGORITHM_FILES = frozenset("algorithm_state" + ending for ending in STATE_ENDINGS)
_POLICY_FILES = frozenset("policy_state" + ending for ending in STATE_ENDINGS)
_MODULE_FILES = frozenset("module_state" + ending for ending in STATE_ENDINGS)
_TRIAL_FILES = frozenset({"result.json", "progress.csv"})
_COPY = re.compile(r"ray\d+\.\d+-(checkpoint_.*)|(.+)-ray\d+\.\d+")
_MISLEADING = re.compile(r"policies/[^/]*|checkpoint-\d.*")
"""Ray takes any entry of `policies/` for a policy, and any such file for the oldest format."""


def kind_of(names: Collection[str]) -> Kind | None:
    """What a folder with these files at its top is a checkpoint of, if anything."""
    if not _ALGORITHM_FILES.isdisjoint(names) or any(map(SINGLE_FILE.fullmatch, names)):
        return "algorithm"
    if not _POLICY_FILES.isdisjoint(names):
        return "policy"
    if "rllib_checkpoint.json" in names:
        return "algorithm"  # whose state is missing, which reading it will report
    if CONSTRUCTOR in names and not _MODULE_FILES.isdisjoint(names):
        return "module"
    return "module" if any(map(_MODULE_METADATA.fullmatch, names)) else None


def copy_name(name: str, release: str, is_beside: Callable[[str], bool]) -> str:
    """For a migrated copy. In a trial, Tune takes any `checkpoint_*` for one of its own."""
    if name.startswith("checkpoint_") and any(map(is_beside, _TRIAL_FILES)):
        return f"ray{release}-{name}"
    return f"{name}-ray{release}"


def original_name(copy: str) -> str | None:
    match = _COPY.fullmatch(copy)
    return (match[1] or match[2]) if match else None


def is_state(name: str) -> bool:
    """Whether a file of this bare name is one that Ray writes anew with each save."""
    return name.endswith(STATE_ENDINGS) or SINGLE_FILE.fullmatch(name) is not None


def arrival_order(name: str) -> tuple[bool, bool, bool]:
    """Ray knows a checkpoint by the files at its top, so those come last, ending with its state."""
    return "/" not in name, kind_of([name]) is not None, not name.endswith(".json")


@lru_cache(maxsize=4096)  # The checkpoints of a store have the same names over and over.
def is_litter(name: str) -> bool:
    """Whether a file manager left it, or a folder that it lies in."""
    return any(map(is_littered, name.split("/")))


def is_harmless_litter(name: str) -> bool:
    """The rest keeps Ray from loading the checkpoint, so leaving it out is a change."""
    return is_litter(name) and not _MISLEADING.fullmatch(_first_litter(name))


def _first_litter(name: str) -> str:
    return next(filter(is_litter, accumulate(name.split("/"), "{}/{}".format)))


def ray_files(names: Collection[str], kind: Kind) -> list[str]:
    """The files that hold Ray's state, in order of authority. Any others are the user's own."""
    return list(_ray_files(frozenset(names), kind))


@lru_cache(maxsize=256)
def _ray_files(names: frozenset[str], kind: Kind) -> list[str]:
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
