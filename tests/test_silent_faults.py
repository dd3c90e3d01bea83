"""What Ray would load without a word and get wrong is mended, or is a named loss. No Ray runs here.

test_resuming.py and test_real_cluster.py show under Ray that the mends have their effect.
"""

import pytest
from conftest import FIXTURES
from raw import files, state_in

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.findings import Kind
from rlckpt.formats.arrays import as_array, make_array
from rlckpt.upgrade.plan import Options, plan

SAMPLED = "num_env_steps_sampled_lifetime"
STEPS = f"env_runners--{SAMPLED}"
FILTER = "env_to_module_connector/MeanStdFilter/state.pkl"
POLICY = "policies/default_policy/policy_state.pkl"
REMOTE = {"num_env_runners": 2}


def planned(fixture, to, settings=None, **options):
    """The migrated checkpoint, and the kind of each finding by its name."""
    checkpoint = Checkpoint.open(FIXTURES / fixture) if isinstance(fixture, str) else fixture
    findings = plan(checkpoint, Options(to=to, settings=settings or {}, **options)).findings
    return checkpoint, {each.name: each.kind for each in findings}


def losses(*arguments, **options):
    _, kinds = planned(*arguments, **options)
    return [name for name, kind in kinds.items() if kind in (Kind.LOSS, Kind.BLOCKER)]


def stats(checkpoint, stem="algorithm_state"):
    return state_in(checkpoint, stem)["metrics_logger"]["stats"]


def runner_steps(checkpoint):
    return state_in(checkpoint, "env_runner/state")[SAMPLED]


# Counters


@pytest.mark.parametrize(
    ("fixture", "to", "settings", "algorithm", "runner"),
    [
        ("ppo-filter-new", "2.44", {}, [128], 0),
        ("ppo-filter-new", "2.49", {}, [128], 128),
        ("ppo-filter-new", "2.49", REMOTE, [128, 0], 0),
        ("ppo-filter-new", "2.50", {}, [128], 0),
        ("ppo-filter-new", "2.52", REMOTE, [128], 0),
        ("dqn-new", "2.44", {}, [0], 64),
        ("dqn-new", "2.49", {}, [64], 64),
    ],
)
def test_the_steps_are_stored_so_that_ray_counts_them_once(
    fixture, to, settings, algorithm, runner
):
    checkpoint, _ = planned(f"2.40.0/{fixture}", to, settings)
    assert stats(checkpoint)[STEPS]["values"] == algorithm
    assert runner_steps(checkpoint) == runner


@pytest.mark.parametrize(("fixture", "steps"), [("ppo-filter-new", 128), ("dqn-new", 64)])
@pytest.mark.parametrize("stopover", ["2.40", "2.49", "2.50"])
def test_a_mended_count_is_whole_again_on_a_later_release(fixture, steps, stopover, tmp_path):
    first = rlckpt.migrate(FIXTURES / "2.40.0" / fixture, to=stopover, output=tmp_path / "first")
    assert Agent.open(first.output).env_steps == steps
    checkpoint, _ = planned(Checkpoint.open(first.output), "2.61")
    assert (stats(checkpoint)[STEPS]["lifetime_sum"], runner_steps(checkpoint)) == (steps, steps)


@pytest.mark.parametrize(
    ("end", "to", "kind", "epsilon"),
    [
        (1000, "2.50", Kind.LOSS, [[0, 1.0], [1000, 0.1]]),
        (50, "2.50", Kind.CHANGE, 0.1),
        (1000, "2.53", None, [[0, 1.0], [1000, 0.1]]),
    ],
)
def test_epsilon_on_remote_runners_does_not_restart_in_silence(end, to, kind, epsilon):
    settings = REMOTE | {"epsilon": [[0, 1.0], [end, 0.1]]}
    checkpoint, kinds = planned("2.40.0/dqn-new", to, settings)
    assert (kinds.get("exploration-schedule"), checkpoint.configs[0]["epsilon"]) == (kind, epsilon)


def test_a_total_that_a_runner_logs_is_lost_by_name_and_the_algorithms_own_is_kept():
    assert losses("2.49.0/ppo-totals-new", "2.52") == []
    assert losses("2.49.0/ppo-totals-new", "2.53") == ["lifetime-sums"]
    checkpoint, _ = planned("2.49.0/ppo-totals-new", "2.61", accept=["lifetime-sums"])
    assert stats(checkpoint)["lessons"]["lifetime_sum"] == 20
    assert "env_runners--moves" not in stats(checkpoint)


@pytest.mark.parametrize("name", ["num_goals_lifetime", "num_episodes_won_lifetime", "num_wins"])
def test_a_total_is_the_users_however_like_rays_its_name_is(name):
    checkpoint = Checkpoint.open(FIXTURES / "2.39.0/ppo-filter-new")
    stats(checkpoint)["env_runners", name] = dict(stats(checkpoint)[(SAMPLED,)])
    assert losses(checkpoint, "2.61") == ["lifetime-sums"]


def test_a_total_that_a_learner_logs_is_kept():
    checkpoint = Checkpoint.open(FIXTURES / "2.49.0/ppo-totals-new")
    learner = "learner_group/learner/state"
    total = stats(checkpoint).pop("env_runners--moves")
    stats(checkpoint)["learners--clipped"], stats(checkpoint, learner)["clipped"] = total, {**total}
    assert losses(checkpoint, "2.61") == []
    assert stats(checkpoint)["learners--clipped"]["lifetime_sum"] == 128
    assert stats(checkpoint, learner)["clipped"]["lifetime_sum"] == 0


# Filters


