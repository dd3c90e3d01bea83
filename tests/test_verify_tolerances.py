"""What verify lets pass because Ray itself does it, and the like faults that must still fail."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import FIXTURES
from raw import rename_classes
from test_verify import POLICY, planted

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.formats.graph import Call, Global, mapping, walk
from rlckpt.networks.weights import to_array
from rlckpt.releases import resolve
from rlckpt.store.record import RECORD
from rlckpt.verify.declared import Declared
from rlckpt.verify.probe.differences import is_unsaved_optimizer
from rlckpt.verify.probe.settings import entries

ray = pytest.mark.ray


def everywhere(**settings):
    def edit(checkpoint):
        for config in checkpoint.configs:
            config.update(settings)

    return edit


@ray
@pytest.mark.parametrize(
    ("weight", "status"),
    [("pi.log_std_clip_param_const", "passed"), ("pi.net.mlp.0.bias", "failed")],
)
def test_only_a_constant_from_the_config_may_be_missing(weight, status, verifier, copy_of):
    """A user's module from before Ray 2.38 lacks it, if it has one of Ray's heads."""

    def leave_out(checkpoint):
        del Agent(checkpoint).modules[0].tensors[weight]

    folder = planted(copy_of("2.61.0/ppo-filter-new"), leave_out)
    load = verifier.verify(folder, level="load")["load"]
    assert load.status == status
    assert all(weight in each for each in load.problems)


@ray
def test_a_minibatch_buffer_that_ray_cuts_is_noted(verifier, copy_of):
    folder = planted(copy_of("2.5.1/appo"), everywhere(minibatch_buffer_size=4))
    load = verifier.verify(folder, level="load")["load"]
    assert load.status == "passed", load
    assert "is 4 in the files, but reads 1: Ray cuts it" in load.notes[0]


@ray
def test_a_minibatch_buffer_that_the_original_had_whole_must_stay_so(verifier, copy_of):
    cut = planted(copy_of("2.5.1/appo"), everywhere(minibatch_buffer_size=4), "cut")
    whole = planted(cut, everywhere(simple_optimizer=True), "whole")
    act = verifier.verify(cut, against=whole, level="act")["act"]
    assert act.problems == ["minibatch_buffer_size was 4, and is 1"]


@ray
def test_settings_that_no_policy_reads_may_differ_in_its_config(verifier, copy_of):
    """Up to 2.2 a restored policy takes the algorithm's config. Later it keeps its stored one."""

    def as_the_user_wrote_it(checkpoint):
        own = checkpoint.config_in(POLICY)
        own.update(minibatch_buffer_size=4, policies_to_train=["default_policy"])

    folder = planted(copy_of("2.5.1/appo"), as_the_user_wrote_it)
    report = verifier.verify(folder, against=FIXTURES / "2.5.1/appo", level="act")
    assert report.passed, report.steps


@ray
def test_the_worker_and_not_the_config_tells_which_policies_train(verifier, copy_of):
    def freeze_guard(checkpoint):
        checkpoint["algorithm_state.pkl"]["worker"]["is_policy_to_train"] = ["scout"]

    team = FIXTURES / "2.5.1/ppo-multi-agent"
    frozen = planted(copy_of("2.5.1/ppo-multi-agent"), freeze_guard)
    act = verifier.verify(team, against=frozen, level="act")["act"]
    assert act.problems == ["policies_to_train was ['scout'], and is ['guard', 'scout']"]


@ray
def test_a_kl_coefficient_may_be_absent_unless_the_original_had_one(verifier, copy_of):
    """APPO stores none in Ray 1.13."""
    folder = planted(copy_of("2.5.1/ppo-filter"), lambda it: it[POLICY].pop("current_kl_coeff"))
    report = verifier.verify(folder, against=FIXTURES / "2.5.1/ppo-filter", level="act")
    assert report["load"].status == "passed", report.steps
    assert any("KL coefficient" in note for note in report["load"].notes)
    assert "current_kl_coeff was" in report["act"].summary


