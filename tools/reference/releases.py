"""docs/releases.md: what each release changes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.releases import Release, minors
from rlckpt.rules import Advise, Lose, Refuse, Rule, source
from rlckpt.rules.rule import Trigger
from rlckpt.upgrade.registry import mends, migration_to, source_rules, standing_rules
from tools.reference.markdown import marked, page, scope, table, targets

_INTRODUCTION = """\
A migration passes through each release after the source's, up to the target. `migrate` makes the
edits to a checkpoint, and [`port`](port.md) those to code. `port` also follows each change of a
setting or class in the first table. `rlckpt inspect PATH --to V` shows what applies to one agent,
and [Losses and blockers](findings.md) has the ways forward."""
_STANDING = """\
These follow the last release's edits, also where a checkpoint stays on its own.
[Training on](resuming.md) tells what Ray would do without them."""

_VERDICTS: dict[type, str] = {Refuse: "Blocker", Lose: "Loss", Advise: "Note"}
_IN_CODE: dict[type, str] = {
    source.AddBase: "a subclass of `{cls}` with `{method}` gains the base `{base}`",
    source.AddFlags: "your own {flags} prevails",
    source.AddMethod: "a subclass of `{cls}` with `{beside}` gains a small method",
    source.CallSetting: "`{key}` gains the parameters that Ray passes",
    source.Caution: "**Note:** `{pattern}`",
    source.DefaultsAsDict: "`{pattern}` becomes a config object's dict",
    source.DropArgument: "`{call}` loses the argument `{name}`",
    source.ExtendCall: "take `.{attribute}` of what `{call}` returns",
    source.FlipFlag: "the flag `{flag}` gives way to `{to}`",
    source.GatherKeywords: "the keywords of `{call}` become one dict",
    source.HideProperty: "a subclass of `{cls}` that sets `{name}` declares it",
    source.LengthenTuples: "unpack the last two elements in {parameters}",
    source.MoveName: "`{path}` becomes `{to}`",
    source.MoveResult: "the result `{path}` becomes `{to}`",
    source.MoveSetting: "the setting `{key}` becomes `{to}`",
    source.NoResult: "**For you:** a result that `{cls}.{method}` returns",
    source.OldEnvironments: "imports of gym, and each `reset` and `step`, become gymnasium's",
    source.PinOptions: "write into `{key}` the defaults that your module reads",
    source.PinSetting: "spell out `{key}`",
    source.Removed: "**For you:** {patterns}",
    source.RenameArgument: "in `{call}`, `{name}` becomes `{to}`",
    source.RenameMember: "`{member}` becomes `{to}`",
    source.ReplaceArgument: "in `{call}`, `{name}={old!r}` becomes `{name}={new!r}`",
    source.Review: "**For you:** `{subject}`",
    source.ServeArgument: "a small function takes over `{name}` from `{call}`",
    source.ServeSetting: "set `{by}` to a small class that calls `{key}`",
    source.SpreadParameter: "the `{name}` of `{cls}` becomes keywords",
    source.SupplyClass: "`{package}.{name}` becomes a small class in the script",
    source.TrimPath: "a path to a checkpoint's file names its folder",
    source.WrapPath: "rewrite the path that is given to `{call}`",
    source.UnsetSetting: "set `{key}` to None, so that `{over}` stays in force",
    source.WrapSetting: "pass `{key}` through a small function",
}


def releases_page() -> str:
    standing = [*standing_rules(), *mends()]
    return page(
        "# What each release changes",
        _INTRODUCTION,
        *(block for release in minors()[1:] for block in _section(release)),
        "## On the target",
        _STANDING,
        table(
            ("Targets", "In a checkpoint", "Only for", "Why"),
            ((targets(rule.trigger), *_in_checkpoint(rule)) for rule in standing),
        ),
    )


def _section(release: Release) -> Iterator[str]:
    rules = (rule for rule in migration_to(release) if rule.concerns_agents)
    stored = table(("In a checkpoint", "Only for", "Why"), map(_in_checkpoint, rules))
    written = table(("In code", "Only for", "Why"), map(_in_code, source_rules(release)))
    yield f"## Ray {release.minor}"
    yield from (stored, written) if stored or written else ["Nothing needs an edit."]


def _in_checkpoint(rule: Rule) -> tuple[str, str, str]:
    does = marked(rule.describe())
    if verdict := _VERDICTS.get(type(rule)):
        does = f"**{verdict}** `{rule.name}`: {does}"
    return does, scope(rule.trigger), marked(rule.why)


def _in_code(rule: Any) -> tuple[str, str, str]:
    if type(rule) not in _IN_CODE:
        raise LookupError(f"tools/reference/releases.py has no words for {type(rule).__name__}")
    fields = rule._asdict()
    for listed in ("patterns", "flags", "parameters"):
        fields[listed] = ", ".join(f"`{each}`" for each in fields.get(listed, ()))
    is_gone = isinstance(rule, source.MoveResult) and rule.to is None
    words = "**For you:** the result `{path}` is gone" if is_gone else _IN_CODE[type(rule)]
    reasons = filter(None, [fields.get("why", "removed"), fields.get("hint")])
    only = Trigger(algorithms=fields.get("algorithms", ()), stacks=fields.get("stacks", ()))
    return words.format(**fields), scope(only), marked("; ".join(reasons))
