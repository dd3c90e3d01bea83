"""What surrounds the proof: asking first, the child's limits, and stand-ins for missing code."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import FIXTURES
from test_verify import planted

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.commands.verify import Verifier
from rlckpt.formats.graph import Call, Global
from rlckpt.verify.trust import code_to_trust

DQN = FIXTURES / "2.9.0/dqn"
ray = pytest.mark.ray


@pytest.fixture(scope="module")
def verifier():
    """It has none of the user's code, and its parent has a secret."""
    with pytest.MonkeyPatch.context() as patch, Verifier(trust=True, timeout=120) as shared:
        patch.setenv("MY_SERVICE_LOGIN", "not for the child")
        yield shared


def migrated(name, tmp_path):
    return rlckpt.migrate(FIXTURES / "2.5.1" / name, to="2.9", output=tmp_path / "out").output


def builder(tmp_path, body):
    """A --config function, which is the simplest way to run code of ours in the child."""
    (tmp_path / "spy.py").write_text(f"import json, os, sys, time\ndef build():\n    {body}\n")
    return f"{tmp_path / 'spy.py'}:build"


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_functions_and_outside_code_are_listed():
    listed = code_to_trust(Agent(Checkpoint.open(FIXTURES / "2.5.1/ppo-multi-agent")))
    assert "import user_code.Team" in listed
    assert any(each.startswith("function teams.<locals>.<lambda>") for each in listed)


def test_a_class_named_as_text_is_listed(copy_of):
    checkpoint = Checkpoint.open(copy_of("2.61.0/ppo-filter"))
    checkpoint.config["callbacks_class"] = "my_project.Hooks"
    assert "import my_project.Hooks" in code_to_trust(Agent(checkpoint))


def test_nothing_runs_without_trust(cli, copy_of, tmp_path):
    mark = tmp_path / "made-on-loading"
    call = Call(Global("os", "mkdir"), (str(mark),))
    folder = planted(copy_of("2.9.0/dqn"), lambda it: it["algorithm_state.pkl"].update(note=call))
    done = cli("verify", folder)
    assert done.returncode == 2
    assert "call os.mkdir" in done.stderr
    assert "--trust" in done.stderr
    with pytest.raises(rlckpt.RlckptError, match=r"os\.mkdir"):
        rlckpt.verify(folder, trust=lambda root, code: False)
    assert not mark.exists()


def test_the_prompt_in_a_terminal_defaults_to_no(cli):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"\n")
    done = cli("verify", FIXTURES / "2.5.1/ppo-multi-agent", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert "Run it? [y/N]" in done.stderr
    assert done.returncode == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--level", "fly"], "no level fly"),
        (["--config", "builders"], "names no function"),
        (["--against", "nowhere"], "does not exist"),
        (["--import", "nowhere.py"], "does not exist"),
    ],
)
def test_bad_options_are_refused_before_ray_starts(cli, options, words):
    done = cli("verify", DQN, "--trust", *options)
    assert done.returncode == 2
    assert words in done.stderr
    assert "hint:" in done.stderr


