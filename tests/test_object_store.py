"""s3:// paths, against moto's server on loopback."""

import logging
import os

import boto3
import pytest
from conftest import FIXTURES
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.arrays import Array
from rlckpt.store.staging import write_files
from rlckpt.store.storage import Remote

POLICY = "policies/default_policy/policy_state.pkl"


@pytest.fixture(scope="module")
def s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        client = boto3.client("s3")
        client.create_bucket(Bucket="store")
        yield client
    server.stop()
    S3FileSystem.clear_instance_cache()  # they remember this server's address


def put(s3, folder, prefix):
    for file in folder.rglob("*"):
        if file.is_file():
            key = f"{prefix}/{file.relative_to(folder).as_posix()}"
            s3.put_object(Bucket="store", Key=key, Body=file.read_bytes())
    return f"s3://store/{prefix}"


def get(s3, key):
    return s3.get_object(Bucket="store", Key=key)["Body"].read()


def test_a_store_of_several_pages_is_checked_and_mirrored(s3, cli):
    put(s3, FIXTURES / "2.5.1/dqn", "runs/a first")
    for number in range(1010):
        s3.put_object(Bucket="store", Key=f"runs/logs/{number}", Body=b"")
    put(s3, FIXTURES / "2.5.1/ppo-filter", "runs/z/last")
    paths = [each.path for each in rlckpt.check("s3://store/runs/", to="2.9").checkpoints]
    assert paths == ["s3://store/runs/a first", "s3://store/runs/z/last"]

    put(s3, FIXTURES / "2.5.1/dqn", "few/a")
    put(s3, FIXTURES / "2.0.0/ppo-filter", "few/trial")
    assert "2 migrated" in cli("migrate", "s3://store/few", "--to", "2.9").stdout
    assert rlckpt.check("s3://store/few-ray2.9", to="2.9").counts["ready"] == 2
    assert "2 already migrated" in cli("migrate", "s3://store/few", "--to", "2.9").stdout


def test_every_direction_gives_the_same_bytes(s3, tmp_path):
    local = FIXTURES / "2.5.1/sac-custom-model"
    remote = put(s3, local, "sac")
    expected = rlckpt.migrate(local, to="2.9", output=tmp_path / "expected").output
    rlckpt.migrate(remote, to="2.9", output=tmp_path / "down")
    rlckpt.migrate(local, to="2.9", output="s3://store/up")
    rlckpt.migrate(f"{remote}/algorithm_state.pkl", to="2.9")
    for name in ("algorithm_state.pkl", POLICY, "policies/default_policy/model/model.pt"):
        got = {
            (tmp_path / "down" / name).read_bytes(),
            get(s3, f"up/{name}"),
            get(s3, f"sac-ray2.9/{name}"),
        }
        assert got == {(expected / name).read_bytes()}


def test_reading_fetches_no_weights(s3, tmp_path, monkeypatch):
    checkpoint = Checkpoint.open(FIXTURES / "2.5.1/dqn")
    checkpoint[POLICY]["weights"]["large"] = Array(
        "<f4", (5_000_000,), os.urandom(20_000_000)
    ).node()
    write_files(checkpoint, tmp_path)
    url, fetched = put(s3, tmp_path, "large"), []
    from fsspec.spec import AbstractBufferedFile as File

    fetch = File._fetch_range
    monkeypatch.setattr(
        File, "_fetch_range", lambda f, a, b: fetched.append(b - a) or fetch(f, a, b)
    )
    assert rlckpt.inspect(url, to="2.9").policies[0].parameters > 5_000_000
    assert 0 < sum(fetched) < 500_000


@pytest.mark.parametrize("uploads", range(5))
def test_a_half_written_output_is_no_checkpoint_and_a_rerun_finishes(s3, monkeypatch, uploads):
    out, upload, allowed = f"s3://store/half/{uploads}", Remote.upload, iter(range(uploads))

    def failing(remote, file):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        upload(remote, file)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Remote, "upload", failing)
        rlckpt.migrate(FIXTURES / "2.5.1/dqn", to="2.9", output=out)
    assert "algorithm_state.pkl" not in Remote(out).files()
    with pytest.raises(rlckpt.RlckptError, match="half written"):
        rlckpt.inspect(out)
    assert rlckpt.migrate(FIXTURES / "2.5.1/dqn", to="2.9", output=out).outcome == "migrated"
    assert rlckpt.check(out, to="2.9").passed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inspect", "s3://absent/x"], "s3://absent/x"),
        (["migrate", "s3://store/refused", "--to", "2.9", "--in-place"], "cannot be replaced"),
        (["migrate", "s3://store/refused", "--to", "2.9", "-o", "s3://store/other"], "something"),
        (["inspect", "ftp://store/x"], "cannot reach"),
    ],
)
def test_refusals(s3, cli, arguments, cause):
    put(s3, FIXTURES / "2.5.1/dqn", "refused")
    s3.put_object(Bucket="store", Key="other/notes", Body=b"mine")
    result = cli(*arguments)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 2)
    assert cause in result.stderr
