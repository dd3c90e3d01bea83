"""The matrix command. Every result is stored, so a run goes on where the last one stopped."""

import json
import time
import traceback
from collections import Counter
from dataclasses import asdict
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from make import is_made, make, python_version

from rlckpt.commands.verify import Verifier

from . import CACHE, ROOT
from .cells import all_cells
from .page import render
from .proof import USER_CODE, Result, fingerprint, prove

PAGE = ROOT / "docs" / "support.md"
FAILED, UNFINISHED = 1, 3

Patterns = Annotated[list[str] | None, typer.Option(help="Only these; `*` matches anything.")]


def main(
    source: Patterns = None,
    target: Patterns = None,
    recipe: Patterns = None,
    table: Patterns = None,
    redo: Annotated[
        list[str] | None,
        typer.Option(help="First forget the results that are failed, blocked, changed, or `*`."),
    ] = None,
    seconds: Annotated[
        float, typer.Option(help="Start no cell after this long. 0 only reports.")
    ] = float("inf"),
    cache: Annotated[Path, typer.Option(help="Holds the checkpoints and the results.")] = CACHE,
    page: Annotated[Path, typer.Option(help="The support table to write.")] = PAGE,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show tracebacks.")] = False,
):
    """Run the cells that have no result yet. Exits 1 if any has failed, or 3 if some remain."""
    deadline = time.monotonic() + seconds
    cache = cache.absolute()
    cells = all_cells()
    # A cell can stand in two tables.
    chosen = {
        str(cell): cell
        for cell in sorted(cells, key=_start_up_order)
        if _matches(source, cell.source, cell.source.release.minor)
        and _matches(target, cell.target, cell.target.release.minor)
        and _matches(recipe, cell.fixture)
        and _matches(table, cell.table)
    }.values()
    for cell in chosen if redo else ():
        if (result := _stored(cell, cache)) and (
            _matches(redo, result.verdict)
            or ("changed" in redo and result.judged != fingerprint(cell, cache))
        ):
            _result_file(cell, cache).unlink()
    _run([cell for cell in chosen if not _stored(cell, cache)], cache, deadline)
    page.write_text(render({cell: _stored(cell, cache) for cell in cells}))
    raise typer.Exit(_summarize({cell: _stored(cell, cache) for cell in chosen}, verbose))


def _start_up_order(cell):
    """Cells that need the same Rays follow each other."""
    return cell.source.release, cell.source.python, cell.target.release, cell.target.python


def _matches(patterns, *names):
    return not patterns or any(fnmatch(str(name), each) for each in patterns for name in names)


def _run(cells, cache, deadline):
    with Verifier(imports=[USER_CODE], trust=True, timeout=120) as verifier:
        for source, group in groupby(cells, key=lambda cell: cell.source):
            batch, folder = list(group), cache / str(source)
            missing = sorted({cell.fixture for cell in batch if not is_made(cell.fixture, folder)})
            if missing and time.monotonic() < deadline:
                make(source.release, missing, folder, python_version(source.python))
            for cell in batch:
                if time.monotonic() >= deadline:
                    return
                try:
                    result = prove(cell, cache, verifier)
                except Exception as error:
                    result = Result("failed", f"{error!r}", traceback.format_exc())
                _result_file(cell, cache).parent.mkdir(parents=True, exist_ok=True)
                _result_file(cell, cache).write_text(json.dumps(asdict(result)))
                why = f"\n        {result.reason}" if result.verdict == "failed" else ""
                print(f"{result.verdict:8}{cell}{why}", flush=True)


def _result_file(cell, cache):
    return cache / ".results" / f"{cell.source}_{cell.fixture}_{cell.target}.json"


def _stored(cell, cache):
    file = _result_file(cell, cache)
    return Result(**json.loads(file.read_text())) if file.exists() else None


def _summarize(results, verbose):
    """Print each reason once, with the cells that share it. Returns the exit code."""
    by_reason = {}
    for cell, result in results.items():
        if result and result.verdict in ("blocked", "failed"):
            by_reason.setdefault((result.verdict, result.reason), []).append(cell)
    for (verdict, reason), cells in sorted(by_reason.items()):
        more = f", and {len(cells) - 4} more" if len(cells) > 4 else ""
        print(f"\n{verdict}: {reason}\n  {', '.join(map(str, cells[:4]))}{more}")
        if verbose:
            print(results[cells[0]].details)
    counts = Counter(result.verdict if result else "not run" for result in results.values())
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return UNFINISHED if counts["not run"] else FAILED if counts["failed"] else 0


typer.run(main)
