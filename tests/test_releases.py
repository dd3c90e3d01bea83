"""The shipped facts, and how they are made."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlckpt import RlckptError
from rlckpt.releases import algorithm_name, known, minors, resolve, store
from rlckpt.releases.patches import difference, patched, same
from rlckpt.verify.environments import ensure
from tools.facts.catalog import Catalog
from tools.facts.changes import Change, between
from tools.facts.generate import run_probe
from tools.facts.sources import Package


def test_every_release_has_facts():
    assert len([release for release in minors() if release.version.major == 2]) >= 50
    for release in known():
        assert {"PPO", "SAC", "DQN", "IMPALA"} <= release.algorithms.keys(), release
        assert len(release.commit) == 40
        for algorithm in release.algorithms.values():
            assert release.has(*algorithm.path.rsplit(".", 1)), (release, algorithm)
            assert algorithm.stacks
            assert "gamma" in algorithm.defaults


def test_resolving():
    assert [str(resolve(text)) for text in ("2.9", "2.9.3")] == ["2.9.0", "2.9.3"]
    assert resolve("latest") == known()[-1]


@pytest.mark.parametrize(
    ("text", "cause", "hint"),
    [
        ("9.0", "newer than", "upgrade rlckpt"),
        ("2.15", "knows no Ray 2.15", "2.12.0 and 2.20.0"),
        ("1.0", "older than", "1.13.0"),
        ("newest", "not a Ray version", "latest"),
    ],
)
def test_unknown_releases_are_refused(text, cause, hint):
    with pytest.raises(RlckptError, match=cause) as raised:
        resolve(text)
    assert hint in raised.value.hint


def test_only_what_builds_counts():
    assert resolve("2.9").has("ray.rllib.algorithms.td3.td3", "TD3")
    assert "TD3" in resolve("2.8").algorithms
    assert "TD3" not in resolve("2.9").algorithms
    assert "TQC" in resolve("2.61").algorithms  # Though Ray's registry lacks it.
    assert {"QMix", "ES", "CRR", "BanditLinTS", "RNNSAC"} <= resolve("2.5").algorithms.keys()
    assert resolve("2.61").algorithms["DQN"].stacks == {"new"}
    assert resolve("2.61").pythons[0] == (3, 11)


def test_config_facts():
    ppo = resolve("2.61").algorithms["PPO"]
    assert ppo.dict_spellings["lambda_"] == "lambda"
    assert "total_train_batch_size" in ppo.read_only
    assert "num_cpus_per_worker" in ppo.rejected
    assert ppo.aliases["train_batch_size_per_learner"] == "_train_batch_size_per_learner"
    groups = [ppo.groups[key] for key in ("lambda_", "num_learners", "num_env_runners", "env")]
    assert groups == ["training", "learners", "env_runners", "environment"]
    assert ppo.default("torch_compile_learner_what_to_compile").args == ("forward_train",)
    ppo.default("model")["fcnet_hiddens"].clear()
    assert ppo.default("model")["fcnet_hiddens"] == [256, 256]


def test_changes():
    found = between(resolve("2.5"), resolve("2.6"))
    assert Change("key removed", "is_atari") in found
    assert Change("key added", "use_kl_loss", ("DDPPO", "PPO")) in found
    assert Change("key removed", "exploration_config.type", ("PPO",)) in found
    moved = Change("class gone", "ray.rllib.algorithms.appo.appo_learner.AppoHyperparameters")
    assert moved in found
    # The base config lost it, but PPO has its own.
    assert "PPO" not in next(each for each in found if each.name == "lr_schedule").algorithms
    assert between(resolve("2.9"), resolve("2.9")) == []


trees = st.recursive(
    st.sampled_from([None, 0, 1, 1.0, True, "a", [1], [True]]),
    lambda values: st.dictionaries(st.sampled_from("abc"), values),
).map(lambda value: {"root": value})


@settings(derandomize=True, deadline=None)
@given(trees, trees)
def test_a_patch_turns_one_tree_into_the_other(before, after):
    original = json.dumps(before)
    assert same(patched(before, difference(before, after, "$gone"), "$gone"), after)
    assert json.dumps(before) == original


def test_the_data_survives_being_read_and_written(tmp_path):
    Catalog.shipped().write(tmp_path)
    for file in store.DATA.glob("*.json"):
        assert (tmp_path / file.name).read_bytes() == file.read_bytes(), file


def test_names_are_followed_through_the_source(tmp_path):
    files = {
        "new": "class Base:\n def act(self): ...\nclass Spec(Base): ...\nOld = Spec",
        "moved": "from .new import Old\nif TYPE_CHECKING:\n from .new import Base",
        "star": "from ray.rllib.new import *",
        "retired/__init__": "deprecation_warning(old='retired', error=True)",
        "retired/inner": "class Spec: ...",
    }
    for name, source in files.items():
        (tmp_path / "rllib" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "rllib" / f"{name}.py").write_text(source)
    package = Package(tmp_path)
    assert package.classes() == {("ray.rllib.new", "Base"), ("ray.rllib.new", "Spec")}
    assert package.offers("ray.rllib.moved", "Old.act")
    assert package.offers("ray.rllib.star", "Spec")
    assert not package.offers("ray.rllib.moved", "Old.learn")
    assert not package.offers("ray.rllib.moved", "Base")
    assert not package.offers("ray.rllib.retired.inner", "Spec")


def test_the_facts_command_refuses_what_is_no_release():
    for version in ("next", "2.99.1"):
        command = [sys.executable, "-m", "tools.facts", version]
        refused = subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, text=True
        )
        assert (refused.returncode, "hint:" in refused.stderr) == (2, True)


@pytest.mark.ray
def test_the_generator_still_makes_what_is_shipped():
    release = resolve("2.61")
    probed = run_probe(ensure(release))
    assert same(probed["base"], release.base.facts)
    for name, facts in probed["algorithms"].items():
        del facts["errors"]
        assert same(facts, release.algorithms[algorithm_name(name)].facts), name


REALLY_OFFERED = """
import importlib, json, operator, sys
def offered(module, name):
    try:
        operator.attrgetter(name)(importlib.import_module(module))
    except Exception:
        return False
    return True
print(json.dumps([offered(*each) for each in json.load(sys.stdin)]))
"""


@pytest.mark.ray
def test_has_agrees_with_real_imports():
    release = resolve("2.40")
    areas = ("ray.rllib.connectors", "ray.rllib.utils.f", "ray.rllib.algorithms.algorithm")
    # Whatever a checkpoint from an earlier release may name.
    names = sorted(
        {
            (module, name)
            for table in ("names", "members")
            for module in store.read(table)
            if module.startswith(areas)
            for earlier in map(resolve, ("2.2", "2.5", "2.9", "2.24", "2.39"))
            for name in store.names(table, module, earlier.version)
        }
    )
    command = [ensure(release), "-c", REALLY_OFFERED]
    answer = subprocess.run(command, input=json.dumps(names), capture_output=True, text=True)
    real = json.loads(answer.stdout.splitlines()[-1])
    assert set(real) == {True, False}
    assert [
        name for name, there in zip(names, real, strict=True) if release.has(*name) != there
    ] == []
