"""The generated pages say what the rules do today."""

import re

import pytest

from rlckpt.findings import Kind
from tools.reference import findings
from tools.reference.__main__ import PAGES
from tools.reference.markdown import marked
from tools.reference.yielded import ROOT, yielded


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name):
    is_current = (ROOT / name).read_text(encoding="utf-8") == PAGES[name]()
    assert is_current, "run python -m tools.reference"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (Kind.LOSS, "swish"),  # It gives its name.
        (Kind.LOSS, "unported-code"),  # By a constant.
        (Kind.LOSS, "single-agent"),  # By a variable.
        (Kind.LOSS, "critic"),  # By an argument of its function.
        (Kind.LOSS, "vtrace"),  # It takes its rule's.
        (Kind.BLOCKER, "component-tree"),  # That of a rule in another file, two calls away.
        (Kind.BLOCKER, "replace"),  # That of a rule with a class of its own.
        (Kind.LOSS, "output_write_episodes"),  # It is a loss on one stack only.
        (Kind.BLOCKER, "verify"),  # It is made by no rule.
    ],
)
def test_what_functions_yield_is_found(kind, name):
    assert (kind, name) in yielded()


def test_no_declared_verdict_is_in_a_list_that_the_page_leaves_out():
    paths = [*ROOT.glob("rlckpt/**/*.py"), *ROOT.glob("migrations/**/*.py")]
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    names = set(re.findall(r'\b(?:Refuse|Lose)\(\s*"([^"]+)"', text))
    assert {"hybrid-stack", "connector-state"} <= names
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    assert {name for name in names if f"\n| `{name}` |" not in page} == set()


def test_an_unexplained_name_and_a_stale_one_are_pointed_out(tmp_path, monkeypatch):
    words = findings.WORDS.read_text(encoding="utf-8").replace("\nswish =", "\nswoosh =")
    monkeypatch.setattr(findings, "WORDS", tmp_path / "findings.toml")
    findings.WORDS.write_text(words, encoding="utf-8")
    with pytest.raises(LookupError, match=r"explain the loss swish; remove the loss swoosh$"):
        findings.findings_page()


def test_options_and_identifiers_are_set_as_code():
    text = "migrate --to 2.9, or --set model.max_seq_len=8; save() keeps Ray 2.5's _old name"
    assert marked(text) == (
        "migrate `--to 2.9`, or `--set` `model.max_seq_len=8`; `save()` keeps Ray 2.5's `_old` name"
    )
