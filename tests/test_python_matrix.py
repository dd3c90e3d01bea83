"""A multi-agent checkpoint with a lambda crosses between Pythons, as real Ray judges it."""

import subprocess
import sys
from functools import cache

import pytest
from conftest import FIXTURES

import rlckpt

pytestmark = [pytest.mark.ray, pytest.mark.matrix]

OLD_STACK, NEW_STACK = "ppo-multi-agent", "ppo-multi-agent-new"
CROSSINGS = [
    (OLD_STACK, "2.9.0", "3.8", "2.9.0", "3.10"),
    (OLD_STACK, "2.9.0", "3.8", "2.9.0", "3.11"),
    (OLD_STACK, "2.9.0", "3.8", "2.61.0", "3.13"),
    (OLD_STACK, "2.9.0", "3.10", "2.9.0", "3.8"),
    (OLD_STACK, "2.9.0", "3.10", "2.61.0", "3.12"),
    (OLD_STACK, "2.9.0", "3.11", "2.9.0", "3.8"),
    (OLD_STACK, "2.9.0", "3.11", "2.9.0", "3.10"),
    (OLD_STACK, "2.61.0", "3.13", "2.61.0", "3.11"),
    (NEW_STACK, "2.61.0", "3.11", "2.61.0", "3.12"),
    (NEW_STACK, "2.61.0", "3.12", "2.61.0", "3.11"),
    (NEW_STACK, "2.61.0", "3.12", "2.61.0", "3.13"),
    (NEW_STACK, "2.61.0", "3.13", "2.61.0", "3.12"),
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @cache
    def train(recipe, ray, python):
        out = tmp_path_factory.mktemp(f"python{python}")
        options = ["--python", python, "--out", out]
        subprocess.run([sys.executable, FIXTURES / "make.py", ray, recipe, *options], check=True)
        return out / ray / recipe

    return train


@pytest.mark.parametrize(("recipe", "ray", "python", "to", "to_python"), CROSSINGS)
def test_the_agent_is_the_same(trained, verifier, tmp_path, recipe, ray, python, to, to_python):
    original, output = trained(recipe, ray, python), tmp_path / "migrated"
    migration = rlckpt.migrate(original, to=to, python=to_python, output=output)
    assert any(finding.name == "bytecode" and finding.edits for finding in migration.findings)
    proof = verifier.verify(output, against=original, to=to, python=to_python)
    assert proof.complete, [(step.name, step.summary, step.problems) for step in proof.steps]


def test_ray_alone_cannot_load_it_on_another_python(trained, verifier):
    proof = verifier.verify(trained(OLD_STACK, "2.9.0", "3.8"), to="2.9.0", python="3.11")
    assert not proof.passed
    assert "code" in str([(step.summary, step.problems) for step in proof.steps])
