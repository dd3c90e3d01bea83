"""`inspect --code`."""

import ast
import json
import os
import subprocess
from pathlib import Path

import pytest
from conftest import FIXTURES
from programs import Job, faults

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.graph import Global
from rlckpt.releases import resolve
from rlckpt.store.staging import write_files
from rlckpt.verify.environments import ensure

OLD = ["2.5.1/sac-custom-model", "2.5.1/ppo-multi-agent", "2.5.1/dqn"]
NEW = ["2.40.0/ppo-filter-new", "2.34.0/ppo-filter-new"]
SET_BY_RAY = {
    "_prior_exploration_config",
    "_AlgorithmConfig__prior_exploration_config",
    "_is_atari",
}


@pytest.mark.ray
@pytest.mark.parametrize(("to", "fixtures"), [("2.9", OLD), ("2.61", OLD + NEW)])
def test_the_script_builds_the_stored_config_in_real_ray(to, fixtures, tmp_path):
    for number, fixture in enumerate(fixtures):
        name = f"{number}-{Path(fixture).name}"
        rlckpt.migrate(FIXTURES / fixture, to=to, output=tmp_path / name)
        script = rlckpt.inspect(FIXTURES / fixture, to=to, code=True).script
        (tmp_path / f"{name}.py").write_text(script)
    search_path = os.pathsep.join([str(FIXTURES), str(FIXTURES.parent / "rlckpt/verify/probe")])
    subprocess.run(
        [ensure(resolve(to)), Path(__file__).with_name("script_child.py"), tmp_path],
        env={**os.environ, "PYTHONPATH": search_path, "HOME": str(tmp_path)},
        check=True,
        timeout=300,
    )
    differences = json.loads((tmp_path / "differences.json").read_text())
    assert len(differences) == len(fixtures)
    found = {(name, key): how for name, each in differences.items() for key, how in each.items()}
    assert {place: how for place, how in found.items() if place[1] not in SET_BY_RAY} == {}


@pytest.mark.ray
def test_an_algorithm_that_it_builds_acts_as_the_original_once_restored(tmp_path):
    cases = [
        ("2.5.1/ppo-dict", None),
        ("2.40.0/sac-new", None),
        ("networks/2.5.1/sac", "new"),
        ("networks/2.5.1/ppo-image-lstm", "new"),
    ]
    jobs = []
    for number, (fixture, stack) in enumerate(cases):
        output = tmp_path / str(number)
        assert rlckpt.migrate(FIXTURES / fixture, to="2.61", stack=stack, output=output).succeeded
        script = rlckpt.inspect(output, code=True).script
        assert "Define or import" not in script
        program = f"{script}algo.restore({str(output)!r})"
        jobs.append(Job(fixture, program, builds_an_algorithm=True, search_path=[FIXTURES]))
    assert faults(ensure(resolve("2.61")), jobs, tmp_path) == {}


def test_a_class_that_ray_made_is_made_again():
    script = rlckpt.inspect(FIXTURES / "2.5.1/ppo-make-multi-agent", code=True).script
    assert 'env=make_multi_agent("CartPole-v1")' in script


def test_it_holds_only_what_is_needed_in_the_targets_words():
    old, new = (
        rlckpt.inspect(FIXTURES / OLD[1], to=to, code=True).script for to in ("2.9", "2.61")
    )
    assert all(words in old for words in (".rollouts(", "num_sgd_iter=2", "config.build()"))
    assert all(words in new for words in (".env_runners(", "num_epochs=2", "config.build_algo()"))
    assert "clip_param" not in old + new


def test_stored_text_does_not_become_code(tmp_path):
    checkpoint = Checkpoint.open(FIXTURES / "2.9.0/ppo-filter")
    checkpoint.config["env_config"] = {
        "a": '"); evil()\n',
        "b": Global("x\nevil()", "y"),
        "token": "s3",
    }
    checkpoint.config["evil()\nz"] = 1
    write_files(checkpoint, tmp_path)
    script = rlckpt.inspect(tmp_path, code=True, show_secrets=True).script
    assert "evil" not in {
        node.id for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Name)
    }
    assert '"token": MASKED_TOKEN' in rlckpt.inspect(tmp_path, code=True).script
