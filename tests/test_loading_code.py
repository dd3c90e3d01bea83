"""The lines that `migrate` ends with."""

import boto3
import pytest
import s3
from conftest import FIXTURES
from programs import Job, faults

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure


def loading(fixture, folder, policy="default_policy", **options):
    output = folder / f"it's {len([*folder.iterdir()])}"
    report = rlckpt.migrate(FIXTURES / fixture, output=output, **options)
    fixture = fixture.partition("/policies/")[0]
    assert report.succeeded
    program = f"import user_code\n{report.code}"
    return Job(fixture, program, policy, builds_an_algorithm=True, search_path=[FIXTURES])


@pytest.mark.ray
@pytest.mark.parametrize("to", ["2.9", "2.61"])
def test_they_load_the_agent_that_was_migrated(to, tmp_path):
    fixtures = [
        "2.5.1/ppo-dict",
        "2.5.1/ppo-filter",
        "networks/2.5.1/sac",
        "2.5.1/dqn/policies/default_policy",
    ]
    if to == "2.61":
        fixtures += ["2.40.0/ppo-msgpack", "2.40.0/sac-new", "2.32.0/ppo-module-new"]
    jobs = [loading(fixture, tmp_path, to=to) for fixture in fixtures]
    jobs.append(loading("2.5.1/ppo-multi-agent", tmp_path, "guard", to=to))
    assert sum("compute_single_action" in job.program for job in jobs) >= 3
    assert faults(ensure(resolve(to)), jobs, tmp_path) == {}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("fixture", "to", "framework"),
    [
        ("2.5.1/ppo-hybrid", "2.7", "torch"),
        ("2.5.1/ppo-dict", "2.5.1", "torch"),
        ("2.22.0/ppo-new", "2.24", "torch"),
        ("2.10.0/ppo-new", "2.12", "torch"),
        ("networks/2.5.1/dqn-tf", "2.5.1", "tf"),
    ],
)
def test_they_load_it_where_from_checkpoint_is_not_enough(fixture, to, framework, tmp_path):
    job = loading(fixture, tmp_path, to=to)
    assert faults(ensure(resolve(to), framework=framework), [job], tmp_path) == {}


@pytest.mark.parametrize(
    ("fixture", "options"),
    [
        ("2.5.1/ppo-filter", {"to": "2.9"}),
        ("2.5.1/ppo-filter", {"to": "2.61", "stack": "new"}),
        ("2.5.1/ppo-lstm", {"to": "2.61"}),
        ("models/2.5.1/ppo-gru", {"to": "2.61"}),
        ("2.22.0/ppo-new", {"to": "2.24"}),
    ],
)
def test_no_shortcut_is_printed_that_would_skip_a_step(fixture, options):
    report = rlckpt.migrate(FIXTURES / fixture, dry_run=True, **options)
    assert ("get_module" in report.code, "action" in report.code) == (False, False)
    assert report.export_command.endswith(" -o served.py")


def test_a_ray_without_from_checkpoint_is_told_to_restore():
    code = rlckpt.migrate(FIXTURES / "1.13.0/sac", to="2.0", dry_run=True).code
    assert ("from_checkpoint" in code, "'/checkpoint-2')" in code) == (False, True)


@pytest.mark.ray
def test_an_output_in_an_object_store_is_downloaded_first(tmp_path, monkeypatch):
    with s3.server() as address:
        for name, value in s3.environment(address).items():
            monkeypatch.setenv(name, value)
        boto3.client("s3").create_bucket(Bucket="printed")
        query = f"endpoint_override={address.partition('://')[2]}&scheme=http&region=us-east-1"
        jobs = []
        for fixture in ("2.40.0/sac-new", "networks/2.5.1/sac"):
            output = f"s3://printed/{fixture}?{query}"
            code = rlckpt.migrate(FIXTURES / fixture, to="2.61", output=output).code
            jobs.append(Job(fixture, code, builds_an_algorithm=True))
        code = rlckpt.export(output, tmp_path / "served.py").code
        jobs.append(Job(fixture, code, search_path=[tmp_path]))
        assert faults(ensure(resolve("2.61")), jobs, tmp_path) == {}
