"""NestedDict wraps its keys in a subclass of str, and up to Ray 2.22 it held the metrics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.checkpoint.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.graph import Call, substitute
from rlckpt.rules import Step, Transform, tidy

_PACKAGE = "ray.rllib.utils.nested_dict"


def _unwrap(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    def plain(node: Any) -> Any:
        return (
            node.args[0] if isinstance(node, Call) and node.path == f"{_PACKAGE}.StrKey" else node
        )

    for file in dict.fromkeys(file for file, _ in checkpoint.instances("StrKey")):
        substitute(checkpoint.document(file).graph, plain)
        yield tidy("store the names of metrics as plain text", file)


PLAIN_METRIC_KEYS = Transform(
    "metric-keys",
    _unwrap,
    why="metrics are no longer kept in a NestedDict",
)
