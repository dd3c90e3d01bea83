"""The library steps. What they write is loaded by real numpy, packaging, gymnasium and torch."""

import pickle
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from conftest import FIXTURES
from packaging.version import Version

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Kind
from rlckpt.formats.graph import Call, Global, attributes, dig, walk
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps
from rlckpt.releases import resolve
from rlckpt.rules import Platform, Step, run
from rlckpt.upgrade import libraries
from rlckpt.verify.environments import ensure

POLICY = "policies/default_policy/policy_state.pkl"
VERSION_IN_SLOTS = (
    None,
    {"_dev": None, "_epoch": 0, "_local": None, "_post": None, "_pre": None, "_release": (1, 1)},
)


def platform(release, **versions):
    release = resolve(release)
    return Platform(release, (3, 11), {**release.libraries, **versions})


OLD, NEW = platform("2.5.1", numpy="1.23.5"), platform("2.61", numpy="2.4.6")


def graph(value):
    return read_pickle(pickle.dumps(value, protocol=5)).value


def names(value):
    return {node.path for node in walk(value) if isinstance(node, Global)}


def apply(checkpoint, source, target):
    step = Step(source.release, target.release, source, target, "PPO")
    return run(libraries.STEPS, Agent(checkpoint), step)


def carried(stored, source=NEW, target=OLD, kind="algorithm"):
    """What the steps make of a value that a checkpoint holds, and their findings by name."""
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-filter")
    checkpoint.kind = kind
    checkpoint[POLICY]["sample"] = stored
    findings = apply(checkpoint, source, target)
    # Of several findings with one name, any other kind says more than a change does.
    findings.sort(key=lambda each: each.kind not in (Kind.CHANGE, Kind.TIDY))
    return checkpoint[POLICY]["sample"], {each.name: each for each in findings}


def gym_spaces():
    """The observation and action space of a policy, as gym pickled them for Ray 1.13."""
    state = Checkpoint.open(FIXTURES / "1.13.0/ppo-filter")["checkpoint-2"]
    return list(dig(state, "worker", "policy_specs", "default_policy").args[1:3])


def loads_under(release, stored, check):
    code = f"import pickle, sys, numpy as np\nvalue = pickle.load(sys.stdin.buffer)\n{check}"
    command = [ensure(resolve(release)), "-W", "error::DeprecationWarning:__main__", "-c", code]
    done = subprocess.run(command, input=dumps(stored), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def awkward_for_numpy_1():
    return {
        "permuted": np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2),
        "record": np.ones(2, np.dtype([("a", "f4"), ("b", "i1")], align=True)),
        "flag": np.bool_,
        "generator": np.random.default_rng(7),
        "legacy": np.random.RandomState(7),
    }


def test_arrays_take_the_names_of_the_targets_numpy_both_ways():
    stored, _ = carried(graph([np.ones((2, 3)), np.float32(2), np.bool_]))
    assert names(stored) == {
        "numpy.core.numeric._frombuffer",
        "numpy.core.multiarray.scalar",
        "numpy.dtype",
        "numpy.bool_",
    }
    stored, _ = carried(stored, OLD, NEW)
    assert not any(name.startswith("numpy.core") for name in names(stored))
    array, number, kind = pickle.loads(dumps(stored))
    assert (array.tolist(), number, kind) == ([[1.0] * 3] * 2, 2, np.bool_)


def test_a_checkpoint_that_stays_where_it_is_needs_nothing_even_for_numpy_2():
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-filter")
    assert apply(checkpoint, OLD, OLD) == []
    assert apply(checkpoint, OLD, platform("2.5.1", numpy="2")) == []


def test_the_steps_leave_nothing_for_a_second_run():
    checkpoint = Checkpoint.open(FIXTURES / "1.13.0/ppo-filter")
    assert apply(checkpoint, platform("1.13"), NEW)
    assert apply(checkpoint, platform("1.13"), NEW) == []


@pytest.mark.filterwarnings("ignore:numpy.core")
def test_permuted_arrays_late_in_a_long_buffer_are_spelled_out_too():
    array = awkward_for_numpy_1()["permuted"]
    data = pickle.dumps({"_storage": [array.copy("K") for _ in range(2500)]}, protocol=5)
    stored, _ = carried(read_pickle(data, {"_storage"}).value)
    written = dumps(stored)
    assert all(len(node.args) < 5 for node in walk(read_pickle(written)) if type(node) is Call)
    assert np.array_equal(pickle.loads(written)["_storage"][-1], array)


