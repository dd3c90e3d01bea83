"""The manual's links lead somewhere, and the product's own words need no manual beside them."""

import ast
import re
from pathlib import Path

import pytest
from typer.main import get_command

from rlckpt.cli.app import _COMMANDS, _build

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


def options_of_commands():
    commands = get_command(_build(_COMMANDS)).commands
    commands |= commands["envs"].commands
    return {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("-")}
        for name, command in commands.items()
    }


def test_each_command_that_is_shown_takes_its_options():
    options, unknown = options_of_commands(), []
    for page in PAGES:
        text = page.read_text(encoding="utf-8").replace("\\\n", "")
        for name, rest in re.findall(rf"rlckpt (?:envs )?({'|'.join(options)}) ([^`#\n]*)", text):
            given = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", rest))
            unknown += [(page.name, name, flag) for flag in given - options[name]]
    assert unknown == []


def test_each_option_is_in_the_manual():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    named = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))
    long_forms = {"--output", "--verbose"}  # The manual writes -o and -v.
    assert set().union(*options_of_commands().values()) - named - long_forms == set()
