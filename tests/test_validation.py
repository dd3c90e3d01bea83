"""A checkpoint with a part missing, swapped or from another release is never just "ready"."""

import pickle
import shutil

import pytest
from conftest import FIXTURES

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.graph import Call
from rlckpt.store.staging import write_files

POLICY = "policies/default_policy"
MODULE = "learner_group/learner/rl_module/default_policy"
PIPELINE = "env_runner/env_to_module_connector"
TEAM, SCOUT = "2.22.0/ppo-multi-agent-new", "learner/module_state/scout"
CONSTRUCTOR = "class_and_ctor_args.pkl"


def judged(root, to="2.61"):
    (checked,) = rlckpt.check(root, to=to).checkpoints
    return checked.verdict, " ".join(finding.summary for finding in checked.reasons)


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


@pytest.mark.parametrize("value", [[1, 2], None, "text", {"other": 1}], ids=repr)
@pytest.mark.parametrize(
    ("fixture", "file"),
    [
        ("2.61.0/ppo-filter", "algorithm_state.pkl"),
        ("2.5.1/ppo-filter", "algorithm_state.pkl"),
        ("2.61.0/ppo-filter", f"{POLICY}/policy_state.pkl"),
        ("2.61.0/ppo-filter-new", "algorithm_state.pkl"),
        ("2.61.0/ppo-filter-new", CONSTRUCTOR),
        ("2.61.0/ppo-filter-new", "learner_group/learner/state.pkl"),
        ("2.61.0/ppo-filter-new", f"{MODULE}/{CONSTRUCTOR}"),
        ("2.61.0/ppo-filter-new", f"{MODULE}/module_state.pkl"),
        ("2.61.0/ppo-filter-new", f"{PIPELINE}/MeanStdFilter/state.pkl"),
        ("2.40.0/ppo-multi-agent-new", "learner_group/learner/rl_module/guard/module_state.pt"),
    ],
)
def test_a_file_that_holds_something_else_is_unreadable(copy_of, fixture, file, value):
    root = copy_of(fixture)
    assert (root / file).exists()
    (root / file).write_bytes(pickle.dumps(value))
    verdict, reason = judged(root)
    assert verdict == "unreadable"
    assert reason.startswith(f"{file} does not hold")
    with pytest.raises(rlckpt.RlckptError, match="does not hold"):
        rlckpt.migrate(root, to="2.61", dry_run=True)


@pytest.mark.parametrize(
    ("fixture", "one", "other"),
    [
        ("2.61.0/ppo-filter", "algorithm_state.pkl", f"{POLICY}/policy_state.pkl"),
        ("2.61.0/ppo-filter-new", "algorithm_state.pkl", "learner_group/learner/state.pkl"),
        ("2.61.0/ppo-filter-new", CONSTRUCTOR, f"{MODULE}/{CONSTRUCTOR}"),
        ("2.61.0/ppo-filter-new", "env_runner/state.pkl", "learner_group/state.pkl"),
        ("2.61.0/ppo-filter-new", CONSTRUCTOR, f"env_runner/{CONSTRUCTOR}"),
        ("2.40.0/ppo-filter-new", CONSTRUCTOR, f"learner_group/{CONSTRUCTOR}"),
    ],
)
def test_two_files_that_were_swapped_are_unreadable(copy_of, fixture, one, other):
    root = copy_of(fixture)
    first, second = (root / one).read_bytes(), (root / other).read_bytes()
    (root / one).write_bytes(second)
    (root / other).write_bytes(first)
    assert judged(root)[0] == "unreadable"


