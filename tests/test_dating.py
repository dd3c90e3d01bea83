"""Inferring the release of a checkpoint whose label does not say."""

import pytest
from conftest import FIXTURES

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.graph import mapping
from rlckpt.releases import resolve
from rlckpt.upgrade.dating import infer_release

EVERY_FIXTURE = sorted(
    f"{path.parent.name}/{path.name}" for path in FIXTURES.glob("[12].*/*") if path.is_dir()
)


def unlabelled(fixture):
    checkpoint = Checkpoint.open(FIXTURES / fixture)
    for name in checkpoint.parsed:
        for key in mapping(checkpoint[name]).keys() & {"ray_version", "ray_commit"}:
            checkpoint[name][key] = "3.0.0.dev0"
    return checkpoint


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_the_true_release_is_among_those_that_are_said_to_fit(fixture):
    release, basis = infer_release(Agent(unlabelled(fixture)))
    span = [resolve(word.rstrip(",")) for word in basis.split() if "." in word]
    assert basis.startswith("inferred")
    assert release == span[0]
    assert span[0] <= resolve(resolve(fixture.partition("/")[0]).minor) <= span[-1]


@pytest.mark.parametrize("release", ["1.13.0", "2.0.0", "2.2.0", "2.3.0", "2.4.0", "2.5.1"])
def test_a_config_tells_neighbouring_releases_apart(release):
    minor = resolve(release).minor
    assert (
        infer_release(Agent(unlabelled(f"{release}/ppo-filter")))[1]
        == f"inferred: only {minor} fits"
    )


def test_a_known_commit_gives_the_very_patch():
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/dqn")
    assert infer_release(Agent(checkpoint)) == (resolve("2.5.1"), "inferred from its commit")


def test_a_build_between_releases_is_called_a_guess():
    checkpoint = unlabelled("2.5.1/dqn")
    del checkpoint.config["grad_clip_by"]
    release, basis = infer_release(Agent(checkpoint))
    assert (release.minor, basis.partition(":")[0]) == ("2.5", "a guess")
