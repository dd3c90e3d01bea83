"""Exports are judged by the answers that real Ray gave when it saved each fixture."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import FIXTURES
from safetensors.numpy import load_file

import rlckpt
from rlckpt import RlckptError
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.arrays import make_array
from rlckpt.formats.npy import encode_array
from rlckpt.networks.model_v2 import Blueprint
from rlckpt.networks.weights import to_array
from rlckpt.store import staging

POLICY_STATE = "policies/default_policy/policy_state.pkl"
REFUSED = {
    "2.5.1/sac-custom-model": "custom_model='gated'",
    "2.0.0/ppo-mixed": "saved without the weights",
    "2.2.0/ppo-policy": "filter that only the Algorithm's checkpoint holds",
    "networks/2.61.0/ppo-lstm-previous-new": "connector PrevActionsPrevRewards",
}
EXPORTED = [
    *("1.13.0/ppo-filter", "1.13.0/sac", "1.13.0/ppo-multi-agent", "2.2.0/ppo-mixed"),
    *(f"2.5.1/{name}" for name in ("appo", "bc", "dqn", "ppo-dict", "ppo-filter", "ppo-hybrid")),
    *("2.5.1/ppo-lstm", "2.10.0/ppo-new", "2.22.0/ppo-hybrid", "2.32.0/ppo-module-new"),
    *("2.34.0/ppo-filter-new", "2.40.0/ppo-image", "2.41.0/ppo-msgpack-new", "2.44.0/bc-new"),
    *(f"2.40.0/{name}-new" for name in ("dqn", "sac", "ppo-lstm", "ppo-multi-agent")),
    *("2.54.0/tqc-new", "2.61.0/ppo-filter", "2.61.0/ppo-filter-new"),
    *sorted(
        {path.relative_to(FIXTURES).as_posix() for path in FIXTURES.glob("networks/*/*/")}
        - {path.relative_to(FIXTURES).as_posix() for path in FIXTURES.glob("networks/*/*.json")}
        - REFUSED.keys()
    ),
]


def answers_file(fixture):
    return FIXTURES / f"{fixture}.answers.json"


def episodes(fixture):
    return json.loads(answers_file(fixture).read_text())["policies"]


def edited(fixture, folder, edit):
    checkpoint = Checkpoint.open(FIXTURES / fixture)
    edit(checkpoint)
    folder.mkdir()
    staging.write_files(checkpoint, folder)
    return folder


@pytest.mark.parametrize("fixture", EXPORTED)
def test_onnx_answers_as_ray_did(fixture, tmp_path):
    for policy in episodes(fixture):
        file = rlckpt.export(FIXTURES / fixture, tmp_path / f"{policy}.onnx", policy=policy).output
        onnx.checker.check_model(file, full_check=True)
        report = rlckpt.verify(file, against=answers_file(fixture))
        assert report.passed, report["act"]
        assert report["act"].largest_difference < 1e-5


def test_without_connectors_the_algorithms_config_rescales_actions(tmp_path):
    def override(checkpoint):
        own = checkpoint.config_in(POLICY_STATE)
        own["normalize_actions"] = not own["normalize_actions"]

    fixture = "networks/2.5.1/ppo-no-connectors"
    folder = edited(fixture, tmp_path / "agent", override)
    file = rlckpt.export(folder, tmp_path / "policy.onnx").output
    assert rlckpt.verify(file, against=answers_file(fixture)).passed


@pytest.mark.parametrize(
    ("exported", "original", "problem"),
    [
        ("2.5.1/ppo-filter", "2.5.1/appo", "differ by"),
        ("2.5.1/ppo-filter", "2.5.1/ppo-dict", "another observation space"),
        ("2.5.1/ppo-filter", "2.5.1/ppo-multi-agent", "no policy default_policy"),
    ],
)
def test_verify_fails_against_another_agent(exported, original, problem, tmp_path):
    file = rlckpt.export(FIXTURES / exported, tmp_path / "policy.onnx").output
    report = rlckpt.verify(file, against=answers_file(original))
    assert not report.passed
    assert problem in report["act"].summary


def test_a_batch_gives_what_its_rows_give(tmp_path):
    episode = episodes("2.40.0/ppo-image")["default_policy"]
    file = rlckpt.export(FIXTURES / "2.40.0/ppo-image", tmp_path / "policy.onnx").output
    images = np.float32(episode["observations"]).reshape(-1, 8, 8, 3)
    actions, inputs = onnxruntime.InferenceSession(file).run(None, {"obs": images})
    assert actions.tolist() == [action for (action,) in episode["answers"]["actions"]]
    np.testing.assert_allclose(inputs, episode["answers"]["distribution_inputs"], atol=1e-5)


@pytest.mark.parametrize(
    "fixture", ["2.5.1/ppo-filter", "2.5.1/ppo-lstm", "networks/2.5.1/ppo-no-connectors"]
)
def test_the_printed_code_acts(fixture, tmp_path):
    episode = episodes(fixture)["default_policy"]
    code = rlckpt.export(FIXTURES / fixture, tmp_path / "it's.onnx").code
    names = {"obs": episode["observations"][0]}
    exec(code, names)
    assert np.ravel(names["action"]) == pytest.approx(episode["answers"]["actions"][0], abs=1e-5)


@pytest.mark.parametrize(("fixture", "reason"), REFUSED.items())
def test_what_is_not_recognised_is_refused(fixture, reason, tmp_path):
    with pytest.raises(RlckptError, match=reason) as refusal:
        rlckpt.export(FIXTURES / fixture, tmp_path / "policy.onnx")
    assert "safetensors" in refusal.value.hint
    assert list(tmp_path.iterdir()) == []


def add_weight(state):
    state["weights"]["norm.weight"] = make_array([1.0], "<f4")


def shrink_layer(state):
    state["weights"]["_logits._model.0.weight"] = make_array([0.0] * 8, "<f4", (2, 4))


def add_connector(state):
    state["connector_configs"]["agent"][1].append(("Mine", None))


def spoil_connectors(state):
    state["connector_configs"]["agent"][1].append(7)


def set_box(state, role, low, high):
    bounds = {"low": np.float32(low), "high": np.float32(high)}
    stored = {key: encode_array(to_array(bound)) for key, bound in bounds.items()}
    state["policy_spec"][role]["space"].update(stored, shape=np.shape(low))


def play_from_ram(state):
    state["policy_spec"]["config"]["env"] = "ALE/Pong-ram-v5"
    set_box(state, "observation_space", [0] * 128, [255] * 128)


def clip_from_below(checkpoint):
    """Ray's default, `normalize_actions`, beside `clip_actions` and a Box with one bound."""
    for config in checkpoint.configs:
        config["normalize_actions"] = True
    state = checkpoint[POLICY_STATE]
    state["connector_configs"]["action"][1].insert(1, ("NormalizeActionsConnector", None))
    set_box(state, "action_space", [5], [np.inf])


