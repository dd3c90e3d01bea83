"""`rlckpt verify`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Exit, Option, confirm

import rlckpt
from rlckpt.cli import options
from rlckpt.cli.output import line, paragraph, print_json, progress, table
from rlckpt.cli.project import read_project

if TYPE_CHECKING:
    from rlckpt.commands.verify import Episode, EpisodesResult, Score, StepResult, VerifyReport
    from rlckpt.verify.report import Level

_STYLES = {"passed": "green", "failed": "bold red", "not run": "yellow"}


def verify(
    path: options.CheckpointPath = ".",
    to: options.To = None,
    against: Annotated[
        str | None, Option(metavar="ORIGINAL", help="The checkpoint that it must act like.")
    ] = None,
    level: Annotated[
        str, Option(metavar="STEP", help="The last step to run: config, load, act or train.")
    ] = "train",
    python: options.Python = None,
    against_python: options.AgainstPython = None,
    from_release: options.From = None,
    source: options.Source = None,
    against_source: options.AgainstSource = None,
    donors: Annotated[
        list[str] | None,
        Option("--donor", metavar="PATH", help="Where an added policy's checkpoint is now."),
    ] = None,
    imports: options.Imports = None,
    config: Annotated[
        str | None,
        Option(metavar="MODULE:FUNCTION", help="Also restore into the algorithm that this builds."),
    ] = None,
    episodes: Annotated[
        int,
        Option(
            metavar="N",
            min=0,
            show_default=False,
            help="Also play this many seeded episodes in your environment.",
        ),
    ] = 0,
    trust: options.Trust = False,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=1, max=1e6, help="The time limit of each step.")
    ] = 600,
    pick: options.Pick = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show Ray's tracebacks.")] = False,
    json: options.Json = False,
) -> None:
    """Prove under real Ray that it loads, acts the same and trains on. Runs its code."""
    if pick and not path.endswith(".onnx"):
        path, against = _picked_pair(path, against, pick)
    elif against:
        against = options.picked(against, pick)
    with interaction(trust) as callbacks:
        report = rlckpt.verify(
            path,
            to=to,
            against=against,
            level=cast("Level", level),
            python=python,
            against_python=against_python,
            source=source or read_project(Path.cwd()).source,
            against_source=against_source,
            imports=imports or (),
            config=config,
            from_release=from_release,
            episodes=episodes,
            donors=donors or (),
            timeout=timeout,
            **callbacks,
        )
    if json:
        print_json(report)
    else:
        line((str(report.path), "bold"))
        against_row = [("Against", str(report.against))] if report.against else []
        table([("Under", str(report.target)), *against_row])
        print_proof(report, verbose)
    raise Exit(int(not report.passed))


def _picked_pair(path: str, against: str | None, pick: str) -> tuple[str, str | None]:
    """The original of a checkpoint lies at the same place in the other experiment."""
    from rlckpt.agent.layouts.locate import find_all, start_of

    chosen = options.picked(path, pick)
    if against is None or against.endswith(".answers.json"):
        return chosen, against
    twin = f"{start_of(against)}{chosen.removeprefix(str(start_of(path)))}"
    return chosen, twin if twin in map(str, find_all(against)) else options.picked(against, pick)


@contextmanager
def interaction(trusted: bool) -> Iterator[dict[str, Any]]:
    """The `trust` and `progress` arguments of a verification that runs in a terminal."""
    with ExitStack() as spinner:
        say = spinner.enter_context(progress())

        def ask(root: object, code: list[str]) -> bool:
            nonlocal say
            spinner.close()
            line(f"Loading {root} runs this code, with your rights:", stderr=True)
            for each in code:
                line("  ", each, stderr=True)
            agreed = sys.stdin.isatty() and confirm("Run it?", err=True)
            say = spinner.enter_context(progress())
            return agreed

        yield {"trust": trusted or ask, "progress": lambda text: say(text)}


def print_proof(report: VerifyReport, verbose: bool = False) -> None:
    """The four steps, any episodes, and the verdict."""
    line()
    for step in report.steps:
        _print_result(step.name, step, step.problems[1:], verbose)
    if report.episodes:
        _print_result("play", report.episodes, [], verbose)
        _print_episodes(report.episodes.played)
    line()
    for note in report.notes:
        paragraph("note: ", note, "dim")
    line(_verdict(report))
    if report.needs and report.passed:
        paragraph(("Your own load also needs: ", "bold yellow"), f"{'; '.join(report.needs)}.")


def _print_result(
    name: str, result: StepResult | EpisodesResult, more_problems: list[str], verbose: bool
) -> None:
    indent = " " * 19
    paragraph((f"  {name:6}  {result.status:7}  ", _STYLES[result.status]), result.summary)
    for problem in more_problems:
        paragraph(indent, problem)
    for note in result.notes:
        paragraph(f"{indent}note: ", note, "dim")
    if result.hint:
        paragraph((f"{indent}hint: ", "bold"), result.hint)
    if verbose and result.traceback:
        for row in result.traceback.splitlines():
            line(indent, (row, "dim"))


def _print_episodes(episodes: list[Episode]) -> None:
    if not episodes:
        return
    labels = [f"seed {episode.seed}" for episode in episodes]
    scores = [_score(episode.verified) for episode in episodes]
    if originals := [_score(episode.original) for episode in episodes if episode.original]:
        labels, originals, scores = ["", *labels], ["original", *originals], ["this one", *scores]
        width = max(map(len, originals))
        scores = [f"{old:{width}}   {new}" for old, new in zip(originals, scores, strict=True)]
    line()
    width = max(map(len, labels))
    for label, row in zip(labels, scores, strict=True):
        line((f"  {label:{width}}  ", "cyan"), row)


def _score(score: Score) -> str:
    text = f"{score.total:g} in {score.length} steps"
    if len(score.by_policy) == 1:
        return text
    shares = (f"{policy} {total:g}" for policy, total in sorted(score.by_policy.items()))
    return f"{text} ({', '.join(shares)})"


def _verdict(report: VerifyReport) -> tuple[str, str]:
    losses = ", ".join(report.losses)
    verified = "Verified with help" if report.needs else "Verified"
    if report.complete and (added := ", ".join(report["act"].uncompared)):
        accepted = f", and the losses that you accepted: {losses}" if losses else ""
        return f"{verified}, except for what was added as {added}{accepted}.", "bold yellow"
    if report.complete and losses:
        return f"{verified}, except for the losses that you accepted: {losses}.", "bold yellow"
    if report.complete:
        style = "bold yellow" if report.needs else "bold green"
        if report.is_experiment:
            return f"{verified}: Tune lists and restores the same trials, and they train on.", style
        return f"{verified}: it is the same agent, and it trains on.", style
    accepted = f" Losses that you accepted: {losses}." if losses else ""
    statuses: dict[str, str] = {step.name: step.status for step in report.steps}
    if report.episodes:
        statuses["play"] = report.episodes.status
    failed, passed, skipped = (
        ", ".join(name for name in statuses if statuses[name] == status)
        for status in ("failed", "passed", "not run")
    )
    if failed:
        return f"Failed: {failed}.{accepted}", "bold red"
    if not report.passed:
        return f"Not proved. Not run: {skipped}.{accepted}", "bold red"
    return f"Passed: {passed}. Not run: {skipped}.{accepted}", "bold"