@ray
def test_the_command_reports_each_step(cli):
    done = cli("verify", DQN, "--against", DQN, "--trust", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0
    assert report["complete"]
    assert [step["name"] for step in report["steps"]] == ["config", "load", "act", "train"]


@ray
def test_the_child_gets_a_scratch_folder_and_no_secrets(verifier, tmp_path):
    seen = tmp_path / "seen.json"
    spy = f"json.dump([dict(os.environ), os.getcwd(), sys.path], open({str(seen)!r}, 'w'))"
    verifier.verify(DQN, level="load", config=builder(tmp_path, spy))
    environment, folder, search_path = json.loads(seen.read_text())
    assert "not for the child" not in json.dumps(environment)
    assert Path(folder).is_relative_to(Path(environment["HOME"]).resolve())
    assert Path(environment["HOME"]) != Path.home()
    assert not Path(folder).exists()
    assert str(Path(pytest.__file__).parents[1]) not in search_path
    assert not any(entry.endswith("probe") for entry in search_path)


@ray
def test_an_error_that_quotes_a_secret_is_masked(verifier, copy_of, tmp_path, monkeypatch):
    def connect_with_a_token(checkpoint):
        for config in checkpoint.configs:
            config.update(env=Global("simulator", "Client"), env_config={"token": "s3cr3tXq9"})

    refusal = "raise ConnectionError('refused ' + config['token'])"
    source = f"class Client:\n    def __init__(self, config):\n        {refusal}\n"
    (tmp_path / "simulator.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    report = verifier.verify(planted(copy_of("2.9.0/dqn"), connect_with_a_token), level="load")
    assert "refused ***" in report["load"].summary
    assert "s3cr3tXq9" not in repr(report)


@ray
def test_no_cluster_starts(verifier, tmp_path):
    config = builder(tmp_path, "import ray; ray.init()")
    report = verifier.verify(DQN, level="load", config=config)
    assert "never starts a Ray cluster" in report["load"].summary


@ray
def test_a_crash_fails_its_step_and_spares_the_next_checkpoint(verifier, tmp_path):
    report = verifier.verify(DQN, level="load", config=builder(tmp_path, "os.abort()"))
    assert "SIGABRT" in report["load"].summary
    assert verifier.verify(DQN, level="config").passed


@ray
def test_a_step_has_a_time_limit(verifier, tmp_path, monkeypatch):
    verifier.verify(DQN, level="config")
    monkeypatch.setattr(verifier, "timeout", 4)
    report = verifier.verify(DQN, config=builder(tmp_path, "time.sleep(600)"))
    assert not report.passed
    assert any("no answer within 4 s" in step.summary for step in report.steps)


@ray
def test_the_child_dies_with_its_parent(tmp_path):
    pids = tmp_path / "pids"
    spy = f"open({str(pids)!r}, 'w').write(f'{{os.getpid()}} {{os.getppid()}}'); time.sleep(600)"
    command = [sys.executable, "-m", "rlckpt", "verify", DQN, "--trust"]
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        [*command, "--config", builder(tmp_path, spy)], env=environment
    ) as parent:
        try:
            wait_until(lambda: parent.poll() is not None or (pids.exists() and pids.read_text()))
        finally:
            parent.kill()
    wait_until(lambda: not any(map(is_running, pids.read_text().split())), 20)
    assert not any(scratch.iterdir())


@ray
def test_a_missing_custom_model_is_named(verifier, tmp_path):
    report = verifier.verify(migrated("sac-custom-model", tmp_path))
    assert "custom model 'gated'" in report["config"].summary
    assert "--import" in report["config"].hint


@ray
def test_a_missing_catalog_of_a_lone_module_is_named(verifier, copy_of):
    def name_a_lost_catalog(checkpoint):
        named = checkpoint["class_and_ctor_args.pkl"]["ctor_args_and_kwargs"][1]
        named["catalog_class"] = Global("my_project.nets", "Catalog")

    module = copy_of("2.61.0/ppo-filter-new/learner_group/learner/rl_module/default_policy")
    assert verifier.verify(module, level="load").passed
    result = verifier.verify(planted(module, name_a_lost_catalog))["config"]
    assert "my_project.nets.Catalog" in result.summary
    assert "--import" in result.hint


@ray
def test_one_checkpoints_code_does_not_leak_into_the_next(verifier, tmp_path):
    folder = migrated("sac-custom-model", tmp_path)
    registers = builder(tmp_path, f"sys.path.append({str(FIXTURES)!r}); import user_code; 1 / 0")
    assert "ZeroDivision" in verifier.verify(DQN, level="load", config=registers)["load"].summary
    assert "not registered" in verifier.verify(folder)["config"].summary


@ray
@pytest.mark.parametrize("name", ["ppo-multi-agent", "ppo-dict"])
def test_a_missing_environment_class_is_stood_in_for(verifier, tmp_path, name):
    answers = FIXTURES / "2.5.1" / f"{name}.answers.json"
    report = verifier.verify(migrated(name, tmp_path), against=answers)
    assert report.complete, report.steps
    assert "stand in for the environment: user_code." in report.notes[0]


@ray
def test_missing_callbacks_and_an_unregistered_environment_are_stood_in_for(verifier, copy_of):
    def name_lost_code(checkpoint):
        for config in checkpoint.configs:
            config.update(env="my-simulator", callbacks_class=Global("my_project.hooks", "Hooks"))

    report = verifier.verify(planted(copy_of("2.9.0/dqn"), name_lost_code))
    assert report.passed, report.steps
    assert report["train"].status == "passed"
    assert "stand in for my_project.hooks.Hooks" in report.notes[0]
    assert "'my-simulator' is not available" in report.notes[1]


@ray
def test_an_environment_is_stood_in_for_from_spaces_as_early_releases_wrote_them(
    verifier, tmp_path
):
    def lose_the_environment(checkpoint):
        for config in checkpoint.configs:
            config["env"] = "my-simulator"

    output = rlckpt.migrate(FIXTURES / "2.2.0/ppo-mixed", to="2.9", output=tmp_path / "out").output
    report = verifier.verify(planted(output, lose_the_environment), level="config")
    assert report["config"].status == "passed", report.steps


@ray
def test_the_stand_in_keeps_to_modest_values_within_wide_bounds(verifier, tmp_path):
    seen = tmp_path / "seen.json"
    spy = builder(
        tmp_path,
        "env = next(it for name, it in sys.modules.items() if name.endswith('.stand_in_env')); "
        "solo = env.Solo(env.gym.spaces.Box(0, 2000, (50,)), None); "
        f"open({str(seen)!r}, 'w').write(json.dumps(solo.observe().tolist()))",
    )
    verifier.verify(DQN, config=spy, level="load")
    assert 0 < max(json.loads(seen.read_text())) <= 10


@ray
def test_missing_offline_data_is_stood_in_for(verifier, tmp_path):
    report = verifier.verify(migrated("bc", tmp_path))
    assert report["train"].status == "passed", report.steps
    assert "offline data" in report.notes[0]


@ray
def test_a_policy_alone_trains_on_a_synthetic_batch(verifier, copy_of, tmp_path):
    policy = (copy_of("2.9.0/ppo-filter") / "policies/default_policy").rename(tmp_path / "policy")
    report = verifier.verify(policy, against=policy)
    assert report.complete, report.steps
    assert "synthetic batch" in report["train"].summary
