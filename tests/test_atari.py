"""Which games keep Ray's Atari wrappers. The expectations are what Ray 2.2 and 2.3 do with Pong."""

import subprocess
from pathlib import Path

import pytest
from test_releases_2_0_to_2_5 import POLICY, UNFILTERED, everywhere, migrated, obstacles, opened

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.stock_environments import is_atari
from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure
from rlckpt.verify.uv import Uv

EARLY, LATER = "2.2.0/ppo-filter", "2.4.0/ppo-filter"


def game(env, **options):
    return {"env": env, "env_config": options}


def connectors(fixture, settings):
    # With a filter none are stored: Ray then builds them from the config.
    state = migrated(fixture, settings | UNFILTERED, to="2.40")[POLICY]
    return dict(state["connector_configs"]["agent"][1])


@pytest.mark.parametrize("obs_type", ["ram", "grayscale"])
@pytest.mark.parametrize("env", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_a_game_that_had_no_wrappers_is_left_alone(env, obs_type):
    settings = game(env, obs_type=obs_type, frameskip=1)
    checkpoint = migrated(EARLY, settings)
    assert {key: everywhere(checkpoint, key) for key in settings} == settings
    built = connectors(EARLY, settings)
    assert "ObsPreprocessorConnector" in built
    assert "ClipRewardAgentConnector" not in built


@pytest.mark.parametrize(
    ("settings", "env", "frameskip"),
    [
        (game("ALE/Pong-ram-v5", obs_type="rgb", frameskip=1), "ALE/Pong-ram-v5", (1, 2)),
        (game("Pong-ramNoFrameskip-v4", obs_type="rgb"), "ALE/Pong-v5", 1),
        (game("PongDeterministic-v4", frameskip=1), "ALE/Pong-v5", (1, 2)),
    ],
)
def test_env_config_counts_for_more_than_the_id(settings, env, frameskip):
    checkpoint = migrated(EARLY, settings)
    assert everywhere(checkpoint, "env") == env
    assert everywhere(checkpoint, "env_config.frameskip") == frameskip
    assert "ObsPreprocessorConnector" not in connectors(EARLY, settings)


def test_skipping_in_both_the_game_and_the_wrappers_is_a_loss():
    assert list(obstacles(opened(EARLY, game("PongNoFrameskip-v4", frameskip=2)))) == ["frameskip"]


@pytest.mark.parametrize(("fixture", "wrapped"), [(EARLY, True), (LATER, False)])
def test_an_id_without_ale_had_wrappers_only_before_2_3(fixture, wrapped):
    assert is_atari(opened(fixture, game("PongNoFrameskip-v4")).config) == wrapped


def test_rewards_were_clipped_only_along_with_the_wrappers():
    settings = game("ALE/Pong-v5") | {"preprocessor_pref": "rllib"}
    assert "ClipRewardAgentConnector" not in connectors(EARLY, settings)


def with_games(release, folder):
    """An interpreter that has the release's packages, and the games."""
    own = ensure(resolve(release))
    uv = Uv(folder)
    uv.create(str(own))
    uv.install(["ale-py==0.10.1", "opencv-python-headless==4.10.0.84"], "--no-deps")
    packages, rays = (next(each.glob("lib/*/site-packages")) for each in (folder, own.parents[1]))
    (packages / "ray.pth").write_text(str(rays))
    return str(folder / "bin/python")


@pytest.mark.ray
@pytest.mark.matrix
def test_a_game_keeps_its_wrappers_on_the_new_stack(tmp_path):
    old, new = (with_games(release, tmp_path / release) for release in ("2.40", "2.61"))
    command = [old, Path(__file__).with_name("training_child.py"), tmp_path, "atari"]
    subprocess.run(command, env={"HOME": str(tmp_path)}, check=True)

    original, output = tmp_path / "atari", tmp_path / "new"
    assert rlckpt.migrate(original, python=new, stack="new", output=output).succeeded
    assert Agent.open(output).config["_learner_connector"], "its rewards are still clipped"
    pythons = {"python": new, "against_python": old}
    report = rlckpt.verify(output, against=original, trust=True, episodes=2, **pythons)
    assert report.complete, report
    assert all(each.original == each.verified for each in report.episodes.played)