@pytest.mark.parametrize(("to", "asks"), [("2.40", True), ("2.48", True), ("2.49", False)])
def test_remote_runners_are_sent_the_filter(to, asks):
    checkpoint, _ = planned("2.34.0/ppo-filter-new", to, REMOTE)
    assert ("env_runner" in state_in(checkpoint, "algorithm_state")) == asks


@pytest.mark.parametrize("to", ["2.40", "2.61"])
def test_evaluation_on_the_new_stack_starts_with_trainings_filter(to):
    checkpoint, _ = planned("2.5.1/ppo-filter", to, {"evaluation_interval": 1}, stack="new")
    training, evaluation = (
        checkpoint[f"{runner}/{FILTER}"][None]["running_stats"]
        for runner in ("env_runner", "eval_env_runner")
    )
    assert evaluation == training
    assert evaluation[0]["num_pushes"] > 128


@pytest.mark.parametrize(("to", "limit"), [("2.50", None), ("2.51", 2), ("2.61", 2)])
def test_remote_evaluation_has_room_for_both_weights_and_filter(to, limit):
    checkpoint, _ = planned("2.40.0/ppo-filter-new", to, {"evaluation_num_env_runners": 1})
    key = "max_requests_in_flight_per_env_runner"
    config = checkpoint.configs[0]
    assert (config[key], config.get(f"evaluation_config.{key}")) == (1, limit)


@pytest.mark.parametrize(
    ("fixture", "to", "limit"),
    [("ppo-filter-new", "2.50", 1), ("ppo-filter-new", "2.51", 2), ("impala-new", "2.61", 1)],
)
def test_remote_runners_have_room_for_the_restored_weights(fixture, to, limit):
    key = "max_requests_in_flight_per_env_runner"
    checkpoint, _ = planned(f"2.40.0/{fixture}", to, REMOTE | {key: 1})
    assert checkpoint.configs[0][key] == limit


def test_the_filter_follows_the_local_runner_as_it_goes_and_comes(tmp_path):
    original, settings = FIXTURES / "2.61.0/ppo-filter-new", {"create_local_env_runner": False}
    remote = tmp_path / "remote"
    rlckpt.migrate(original, to="2.61", output=remote, settings=REMOTE | settings)
    assert files(Checkpoint.open(remote), f"*{FILTER}") == [FILTER]
    local, _ = planned(Checkpoint.open(remote), "2.61", {"num_env_runners": 0})
    assert files(local, f"*{FILTER}") == [f"env_runner/{FILTER}"]


def test_the_local_runner_cannot_go_where_the_filter_would_go_with_it():
    with pytest.raises(RlckptError, match="would not find the connectors' state"):
        planned("2.40.0/ppo-filter-new", "2.46", REMOTE | {"create_local_env_runner": False})


def test_a_filter_from_before_connectors_stays_with_the_worker_which_merges_it():
    checkpoint, _ = planned("2.2.0/ppo-filter", "2.61")
    assert not checkpoint[POLICY].get("connector_configs")
    assert Agent(checkpoint).filters[0].merged[0]["num_pushes"] > 128


@pytest.mark.parametrize(
    ("source", "to", "lost"),
    [
        ("2.2.0", "2.38", []),
        ("2.2.0", "2.39", ["call-compute-single-action"]),
        ("2.2.0", "2.56", ["call-compute-single-action"]),
        ("2.2.0", "2.57", []),
        ("2.5.1", "2.40", []),  # Its own Ray skipped the filter too.
    ],
)
def test_it_is_a_loss_if_compute_single_action_stops_filtering(source, to, lost):
    assert losses(f"{source}/ppo-filter", to) == lost


# Spaces, first weights and optimizers


@pytest.mark.parametrize(("to", "lost"), [("2.9", []), ("2.40", ["dict-order"]), ("2.61", [])])
def test_an_unsorted_dict_is_a_loss_only_where_gymnasium_sorts_it(to, lost):
    _, kinds = planned("2.5.1/ppo-dict", to)
    assert losses("2.5.1/ppo-dict", to) == lost
    assert ("dict-order" in kinds) == bool(lost)


@pytest.mark.parametrize("to", ["2.40", "2.61"])
def test_first_weights_are_not_looked_for_again(to):
    checkpoint, kinds = planned("2.40.0/ppo-pretrained-new", to)
    assert kinds["load_state_path"] is Kind.CHANGE
    assert {each["load_state_path"] for each in Agent(checkpoint).objects("RLModuleSpec")} == {None}


@pytest.mark.parametrize("fixture", ["2.3.0/ppo-filter", "2.49.0/ppo-totals-new"])
def test_betas_that_a_restore_made_arrays_are_mended_on_the_same_release(fixture):
    checkpoint = Checkpoint.open(FIXTURES / fixture)
    (group,) = Agent(checkpoint).optimizers[0].groups
    group["betas"] = (make_array([0.5], "<f4", ()), make_array([0.75], "<f4", ()))
    group["eps"] = make_array([0.25], "<f4", ())
    planned(checkpoint, fixture.partition("/")[0])
    assert (as_array(group["betas"]).data, group["eps"]) == ([0.5, 0.75], 0.25)


@pytest.mark.parametrize(
    "fixture", ["2.3.0/ppo-filter", "2.40.0/dqn-new", "2.49.0/ppo-totals-new", "2.54.0/tqc-new"]
)
def test_migrate_mends_a_releases_own_faults_and_check_does_not_demand_it(fixture, tmp_path):
    original, release = FIXTURES / fixture, fixture.partition("/")[0]
    assert rlckpt.check(original, to=release).passed
    mended = rlckpt.migrate(original, to=release, output=tmp_path / "mended")
    assert [each for each in mended.findings if each.kind is Kind.CHANGE and each.optional]
    assert rlckpt.migrate(mended.output, to=release).outcome == "already fit"
