"""A zip or tar file as PATH."""

import gzip
import io
import os
import shutil
import stat
import tarfile
import zipfile

import pytest
from conftest import FIXTURES
from helpers import contents, last_hints

import rlckpt
from rlckpt import RlckptError

AGENT = FIXTURES / "2.5.1/ppo-filter"
POLICY = "policies/default_policy/policy_state.pkl"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return contents(rlckpt.migrate(AGENT, to="2.9", output=tmp_path_factory.mktemp("out")).output)


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def tarred(path, *extra):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        archive.add(AGENT, "agent")
        for name, fields in extra:
            entry = tarfile.TarInfo(name)
            for key, value in fields.items():
                setattr(entry, key, value)
            archive.addfile(entry, io.BytesIO(bytes(entry.size)))
    return path


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("top", [(AGENT, "."), (FIXTURES, "2.5.1/ppo-filter")])
def test_an_archive_migrates_as_its_folder_does(tmp_path, expected, kind, top):
    archive = shutil.make_archive(tmp_path / "my agent", kind, *top)
    report = rlckpt.migrate(archive, to="2.9")
    assert report.output == tmp_path / "my agent-ray2.9"
    assert contents(report.output) == expected
    assert rlckpt.migrate(archive, to="2.9").outcome == "already migrated"


def from_finder(files):
    forks = {
        "__MACOSX/agent/{}._{}".format(*name.partition("policy_state")[:2]): b"\0\5\x16\7"
        for name in files
    }
    return {**forks, **{f"agent/{name}": data for name, data in files.items()}, ".DS_Store": b""}


def from_powershell(files):
    return {"agent\\" + name.replace("/", "\\"): data for name, data in files.items()}


def from_the_root(files):
    return {f"/home/me/agent/{name}": data for name, data in files.items()}


@pytest.mark.parametrize("journey", [from_finder, from_powershell, from_the_root])
def test_a_zip_from_elsewhere_gives_the_same(tmp_path, expected, journey):
    archive = zipped(tmp_path / "Agent.ZIP", journey(contents(AGENT)))
    assert contents(rlckpt.migrate(archive, to="2.9").output) == expected
    assert sorted(os.listdir(tmp_path)) == ["Agent-ray2.9", "Agent.ZIP"]


def test_every_command_reads_one_and_leaves_nothing_behind(tmp_path, cli):
    tarred(tmp_path / "a.tar.gz")
    (scratch := tmp_path / "tmp").mkdir()

    def run(*arguments):
        result = cli(*arguments, env={**os.environ, "TMPDIR": str(scratch)})
        assert (result.stderr, os.listdir(scratch)) == ("", [])
        return result.stdout

    assert run("inspect", "a.tar.gz").startswith(f"{tmp_path}/a.tar.gz/agent\n")
    assert "PPO" in run("inspect", "a.tar.gz/agent/algorithm_state.pkl")
    assert "The settings are the same." in run("diff", "a.tar.gz", AGENT)
    run("export", "a.tar.gz", "-o", "packed.safetensors")
    run("export", AGENT, "-o", "plain.safetensors")
    assert len({file.read_bytes() for file in tmp_path.glob("*.safetensors")}) == 1
    gate = run("check", "a.tar.gz", "--to", "2.9")
    assert "Needs migration\n  a.tar.gz/agent\n" in gate
    assert [cli(*command).returncode for command in last_hints(gate)] == [0, 0]


@pytest.mark.ray
def test_an_archive_is_the_original_of_a_proof(tmp_path):
    archive = tarred(tmp_path / "a.tar.gz")
    assert rlckpt.migrate(archive, to="2.9", verify=True, trust=True).proof.complete


def test_an_archive_of_many_is_mirrored_or_picked_from(copy_of, tmp_path, cli):
    copy_of("2.0.0/ppo-filter", "runs/trial")  # its config lies beside the checkpoint
    (copy_of("2.5.1/dqn", "runs/dqn").parent / "notes.txt").write_text("mine")
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "runs")
    assert "2 migrated" in cli("migrate", "packed.zip", "--to", "2.9").stdout
    assert rlckpt.check(tmp_path / "packed-ray2.9", to="2.9").counts["ready"] == 2
    assert (tmp_path / "packed-ray2.9/notes.txt").read_text() == "mine"
    picked = rlckpt.migrate(tmp_path / "packed.zip/dqn", to="2.9").output
    assert picked == tmp_path / "packed-dqn-ray2.9"
    with pytest.raises(RlckptError, match="does not exist"):
        rlckpt.inspect(tmp_path / "packed.zip/dq")


def test_one_that_needs_no_change_is_still_unpacked_for_ray(tmp_path):
    archive = shutil.make_archive(tmp_path / "a", "zip", FIXTURES / "2.9.0/dqn")
    assert (rlckpt.migrate(archive, to="2.9").output / "algorithm_state.pkl").is_file()
    with pytest.raises(RlckptError, match="cannot be replaced"):
        rlckpt.migrate(archive, to="2.9", in_place=True)


