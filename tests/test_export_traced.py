"""Networks that export does not know are traced under their own Ray, and compared with it."""

import json

import numpy as np
import onnxruntime
import pytest
from conftest import FIXTURES

import rlckpt
from rlckpt.errors import RlckptError

MODELS = FIXTURES / "models"
TRUSTED = {"trust": True, "source": FIXTURES, "imports": [str(FIXTURES / "user_models.py")]}
MASK = {"obs.action_mask": "float32[batch, 4]", "obs.observations": "float32[batch, 4]"}
PLAIN = {"obs": "float32[batch, 4]"}
PREVIOUS = {"state_action": "float32[batch, 1]", "reward": "float32[batch]"}
BEGUN = {"state_begun": "float32[batch, 1]"}
GRU = PLAIN | PREVIOUS | BEGUN | {"state_0": "float32[batch, 6]"}
SLIDING = {"obs.floor": "int64[batch]", "obs.prizes": "float32[batch, 4]"}
ATTENTION = (
    PLAIN
    | PREVIOUS
    | {
        "state_0": "float32[batch, 4, 8]",
        "state_action": "float32[batch, 3]",
        "state_rewards": "float32[batch, 3]",
    }
)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.matrix)


def recorded_and_played(fixture, policy, file):
    """The distribution inputs and actions of the agent that wrote the fixture, and the file's."""
    episode = json.loads((MODELS / f"{fixture}.answers.json").read_text())["policies"][policy]
    session = onnxruntime.InferenceSession(file)
    inputs, names = session.get_inputs(), [each.name for each in session.get_outputs()]
    given, played = {each.name: np.zeros(each.shape[1:]) for each in inputs}, []
    for observation, reward in zip(episode["observations"], episode["rewards"], strict=True):
        parts = observation.items() if isinstance(observation, dict) else ()
        given |= {"obs": observation, "reward": reward, **{f"obs.{k}": part for k, part in parts}}
        feed = {
            each.name: np.reshape(given[each.name], (1, *each.shape[1:])).astype(
                "int64" if "int64" in each.type else "float32"
            )
            for each in inputs
        }
        played.append(dict(zip(names, session.run(None, feed), strict=True)))
        given |= {name.removeprefix("next_"): value for name, value in played[-1].items()}
    answers = episode["answers"]
    quantities = ("distribution_inputs", "action")
    recorded = answers["distribution_inputs"], answers["actions"]
    return recorded, [[step[name].ravel() for step in played] for name in quantities]


@pytest.mark.ray
@pytest.mark.parametrize(
    ("fixture", "policy", "inputs"),
    [
        ("2.5.1/ppo-league", "masked", MASK),
        ("2.40.0/ppo-recent", "default_policy", ATTENTION),
        slow("2.5.1/ppo-masked", "default_policy", MASK),
        slow("2.5.1/ppo-normed", "default_policy", SLIDING),
        slow("2.5.1/ppo-gru", "default_policy", GRU),
        slow("2.5.1/dqn-masked", "default_policy", MASK),
        slow("2.9.0/appo-gru", "default_policy", GRU),
        slow(
            "2.9.0/ppo-frames",
            "default_policy",
            PLAIN | BEGUN | {"state_obs": "float32[batch, 2, 4]"},
        ),
        slow("2.40.0/ppo-chained", "default_policy", PLAIN),
        slow(
            "2.40.0/ppo-stretched-new",
            "default_policy",
            PLAIN | {"state_memory": "float32[batch, 6]"},
        ),
        slow("2.61.0/ppo-masking-new", "default_policy", MASK),
    ],
)
def test_a_traced_policy_answers_as_the_agent_that_was_saved(fixture, policy, inputs, tmp_path):
    report = rlckpt.export(MODELS / fixture, tmp_path / "p.onnx", policy=policy, **TRUSTED)
    assert report.inputs == inputs
    recorded, played = recorded_and_played(fixture, policy, report.output)
    for actual, expected in zip(played, recorded, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)

    # The printed lines run, and a batch may have any size.
    parts = {"action_mask": [0, 0, 1, 0], "observations": [1] * 4, "floor": 1, "prizes": [1] * 4}
    printed = {"obs": [0.5] * 4 if "obs" in inputs else parts}
    exec(report.code, printed)
    session, random = printed["session"], np.random.default_rng(0)
    batch = {
        each.name: random.integers(2, size=(500, *each.shape[1:])).astype(
            inputs[each.name].split("[")[0]
        )
        for each in session.get_inputs()
    }
    if inputs is MASK:
        assert printed["action"] == 2
        batch["obs.action_mask"][np.arange(500), random.integers(4, size=500)] = 1
    actions = session.run(["action"], batch)[0]
    assert len(actions) == 500
    if inputs is MASK:
        assert batch["obs.action_mask"][np.arange(500), actions].all()


@pytest.mark.ray
@pytest.mark.parametrize(
    ("fixture", "reason"),
    [
        ("2.9.0/ppo-branching", r"freeze the result: user_models\.py, line \d+$"),
        slow("2.40.0/ppo-fading-new", "has Fade, which depends on the episode's length"),
    ],
)
def test_what_tracing_would_get_wrong_is_refused(fixture, reason, tmp_path):
    with pytest.raises(RlckptError, match=reason):
        rlckpt.export(MODELS / fixture, tmp_path / "p.onnx", **TRUSTED)
    assert list(tmp_path.iterdir()) == []


def test_nothing_runs_without_consent(cli, tmp_path):
    run = cli("export", MODELS / "2.5.1/ppo-masked", "--import", FIXTURES / "user_models.py")
    assert run.returncode == 2
    assert "custom_model='masked'" in run.stderr and "hint: --trust" in run.stderr
    assert list(tmp_path.iterdir()) == []
