"""`rlckpt export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

import rlckpt
from rlckpt.cli import options
from rlckpt.cli.output import count, heading, line, paragraph, print_json, table
from rlckpt.cli.project import read_project
from rlckpt.cli.verify import interaction


def export(
    path: options.CheckpointPath = ".",
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="An .onnx, .py or .safetensors file.")
    ] = "policy.onnx",
    policy: Annotated[
        str | None, Option(metavar="ID", help="Which policy, if there are several.")
    ] = None,
    from_release: options.From = None,
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
    trust: options.Trust = False,
    source: options.Source = None,
    imports: options.Imports = None,
    python: Annotated[
        str | None, Option(metavar="VERSION|PATH", help="The Python that traces a custom model.")
    ] = None,
    pick: options.Pick = None,
    json: options.Json = False,
) -> None:
    """Write a policy as an ONNX model that runs without Ray, as a script, or as its weights."""
    with interaction(trust) as callbacks:
        report = rlckpt.export(
            options.picked(path, pick),
            output,
            policy=policy,
            from_release=from_release,
            force=force,
            source=source or read_project(Path.cwd()).source,
            imports=imports or (),
            python=python,
            **callbacks,
        )
    if json:
        print_json(report)
        return
    line((str(report.path), "bold"))
    rows = [("Policy", report.policy)]
    for label, values in (("Input", report.inputs), ("Output", report.outputs)):
        rows += [(label, f"{name}: {kind}") for name, kind in values.items()]
    table(rows + [("Weights", count(len(report.weights), "tensor"))] * bool(report.weights))
    for note in report.notes:
        paragraph(("  note: ", "cyan"), note)
    line()
    line((f"Wrote {report.output}", "bold green"))
    heading("Use it with")
    for row in report.code.splitlines():
        line("  ", row)