def test_links_reach_only_what_is_in_it_and_private_files_stay_private(tmp_path):
    (secret := tmp_path / "secret").write_text("mine")
    archive = tarred(
        tmp_path / "a.tar",
        ("blobs/1", {"size": 3, "mode": 0o4600}),
        ("agent/soft", {"type": tarfile.SYMTYPE, "linkname": "../blobs/1"}),
        ("agent/hard", {"type": tarfile.LNKTYPE, "linkname": "blobs/1"}),
        ("agent/out", {"type": tarfile.SYMTYPE, "linkname": str(secret)}),
        ("agent/up", {"type": tarfile.SYMTYPE, "linkname": str(tmp_path)}),
        ("agent/up/secret", {"size": 1}),
        ("agent/pipe", {"type": tarfile.FIFOTYPE}),
    )
    output = rlckpt.migrate(archive, to="2.9").output
    own = {name: data for name, data in contents(output).items() if len(data) in (1, 3, 4)}
    assert own == {"soft": b"\0\0\0", "hard": b"\0\0\0", "up/secret": b"\0"}
    assert (secret.read_text(), stat.S_IMODE((output / "soft").stat().st_mode)) == ("mine", 0o600)


def climbing(folder):
    return zipped(folder / "a.zip", {**contents(AGENT), "x/../../planted": b""})


def swelling(folder):
    entry = tarfile.TarInfo("zeros")
    entry.size = 1 << 40
    (folder / "a.tgz").write_bytes(gzip.compress(entry.tobuf()))
    return folder / "a.tgz"


def with_a_vast_header(folder):
    return tarred(folder / "a.tar.gz", ("n" * 100_000, {}))


def edited(archive, edit):
    archive.write_bytes(edit(archive.read_bytes()))
    return archive


def cut_zip(folder):
    return edited(zipped(folder / "a.zip", contents(AGENT)), lambda data: data[:-100])


def cut_gzip(folder):
    return edited(tarred(folder / "a.tar.gz"), lambda data: data[:-100])


def cut_between_entries(folder):
    with tarfile.open(archive := tarred(folder / "a.tar", ("agent/last", {}))) as opened:
        end = opened.getmember("agent/last").offset
    return edited(archive, lambda data: data[:end])


def wrong_checksum(folder):
    return edited(tarred(folder / "a.tar.gz"), lambda data: data[:-8] + bytes(4) + data[-4:])


def encrypted(folder):
    def mark(data):
        flags = data.index(b"PK\1\2") + 8
        return data[:flags] + b"\1" + data[flags + 1 :]

    return edited(zipped(folder / "a.zip", {"a": b""}), mark)


def only_a_pointer(folder):
    (folder / "a.zip").write_text("version https://git-lfs.github.com/spec/v1\n")
    return folder / "a.zip"


def of_something_else(folder):
    return zipped(folder / "a.zip", {"policy.pth": b""})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (climbing, "refused: its entry 'x/../../planted' leads out of it"),
        (swelling, "refused: it unpacks to over 200 times its size"),
        (with_a_vast_header, "refused: a header in it has over 65,536 bytes"),
        (encrypted, "refused: it is encrypted"),
        (cut_zip, "is damaged"),
        (cut_gzip, "is damaged"),
        (cut_between_entries, "is damaged"),
        (wrong_checksum, "is damaged, or no archive: CRC check failed"),
        (only_a_pointer, "is damaged, or no archive"),
        (of_something_else, "a.zip is not an RLlib checkpoint"),
    ],
)
def test_a_bad_archive_gets_a_cause_and_writes_nothing(tmp_path, make, cause):
    archive = make(tmp_path)
    with pytest.raises(RlckptError, match=cause) as refusal:
        rlckpt.migrate(archive, to="2.9")
    assert (bool(refusal.value.hint), os.listdir(tmp_path)) == (True, [archive.name])


def test_links_and_implied_folders_count_towards_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr("rlckpt.store.unpacking.ALWAYS_ALLOWED", 0)
    with pytest.raises(RlckptError, match="over 200 times"):
        rlckpt.inspect(zipped(tmp_path / "a.zip", {"zeros": bytes(1 << 20)}))
    copies = [(f"{n}", {"type": tarfile.LNKTYPE, "linkname": "big"}) for n in range(100)]
    with pytest.raises(RlckptError, match="over 200 times"):
        rlckpt.inspect(tarred(tmp_path / "a.tar.gz", ("big", {"size": 1 << 18}), *copies))
    monkeypatch.setattr("rlckpt.store.unpacking.MOST_ENTRIES", 2)
    for name, files in (("flat.zip", "abc"), ("deep.zip", ["a/b/c"])):
        with pytest.raises(RlckptError, match="over 2 entries"):
            rlckpt.inspect(zipped(tmp_path / name, dict.fromkeys(files, b"")))
