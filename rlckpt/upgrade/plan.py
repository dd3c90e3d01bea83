"""The one plan that inspect, check and migrate all show."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.missing import missing_files
from rlckpt.errors import RlckptError, UnsupportedError
from rlckpt.findings import Finding, Kind
from rlckpt.releases import Release, resolve
from rlckpt.rules import Platform, Rule, Step, note
from rlckpt.upgrade import closing, libraries, python
from rlckpt.upgrade.calls import Calls, changed_calls
from rlckpt.upgrade.overrides import Cpu, set_rules
from rlckpt.upgrade.registry import NEW_STACK_FORM, hops, migration_to, standing_rules
from rlckpt.upgrade.source import Source, identify
from rlckpt.upgrade.target import resolve_target


@dataclass(frozen=True)
class Options:
    to: str | None = None
    python: str | None = None
    from_release: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    cpu: bool = False
    replace: Mapping[str, str] = field(default_factory=dict)
    accept: Collection[str] = ()
    stack: str | None = None


@dataclass(frozen=True)
class Plan:
    source: Source
    target: Platform
    findings: list[Finding]

    @property
    def blocked(self) -> bool:
        return any(finding.blocks for finding in self.findings)

    @property
    def stuck(self) -> bool:
        """Whether it stopped short of the target, as a loss does not make it."""
        return _stuck(self.findings)

    @property
    def edits(self) -> bool:
        return any(finding.edits for finding in self.findings)


def plan(checkpoint: Checkpoint, options: Options, source: Source | None = None) -> Plan:
    """Migrate `checkpoint` in memory, and say what that took. Nothing is written."""
    require_whole(checkpoint)
    source = source or identify(checkpoint, options.from_release)
    start = source.platform
    target = resolve_target(start, options.to, options.python)
    if target.release.version.release[:2] < start.release.version.release[:2]:
        raise UnsupportedError(
            f"{checkpoint.root} is from Ray {source.ray}, and cannot go back to {target.release}",
            hint=f"migrate --to {start.release.minor} or later",
        )
    whole = Step(start.release, target.release, start, target, source.algorithm)
    calls = Calls(checkpoint, start)
    findings = run(closing.OPENING, checkpoint, whole)
    finishing: list[Rule] = []
    if _converts(checkpoint, options, target.release):
        whole, finishing = _convert(checkpoint, whole, options, findings)
    else:
        _cross(checkpoint, whole, findings)
    if not _stuck(findings):
        asked: list[Rule] = [*set_rules(options.settings)]
        asked += [Cpu()] * options.cpu
        standing = standing_rules(target.release)
        steps = [*asked, *standing, *python.steps(options.replace), *finishing, *libraries.steps()]
        findings += run(steps, checkpoint, whole)
    if not _stuck(findings):
        findings += run(closing.FIT_TO_TARGET, checkpoint, whole)
        if checkpoint.kind == "algorithm":
            findings += changed_calls(calls, Calls(checkpoint, target))
    losses = {finding.name for finding in findings if finding.kind is Kind.LOSS}
    for name in sorted(set(options.accept) - losses) if not _stuck(findings) else ():
        findings.append(
            note(f"--accept {name} changes nothing", name="accept", why="no loss has that name")
        )
    return Plan(source, target, [_judged(finding, options.accept) for finding in findings])


def _cross(checkpoint: Checkpoint, span: Step, findings: list[Finding]) -> None:
    latest = findings
    for before, after in hops(span.before, span.after):
        if _stuck(latest):
            break
        hop = Step(before, after, span.source, span.target, span.algorithm)
        findings += (latest := run(migration_to(after), checkpoint, hop, after.minor))


def _converts(checkpoint: Checkpoint, options: Options, target: Release) -> bool:
    if options.stack not in (None, "new"):
        raise RlckptError(f"there is no way to the stack {options.stack}", hint="--stack new")
    if options.stack is None or agent.stack(checkpoint) == "new":
        return False
    if target < resolve(NEW_STACK_FORM):
        raise RlckptError(
            f"--stack new needs Ray {NEW_STACK_FORM} or later, not {target}", hint="--to latest"
        )
    return True


def _convert(
    checkpoint: Checkpoint, whole: Step, options: Options, findings: list[Finding]
) -> tuple[Step, list[Rule]]:
    """Cross the releases by way of the new stack. Returns the step and rules that are left."""
    from rlckpt.upgrade.new_stack import HYBRID_FLAGS, Conversion

    conversion, form = Conversion(options.settings), resolve(NEW_STACK_FORM)
    turn = max(whole.before, form)
    findings += run([conversion.read], checkpoint, whole)
    _cross(checkpoint, replace(whole, after=turn), findings)
    if not _stuck(findings):
        written = run([conversion.write], checkpoint, replace(whole, before=turn, after=turn))
        # What was kept for the old stack's sake is kept no longer.
        undone = {
            *HYBRID_FLAGS,
            "enable_env_runner_and_connector_v2",
            *(each.name for each in written),
        }
        findings[:] = [f for f in findings if f.kind is not Kind.NOTE or f.name not in undone]
        findings += written
    # From a later source, the components first catch up with the config. That is no news.
    catching_up = [*findings]
    _cross(checkpoint, replace(whole, before=form, after=turn), catching_up)
    findings += [each for each in catching_up[len(findings) :] if each.blocks]
    _cross(checkpoint, replace(whole, before=turn), findings)
    return replace(whole, before=min(whole.before, form)), [conversion.finish]


def run(
    rules: Iterable[Rule], checkpoint: Checkpoint, step: Step, release: str | None = None
) -> list[Finding]:
    """Apply rules in order. `release` is the one that they are the changes of."""
    found: list[Finding] = []
    for rule in rules:
        try:
            found += rule.apply(checkpoint, step, release)
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise RlckptError(
                f"{checkpoint.root} is not laid out as Ray {step.before.minor} saves it "
                f"(at {rule.name}: {type(error).__name__}: {error})",
                hint="if another release saved it, name that one with --from",
            ) from error
    return found


def require_whole(checkpoint: Checkpoint) -> None:
    if missing := missing_files(checkpoint):
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise RlckptError(
            f"{checkpoint.root} lacks {missing[0]}{others}",
            hint="copy the whole folder again; .gitignore often leaves out *.pkl",
        )


def _stuck(findings: list[Finding]) -> bool:
    """Later steps count on earlier ones, so they would only report the same cause again."""
    return Kind.BLOCKER in [finding.kind for finding in findings]


def _judged(finding: Finding, accepted: Collection[str]) -> Finding:
    is_accepted = finding.name in accepted and finding.kind is Kind.LOSS
    return replace(finding, accepted=True) if is_accepted else finding
