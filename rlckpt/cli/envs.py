"""`rlckpt envs`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option, Typer

from rlckpt.cli import options
from rlckpt.cli.output import count, line, print_json, progress, table

envs = Typer(no_args_is_help=True, help="List or remove the Ray environments that verify built.")


@envs.command("list")
def list_(json: options.Json = False) -> None:
    """Show the cached environments."""
    from rlckpt.commands.envs import list_environments

    report = list_environments()
    if json:
        print_json(report)
        return
    line(f"{count(len(report.environments), 'environment')} in {report.cache}")
    table(
        (each.name, "ready" if each.ready else "unfinished: built afresh when next needed")
        for each in report.environments
    )


@envs.command()
def remove(
    names: Annotated[
        list[str] | None,
        Argument(metavar="NAME...", help="Names from the list, or releases such as 2.9."),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Remove every environment.")] = False,
    json: options.Json = False,
) -> None:
    """Remove environments. One is built again when it is next needed."""
    from rlckpt.commands.envs import remove_environments

    with progress() as say:
        report = remove_environments(names or (), everything=everything, progress=say)
    if json:
        print_json(report)
        return
    line(f"Removed {count(len(report.environments), 'environment')}")
    for each in report.environments:
        line(f"  {each.name}")
