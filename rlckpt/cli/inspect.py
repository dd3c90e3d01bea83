"""`rlckpt inspect`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import rlckpt
from rlckpt.cli import options
from rlckpt.cli.findings import print_findings
from rlckpt.cli.output import count, heading, line, paragraph, print_json, table
from rlckpt.errors import RlckptError
from rlckpt.findings import ALTERING

if TYPE_CHECKING:
    from rlckpt.commands.inspect import InspectReport

_MOST_POLICIES = 8


def inspect(
    path: options.CheckpointPath = ".",
    to: Annotated[
        str | None,
        Option(
            metavar="V",
            help="Also show what this Ray would change or break.",
            autocompletion=options.releases,
        ),
    ] = None,
    python: options.Python = None,
    from_release: options.From = None,
    source: options.Source = None,
    code: Annotated[
        bool, Option("--code", help="Print the config as the target's builder calls.")
    ] = False,
    show_secrets: Annotated[
        bool, Option("--show-secrets", help="Mask no text in settings and stored code.")
    ] = False,
    pick: options.Pick = None,
    verbose: options.Verbose = False,
    json: options.Json = False,
) -> None:
    """Show what a checkpoint is and needs, or the trials in a folder. Runs none of its code."""
    from rlckpt.agent.layouts.locate import holds_many
    from rlckpt.agent.layouts.tune_folders import holds_experiment
    from rlckpt.cli.project import read_project

    path, source = options.picked(path, pick), source or read_project(Path.cwd()).source
    if holds_many(path) or holds_experiment(path):
        from rlckpt.cli.trials import print_trials

        if code or from_release:
            raise RlckptError("--code and --from are for one checkpoint", hint="add --pick latest")
        trials = rlckpt.inspect_trials(path, to=to, python=python, source=source)
        if json:
            print_json(trials)
        else:
            print_trials(trials, verbose)
        raise Exit(int(trials.blocked))
    report = rlckpt.inspect(
        path,
        to=to,
        python=python,
        from_release=from_release,
        source=source,
        show_secrets=show_secrets,
        code=code,
    )
    if json:
        print_json(report)
    elif report.script:
        for row in report.script.splitlines():
            line(row)
        for finding in report.findings or ():
            if finding.blocks:
                line(("loss: ", "bold yellow"), finding.summary, stderr=True)
    else:
        _print(report, verbose)
    raise Exit(int(report.blocked))


def _print(report: InspectReport, verbose: bool) -> None:
    line((str(report.path), "bold"))
    table(_overview(report))
    if report.policies:
        heading("Modules" if report.stack == "new" else "Policies")
        shown = report.policies[: None if verbose else _MOST_POLICIES]
        table(
            (
                policy.id,
                f"{policy.observation_space or '?'} -> {policy.action_space or '?'}, "
                + count(policy.parameters, "parameter"),
            )
            for policy in shown
        )
        if hidden := len(report.policies) - len(shown):
            paragraph("  ", f"and {hidden:,} more; --verbose lists them", "dim")
    if wanted := [(need.kind, need.name) for need in report.needs if need.kind != "call"]:
        heading("Your code that it needs")
        table(wanted)
    if report.code:
        heading("Your code that it carries")
        for code in report.code:
            paragraph("  ", f"{code.kind} {code.name}" + (f" ({code.place})" if code.place else ""))
            for row in (code.source or "").splitlines():
                line((f"      {row}", "dim"))
    if calls := [need for need in report.needs if need.kind == "call"]:
        heading("Loading it would call")
        for call in calls:
            paragraph(("  ! ", "red"), f"{call.name} (in {call.places[0]})")
    if report.settings:
        heading("Settings that differ from the defaults")
        table(
            (each.key, each.value + (f"  (default {each.default})" if each.default else ""))
            for each in report.settings
        )
    if report.findings is not None:
        heading(f"On {report.target}")
        if not any(finding.kind in ALTERING or finding.blocks for finding in report.findings):
            paragraph("  ", "It loads as it is.", "green")
        print_findings(report.findings, verbose)


def _overview(report: InspectReport) -> Iterator[tuple[str, str]]:
    ray = report.ray if report.ray_basis == "stated" else f"{report.ray} ({report.ray_basis})"
    python = f"{report.python} ({report.python_basis})" if report.python else report.python_basis
    yield "Made for" if report.migrated_from else "Saved by", f"Ray {ray}, Python {python}"
    if report.migrated_from:
        yield "Migrated", f"from Ray {report.migrated_from}"
    name = report.algorithm or "unknown"
    if (own := report.algorithm_class) and own.rpartition(".")[2] != name:
        name = f"{own} (like {name})" if report.algorithm else own
    alone = {"policy": " (one Policy)", "module": " (RLModule only)"}.get(report.kind, "")
    yield "Algorithm", f"{name}{alone}, {report.framework}, {report.stack} API stack"
    counts = ((report.iteration, "iteration"), (report.env_steps, "environment step"))
    if progress := [count(number, noun) for number, noun in counts if number is not None]:
        yield "Progress", ", ".join(progress)
    if report.batch_size:
        yield "Batch size", report.batch_size
    yield "Size", f"{report.size / 1e6:,.2f} MB"
    if report.missing:
        yield "Missing", ", ".join(report.missing)