@ray
def test_an_asynchronous_learners_schedule_follows_the_steps_that_it_trained_on(verifier, copy_of):
    """Each restore loses the batches in its queue, so it falls behind the steps sampled."""

    def fall_behind(checkpoint):
        everywhere(lr_schedule=[[0, 0.01], [2000, 0.0001]])(checkpoint)
        counters = mapping(checkpoint["algorithm_state.pkl"]["counters"])
        for unit in ("env", "agent"):
            counters.update({f"num_{unit}_steps_sampled": 1600, f"num_{unit}_steps_trained": 128})

    train = verifier.verify(planted(copy_of("2.5.1/appo"), fall_behind))["train"]
    assert train.status == "passed", train


DROPOUT = """
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_rl_module import PPOTorchRLModule

class Module(PPOTorchRLModule):
    def setup(self):
        super().setup()
        self.dropout = torch.nn.Dropout()
        self.pi.register_forward_hook(lambda head, inputs, logits: self.dropout(logits))
"""


@ray
@pytest.mark.parametrize("part", ["", "learner_group/learner/rl_module/default_policy"])
def test_a_module_answers_without_its_dropout(verifier, copy_of, tmp_path, monkeypatch, part):
    """Ray 2.61 switches it off to act, and 2.40 does not."""

    def add_dropout(checkpoint):
        rename_classes(
            checkpoint, lambda node: "PPOTorchRLModule" in node.name and "with_dropout.Module"
        )
        if checkpoint.config:
            everywhere(_rl_module_spec=spec)(checkpoint)

    spec = Call(
        Global("ray.rllib.core.rl_module.rl_module", "RLModuleSpec"),
        (Global("with_dropout", "Module"),),
    )
    (tmp_path / "with_dropout.py").write_text(DROPOUT)
    monkeypatch.chdir(tmp_path)
    plain = copy_of(f"2.40.0/ppo-filter-new/{part}")
    answers = verifier.examine(planted(plain, add_dropout), python="3.11")["answers"]
    assert answers == verifier.examine(plain, python="3.11")["answers"]


@ray
def test_without_connectors_actions_are_rescaled_by_the_algorithms_config(verifier, copy_of):
    def override(checkpoint):
        own = checkpoint.config_in(POLICY)
        own["normalize_actions"] = not own["normalize_actions"]

    fixture = "networks/2.5.1/ppo-no-connectors"
    folder, answers = planted(copy_of(fixture), override), FIXTURES / f"{fixture}.answers.json"
    act = verifier.verify(folder, against=answers, python="3.11", level="act")["act"]
    assert act.status == "passed", act


@ray
def test_ray_does_reject_several_gpus_for_a_runner(verifier, copy_of, tmp_path):
    """Loaded by a --config function, since verify itself would take the GPUs away."""
    folder = planted(copy_of("2.5.1/dqn"), everywhere(num_gpus_per_worker=2))
    (tmp_path / "stock.py").write_text(
        "from ray.rllib.algorithms.algorithm import Algorithm\n"
        f"def load(): return Algorithm.from_checkpoint({str(folder)!r})\n"
    )
    config = f"{tmp_path / 'stock.py'}:load"
    report = verifier.verify(FIXTURES / "2.5.1/dqn", config=config, level="load")
    assert "num_gpus_per_worker must be 0 (cpu) or 1 (gpu)" in report["load"].summary


@pytest.mark.parametrize(("to", "excused"), [("2.37", True), ("2.3", False), ("2.40", False)])
def test_a_loss_of_training_holds_only_in_the_release_that_caused_it(to, excused):
    loss = {"kind": "loss", "name": "recurrent-training", "accepted": True}
    history = [{"target": {"ray": "2.37.0"}, "findings": [loss]}]
    assert Declared.for_release(history, resolve(to)).gives_up("training") == excused


