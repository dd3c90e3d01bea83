"""A trial's config, which is a dict and has no weights beside it."""

import pytest
from conftest import FIXTURES

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.locate import survey
from rlckpt.formats.graph import dig
from rlckpt.releases import resolve
from rlckpt.rules import facts_of
from rlckpt.upgrade.experiments.dicts import as_dict
from rlckpt.upgrade.experiments.donor import Donor
from rlckpt.upgrade.experiments.settings import Carrier
from rlckpt.upgrade.experiments.space import Move, Moves
from rlckpt.upgrade.plan import Options
from rlckpt.upgrade.source import identify


def carried(fixture, config=None, is_own=True, **options):
    """On Ray 2.61, for a trial that saved this checkpoint. With no config, the checkpoint's."""
    folder, options = survey(FIXTURES / fixture)[0], Options("2.61", **options)
    agent = Agent.open(folder.path)
    source = identify(agent.raw)
    config = config or as_dict(agent.config, facts_of(source.nearest, source.algorithm))
    donor = Donor.of(folder, source.nearest, options, is_own)
    carrier = Carrier(folder.path, source, resolve("2.61"), options, True, donor)
    whole, findings = carrier.carry(config, "state")
    assert [each.summary for each in findings if each.blocks] == []
    return carrier.thinned(whole, config, [])


@pytest.mark.parametrize("fixture", ["2.10.0/ppo-new", "2.32.0/appo-new", "2.34.0/ppo-filter-new"])
def test_the_new_stack_crosses_the_change_of_layout_with_no_exploration_config(fixture):
    config = carried(fixture)
    assert config.get("enable_env_runner_and_connector_v2", True) is True
    assert not config.get("exploration_config")


def test_a_few_settings_that_turn_the_new_stack_on():
    flags = {"enable_rl_module_and_learner": True, "enable_env_runner_and_connector_v2": True}
    config = carried("2.34.0/ppo-filter-new", flags | {"num_workers": 3, "num_sgd_iter": 4})
    assert (config["num_env_runners"], config["num_epochs"]) == (3, 4)
    assert "exploration_config" not in config


def test_from_ray_2_39_on_one_flag_sets_the_other():
    config = carried("2.40.0/ppo-filter", {"enable_env_runner_and_connector_v2": False})
    assert config["enable_rl_module_and_learner"] is False


def test_what_only_weights_show_comes_from_a_checkpoint():
    policies = carried("networks/2.5.1/ppo-lstm-previous")["policies"]
    assert policies["default_policy"][2].path.endswith("Discrete")
    assert dig(carried("2.40.0/sac-new"), "_rl_module_spec", "catalog_class") is not None


def test_only_a_trial_with_no_checkpoint_still_starts_from_pretrained_weights():
    own, other = (carried("2.40.0/ppo-pretrained-new", is_own=each) for each in (True, False))
    assert dig(own, "_rl_module_spec", "load_state_path") is None
    assert "pretrained" in dig(other, "_rl_module_spec", "load_state_path")


def test_a_resumed_trial_has_room_to_send_its_weights_to_remote_runners():
    config = carried("2.40.0/ppo-filter-new", settings={"num_env_runners": 2})
    assert config["max_requests_in_flight_per_env_runner"] == 2


@pytest.mark.parametrize(
    ("rule", "expected", "losses"),
    [
        (lambda size: {"b": size}, Move(("b",), ((1, 1), (2, 2))), 0),
        (lambda size: {"a": size * 10}, Move(("a",), ((1, 10), (2, 20))), 0),
        (lambda size: {"b": size, "c": -size}, Move(("b",), ((1, 1), (2, 2)), (("c",),)), 1),
        (lambda size: {"a": 7}, Move(None), 0),
    ],
)
def test_a_searched_setting_is_followed_through_a_rule(rule, expected, losses):
    moves = Moves()
    moves.learn(("a",), [1, 2], {"a": 1}, lambda config: (rule(config["a"]), []))
    assert moves == {("a",): expected}
    assert sum(each.blocks for each in moves.findings(("a",), {"grid_search": [1, 2]})) == losses
