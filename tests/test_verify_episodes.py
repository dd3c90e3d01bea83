"""verify --episodes: both agents play the same seeded episodes in the real environment."""

import json

import pytest
from conftest import FIXTURES
from test_verify import planted

import rlckpt
from rlckpt.cli.verify import print_proof
from rlckpt.formats.graph import Global
from rlckpt.verify.episodes import side_by_side

ray = pytest.mark.ray


def played(observations, actions, total, ended=True):
    steps = [{"agent/p": [action]} for action in actions]
    episode = {"returns": {"p": total}, "ended": ended, "observations": observations}
    return {"episodes": [{**episode, "actions": steps}]}


def test_another_action_on_the_same_observation_fails_even_with_the_same_return():
    result = side_by_side(played([1, 2], [0, 0], 2.0), played([1, 2], [0, 1], 2.0))
    assert result.status == "failed"
    assert result.summary.endswith("in episode 0, step 1, it sees the same and acts otherwise")


@pytest.mark.parametrize(
    ("observations", "note"),
    [
        ([1, 9], "episode 0: the actions agree until the environment goes another way at step 1"),
        ([8, 9], "episode 0: the environment ignores its seed"),
    ],
)
def test_an_environment_that_goes_its_own_way_is_not_the_agents_fault(observations, note):
    result = side_by_side(played([1, 2], [0, 0], 2.0), played(observations, [0, 1], 5.0))
    assert (result.status, result.notes) == ("passed", [note])
    assert result.summary == "mean return 5, and the original's 2"


def test_an_episode_that_was_cut_off_says_so():
    result = side_by_side(None, played([1, 2], [0, 0], 2.0, ended=False))
    assert result.notes == ["episode 0 was cut off after 2 steps"]


@ray
@pytest.mark.parametrize(
    ("fixture", "options", "returns"),
    [
        ("2.5.1/ppo-filter", {"to": "2.61"}, [74, 49]),
        ("2.5.1/ppo-lstm", {"to": "2.61", "stack": "new"}, [72, 103]),
        ("2.5.1/ppo-multi-agent", {"to": "2.61", "stack": "new"}, [22.43, 21.52]),
        ("networks/2.5.1/ppo-no-connectors", {"to": "2.61"}, [7.48, 7.17]),
    ],
)
def test_a_migrated_agent_earns_what_the_original_does(
    verifier, tmp_path, fixture, options, returns
):
    """On CartPole, a plain loop over Ray's `compute_single_action` gives these returns too."""
    output = rlckpt.migrate(FIXTURES / fixture, output=tmp_path / "out", **options).output
    report = verifier.verify(output, against=FIXTURES / fixture, level="act", episodes=2)
    assert report.passed, report.episodes
    assert [round(each.original.total, 2) for each in report.episodes.played] == returns
    assert all(each.verified == each.original for each in report.episodes.played)


@ray
@pytest.mark.parametrize(
    ("fixture", "policy"), [("2.5.1/ppo-lstm", None), ("2.5.1/ppo-multi-agent", "guard")]
)
def test_an_onnx_file_earns_what_its_policy_does(verifier, tmp_path, fixture, policy):
    file = rlckpt.export(FIXTURES / fixture, tmp_path / "policy.onnx", policy=policy).output
    episodes = verifier.verify(file, against=FIXTURES / fixture, episodes=2).episodes
    assert (episodes.status, len(episodes.played)) == ("passed", 2)
    assert all(each.verified == each.original for each in episodes.played)


@ray
def test_an_onnx_file_of_another_agent_plays_as_that_one_does(verifier, tmp_path):
    file = rlckpt.export(FIXTURES / "2.5.1/ppo-lstm", tmp_path / "policy.onnx").output
    episodes = verifier.verify(file, against=FIXTURES / "2.5.1/ppo-filter", episodes=2).episodes
    assert episodes.status == "failed"
    assert [each.verified.total for each in episodes.played] == [72, 103]


@ray
def test_returns_are_printed_side_by_side(verifier, capsys):
    agent, other = FIXTURES / "2.5.1/ppo-filter", FIXTURES / "2.5.1/ppo-lstm"
    print_proof(verifier.verify(agent, against=other, level="config", episodes=2))
    assert capsys.readouterr().out.splitlines()[-5:] == [
        "          original           this one",
        "  seed 0  72 in 72 steps     74 in 74 steps",
        "  seed 1  103 in 103 steps   49 in 49 steps",
        "",
        "Failed: play.",
    ]


@ray
def test_no_stand_in_is_played_in(verifier, copy_of):
    def lose_the_environment(checkpoint):
        for config in checkpoint.configs:
            config["env"] = Global("my_project", "Simulator")

    folder = planted(copy_of("2.5.1/dqn"), lose_the_environment)
    report = verifier.verify(folder, level="config", episodes=1)
    assert report.episodes.summary == "its environment cannot be made here"
    assert report.episodes.hint == "give its code with --source or --import"
    assert not report.passed


@ray
def test_a_package_that_the_environment_imports_is_named(copy_of, tmp_path):
    def use_the_simulator(checkpoint):
        for config in checkpoint.configs:
            config["env"] = Global("my_project", "Simulator")

    (tmp_path / "my_project.py").write_text("import a_game_engine\n")
    folder = planted(copy_of("2.5.1/dqn"), use_the_simulator)
    report = rlckpt.verify(folder, source=tmp_path, level="config", episodes=1, trust=True)
    assert report.episodes.hint.startswith("your code imports a_game_engine: give an interpreter")
    assert any("No module named 'a_game_engine'" in note for note in report.notes)


@ray
@pytest.mark.matrix
def test_the_command_reports_episodes_as_json(cli):
    agent = FIXTURES / "2.9.0/dqn"
    done = cli("verify", agent, "--level", "config", "--episodes", "1", "--trust", "--json")
    (episode,) = json.loads(done.stdout)["episodes"]["played"]
    score = {"total": 8.0, "by_policy": {"default_policy": 8.0}, "length": 8}
    assert episode == {"seed": 0, "original": None, "verified": score}
