"""Which release saved a checkpoint that does not say, or that says `3.0.0.dev0`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlckpt.agent.agent import Agent
from rlckpt.agent.settings import Settings
from rlckpt.formats.values import name_of, same
from rlckpt.releases import Algorithm, Release, algorithm_name, known, minors
from rlckpt.rules import DEPRECATED, facts_of

_POLICY_SUFFIX = re.compile(r"(Torch|TF[12]?)Policy$")


def infer_release(agent: Agent) -> tuple[Release, str]:
    """The release that fits best, and how sure that is.

    Of several that fit equally, it is the earliest: a rule for a change that the checkpoint already
    has finds nothing to do, while a rule that is skipped is missed.
    """
    commits = agent.stated_commits
    if built := next((each for each in known() if each.commit and each.commit in commits), None):
        return built, "inferred from its commit"
    first, last = agent.layout_span
    candidates = [each for each in minors() if first <= each.version.release[:2] <= last]
    misfits = {release: _missing_names(agent, release) for release in candidates}
    if config := agent.config:
        for release, count in _misfit_keys(config, _algorithm(agent), candidates):
            misfits[release] += count
    fewest = min(misfits.values())
    best = [release for release in candidates if misfits[release] == fewest]
    span = best[0].minor if len(best) == 1 else f"{best[0].minor} to {best[-1].minor}"
    if fewest:
        return best[0], f"a guess: nearest to {span}, with {fewest} of its names out of place"
    return best[0], f"inferred: only {span} fits" if len(best) == 1 else f"inferred: {span} fit"


def _missing_names(agent: Agent, release: Release) -> int:
    return len(agent.imports(lambda name: release.lacks(name.module, name.name)))


def _algorithm(agent: Agent) -> str:
    stored = agent.algorithm_class or next((policy.class_name for policy in agent.policies), None)
    name = stored if isinstance(stored, str) else name_of(stored) or ""
    return algorithm_name(_POLICY_SUFFIX.sub("", name.rpartition(".")[2]))


def _misfit_keys(
    config: Settings, algorithm: str, candidates: list[Release]
) -> Iterator[tuple[Release, int]]:
    """For each release: its keys that the config lacks, plus other releases' keys that it has."""
    stored = {*config, *(f"model.{key}" for key in config.part("model"))}
    facts = {release: facts_of(release, algorithm) for release in candidates}
    keys = {release: _keys(each) for release, each in facts.items()}
    rays = stored & {key for each in keys.values() for key in each}
    for release, own in keys.items():
        # `to_dict` leaves out the config's bookkeeping, and some retired keys.
        optional = {"algo_class", "trainer_class", "_is_frozen"}
        optional |= {key for key, value in own.items() if same(value, DEPRECATED)}
        yield release, len(own.keys() - stored - optional) + len(rays - own.keys())


def _keys(facts: Algorithm) -> dict[str, object]:
    model = facts.defaults.get("model", {})
    # Seen as a stored config is, which calls `num_workers` by its later name.
    top = dict(zip(Settings(dict(facts.defaults)), facts.defaults.values(), strict=True))
    return top | {f"model.{key}": value for key, value in model.items()}