@ray
@pytest.mark.matrix
def test_an_agent_that_the_target_cannot_train_passes_once_that_is_accepted(verifier, tmp_path):
    make = [sys.executable, FIXTURES / "make.py", "2.9.0", "ppo-lstm-hybrid", "--out", tmp_path]
    subprocess.run(make, check=True)
    original = tmp_path / "2.9.0/ppo-lstm-hybrid"
    output = rlckpt.migrate(
        original, to="2.37", python="3.11", accept=["recurrent-training"]
    ).output
    report = verifier.verify(output, against=original, python="3.11", against_python="3.11")
    assert [step.status for step in report.steps] == ["passed", "passed", "passed", "not run"]
    assert "an accepted loss" in report["train"].summary

    (output / RECORD).unlink()
    assert verifier.verify(output, python="3.11")["train"].status == "failed"


@ray
@pytest.mark.matrix
def test_ray_2_0_need_not_restore_the_step_counters_of_an_execution_plan(verifier, tmp_path):
    original, out = FIXTURES / "1.13.0/impala", tmp_path / "out"
    output = rlckpt.migrate(original, to="2.0", output=out, accept=["step-count"]).output
    report = verifier.verify(output, against=original, level="act")
    assert verifier.examine(output)["state"]["counter/environment steps"] == 96
    assert report.passed, report.steps


@ray
@pytest.mark.matrix
@pytest.mark.parametrize("to", ["2.2", "2.3"])
def test_an_impala_with_no_workers_samples_only_if_it_is_told_to(verifier, tmp_path, to):
    original = FIXTURES / "1.13.0/impala"
    output = rlckpt.migrate(original, to=to, python="3.8", output=tmp_path / "out").output
    report = verifier.verify(output, against=original, python="3.8")
    assert report.complete, report.steps
    idle = planted(output, everywhere(create_env_on_local_worker=False))
    assert "iterations sample no step" in verifier.verify(idle, python="3.8")["train"].summary


def test_only_a_tensorflow_optimizer_may_be_unsaved_and_only_as_a_whole():
    stored = ["weights/p/0", "optimizer/q/beta1_power"]
    assert is_unsaved_optimizer("optimizer/p/beta1_power", stored)
    assert not is_unsaved_optimizer("optimizer/q/beta2_power", stored)
    assert not is_unsaved_optimizer("optimizer/p/0/groups/0/lr", stored)
    assert not is_unsaved_optimizer("weights/p/1", stored)


def test_what_ray_2_4_copies_for_its_learners_is_no_setting():
    stored = {"gamma": 0.95, "_learner_hps": {"discount_factor": 0.99}}
    assert entries(stored) == {"gamma": 0.95}


@ray
@pytest.mark.matrix
def test_an_original_from_gym_0_21_loads_without_its_params(verifier, copy_of):
    def as_gym_0_21_pickled_it(checkpoint):
        graphs = [file.document.graph for file in checkpoint.indexed]
        boxes = [x.state for x in walk(*graphs) if isinstance(x, Call) and x.path.endswith(".Box")]
        assert [box.pop("low_repr") for box in boxes]

    alone = planted(copy_of("1.13.0/ppo-filter/checkpoint_000002"), as_gym_0_21_pickled_it)
    assert "answers" in verifier.examine(alone)


def test_an_original_may_hold_annotations_from_before_python_3_9_8():
    program = (
        "import typing; from rlckpt.verify.probe import aids; aids.treat_as_reference(); "
        "name = typing.ForwardRef('Policy'); del name.__forward_module__; hash(name)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@ray
def test_a_key_that_the_originals_ray_ignored_too_is_no_fault(verifier, copy_of, tmp_path):
    original = planted(copy_of("2.40.0/ppo-image"), everywhere(num_sgd_iter=2))
    output = rlckpt.migrate(original, to="2.61", output=tmp_path / "out").output
    config = verifier.verify(output, level="config")["config"]
    assert config.status == "passed" and "num_sgd_iter" in config.notes[0]


@ray
def test_a_deviation_that_rounds_to_zero_leaves_the_greedy_action(verifier, copy_of):
    def be_certain(checkpoint):
        bias = np.array([0, 0, -200, -200], "<f4")
        checkpoint[POLICY]["weights"]["_logits._model.0.bias"] = to_array(bias).node()

    certain = planted(copy_of("2.5.1/ppo-dict"), be_certain)
    (played,) = verifier.examine(certain)["answers"]["policies"].values()
    assert "failure" not in played and played["answers"]["actions"]
