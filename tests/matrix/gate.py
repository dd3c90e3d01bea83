"""Judge `check` on the matrix's checkpoints, as they are: `python -m tests.matrix.gate`.

One that it calls ready must pass unmigrated. Of the others, those that would pass unmigrated show
how often it is needlessly strict. The matrix itself proves the migrations that it promises.
"""

import json
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import rlckpt
from rlckpt.commands.verify import Verifier

from . import CACHE
from .cells import all_cells
from .proof import USER_CODE


def main(
    every: Annotated[int, typer.Option(help="Try one in so many that need migration.")] = 1,
    seconds: Annotated[float, typer.Option(help="Start no cell after this long.")] = float("inf"),
    cache: Annotated[Path, typer.Option(help="Holds the checkpoints and the results.")] = CACHE,
):
    deadline, file = time.monotonic() + seconds, cache / ".gate.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    cells = {str(cell): cell for cell in all_cells()}
    with Verifier(imports=[USER_CODE], trust=True, timeout=120) as verifier:
        for number, (name, cell) in enumerate(cells.items()):
            original = cache / str(cell.source) / cell.fixture
            if name in results or not original.exists() or time.monotonic() > deadline:
                continue
            target = {"to": cell.target.ray, "python": cell.target.python or None}
            (checked,) = rlckpt.check(original, **target).checkpoints
            outcome = "not tried"
            if checked.verdict == "ready" or (checked.verdict != "blocked" and not number % every):
                # Most fail to load, which is far quicker to find out.
                passed = verifier.verify(original, level="load", **target).passed
                passed = passed and verifier.verify(original, against=original, **target).passed
                outcome = "passes unmigrated" if passed else "fails unmigrated"
            results[name] = f"{checked.verdict}, {outcome}"
            file.write_text(json.dumps(results, indent=1))
    for outcome, count in sorted(Counter(results.values()).items()):
        print(f"{count:4} {outcome}")
    wrong = [name for name, outcome in results.items() if outcome == "ready, fails unmigrated"]
    print(f"{len(results)} of {len(cells)} cells. Wrongly ready: {', '.join(wrong) or 'none'}")
    raise typer.Exit(int(bool(wrong)))


typer.run(main)
