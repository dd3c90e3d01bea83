"""Ports source that a test gives as text."""

from textwrap import dedent

import rlckpt


def port_files(folder, files, source, to="2.61", **options):
    """Writes `files` and ports them. Returns their new text, and the report.

    Every port is also held to leaving nothing for a second one.
    """
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text).lstrip("\n"))
    report = rlckpt.port(folder, from_release=source, to=to, write=True, **options)
    assert rlckpt.port(folder, from_release=source, to=to).diffs == {}
    return {name: (folder / name).read_text() for name in files}, report


def left_to_do(report, kind="blocker"):
    return [(each.line, each.summary) for each in report.findings if each.kind == kind]
