"""Which checkpoints go to which targets."""

from fnmatch import fnmatch
from itertools import pairwise
from typing import NamedTuple

from recipes import RECIPES, names_for, recipe_named

from rlckpt.releases import Release, minors, resolve

MILESTONES = ("2.9.0", "2.40.0", "2.61.0")
# One fixture for each stack, from every release.
PLAIN = ("ppo-filter", "ppo-hybrid", "ppo-filter-new")
EARLY = ("ppo-filter", "ppo-multi-agent", "dqn")

ERAS = {"old": ("2.5.1", "2.12.0", "2.40.0"), "hybrid": (), "new": ("2.34.0", "2.40.0", "2.49.0")}
# Where a recipe has other eras, because it came late or left early.
OWN_ERAS = {
    **dict.fromkeys(["td3", "ddpg", "a2c"], ("2.5.1",)),
    **dict.fromkeys(["dqn-new", "dqn-replay-new"], ("2.37.0", "2.40.0", "2.49.0")),
    **dict.fromkeys(["bc-new", "marwil-new"], ("2.44.0", "2.49.0")),
    **dict.fromkeys(["ppo-tf", "ppo-tf-graph"], ("2.5.1", "2.40.0")),
    **dict.fromkeys(["cql-new", "iql-new", "dreamerv3-new"], ("2.49.0",)),
    "ppo-msgpack-new": ("2.41.0", "2.54.0"),
    "ppo-no-connectors": ("2.5.1", "2.12.0"),
    **dict.fromkeys(["ppo-pretrained-new", "ppo-totals-new"], ("2.40.0",)),
    "sac-new": ("2.37.0", "2.40.0", "2.49.0"),
    "tqc-new": ("2.54.0",),
}
# These differ from plain PPO only in spaces or layers, so the earliest era does for them.
ONE_ERA = ("ppo", "ppo-continuous", "ppo-tuple", "ppo-multi-discrete", "ppo-image", "ppo-mixed")
ONE_ERA += ("ppo-lstm-previous", "ppo-lstm-continuous", "ppo-attention")
# These exist for `export` and `--stack new`, whose own tests judge them.
NETWORK_SHAPES = ("ppo-free-std", "ppo-head*", "ppo-image-*", "ppo-*choices")
NETWORK_SHAPES += ("dqn-plain", "dqn-atoms", "dqn-image")
NETWORK_SHAPES += ("sac-discrete", "*-*-tf", "dqn-tf*", "sac-tf*")
# Ray, Python -> Ray, Python
CROSSINGS = [
    ("2.9.0", "3.8", "2.9.0", "3.10"),
    ("2.9.0", "3.8", "2.9.0", "3.11"),
    ("2.9.0", "3.8", "2.49.0", "3.12"),
    ("2.9.0", "3.8", "2.61.0", "3.13"),
    ("2.9.0", "", "2.9.0", "3.8"),
    ("2.49.0", "3.10", "2.49.0", "3.13"),
    ("2.49.0", "", "2.49.0", "3.12"),
    ("2.49.0", "3.12", "2.49.0", "3.10"),
    ("2.49.0", "3.13", "2.49.0", "3.11"),
]


class Platform(NamedTuple):
    ray: str
    python: str = ""  # Left out: the release's usual one

    def __str__(self):
        return f"{self.ray}-py{self.python}" if self.python else self.ray

    @property
    def release(self) -> Release:
        return resolve(self.ray)


class Cell(NamedTuple):
    table: str
    source: Platform
    fixture: str
    target: Platform

    def __str__(self):
        return f"{self.source}/{self.fixture} -> {self.target}"


def all_cells():
    return [*_every_release(), *_every_kind(), *_early_releases(), *_other_pythons()]


def _releases():
    # 2.5.1 is the 2.5 that people ran.
    return [resolve("2.5.1") if release.minor == "2.5" else release for release in minors()]


def _every_release():
    since = [release for release in _releases() if release >= resolve("2.4")]
    for release, following in pairwise(since):
        for fixture in PLAIN:
            if fixture in names_for(release.version.release[:2]):
                for target in sorted({following, since[-1]}):
                    yield Cell("releases", Platform(str(release)), fixture, Platform(str(target)))


def _every_kind():
    for name, recipe in RECIPES.items():
        if any(fnmatch(name, pattern) for pattern in NETWORK_SHAPES):
            continue
        for stack in recipe.stacks:
            fixture = name if stack == "old" else f"{name}-{stack}"
            for source in OWN_ERAS.get(fixture, ERAS[stack][: 1 if name in ONE_ERA else None]):
                for target in _later_targets(resolve(source), recipe_named(fixture).algorithm):
                    yield Cell("kinds", Platform(source), fixture, Platform(str(target)))


def _later_targets(source, algorithm):
    """The later milestones, and for a removed algorithm the last release that runs it."""
    targets = {resolve(text) for text in MILESTONES}
    if algorithm not in max(targets).algorithms:
        targets.add(max(release for release in minors() if algorithm in release.algorithms))
    return sorted(target for target in targets if target > source)


def _early_releases():
    for release in minors():
        if release < resolve("2.4"):
            for fixture in EARLY:
                for target in (MILESTONES[0], MILESTONES[-1]):
                    yield Cell("early", Platform(str(release)), fixture, Platform(target, "3.11"))


def _other_pythons():
    for ray, python, *target in CROSSINGS:
        source = Platform(ray, python)
        for fixture in ("ppo-multi-agent", "ppo-multi-agent-new"):
            if fixture in names_for(source.release.version.release[:2]):
                yield Cell("pythons", source, fixture, Platform(*target))