def rename_activation(state):
    state["policy_spec"]["config"]["model"]["fcnet_activation"] = "Mish"


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (add_weight, "norm.weight"),
        (shrink_layer, "do not fit"),
        (add_connector, "connector 'Mine'"),
        (spoil_connectors, "policy_state.pkl is not laid out"),
        (rename_activation, "activation 'Mish'"),
        (play_from_ram, "Atari preprocessor"),
    ],
)
def test_nothing_is_skipped_in_silence(edit, reason, tmp_path):
    folder = edited("2.5.1/ppo-filter", tmp_path / "agent", lambda each: edit(each[POLICY_STATE]))
    with pytest.raises(RlckptError, match=reason):
        rlckpt.export(folder, tmp_path / "policy.onnx")


def test_connectors_clip_what_they_cannot_unsquash(tmp_path):
    folder = edited("networks/2.5.1/ppo-free-std", tmp_path / "agent", clip_from_below)
    session = onnxruntime.InferenceSession(rlckpt.export(folder, tmp_path / "policy.onnx").output)
    assert session.run(["action"], {"obs": np.zeros((1, 3), "float32")})[0].item() == 5


@pytest.mark.parametrize(("minor", "function"), [((2, 3), "relu"), ((2, 4), "tanh")])
def test_sac_heeds_the_model_config_only_from_ray_2_4(minor, function):
    config = {"model": {"conv_activation": "tanh"}, "policy_model_config": {"fcnet_hiddens": [8]}}
    model = Blueprint("SAC", config, [], [], True, minor).model("policy_model_config")
    assert (model["conv_activation"], model["fcnet_hiddens"]) == (function, [8])


@pytest.mark.parametrize("fixture", ["2.5.1/sac-custom-model", "2.40.0/sac-new"])
def test_safetensors_holds_each_weight_under_its_own_name(fixture, tmp_path):
    saved = load_file(rlckpt.export(FIXTURES / fixture, tmp_path / "w.safetensors").output)
    (policy,) = Agent(Checkpoint.open(FIXTURES / fixture)).policies
    stored = {name: (array.shape, array.flat()) for name, array in policy.weights.items()}
    assert {name: (each.shape, each.ravel().tolist()) for name, each in saved.items()} == stored


def test_the_command_asks_for_a_policy_and_keeps_other_files(cli, tmp_path):
    team = FIXTURES / "2.5.1/ppo-multi-agent"
    unchosen = cli("export", team)
    assert (unchosen.returncode, "--policy" in unchosen.stderr) == (2, True)

    written = cli("export", team, "--policy", "scout", "--json")
    assert list(json.loads(written.stdout)["outputs"]) == ["action", "distribution_inputs"]
    content = (tmp_path / "policy.onnx").read_bytes()
    assert rlckpt.export(team, tmp_path / "policy.onnx", policy="scout").policy == "scout"

    assert "--force" in cli("export", team, "--policy", "guard").stderr
    assert (tmp_path / "policy.onnx").read_bytes() == content
    assert "onnxruntime" in cli("export", team, "--policy", "guard", "--force").stdout
    assert (tmp_path / "policy.onnx").read_bytes() != content


@pytest.mark.ray
def test_verify_asks_the_original_under_its_own_ray(tmp_path):
    original = FIXTURES / "2.5.1/ppo-lstm"
    file = rlckpt.export(original, tmp_path / "policy.onnx").output
    assert rlckpt.verify(file, against=original, trust=True).passed
