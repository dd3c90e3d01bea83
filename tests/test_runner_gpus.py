"""Ray 2.4 to 2.40 reject an env runner with several GPUs."""

import pytest
from test_releases_2_0_to_2_5 import POLICY, obstacles, opened

SEVERAL = {"num_gpus_per_worker": 2}
SOURCE = "2.3.0/ppo-filter"


@pytest.mark.parametrize(
    ("to", "key"),
    [
        ("2.4", "num_gpus_per_worker"),
        ("2.22", "num_gpus_per_worker"),
        ("2.23", "num_gpus_per_env_runner"),
        ("2.40", "num_gpus_per_env_runner"),
    ],
)
@pytest.mark.parametrize("in_evaluation", [False, True])
def test_it_blocks_until_the_hint_is_followed(to, key, in_evaluation):
    def source():
        return opened(SOURCE, {"evaluation_config": dict(SEVERAL)} if in_evaluation else SEVERAL)

    assert f"--set {key}=1" in obstacles(source(), to)["runner-gpus"].hint
    assert obstacles(source(), to, settings={key: 1}) == {}


@pytest.mark.parametrize(
    "options",
    [
        {"to": "2.3"},
        {"to": "2.41"},
        {"to": "2.9", "cpu": True},
        {"to": "2.9", "settings": {"num_learner_workers": 1}},
    ],
)
def test_what_ray_accepts_goes_through(options):
    assert obstacles(opened(SOURCE, SEVERAL), **options) == {}


def test_a_policys_config_is_not_validated():
    checkpoint = opened(SOURCE)
    checkpoint.config_in(POLICY).update(SEVERAL)
    assert obstacles(checkpoint, "2.9") == {}
    assert obstacles(opened("2.2.0/ppo-policy", SEVERAL), "2.9") == {}
