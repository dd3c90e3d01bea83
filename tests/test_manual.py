"""The manual's links lead somewhere, and the product's own words need no manual beside them."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("fixtures/*.md")])
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def links(page):
    return [each for each in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in each]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_a_page_and_heading(page):
    def leads_on(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not leads_on(link)] == []


def test_no_message_points_into_a_checkout():
    found = []
    for path in [*ROOT.glob("rlckpt/**/*.py"), *ROOT.glob("migrations/**/*.py")]:
        text = path.read_text(encoding="utf-8")
        nodes = [*ast.walk(ast.parse(text))] if "docs/" in text or ".md" in text else []
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (
            node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
        )
        found += [
            (path.name, n.lineno) for n in texts if re.search(r"docs/|\w\.md\b", str(n.value))
        ]
    for path in ROOT.glob("rlckpt/printed/templates/*"):
        found += [path.name] * ("docs/" in path.read_text(encoding="utf-8"))
    assert found == []
