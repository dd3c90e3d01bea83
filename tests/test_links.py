"""Symbolic links: caches that are made of them, and those in a store."""

import hashlib
import os
from pathlib import Path

import pytest
from conftest import FIXTURES
from helpers import contents

import rlckpt
from rlckpt import RlckptError

AGENT = FIXTURES / "2.5.1/ppo-filter"


def hugging_face(name, data):
    return f"blobs/{hashlib.sha256(data).hexdigest()}"


def dvc(name, data):
    digest = hashlib.md5(data).hexdigest()
    return f".dvc/cache/files/md5/{digest[:2]}/{digest[2:]}"


def git_annex(name, data):
    key = f"SHA256E-s{len(data)}--{hashlib.sha256(data).hexdigest()}{Path(name).suffix}"
    return f".git/annex/objects/Xk/9q/{key}/{key}" if data else None


def copy_as_links(name, data):
    return f"elsewhere/{name}"


def linked(source, top, keep):
    """`source` at `top/snapshots/main`, with each file where `keep` says and a link to it."""
    for name, data in contents(source).items():
        link = top / "snapshots/main" / name
        file = top / (keep(name, data) or link)
        for path in (link, file):
            path.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.write_bytes(data)
            file.chmod(0o444)
        if file != link:
            link.symlink_to(os.path.relpath(file, link.parent))
    return top / "snapshots/main"


@pytest.mark.parametrize("keep", [hugging_face, dvc, git_annex, copy_as_links])
@pytest.mark.parametrize("fixture", ["2.0.0/ppo-filter", "2.5.1/dqn", "2.40.0/ppo-filter-new"])
def test_a_folder_of_links_migrates_as_the_files_do(tmp_path, fixture, keep):
    root = linked(FIXTURES / fixture, tmp_path / "cache", keep)
    before = contents(tmp_path / "cache")
    output = rlckpt.migrate(root, to="2.61", output=tmp_path / "out").output
    plain = rlckpt.migrate(FIXTURES / fixture, to="2.61", output=tmp_path / "plain").output
    assert contents(output) == contents(plain)
    assert not any(path.is_symlink() for path in output.rglob("*"))
    assert contents(tmp_path / "cache") == before


def test_a_cache_keeps_the_record_and_a_file_in_it_names_the_checkpoint(tmp_path):
    migrated = rlckpt.migrate(AGENT, to="2.9", output=tmp_path / "out").output
    root = linked(migrated, tmp_path / "cache", hugging_face)
    report = rlckpt.inspect(root / "algorithm_state.pkl")
    assert (report.path, report.migrated_from) == (root, "2.5.1")


def test_in_place_leaves_the_cache_alone_and_the_backup_readable(tmp_path):
    root = linked(AGENT, tmp_path, dvc)
    before = contents(tmp_path / ".dvc")
    backup = rlckpt.migrate(root, to="2.9", in_place=True).backup
    assert (rlckpt.inspect(root).ray, rlckpt.inspect(backup).ray) == ("2.9.0", "2.5.1")
    assert contents(tmp_path / ".dvc") == before


def test_the_backup_of_an_annexed_repository_stays_readable(copy_of):
    root = copy_of("2.5.1/ppo-filter")
    for name, data in contents(AGENT).items():
        if kept := git_annex(name, data):
            os.renames(root / name, root / kept)
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(os.path.relpath(root / kept, (root / name).parent))
    backup = rlckpt.migrate(root, to="2.9", in_place=True).backup
    assert (contents(backup), (root / ".git/annex").is_dir()) == (contents(AGENT), True)


def test_a_mirror_of_a_cache_does_not_depend_on_it(copy_of, tmp_path):
    (copy_of("2.5.1/dqn", "plain/agent").parent / "README.md").write_text("mine")
    root = linked(tmp_path / "plain", tmp_path / "cache", hugging_face)
    readme = rlckpt.migrate_tree(root, to="2.9", output=tmp_path / "out").output / "README.md"
    assert (readme.is_symlink(), readme.read_text()) == (False, "mine")


