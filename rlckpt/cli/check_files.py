"""The result of `check` as the files that CI systems read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rlckpt.cli.output import count, printable

if TYPE_CHECKING:
    from rlckpt.commands.check import CheckReport
    from rlckpt.findings import Finding

NONE_FOUND = "No RLlib checkpoint was found."
_MOST = 20  # GitHub cuts a job summary off at 1 MB


def headline(report: CheckReport) -> str:
    if not report.checkpoints:
        return NONE_FOUND
    counts = ", ".join(f"{number:,} {name}" for name, number in report.counts.items() if number)
    counts = counts if report.counts["needs migration"] == 1 else counts.replace("needs", "need")
    experiments = sum(each.is_experiment for each in report.checkpoints)
    what = count(len(report.checkpoints) - experiments, "checkpoint")
    what += f" and {count(experiments, 'experiment')}" if experiments else ""
    return f"{what} on Ray {report.target}: {counts}"


def junit(report: CheckReport) -> bytes:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    name = f"rlckpt.Ray {report.target}"
    suite = SubElement(root := Element("testsuites"), "testsuite", name=name)

    def case(path: str) -> Element:
        return SubElement(suite, "testcase", classname=name, name=printable(path))

    for checked in report.checkpoints:
        element = case(checked.path)
        if report.fails(checked):
            kind = "error" if checked.verdict == "unreadable" else "failure"
            details = SubElement(element, kind, message=checked.verdict)
            details.text = "\n".join(dict.fromkeys(printable(_told(f)) for f in checked.reasons))
    for path in report.skipped:
        SubElement(case(path), "skipped", message="a Ray Train checkpoint")
    for path in report.empty or ["."] * (not report.checkpoints):
        SubElement(case(path), "failure", message=NONE_FOUND)
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))


def markdown(report: CheckReport) -> bytes:
    return "\n".join([*_markdown_lines(report), ""]).encode()


def _markdown_lines(report: CheckReport) -> Iterator[str]:
    yield from (f"## rlckpt: {'passed' if report.passed else 'failed'}", "", headline(report))
    for verdict in reversed(report.counts):
        groups = report.groups(verdict)
        yield from ("", f"### {verdict.capitalize()}", "") if groups else ()
        for findings, paths in groups[:_MOST]:
            more = f" and {len(paths) - 3:,} more" if paths[3:] else ""
            yield f"- {', '.join(map(_code, paths[:3]))}{more}"
            yield from (f"  - {_code(_told(finding))}" for finding in findings[:_MOST])
            yield from [f"  - and {len(findings) - _MOST} more"] * (len(findings) > _MOST)
        yield from [f"- and {len(groups) - _MOST:,} more groups"] * (len(groups) > _MOST)
    warnings = [f"- {_code(path)}: {NONE_FOUND}" for path in report.empty]
    warnings += (
        f"- {_code(each.path)}: {_code(call)}" for each in report.checkpoints for call in each.calls
    )
    yield from ("", "### Take care", "", *warnings[:_MOST]) if warnings else ()
    if report.skipped:
        yield from ("", f"Skipped {count(len(report.skipped), 'Ray Train checkpoint')}.")


def _told(finding: Finding) -> str:
    why = f" ({finding.why})" if finding.why else ""
    return finding.summary + why + (f"; hint: {finding.hint}" if finding.hint else "")


def _code(text: str) -> str:
    """Inside a code span, Markdown, HTML and @mentions are all just text."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