@pytest.mark.filterwarnings("ignore:numpy.core")
def test_a_permuted_array_keeps_its_elements():
    array = awkward_for_numpy_1()["permuted"]
    stored, _ = carried(graph(array))
    assert all(len(node.args) < 5 for node in walk(stored) if isinstance(node, Call))
    assert np.array_equal(pickle.loads(dumps(stored)), array)


@pytest.mark.filterwarnings("ignore:numpy.core")
@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
@pytest.mark.parametrize("kind", [np.random.Generator, np.random.RandomState])
def test_a_generator_goes_on_from_the_same_draw(kind, bits):
    generator = kind(bits(3))
    generator.random(5)
    stored, _ = carried(graph(generator))
    assert stored.args == (bits.__name__,)
    assert pickle.loads(dumps(stored)).random(3).tolist() == generator.random(3).tolist()


def test_the_second_argument_of_numpy_1_24_goes_only_for_an_older_numpy():
    def generator():
        arguments = ("PCG64", Global("numpy.random._pickle", "__bit_generator_ctor"))
        made_by = Global("numpy.random._pickle", "__generator_ctor")
        return Call(made_by, arguments, state=np.random.PCG64(1).state)

    assert len(carried(generator())[0].args) == 1
    assert len(carried(generator(), target=platform("2.9"))[0].args) == 2


def test_text_arrays_of_numpy_2_block_numpy_1():
    stored = graph(np.array(["a"], np.dtypes.StringDType()))
    assert carried(stored)[1]["numpy"].kind is Kind.BLOCKER


@pytest.mark.parametrize("text", ["1.1", "2!1.0rc1.post2.dev3+local.4"])
def test_a_version_becomes_a_call_of_its_constructor(text):
    stored, _ = carried(graph(Version(text)))
    assert (stored.state, pickle.loads(dumps(stored))) == (None, Version(text))


def test_a_version_is_read_in_its_older_shapes():
    in_a_dict = Checkpoint.open(FIXTURES / "2.5.1/dqn")[POLICY]["checkpoint_version"]
    in_slots = Call.instance("packaging.version.Version", VERSION_IN_SLOTS)
    assert [each.args for each in carried([in_a_dict, in_slots])[0]] == [("1.1",)] * 2


def test_gyms_spaces_and_generators_become_gymnasiums_only_where_ray_takes_those():
    stored, _ = carried(gym_spaces(), platform("1.13"), platform("2.2"))
    assert [space.path for space in stored] == [
        "gym.spaces.box.Box",
        "gym.spaces.discrete.Discrete",
    ]
    stored, _ = carried(stored, platform("1.13"), NEW)
    assert stored[1].path == "gymnasium.spaces.discrete.Discrete"
    assert not any(name.startswith("gym.") for name in names(stored))


def test_a_space_samples_with_a_generator_whatever_gym_gave_it():
    spaces = gym_spaces()
    attributes(spaces[0])["_np_random"] = graph(np.random.RandomState(1))
    attributes(spaces[1])["_np_random"] = Call(
        Global("gym.utils.seeding", "RandomNumberGenerator._generator_ctor"),
        ("PCG64", Global("numpy.random._pickle", "__bit_generator_ctor")),
        state=np.random.PCG64(1).state,
    )
    stored, findings = carried(spaces, platform("1.13"), NEW)
    assert findings["gym"].kind is Kind.CHANGE

    legacy, gyms = (pickle.loads(dumps(dig(space, "_np_random"))) for space in stored)
    assert 0 <= legacy.integers(3) < 3
    assert gyms.random() == np.random.default_rng(1).random()


def test_other_parts_of_gym_stay_and_are_noted():
    stored, findings = carried(Global("gym.core", "Wrapper"), platform("1.13"), NEW)
    assert (stored.path, findings["gym"].kind) == ("gym.core.Wrapper", Kind.NOTE)


def test_a_serialized_multi_binary_space_loses_its_dtype():
    stored, _ = carried({"space": "multi-binary", "n": 3, "dtype": "|i1"}, OLD, NEW)
    assert stored == {"space": "multi-binary", "n": 3}


