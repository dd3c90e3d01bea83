"""Which release saved a checkpoint that does not say, or that says `3.0.0.dev0`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.config import Config
from rlckpt.agent.layouts.layout import CONSTRUCTOR, SINGLE_FILE
from rlckpt.formats.graph import dig, mapping
from rlckpt.formats.values import name_of, same
from rlckpt.releases import Algorithm, Release, algorithm_name, known, minors
from rlckpt.rules import DEPRECATED, facts_of

_Minor = tuple[int, int]
_POLICY_SUFFIX = re.compile(r"(Torch|TF[12]?)Policy$")
_FIRST, _LAST = (0, 0), (99, 0)


def infer_release(checkpoint: Checkpoint) -> tuple[Release, str]:
    """The release that fits best, and how sure that is.

    Of several that fit equally, it is the earliest: a rule for a change that the checkpoint already
    has finds nothing to do, while a rule that is skipped is missed.
    """
    described = (checkpoint[name] for name in checkpoint.documents if name.endswith(".json"))
    commits = [dig(each, "ray_commit") for each in described]
    if built := next((each for each in known() if each.commit and each.commit in commits), None):
        return built, "inferred from its commit"
    first, last = _layout_span(checkpoint)
    candidates = [each for each in minors() if first <= each.version.release[:2] <= last]
    misfits = {release: _missing_names(checkpoint, release) for release in candidates}
    if config := checkpoint.config:
        for release, count in _misfit_keys(config, _algorithm(checkpoint), candidates):
            misfits[release] += count
    fewest = min(misfits.values())
    best = [release for release in candidates if misfits[release] == fewest]
    span = best[0].minor if len(best) == 1 else f"{best[0].minor} to {best[-1].minor}"
    if fewest:
        return best[0], f"a guess: nearest to {span}, with {fewest} of its names out of place"
    return best[0], f"inferred: only {span} fits" if len(best) == 1 else f"inferred: {span} fit"


def _layout_span(checkpoint: Checkpoint) -> tuple[_Minor, _Minor]:
    """The first and last release that write these files."""
    if any(map(SINGLE_FILE.fullmatch, checkpoint.files)):
        has_config = dig(agent.algorithm_state(checkpoint), "worker", "policy_config") is not None
        return ((2, 0), (2, 0)) if has_config else (_FIRST, (1, 13))
    if checkpoint.glob("*" + CONSTRUCTOR):
        if checkpoint.glob("*module_state.pt"):
            return (2, 33), (2, 40)
        return ((2, 41), _LAST) if checkpoint.glob("*module_state.*") else ((2, 33), _LAST)
    return ((2, 4), (2, 32)) if checkpoint.kind == "module" else ((2, 1), _LAST)


def _missing_names(checkpoint: Checkpoint, release: Release) -> int:
    named = (uses[0][1] for path, uses in checkpoint.globals.items() if path.startswith("ray."))
    return sum(not release.has(each.module, each.name) for each in named)


def _algorithm(checkpoint: Checkpoint) -> str:
    stored = agent.algorithm_state(checkpoint).get("algorithm_class")
    stored = stored or dig(checkpoint.get(CONSTRUCTOR), "class")
    stored = stored or next((policy.class_name for policy in agent.policies(checkpoint)), None)
    name = stored if isinstance(stored, str) else name_of(stored) or ""
    return algorithm_name(_POLICY_SUFFIX.sub("", name.rpartition(".")[2]))


def _misfit_keys(
    config: Config, algorithm: str, candidates: list[Release]
) -> Iterator[tuple[Release, int]]:
    """For each release: its keys that the config lacks, plus other releases' keys that it has."""
    stored = {*config, *(f"model.{key}" for key in mapping(config.get("model")))}
    facts = {release: facts_of(release, algorithm) for release in candidates}
    keys = {release: _keys(each) for release, each in facts.items()}
    rays = stored & {key for each in keys.values() for key in each}
    for release, own in keys.items():
        # `to_dict` leaves out the config's bookkeeping, and some retired keys.
        optional = {"algo_class", "trainer_class", "_is_frozen"}
        optional |= {key for key, value in own.items() if same(value, DEPRECATED)}
        yield release, len(own.keys() - stored - optional) + len(rays - own.keys())


def _keys(facts: Algorithm) -> dict[str, object]:
    model = mapping(facts.defaults.get("model"))
    # Seen as a stored config is, which calls `num_workers` by its later name.
    top = dict(zip(Config(dict(facts.defaults), ""), facts.defaults.values(), strict=True))
    return top | {f"model.{key}": value for key, value in model.items()}