@pytest.mark.parametrize(
    ("fixture", "part", "named"),
    [
        ("2.40.0/ppo-filter-new", f"{PIPELINE}/MeanStdFilter", f"{PIPELINE}/MeanStdFilter/"),
        ("2.61.0/ppo-filter-new", f"{PIPELINE}/MeanStdFilter", f"{PIPELINE}/MeanStdFilter/"),
        ("2.61.0/ppo-filter-new", PIPELINE, f"{PIPELINE}/"),
        ("2.34.0/ppo-filter-new", PIPELINE, f"{PIPELINE}/"),
        ("2.61.0/ppo-filter-new", "env_runner", "env_runner/"),
        ("2.40.0/ppo-filter-new", "rllib_checkpoint.json", "rllib_checkpoint.json"),
        ("2.40.0/ppo-filter-new", CONSTRUCTOR, CONSTRUCTOR),
        ("2.61.0/ppo-filter-new", "learner_group", "learner_group/learner/rl_module/"),
        ("2.22.0/ppo-new", "learner", "learner/"),
        ("2.32.0/ppo-module-new", "module_state_dir", "module_state_dir/"),
        ("2.22.0/ppo-new", "learner/learner_state.json", "learner/learner_state.json"),
        (TEAM, f"{SCOUT}/module_state_dir", f"{SCOUT}/module_state_dir/"),
        (TEAM, SCOUT, f"{SCOUT}/rl_module_metadata.json"),
        (TEAM, "learner/optimizer_state/scout_default_optimizer.pt", "learner/optimizer_state/"),
        ("2.22.0/ppo-hybrid", "learner/optimizer_state", "learner/optimizer_state/"),
    ],
)
def test_a_missing_part_is_named(copy_of, fixture, part, named):
    root = copy_of(fixture)
    remove(root / part)
    assert judged(root) == ("unreadable", f"it lacks {named}")


@pytest.mark.parametrize("part", ["env_runner", PIPELINE])
def test_a_migrated_copy_is_held_to_the_same(tmp_path, part):
    output = rlckpt.migrate(
        FIXTURES / "2.40.0/ppo-filter-new", to="2.61", output=tmp_path / "a"
    ).output
    assert judged(output) == ("ready", "")
    remove(output / part)
    assert judged(output) == ("unreadable", f"it lacks {part}/")


def edited(tmp_path, fixture, file, edit):
    checkpoint = Checkpoint.open(FIXTURES / fixture)
    edit(checkpoint[file])
    write_files(checkpoint, tmp_path)
    return tmp_path


def test_one_of_rays_policies_has_weights(tmp_path):
    file = f"{POLICY}/policy_state.pkl"
    root = edited(tmp_path, "2.61.0/ppo-filter", file, lambda state: state.pop("weights"))
    assert judged(root) == ("unreadable", f"{file} does not hold a policy's state")


@pytest.mark.parametrize(
    ("file", "edit"),
    [
        ("algorithm_state.pkl", lambda state: state.update(optimizer="mine")),
        (f"{POLICY}/policy_state.pkl", lambda state: state.pop("policy_spec")),
    ],
)
def test_what_a_subclass_of_the_users_may_save_is_sound(tmp_path, file, edit):
    assert judged(edited(tmp_path, "2.61.0/ppo-filter", file, edit))[0] == "ready"


@pytest.mark.parametrize("fixture", [TEAM, "2.32.0/appo-new"])
def test_a_checkpoint_is_ready_for_the_release_that_saved_it(fixture):
    assert judged(FIXTURES / fixture, fixture.partition("/")[0]) == ("ready", "")


def test_where_no_pieces_are_listed_a_missing_filter_is_a_loss(copy_of):
    root = copy_of("2.34.0/ppo-filter-new")
    remove(root / PIPELINE / "MeanStdFilter")
    verdict, reason = judged(root)
    assert verdict == "blocked"
    assert "a filter would start afresh" in reason


def test_every_command_holds_to_the_limit_on_spaces(tmp_path):
    checkpoint = Checkpoint.open(FIXTURES / "2.61.0/ppo-filter")
    space = Call.instance("gymnasium.spaces.discrete.Discrete", {"n": 2})
    for _ in range(40):
        space = Call.instance("gymnasium.spaces.tuple.Tuple", {"spaces": (space, space)})
    checkpoint[f"{POLICY}/policy_state.pkl"]["policy_spec"]["action_space"] = space
    write_files(checkpoint, tmp_path)
    assert judged(tmp_path) == (
        "unreadable",
        "it is refused: a space has over 10000 parts or 32 levels",
    )
    with pytest.raises(rlckpt.RlckptError, match="10000 parts"):
        rlckpt.migrate(tmp_path, to="2.61", dry_run=True)


