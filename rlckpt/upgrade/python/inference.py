"""Which Python wrote a checkpoint. No file says so, but bytecode and the paths in it do."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from rlckpt.agent.agent import Agent
from rlckpt.formats.bytecode.code import Code, Python, UntranslatableError, dotted, known_pythons
from rlckpt.formats.code_objects import is_code, read_code
from rlckpt.releases import Release
from rlckpt.upgrade.python.stored import all_code, files_with_code

_IN_PATH = re.compile(r"[/\\]python3\.?(\d\d?)[/\\]", re.IGNORECASE)


class Inference(NamedTuple):
    version: Python | None
    certainty: str
    """In words, to print after the version."""


def infer_python(agent: Agent, release: Release | None = None) -> Inference:
    """Where Pythons compile the stored code alike, paths and then Ray's wheels tell them apart."""
    candidates = known_pythons()
    for code in _code_objects(agent):
        candidates = [each for each in candidates if code.instructions(each)] or candidates
        if len(candidates) == 1 and candidates != [(3, 7)]:
            return Inference(candidates[0], "certain, from its bytecode")
    if len(candidates) == len(known_pythons()):
        return Inference(None, "unknown: it holds no bytecode that tells")
    if candidates == [(3, 7)]:
        candidates.append((3, 6))  # Its opcodes are those of 3.7, as far as they are translated.
    files = sorted({code.file or "" for _, code in all_code(agent)})
    in_paths = Counter((3, int(minor)) for file in files for minor in _IN_PATH.findall(file))
    for python, _ in in_paths.most_common():
        if python in candidates:
            return Inference(python, "likely, from its bytecode and the paths in it")
    supported = [each for each in candidates if release and each in release.pythons]
    if len(supported) == 1:
        return Inference(supported[0], f"likely, from its bytecode and Ray {release}'s wheels")
    first, *others = supported or candidates
    return Inference(first, f"or {' or '.join(map(dotted, others))}: its bytecode fits each")


def _code_objects(agent: Agent) -> Iterator[Code]:
    for file in files_with_code(agent):
        for node in file.calls(is_code):
            with suppress(UntranslatableError):
                yield read_code(node)
