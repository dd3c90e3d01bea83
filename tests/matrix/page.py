"""Write the support table from the stored results."""

from collections import Counter

INTRODUCTION = """\
# Support

Each cell is a fresh checkpoint, trained by real Ray, then migrated, and then proved with
`rlckpt verify --against` under the target: config, load, act and train. This command runs them and
writes this page. [fixtures/README.md](../fixtures/README.md) describes it, and the checkpoints.

```sh
python -m tests.matrix
```

A checkpoint's name ends in `-new` on the new API stack, and in `-hybrid` for an RLModule inside a
rollout worker. All others are on the old stack. A number in brackets refers to the
[reasons](#reasons).

| verdict | meaning | cells |
| --- | --- | --- |
"""
MEANINGS = {
    "passed": "It loads, acts the same and trains on.",
    "blocked": "`migrate` writes nothing, and says why.",
    "failed": "`migrate` writes a checkpoint that does not pass the proof.",
    "unmade": "The source release cannot train or save such a checkpoint.",
    "not run": "No result is stored.",
}
TITLES = {
    "releases": "Every release since 2.4",
    "kinds": "Every algorithm and kind of checkpoint",
    "early": "Ray 1.13 to 2.3, from Python 3.8 to 3.11",
    "pythons": "Across Pythons",
}


def render(results):
    """`results` maps every cell to its result, or to None."""
    reasons = {}

    def entry(result):
        if result is None:
            return "not run"
        if not result.reason:
            return result.verdict
        return f"{result.verdict} ({reasons.setdefault(result.reason, len(reasons) + 1)})"

    # A cell can stand in two tables.
    distinct = {str(cell): result for cell, result in results.items()}.values()
    counts = Counter(result.verdict if result else "not run" for result in distinct)
    lines = [INTRODUCTION.rstrip("\n")]
    lines += [_row(verdict, meaning, counts[verdict]) for verdict, meaning in MEANINGS.items()]
    hops = sum(result.two_hops for result in distinct if result)
    lines += [
        "",
        f"In {hops} of the passing cells a release lies between source and target. Each of",
    ]
    lines += ["these was also migrated in two hops, and came out the same."]
    for table, title in TITLES.items():
        entries = {cell: entry(results[cell]) for cell in results if cell.table == table}
        lines += ["", f"## {title}", "", *_table(entries)]
    lines += ["", "## Reasons", ""]
    lines += [f"{number}. {_plain(reason)}" for reason, number in reasons.items()]
    return "\n".join(lines) + "\n"


def _table(entries):
    columns, rows = [], {}
    for cell, entry in entries.items():
        for column in _columns(cell, entries):
            columns += [column] * (column not in columns)
            rows.setdefault(_row_names(cell), {})[column] = entry
    yield _row("saved by", "checkpoint", *columns)
    yield _row(*["---"] * (2 + len(columns)))
    for names, row in rows.items():
        yield _row(*names, *(row.get(column, "") for column in columns))


def _row_names(cell):
    return _name(cell.source), f"`{cell.fixture}`"


def _columns(cell, entries):
    if cell.table != "releases":
        return [f"to {_name(cell.target)}"]
    targets = [other.target.release for other in entries if other.source == cell.source]
    ends = {"to the next release": min(targets), f"to {max(targets)}": max(targets)}
    return [column for column, release in ends.items() if release == cell.target.release]


def _name(platform):
    return f"{platform.ray}, Python {platform.python}" if platform.python else platform.ray


def _row(*entries):
    return f"| {' | '.join(map(str, entries))} |"


def _plain(text):
    return " ".join(text.split()).replace("<", "\\<").replace("*", "\\*")
