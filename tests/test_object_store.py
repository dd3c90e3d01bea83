"""s3:// paths, against moto's server on loopback."""

import os
import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote

import boto3
import pytest
from conftest import FIXTURES
from helpers import last_hints
from s3 import environment, put, server
from s3fs import S3FileSystem

import rlckpt
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.arrays import Array
from rlckpt.store.staging import write_files
from rlckpt.store.storage import Remote, location

POLICY = "policies/default_policy/policy_state.pkl"


@pytest.fixture(scope="module")
def s3():
    with server() as address, pytest.MonkeyPatch.context() as patch:
        for name, value in environment(address).items():
            patch.setenv(name, value)
        client = boto3.client("s3")
        client.create_bucket(Bucket="store")
        yield client
    S3FileSystem.clear_instance_cache()  # they remember this server's address


@pytest.fixture
def decoy(s3, monkeypatch):
    """The default endpoint becomes a server that refuses all, and keeps the headers it was sent."""

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            refusing.asked.append(self.headers)
            self.send_error(403)

        do_HEAD = do_PUT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as refusing:
        refusing.asked, refusing.address = [], f"http://127.0.0.1:{refusing.server_port}"
        Thread(target=refusing.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", refusing.address)
        S3FileSystem.clear_instance_cache()
        yield refusing
        refusing.shutdown()
    S3FileSystem.clear_instance_cache()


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


@pytest.mark.parametrize(
    "form", ["endpoint_override={url}", "scheme=http&endpoint_override={host}"]
)
def test_an_address_that_names_its_endpoint_reaches_no_other(s3, decoy, form):
    url = s3.meta.endpoint_url
    query = form.format(url=quote(url, safe=""), host=url.removeprefix("http://"))
    name = f"s3://store/{form[:6]}"
    output = rlckpt.migrate(FIXTURES / "2.5.1/dqn", to="2.9", output=f"{name}/a%20b?{query}").output
    assert get(s3, f"{form[:6]}/a b/{POLICY}")
    assert rlckpt.inspect(str(output)).ray == "2.9.0"
    mirror = rlckpt.migrate_tree(f"{name}/?{query}", to="2.40").output
    assert str(mirror).startswith(f"{name}-ray2.40?endpoint_override=")
    assert (rlckpt.check(str(mirror), to="2.40").passed, decoy.asked) == (True, [])


@pytest.mark.parametrize(
    ("user", "signed_by"), [("anonymous@", None), ("", "testing"), ("KEY:se/c+r%2Fet@", "KEY")]
)
def test_an_address_says_who_asks(decoy, user, signed_by):
    with pytest.raises(rlckpt.RlckptError):
        rlckpt.inspect(f"s3://{user}store/x?endpoint_override={decoy.address}&region=eu-west-3")
    (signature,) = {each.get("Authorization", "").partition(",")[0] for each in decoy.asked}
    scope = signature.partition("=")[2].split("/")
    assert scope[:3:2] == ([signed_by, "eu-west-3"] if signed_by else [""])


def test_no_report_or_error_repeats_the_secret_of_an_address(s3, cli, tmp_path):
    put(s3, FIXTURES / "2.5.1/dqn", "keyed/agent")
    bucket = "s3://KEY:hunter/2@store"
    commands = [
        ["check", f"{bucket}/keyed", "--to=2.9", "--junit=j.xml"],
        ["migrate", f"{bucket}/keyed", "--to=2.9", "--tree", "--json"],
        ["diff", f"{bucket}/keyed", "2.9"],
        ["verify", f"{bucket}/absent"],
        ["export", f"{bucket}/keyed", "-o", f"{bucket}/policy.onnx"],
        ["inspect", f"{bucket}/keyed?colour=red"],
        ["inspect", "ftp://KEY:hunter/2@store"],
    ]
    results = [cli(*command) for command in commands]
    assert [each.returncode for each in results] == [1, 0, 0, 2, 2, 2, 2]
    shown = [each.stdout + each.stderr for each in results]
    shown += ((tmp_path / "j.xml").read_text(), str(get(s3, "keyed-ray2.9/rlckpt_mirror.json")))
    assert [text for text in shown if "hunter" in text] == []
    assert "hunter" not in repr(location(bucket))


def test_no_report_or_record_repeats_the_secret_of_a_donors_address(s3, tmp_path):
    put(s3, host := FIXTURES / "2.5.1/ppo-multi-agent", "donor")
    added = {"x": "s3://KEY:hunter/2@store/donor:guard"}
    report = rlckpt.migrate(host, to="2.9", output=tmp_path / "out", add_policies=added)
    record = (tmp_path / "out/rlckpt_migration.json").read_text()
    assert '"from": "s3://store/donor:guard"' in record
    assert "hunter" not in record + repr(report)


def test_googles_addresses_become_the_options_of_gcsfs():
    place = location("gs://anonymous@store/a?endpoint_override=127.0.0.1:9&scheme=http")
    assert place.access.options("gs") == {"endpoint_url": "http://127.0.0.1:9", "token": "anon"}


def test_the_gates_hint_leads_to_a_copy_that_passes(s3, cli):
    put(s3, FIXTURES / "2.5.1/dqn", "gated/agent")
    hints = last_hints(cli("check", "s3://store/gated", "--to", "2.9").stdout)
    assert [cli(*command).returncode for command in hints] == [0, 0]
    assert hints[1][:2] == ["check", "s3://store/gated-ray2.9"]


def test_an_archive_in_a_bucket(s3, tmp_path):
    shutil.make_archive(tmp_path / "model", "gztar", FIXTURES / "2.5.1/dqn")
    output = rlckpt.migrate(put(s3, tmp_path, "packed") + "/model.tar.gz", to="2.9").output
    assert str(output) == "s3://store/packed/model-ray2.9"
    assert rlckpt.check(output, to="2.9").passed


def test_a_whole_bucket_is_not_mirrored_into_another(s3):
    s3.create_bucket(Bucket="whole")
    rlckpt.migrate(FIXTURES / "2.5.1/dqn", to="2.9", output="s3://whole")
    with pytest.raises(rlckpt.RlckptError, match="no place beside s3://whole"):
        rlckpt.migrate("s3://whole", to="2.40")
