"""`diff`, and the settings that `inspect` shows."""

import pytest
from conftest import FIXTURES

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.arrays import as_array, make_array
from rlckpt.formats.graph import Call
from rlckpt.store.staging import write_files


def by_key(*sides, **options):
    return {each.key: each for each in rlckpt.diff(*sides, **options).differences}


def saved(checkpoint, folder):
    write_files(checkpoint, folder)
    return folder


def test_between_releases_a_rename_is_one_quiet_line_and_behaviour_comes_first(cli):
    found = by_key("2.5", "2.61", algorithm="ppo")
    renamed = found["minibatch_size"]
    assert (renamed.status, renamed.first_key) == ("renamed", "sgd_minibatch_size")
    assert (renamed.behaviour, renamed.group) == (False, "training")
    assert not {"sgd_minibatch_size", "gamma", "callbacks_class"} & found.keys()
    stack = found["enable_rl_module_and_learner"]
    assert (stack.first, stack.second, stack.origin) == ("False", "True", "default")
    assert found["model.log_std_clip_param"].status == "added"
    shown = cli("diff", "2.5", "2.61", "--algorithm", "PPO").stdout
    assert shown.index("Changes of behaviour") < shown.index("sgd_minibatch_size -> minibatch_size")


def test_the_other_way_round_mirrors_it():
    back = by_key("2.61", "2.5", algorithm="PPO")
    assert back["sgd_minibatch_size"].first_key == "minibatch_size"
    assert back["model.log_std_clip_param"].status == "removed"


def test_what_was_set_is_told_from_defaults_that_moved():
    found = by_key(FIXTURES / "2.5.1/ppo-filter", "2.61")
    chosen = found["num_epochs"]
    assert (chosen.origin, chosen.first, chosen.first_key) == ("set", "2", "num_sgd_iter")
    assert (found["model.fcnet_hiddens"].origin, found["eager_tracing"].origin) == (
        "set",
        "default",
    )


def test_a_migration_changes_neither_spaces_nor_weights_nor_what_was_set(tmp_path):
    original = FIXTURES / "2.5.1/ppo-multi-agent"
    report = rlckpt.diff(original, rlckpt.migrate(original, to="2.40", output=tmp_path).output)
    assert {policy.summary for policy in report.policies} == {"same spaces; same weights"}
    assert [each.key for each in report.differences if each.behaviour] == []


def test_one_changed_weight_and_other_spaces_are_told(tmp_path):
    checkpoint = Checkpoint.open(original := FIXTURES / "2.5.1/dqn")
    weights = checkpoint["policies/default_policy/policy_state.pkl"]["weights"]
    name, array = next((name, as_array(value)) for name, value in weights.items())
    weights[name] = make_array([9.0, *array.flat()[1:]], array.dtype, array.shape)
    (policy,) = rlckpt.diff(original, saved(checkpoint, tmp_path)).policies
    assert policy.summary == f"same spaces; 1 of {len(weights)} weights differ"
    assert not rlckpt.diff(original, FIXTURES / "2.5.1/sac-custom-model").policies[0].same_spaces


def test_an_algorithm_that_a_release_lacks_is_refused():
    with pytest.raises(rlckpt.RlckptError, match="has no TD3"):
        rlckpt.diff("2.5", "2.61", algorithm="TD3")


def test_inspect_shows_values_in_force_and_no_stale_key(tmp_path):
    checkpoint = Checkpoint.open(FIXTURES / "2.61.0/ppo-filter-new")
    sampler = Call.instance("ray.tune.search.sample._LogUniform")
    checkpoint.config.update(
        _train_batch_size_per_learner=256,
        num_learners=2,
        train_batch_size=999,
        num_sgd_iter=7,
        my_own=3,
        gamma={"grid_search": [0.9, 0.99]},
        lr=Call.instance(
            "ray.tune.search.sample.Float", {"lower": 0.1, "upper": 1, "sampler": sampler}
        ),
    )
    report = rlckpt.inspect(saved(checkpoint, tmp_path))
    shown = {each.key: each.value for each in report.settings}
    assert report.batch_size == "512 (2 learners x 256 each)"
    assert not {"train_batch_size", "num_sgd_iter"} & shown.keys()
    assert [shown[key] for key in ("train_batch_size_per_learner", "my_own", "gamma", "lr")] == [
        *("256", "3", "tune.grid_search([0.9, 0.99])", "tune.loguniform(0.1, 1)")
    ]


@pytest.mark.parametrize("release", ["2.40", "2.61"])
def test_of_a_model_config_only_what_was_chosen_is_shown(release):
    agent = FIXTURES / f"{release}.0/ppo-filter-new"
    for keys in ([each.key for each in rlckpt.inspect(agent).settings], by_key(agent, release)):
        model = {key.removeprefix("model_config.") for key in keys if key.startswith("model_")}
        assert model == {"fcnet_hiddens", "vf_share_layers"}


def test_inspect_describes_the_founding_case(cli):
    shown = cli("inspect", FIXTURES / "2.5.1/sac-custom-model").stdout
    for words in ("Ray 2.5.1, Python 3.11", "SAC, torch, old API stack", "2 iterations"):
        assert words in shown
    assert "default_policy  Box(3) -> Box(1)" in shown
    assert "custom model  gated" in shown
    assert "0.95  (default 0.99)" in shown
