"""`--module`: a Policy's weights in an RLModule of the user's own."""

import json

import numpy as np
import pytest
from conftest import FIXTURES

import rlckpt
from rlckpt.commands.migrate import read_and_migrate
from rlckpt.errors import RlckptError
from rlckpt.upgrade.new_stack.matching import match
from rlckpt.upgrade.new_stack.own_module import Outline, OwnModules
from rlckpt.upgrade.plan import Options

MASKED = FIXTURES / "models/2.5.1/ppo-masked"
CODE = {"source": FIXTURES, "imports": [str(FIXTURES / "user_models.py")], "trust": True}
RAYS_MASKING = "ray.rllib.examples.rl_modules.classes.action_masking_rlm:ActionMaskingTorchRLModule"


def convert(module, tmp_path, original=MASKED, policy="", **options):
    given = {"to": "2.61", "stack": "new", "output": tmp_path / "new", **CODE, **options}
    return rlckpt.migrate(original, modules={policy: module}, **given)


def test_a_name_counts_before_the_order():
    old = {"inner.b.weight": (2, 2), "inner.a.weight": (2, 2)}
    new = {"a.weight": (2, 2), "b.weight": (2, 2)}
    assert match(old, new, {}) == {"a.weight": "inner.a.weight", "b.weight": "inner.b.weight"}


def test_a_critics_layer_goes_to_the_critic():
    old = {"hidden.weight": (8, 4), "_value_branch.weight": (8, 4)}
    new = {"vf.weight": (8, 4), "pi.weight": (8, 4)}
    assert match(old, new, {}) == {
        "vf.weight": "_value_branch.weight",
        "pi.weight": "hidden.weight",
    }


def test_the_order_decides_among_equals_unless_their_numbers_differ():
    old = {"x.weight": (3, 3), "y.weight": (3, 3)}
    new = {"p.weight": (3, 3), "q.weight": (3, 3)}
    assert match(old, new, {}) == {"p.weight": "x.weight", "q.weight": "y.weight"}
    assert match(old, {"p.weight": (3, 3)}, {}) == {}
    assert match(old, new, {"p.weight": "y.weight"})["q.weight"] == "x.weight"


@pytest.mark.parametrize(
    ("module", "options", "problem"),
    [
        ("user_modules:Masked", {"stack": None}, "--module is for a conversion"),
        ("user_modules.Masked", {}, "names no class"),
        ("user_modules:Masked", {"policy": "nobody"}, "has no policy nobody"),
        ("user_modules:Masked", {"module_map": "missing.json"}, "cannot read the map"),
        ("user_modules:Masked", {"trust": False}, "would run its code"),
    ],
)
def test_a_faulty_request_is_refused(module, options, problem, tmp_path):
    with pytest.raises(RlckptError, match=problem):
        convert(module, tmp_path, **options)
    assert not (tmp_path / "new").exists()


@pytest.mark.ray
@pytest.mark.parametrize(
    ("module", "original", "policy", "first_layer"),
    [
        (RAYS_MASKING, MASKED, "", "encoder.actor_encoder.net.mlp.0.weight"),
        pytest.param(
            "user_modules:Masked",
            FIXTURES / "models/2.40.0/ppo-league",
            "masked",
            "actor.0.weight",
            marks=pytest.mark.matrix,
        ),
    ],
)
def test_it_acts_the_same_and_trains_on(module, original, policy, first_layer, tmp_path):
    report = convert(module, tmp_path, original, policy, verify=True)
    assert report.proof.complete and report.proof["act"].largest_difference < 1e-5
    weights = report.module_map[policy or "default_policy"]["weights"]
    assert weights[first_layer] == "inner._hidden_layers.0._model.0.weight"


def test_another_class_or_map_is_another_migration(tmp_path):
    def migrated(name, given):
        weights = {"w": np.zeros(1, np.float32)}
        outline = Outline(weights, [], {})
        own = OwnModules({"": name}, given, lambda *_: outline, {"default_policy": []})
        options = Options("2.61", stack="new", modules=own)
        return read_and_migrate(MASKED, options, tmp_path / "new", False, False).outcome

    assert migrated("mine:One", {}) == "migrated"
    assert migrated("mine:One", {}) == "already migrated"
    for other in (("mine:Two", {}), ("mine:One", {"default_policy": {"weights": {"w": None}}})):
        with pytest.raises(RlckptError, match="holds something other than this migration"):
            migrated(*other)


@pytest.mark.ray
@pytest.mark.matrix
def test_another_network_is_refused_although_the_weights_fit(tmp_path):
    report = convert("user_modules:MaskedWithRelu", tmp_path)
    (finding,) = (each for each in report.findings if each.blocks)
    assert "it is not the same agent" in finding.summary
    assert not (tmp_path / "new").exists()


@pytest.mark.ray
@pytest.mark.matrix
def test_a_wrong_guess_prints_a_map_that_can_be_corrected(cli, tmp_path):
    command = ["migrate", MASKED, "--to=2.61", "--stack=new", "-o", "new", "--trust"]
    command += ["--source", FIXTURES, "--import=user_models", "--module=user_modules:Towers"]
    run = cli(*command)
    assert run.returncode == 1 and "--module-map FILE" in run.stdout
    printed = json.loads(run.stdout.partition("The map")[2])
    guess = printed["default_policy"]["weights"]
    for name in [name for name in guess if name.startswith(("left.0", "left.2"))]:
        other = name.replace("left", "right")
        guess[name], guess[other] = guess[other], guess[name]
    (tmp_path / "map.json").write_text(json.dumps(printed))
    run = cli(*command, "--module-map=map.json")
    assert run.returncode == 0 and (tmp_path / "new").is_dir(), run.stdout


def rays(algorithm):
    package = f"ray.rllib.algorithms.{algorithm.lower()}.torch"
    return f"{package}.default_{algorithm.lower()}_torch_rl_module:Default{algorithm}TorchRLModule"


@pytest.mark.ray
@pytest.mark.matrix
@pytest.mark.parametrize(
    ("module", "original"),
    [
        ("user_q_module:MaskedQ", "models/2.5.1/dqn-masked"),
        (rays("PPO"), "1.13.0/impala"),
        (rays("APPO"), "2.39.0/appo"),
        (rays("DQN"), "networks/2.5.1/dqn-plain"),
        (rays("SAC"), "networks/2.5.1/sac-discrete"),
        (rays("PPO"), "2.22.0/ppo-hybrid"),
    ],
)
def test_other_algorithms_take_one_too(module, original, tmp_path):
    code = {} if "models/" in original else {"imports": []}
    report = convert(module, tmp_path, FIXTURES / original, verify=True, **code)
    assert report.succeeded, [each for each in report.findings if each.blocks]
    assert report.proof.complete and report.proof["act"].largest_difference < 1e-5


@pytest.mark.ray
@pytest.mark.matrix
def test_sacs_greedy_action_is_still_squashed(tmp_path):
    """Up to Ray 2.54, its default critics are shaped as the old stack's."""
    original = FIXTURES / "networks/2.5.1/sac"
    assert convert(rays("SAC"), tmp_path, original, to="2.54", verify=True).proof.complete


@pytest.mark.ray
@pytest.mark.matrix
def test_a_module_that_kills_the_learners_thread_fails_the_proof_at_once(tmp_path):
    """Ray's masking module counts on PPO's order of calls."""
    report = convert(RAYS_MASKING, tmp_path, FIXTURES / "models/2.9.0/impala-masked", verify=True)
    assert "must be Tensor, not dict" in report.proof["train"].summary