def test_content_that_was_not_fetched_is_named(tmp_path):
    root = linked(AGENT, tmp_path, git_annex)
    (root / "algorithm_state.pkl").resolve().unlink()
    with pytest.raises(RlckptError, match=r"algorithm_state\.pkl is a link to a file that is not"):
        rlckpt.inspect(root)


@pytest.mark.parametrize("keep", [hugging_face, copy_as_links])
def test_a_link_among_them_cannot_copy_a_private_file_out(tmp_path, keep):
    (private := tmp_path / "credentials.json").write_text('{"key": "hunter2"}')
    root = linked(AGENT, tmp_path / "cache", keep)
    (root / "notes.json").symlink_to(private)
    assert (rlckpt.migrate(root, to="2.9").output / "notes.json").is_symlink()
    (root / "policies/default_policy/extra.json").symlink_to(private)
    with pytest.raises(RlckptError, match=r"extra\.json is a link"):
        rlckpt.migrate(root, to="2.40")


@pytest.fixture
def store(copy_of):
    return copy_of("2.9.0/dqn", "store/current").parent


@pytest.mark.parametrize("target", ["old/run/agent", "old/run", "old", "hop", "."])
def test_the_gate_fails_on_a_link_that_leads_to_unseen_checkpoints(store, copy_of, target):
    top = copy_of("2.5.1/dqn", "old/run/agent").parents[2]
    (top / "hop").mkdir()
    (top / "hop/on").symlink_to("../old")
    (store / "link").symlink_to(top / target)
    report = rlckpt.check(store, to="2.9")
    assert (report.passed, report.counts["unreadable"]) == (False, 1)
    assert rlckpt.check(store, to="2.9", exclude=["link"]).passed
    both = rlckpt.check(store, top / "old", to="2.9").counts
    assert (both["needs migration"], both["unreadable"]) == (1, 0)


def test_links_that_hide_nothing_pass(store, tmp_path):
    (tmp_path / "data").mkdir()
    links = {"best": "current", "up": "..", "data": "../data", "loop": "loop", "gone": "nowhere"}
    for name, target in links.items():
        (store / name).symlink_to(target)
    assert rlckpt.check(store, to="2.9").passed


def test_a_link_to_a_backup_does_not(store, copy_of):
    backup = rlckpt.migrate(copy_of("2.5.1/dqn", "store/old"), to="2.9", in_place=True).backup
    (store / "best").symlink_to(backup)
    assert rlckpt.check(store, to="2.9").counts["unreadable"] == 1


def test_a_mirrors_links_lead_into_the_mirror_or_where_they_did(store, copy_of, tmp_path):
    agent = copy_of("2.5.1/dqn", "store/run/agent")
    (tmp_path / "alias").symlink_to(store)
    (tmp_path / "data.csv").touch()
    links = {
        "best": (agent, "run/agent"),
        "run/latest": ("agent", "agent"),
        "chained": (store / "run/latest", "run/latest"),
        "out-and-back": ("../store/run/agent", "run/agent"),
        "aliased": (tmp_path / "alias/run/agent", "run/agent"),
        "state": (agent / "algorithm_state.pkl", "run/agent/algorithm_state.pkl"),
        "run/agent/rival": (store / "current", "../../current"),
        "data": ("../data.csv", str(tmp_path / "data.csv")),
    }
    for name, (target, _) in links.items():
        (store / name).symlink_to(target)
    report = rlckpt.migrate_tree(store, to="2.9", output=tmp_path / "deeper/mirror")
    assert report.succeeded
    found = {name: os.readlink(report.output / name) for name in links}
    assert found == {name: expected for name, (_, expected) in links.items()}

    (report.output / "best").unlink()
    (report.output / "best").symlink_to(agent)  # as rlckpt 0.1 left it
    rlckpt.migrate_tree(store, to="2.9", output=report.output)
    assert os.readlink(report.output / "best") == "run/agent"