@pytest.mark.parametrize(
    ("gymnasium", "old", "new"),
    [
        ("0.28.1", "LunarLander-v2", "LunarLander-v2"),
        ("1.0.0", "LunarLander-v2", "LunarLander-v3"),
        ("1.2.2", "CarRacing-v1", "CarRacing-v3"),
        ("0.28.1", "ALE/Pong-v5", "ALE/Pong-v5"),
        ("1.0.0", "ALE/Pong-v5", "ale_py:ALE/Pong-v5"),
        ("1.0.0", "Pong-ramNoFrameskip-v4", "ale_py:Pong-ramNoFrameskip-v4"),
        ("1.0.0", "PongDeterministic-v4", "ale_py:PongDeterministic-v4"),
    ],
)
def test_a_retired_environment_becomes_its_successor(gymnasium, old, new):
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-filter")
    for config in checkpoint.configs:
        config["env"] = old
    apply(checkpoint, OLD, replace(NEW, libraries={**NEW.libraries, "gymnasium": gymnasium}))
    assert {config["env"] for config in checkpoint.configs} == {new}


def restored_optimizer():
    """Adam's state as an early Ray saved it after a restore, with the steps of torch 1.11."""
    settings = {"lr": np.array(0.5), "betas": (np.float32(0.5), 0.75), "foreach": np.asarray(None)}
    return graph({"state": {0: {"step": 3}}, "param_groups": [{**settings, "params": [0]}]})


def test_an_optimizers_settings_and_steps_become_plain_numbers():
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-filter")
    checkpoint[POLICY]["_optimizer_variables"] = [stored := restored_optimizer()]
    apply(checkpoint, OLD, NEW)
    group = {"lr": 0.5, "betas": (0.5, 0.75), "foreach": None, "params": [0]}
    assert stored == {"state": {0: {"step": 3}}, "param_groups": [group]}
    assert type(stored["state"][0]["step"]) is float


@pytest.mark.parametrize(
    ("versions", "verdict"),
    [
        ({"torch": "2.13.0+cpu"}, Kind.LOSS),
        ({}, Kind.LOSS),
        ({"torch": "2.10.0"}, None),
        ({"torch": "2.13.0", "gymnasium": "0.26.3"}, None),
    ],
)
def test_a_lone_lstm_that_is_fed_discrete_actions_needs_an_older_torch(versions, verdict):
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-lstm/policies/default_policy")
    checkpoint.config["model.lstm_use_prev_action"] = True
    findings = apply(checkpoint, OLD, platform("2.9", **versions))
    assert {each.name: each.kind for each in findings}.get("lstm-input") is verdict


def test_an_algorithms_lstm_gets_the_size_of_its_actions_as_a_plain_int():
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/ppo-lstm")
    for config in checkpoint.configs:
        config["model.lstm_use_prev_action"] = True
    findings = apply(checkpoint, OLD, platform("2.9", torch="2.13.0"))
    assert not any(each.blocks for each in findings)
    size = checkpoint.config["policies"]["default_policy"].state["action_space"].state["n"]
    assert (type(size), size) == (int, 2)


@pytest.mark.ray
def test_numpy_1_loads_what_numpy_2_wrote():
    stored, _ = carried(graph(awkward_for_numpy_1()), NEW, platform("2.5.1"))
    check = """
assert np.__version__ < "2"
assert (value["permuted"] == np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2)).all()
assert value["record"].dtype.isalignedstruct and value["flag"] is np.bool_
assert value["generator"].random() == np.random.default_rng(7).random()
assert value["legacy"].random() == np.random.RandomState(7).random()
"""
    loads_under("2.5.1", stored, check)


@pytest.mark.ray
@pytest.mark.parametrize("release", ["2.5.1", "2.61"])
def test_gymnasium_takes_gyms_spaces_for_its_own(release):
    stored, _ = carried(gym_spaces(), platform("1.13"), platform(release))
    check = """
from gymnasium import spaces
assert value == [spaces.Box(-value[0].high, value[0].high, (4,)), spaces.Discrete(2)]
assert np.isclose(value[0].high[0], 4.8)
assert all(space.sample() in space for space in value)
"""
    loads_under(release, stored, check)
