"""`rlckpt migrate`."""

from __future__ import annotations

import shlex
from contextlib import ExitStack
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import rlckpt
from rlckpt.cli import edit_options, options
from rlckpt.cli.findings import print_findings
from rlckpt.cli.migrate_tree import print_tree
from rlckpt.cli.output import heading, line, print_json, progress_bar, table
from rlckpt.cli.project import read_project
from rlckpt.cli.verify import interaction, print_proof

if TYPE_CHECKING:
    from rlckpt.commands.migrate import MigrateReport
    from rlckpt.commands.migrate_tree import TreeReport

_NEW_STACK = "The new API stack"


def migrate(
    path: options.CheckpointPath = ".",
    to: options.To = None,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="Where to write. Default: NAME-rayV.",
        ),
    ] = None,
    in_place: Annotated[
        bool, Option("--in-place", help="Replace the original, and keep a backup.")
    ] = False,
    tree: Annotated[
        bool,
        Option(
            "--tree",
            help="Mirror PATH, even if it holds one checkpoint.",
            rich_help_panel=options.STORES,
        ),
    ] = False,
    exclude: options.Exclude = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and write nothing.")] = False,
    python: options.Python = None,
    from_release: options.From = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable."),
    ] = None,
    cpu: Annotated[bool, Option("--cpu", help="Move CUDA tensors, and ask for no GPU.")] = False,
    replace: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=MODULE:ATTR",
            help="Rebind stored code. Repeatable.",
            rich_help_panel=options.CODE,
        ),
    ] = None,
    accept: options.Accept = None,
    api_stack: Annotated[
        str | None,
        Option(
            "--stack",
            metavar="new",
            help="Convert it to the new stack.",
            rich_help_panel=_NEW_STACK,
            autocompletion=lambda: ["new"],
        ),
    ] = None,
    modules: Annotated[
        list[str] | None,
        Option(
            "--module",
            metavar="[ID=]MOD:CLASS",
            help="Fill this RLModule, for all policies or for one. Runs code. Repeatable.",
            rich_help_panel=_NEW_STACK,
        ),
    ] = None,
    module_map: Annotated[
        str | None,
        Option(metavar="FILE", help="Which weight goes where in it.", rich_help_panel=_NEW_STACK),
    ] = None,
    keep_policy: edit_options.Keep = None,
    drop_policy: edit_options.Drop = None,
    rename_policy: edit_options.Rename = None,
    add_policy: edit_options.Add = None,
    strip: edit_options.Strip = None,
    algorithm: edit_options.Algorithm = None,
    verify: Annotated[
        bool,
        Option(
            "--verify", help="Then prove it. This runs its code.", rich_help_panel=options.RUNNING
        ),
    ] = False,
    source: options.Source = None,
    against_source: options.AgainstSource = None,
    against_python: options.AgainstPython = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    pick: options.Pick = None,
    verbose: options.Verbose = False,
    json: options.Json = False,
) -> None:
    """Make a checkpoint, an experiment or a whole store load on another Ray."""
    path = options.picked(path, pick)
    values = {key: options.literal(text) for key, text in options.pairs("--set", settings).items()}
    from rlckpt.agent.layouts.locate import holds_many
    from rlckpt.agent.layouts.tune_folders import holds_experiment
    from rlckpt.commands.migrate import MigrateReport
    from rlckpt.commands.request import Request

    with ExitStack() as stack:
        arguments: dict[str, Any] = {
            "to": to,
            "output": output,
            "python": python,
            "from_release": from_release,
            "settings": values,
            "cpu": cpu,
            "replace": options.pairs("--replace", replace),
            "accept": accept or (),
            "stack": api_stack,
            "modules": dict(each.rpartition("=")[::2] for each in modules or ()),
            "module_map": module_map,
            "keep_policies": keep_policy or (),
            "drop_policies": drop_policy or (),
            "rename_policies": options.pairs("--rename-policy", rename_policy),
            "add_policies": options.pairs("--add-policy", add_policy),
            "strip": strip or (),
            "algorithm": algorithm,
            "exclude": exclude or (),
            "in_place": in_place,
            "dry_run": dry_run,
            "verify": verify,
            "source": source or read_project(Path.cwd()).source,
            "against_source": against_source,
            "against_python": against_python,
            "imports": imports or (),
            **(stack.enter_context(interaction(trust)) if verify or modules else {}),
        }
        report: MigrateReport | TreeReport
        counts_copies = not Request(path, **arguments).writes_beside
        if tree or holds_many(path, counts_copies) or holds_experiment(path):
            advance = stack.enter_context(progress_bar("Migrating"))
            report = rlckpt.migrate_tree(path, advance=advance, **arguments)
        else:
            report = rlckpt.migrate(path, **arguments)
    if json:
        print_json(report)
    elif isinstance(report, MigrateReport):
        _print(report, verbose)
    else:
        print_tree(report, dry_run, verbose)
    raise Exit(int(not report.succeeded))


def _print(report: MigrateReport, verbose: bool) -> None:
    line((str(report.path), "bold"))
    table([("From", str(report.source)), ("To", str(report.target))])
    print_findings(report.findings, verbose)
    line()
    line(
        {
            "migrated": (f"Wrote {report.output}", "bold green"),
            "already migrated": (f"{report.output} already holds this migration.", "bold green"),
            "already fit": ("It loads as it is, so nothing was written.", "bold green"),
            "planned": (f"Dry run: would write {report.output}", "bold"),
            "blocked": ("Blocked: nothing was written.", "bold red"),
        }[report.outcome]
    )
    if report.module_map and any(each.blocks and each.name == "module" for each in report.findings):
        heading("The map")
        for row in dumps(report.module_map, indent=2).splitlines():
            line(row)
    if report.backup:
        line(f"Backup of the original: {report.backup}")
        if Path.cwd().is_relative_to(report.backup):
            line(f"This shell is now in the backup: cd {shlex.quote(str(report.output))}")
    if report.proof:
        print_proof(report.proof, verbose)
    if report.code and report.succeeded and report.outcome != "planned":
        heading("Load it with")
        for row in report.code.splitlines():
            line("  ", row)
        if report.export_command:
            heading("For its actions, with no environment or cluster")
            line("  ", report.export_command)
