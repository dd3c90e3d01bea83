"""Each case of port_cases.txt: a script, what it becomes, and what is left to its owner."""

import re
from pathlib import Path

import pytest
from porting import port_files

_CASE = re.compile(
    r"^=== (\S+): (\S+) to (\S+)\n(.*?)^--- becomes\n(.*?)^--- leaving\n(.*?)(?=^===|\Z)",
    re.MULTILINE | re.DOTALL,
)
CASES = _CASE.findall(Path(__file__).with_name("port_cases.txt").read_text("utf-8"))


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_case(case, tmp_path):
    _, source, target, before, after, leaving = case
    texts, report = port_files(tmp_path, {"script.py": before}, source, target)
    assert texts["script.py"] == after
    assert [
        f"{each.kind.value} at {each.line}{f', Ray {each.release}' * bool(each.release)}: "
        + each.summary
        for each in report.findings
        if each.kind != "change"
    ] == leaving.splitlines()
    assert all(each.release and each.why for each in report.findings if each.kind == "change")
