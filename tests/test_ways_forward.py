"""Each way forward of docs/findings.md that is an option, followed, leads on. No Ray runs here."""

import json
import re
import shlex
import shutil
from typing import NamedTuple

import pytest
from conftest import FIXTURES
from experiments import unpacked
from test_editing import rewritten
from typer.testing import CliRunner
from ways_forward import CASES, WITHOUT_A_CASE

import rlckpt
from rlckpt.cli.app import _build

APP = _build(["migrate", "export", "port"])
OPTION = re.compile(r"--[a-z]|rlckpt (export|port)|\[export")
CONCRETE = re.compile(
    r"--to (\d\.\d+|latest)|(leave out )?--stack new|--cpu|--algorithm PPO|--accept [\w-]+"
    r"|leave out --set [\w.]+"
    r"|--(set|replace|rename-policy|add-policy) ('[^']+=[^']+'|[^\s=]+=[^\s,;]+)"
)
PLACEHOLDER = re.compile(r"NAME|=module:")


class Row(NamedTuple):
    name: str
    kind: str
    cause: str
    way_forward: str

    def is_of(self, name, words):
        return (
            self.name in (f"`{name}`", *["a setting's name"] * bool(words)) and words in self.cause
        )


def rows():
    page = (FIXTURES.parent / "docs/findings.md").read_text(encoding="utf-8")
    return [
        Row(*each)
        for each in re.findall(r"^\| (.+) \| (loss|blocker) \| (.+) \| (.+) \|$", page, re.M)
    ]


def row_of(name, words=""):
    found = [each for each in rows() if each.is_of(name, words)]
    (row,) = [each for each in found if name in each.name] or found
    return row


def test_each_loss_and_each_option_has_a_case_or_a_reason():
    owed = {each for each in rows() if each.kind == "loss" or OPTION.search(each.way_forward)}
    tested = {row_of(case.name, case.row) for case in CASES}
    excused = {row_of(*key.split(": ")) for key in WITHOUT_A_CASE}
    assert [each[:3] for each in owed - tested - excused] == [], "add it to ways_forward.py"
    assert excused & tested == set() and excused <= owed


def obstacles(root, arguments):
    done = CliRunner().invoke(
        APP, ["migrate", str(root), "--dry-run", "--json", *arguments], catch_exceptions=False
    )
    report = json.loads(done.stdout)
    assert not report.get("failures")
    reports = [report, *report.get("checkpoints", ()), *report.get("experiments", ())]
    found = [each for part in reports for each in part.get("findings", ())]
    return [
        f for f in found if f["kind"] == "blocker" or (f["kind"] == "loss" and not f["accepted"])
    ]


def ways(text, arguments):
    """The arguments after each alternative that names an option with its value."""
    for way in re.split(r"[,;.] [oO]r |; ", text.replace("`", "")):
        changed = [*arguments]
        for option in (each[0] for each in CONCRETE.finditer(way)):
            if option.startswith("leave out"):
                at = changed.index(option.split()[2])
                del changed[at : at + 2]
            else:
                changed += shlex.split(option)
        if changed != arguments:
            yield changed


def is_open(root, arguments, found, steps=3):
    """Whether it is no longer blocked, at once or after a few more hints."""
    blockers = [each for each in found if each["kind"] == "blocker"]
    onward = ways(blockers[0]["hint"] or "", arguments) if blockers and steps else ()
    return not blockers or any(
        is_open(root, way, obstacles(root, way), steps - 1) for way in onward
    )


def provoked(case, folder):
    if case.fixture.startswith("experiments/"):
        root = unpacked(case.fixture.partition("/")[2], folder)
        if case.edit:
            case.edit(root)
        return root
    root = FIXTURES / case.fixture
    if case.fixture.startswith("projects/"):
        return shutil.copytree(root.parent, folder / "agent") / root.name
    if case.first_to:
        root = rlckpt.migrate(root, to=case.first_to, output=folder / "first").output
    return rewritten(root, folder / "agent", case.edit) if case.edit else root


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_way_forward_leads_on(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    root, row = provoked(case, tmp_path), row_of(case.name, case.row)
    arguments = [each.replace("@", str(FIXTURES)) for each in case.arguments.split()]
    found = obstacles(root, arguments)
    assert (case.name, row.kind) in [(each["name"], each["kind"]) for each in found]
    finding = next(each for each in found if each["name"] == case.name)
    hint = finding["hint"] or ""
    for words, filled in case.fill.items():
        hint = hint.replace(words, filled)
    accept = ["--accept", case.name] if row.kind == "loss" else []
    # Such a hint asks for a change, and for `--accept` as well.
    offered = [*ways(hint, arguments + accept * hint.startswith("accept it, and"))]
    if hint.startswith("rlckpt port"):
        CliRunner().invoke(APP, shlex.split(hint)[1:], catch_exceptions=False)
        offered = [arguments]
    exports = re.findall(r"rlckpt export(?: PATH)?(?: -o (\S+))?", hint)
    assert offered or exports or not re.search(r"--[a-z]|rlckpt export", row.way_forward), hint
    if not PLACEHOLDER.search(row.way_forward) and not case.fill:
        offered += [
            way
            for way in ways(row.way_forward.replace("Leave", "leave"), arguments)
            if way not in offered
        ]

    for way in [*offered, *[arguments + accept] * bool(accept)]:
        left = obstacles(root, way)
        assert finding["summary"] not in [each["summary"] for each in left], way
        assert is_open(root, way, left), (way, left)
    for file in exports:
        output = tmp_path / (file or "weights.safetensors")
        CliRunner().invoke(APP, ["export", str(root), "-o", str(output)], catch_exceptions=False)
        assert output.stat().st_size
