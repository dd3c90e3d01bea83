"""`export -o served.py`."""

import ast
import itertools
import shlex

import pytest
from conftest import FIXTURES
from programs import Job, faults

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.errors import RlckptError
from rlckpt.formats.graph import Call
from rlckpt.releases import resolve
from rlckpt.store.staging import write_files
from rlckpt.upgrade.source import identify
from rlckpt.verify.environments import ensure

USERS_MODELS = {"sac-custom-model": "user_code.py"}
OTHER_RELEASES = ["2.0.0", "2.2.0", "2.7.0", "2.10.0", "2.22.0", "2.32.0", "2.34.0", "2.37.0"]
OTHER_RELEASES += ["1.13.0", "2.9.0", "2.40.0", "2.39.0", "2.41.0", "2.44.0", "2.54.0"]
INCOMPLETE = {
    "2.0.0/ppo-mixed": "lacks the weights for the parts of its input",
    "2.2.0/ppo-policy": "observation filter that this folder does not hold",
}
NUMBERS = itertools.count()


def fixtures_of(release, tensorflow=False):
    found = (file.relative_to(FIXTURES) for file in FIXTURES.glob(f"**/{release}/*.answers.json"))
    names = sorted(file.as_posix().removesuffix(".answers.json") for file in found)
    return [name for name in names if ("-tf" in name) == tensorflow and "edits/" not in name]


def served(fixture, folder, checkpoint=None):
    """A job for each policy. Only an agent with networks of the user's gets the user's code."""
    checkpoint = checkpoint or FIXTURES / fixture
    own = "user_models.py" if "models/" in fixture else USERS_MODELS.get(fixture.split("/")[-1])
    for policy in Agent.open(checkpoint).policies:
        file = folder / f"served_{next(NUMBERS)}.py"
        imports = [str(FIXTURES / own)] if own else []
        code = rlckpt.export(checkpoint, file, policy=policy.id, imports=imports).code
        yield Job(fixture, code, policy.id, search_path=[folder])


@pytest.mark.ray
@pytest.mark.parametrize(
    "release",
    [
        "2.5.1",
        *(pytest.param(each, marks=pytest.mark.matrix) for each in OTHER_RELEASES),
    ],
)
def test_it_gives_the_agents_actions_under_its_own_ray(release, tmp_path):
    whole = [fixture for fixture in fixtures_of(release) if fixture not in INCOMPLETE]
    jobs = [job for fixture in whole for job in served(fixture, tmp_path)]
    assert jobs
    python = identify(Agent.open(FIXTURES / jobs[0].fixture).raw).python
    assert faults(ensure(resolve(release), python), jobs, tmp_path) == {}


@pytest.mark.matrix
def test_it_gives_a_tensorflow_agents_actions(tmp_path):
    jobs = [job for each in fixtures_of("2.5.1", tensorflow=True) for job in served(each, tmp_path)]
    assert len(jobs) >= 4
    assert faults(ensure(resolve("2.5.1"), framework="tf"), jobs, tmp_path) == {}


@pytest.mark.matrix
def test_the_last_result_stands_in_for_the_trials_params(copy_of, tmp_path):
    root = copy_of("1.13.0/ppo-filter/checkpoint_000002")
    jobs = [*served("1.13.0/ppo-filter", tmp_path, root)]
    python = identify(Agent.open(root).raw).python
    assert faults(ensure(resolve("1.13.0"), python), jobs, tmp_path) == {}


@pytest.mark.ray
def test_it_gives_the_originals_actions_after_a_migration(tmp_path):
    kept = ["2.0.0/ppo-filter", "2.5.1/ppo-dict", "2.34.0/ppo-filter-new", "2.40.0/sac-new"]
    converted = ["2.5.1/ppo-filter", "2.5.1/ppo-dict", "networks/2.5.1/sac"]
    converted += ["networks/2.5.1/ppo-multi-agent-filter", "networks/2.5.1/ppo-lstm-previous"]
    converted += ["models/2.5.1/ppo-masked", "models/2.5.1/ppo-gru"]
    converted += ["networks/2.5.1/ppo-multi-discrete"]
    jobs = [job for fixture in fixtures_of("2.61.0") for job in served(fixture, tmp_path)]
    for stack, fixtures in ((None, kept), ("new", converted)):
        for fixture in fixtures:
            output = tmp_path / f"migrated_{next(NUMBERS)}"
            assert rlckpt.migrate(
                FIXTURES / fixture, to="2.61", stack=stack, output=output
            ).succeeded
            jobs += served(fixture, tmp_path, output)
    agent = Agent.open(FIXTURES / "2.61.0/ppo-filter-new")
    for config in agent.complete_configs:
        config["env_config"] = {"grid": Call.instance("not_installed.Grid", {"width": 3})}
    (root := tmp_path / "with_a_grid").mkdir()
    write_files(agent.raw, root)
    jobs += served("2.61.0/ppo-filter-new", tmp_path, root)
    assert faults(ensure(resolve("2.61")), jobs, tmp_path) == {}


@pytest.mark.parametrize(
    ("fixture", "lines", "absent"),
    [
        ("2.5.1/dqn", 40, ["filter", "reward", "unsquash", "Unpickler"]),
        ("2.40.0/dqn-new", 35, ["filter", "reward", "unsquash", "state", "pickle"]),
        ("2.61.0/ppo-filter-new", 65, ["MultiAgent", "Unpickler"]),
        ("networks/2.5.1/ppo-no-connectors", 95, ["connectors"]),
    ],
)
def test_it_holds_only_what_the_agent_needs(fixture, lines, absent, copy_of, tmp_path):
    rlckpt.export(copy_of(fixture), tmp_path / "served.py")
    text = (tmp_path / "served.py").read_text().replace(str(tmp_path), "")
    assert len(text.splitlines()) <= lines
    assert [word for word in [*absent, "rlckpt"] if word in text] == []


def test_a_policys_id_and_folder_stay_text(copy_of, tmp_path):
    root = copy_of("2.5.1/ppo-multi-agent", "a\"\n'{{ evil() }}")
    name = "\"); evil('"
    (root / "policies/guard").rename(root / "policies" / name)
    rlckpt.export(root / "policies" / name, tmp_path / "served.py")
    tree = ast.parse((tmp_path / "served.py").read_text())
    assert "evil" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def test_a_network_that_reads_the_reward_cannot_be_run_without_it(tmp_path):
    report = rlckpt.export(FIXTURES / "networks/2.5.1/ppo-lstm-previous", tmp_path / "served.py")
    assert "def act(self, obs, reward):" in report.output.read_text()
    assert "agent.act(obs, reward)" in report.code


@pytest.mark.parametrize(("fixture", "reason"), INCOMPLETE.items())
def test_an_agent_that_ray_did_not_save_whole_is_refused(fixture, reason, tmp_path):
    with pytest.raises(RlckptError, match=reason):
        rlckpt.export(FIXTURES / fixture, tmp_path / "served.py")
    assert not (tmp_path / "served.py").exists()


def test_the_command_that_migrate_prints_writes_it(cli, tmp_path):
    printed = cli("migrate", FIXTURES / "2.5.1/ppo-multi-agent", "--to", "2.9", "-o", "a b").stdout
    [command] = [row for row in printed.splitlines() if "rlckpt export" in row]
    assert cli(*shlex.split(command)[1:]).returncode == 0
    assert "class Agent:" in (tmp_path / "served.py").read_text()