def league(copy_of, host, guest, folder):
    root = copy_of(host)
    shutil.rmtree(root / folder)
    shutil.copytree(FIXTURES / guest / folder, root / folder)
    return root


LEAGUES = [
    ("2.61.0/ppo-filter", "2.5.1/ppo-filter", POLICY),
    ("2.5.1/ppo-filter", "2.61.0/ppo-filter", POLICY),
    ("2.61.0/ppo-filter-new", "2.34.0/ppo-filter-new", MODULE),
]


@pytest.mark.parametrize(("host", "guest", "folder"), LEAGUES)
def test_each_part_is_migrated_from_its_own_release(copy_of, tmp_path, host, guest, folder):
    root = league(copy_of, host, guest, folder)
    # The host's module shared its encoder and the guest's does not, so the moments do not fit.
    assert judged(root)[0] == ("blocked" if folder == MODULE else "needs migration")
    output = rlckpt.migrate(root, to="2.61", output=tmp_path / "out", accept=["optimizer"]).output
    assert judged(output) == ("ready", "")
    ours, theirs = (Agent.open(each).policies[0].weights for each in (output, FIXTURES / guest))
    assert all(ours[name].flat() == array.flat() for name, array in theirs.items())


@pytest.mark.ray
@pytest.mark.parametrize(("host", "guest", "folder"), LEAGUES)
def test_ray_loads_and_trains_such_a_league(copy_of, tmp_path, verifier, host, guest, folder):
    root = league(copy_of, host, guest, folder)
    output = rlckpt.migrate(root, to="2.61", output=tmp_path / "out", accept=["optimizer"]).output
    report = verifier.verify(output)
    statuses = {step.name: step.status for step in report.steps}
    assert statuses == {"config": "passed", "load": "passed", "act": "not run", "train": "passed"}


def test_a_part_from_a_later_ray_than_the_target_blocks(copy_of):
    root = league(copy_of, "2.5.1/ppo-filter", "2.61.0/ppo-filter", POLICY)
    verdict, reason = judged(root, "2.40")
    assert (verdict, reason) == (
        "blocked",
        f"{POLICY} is from Ray 2.61.0, and cannot go back to 2.40.0",
    )


@pytest.mark.parametrize("folder", ["env_runner", "learner_group", f"{PIPELINE}/MeanStdFilter"])
def test_another_part_from_another_release_blocks_until_both_are_level(copy_of, tmp_path, folder):
    root = league(copy_of, "2.61.0/ppo-filter-new", "2.40.0/ppo-filter-new", folder)
    assert judged(root) == ("blocked", f"it is from Ray 2.61.0, but its {folder}/ is from Ray 2.40")
    level = rlckpt.migrate(FIXTURES / "2.40.0/ppo-filter-new", to="2.61", output=tmp_path / "level")
    shutil.rmtree(root / folder)
    shutil.copytree(level.output / folder, root / folder)
    assert judged(root) == ("ready", "")


def test_a_piece_that_an_earlier_save_left_behind_is_no_matter(copy_of):
    root = copy_of("2.61.0/ppo-filter-new")
    shutil.copytree(
        FIXTURES / "2.40.0/ppo-filter-new" / PIPELINE / "NumpyToTensor", root / PIPELINE / "Old"
    )
    assert judged(root) == ("ready", "")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policies": ["guard"]}, "loads the stored policies"),
        ({"policies.guard": None}, "loads the stored policies"),
        ({"policies.third": [None, None, None, {}]}, "loads the stored policies"),
        ({"policies_to_train": ["guard", "scuot"]}, "names 'scuot', which is no policy"),
    ],
)
def test_a_setting_that_disagrees_with_the_stored_policies_is_refused(settings, message):
    with pytest.raises(rlckpt.RlckptError, match=message):
        rlckpt.migrate(
            FIXTURES / "2.5.1/ppo-multi-agent", to="2.61", settings=settings, dry_run=True
        )
