"""The members and arguments that a release takes from the classes which scripts use most."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase

from rlckpt.releases import Release, minors
from rlckpt.rules import source as rules
from rlckpt.upgrade.port.route import RayClass, Route, rules_of

CALLED = ("Algorithm", "AlgorithmConfig", "EnvRunnerGroup", "RLModuleSpec", "MultiRLModuleSpec")
OVERRIDDEN = ("RLlibCallback", "RLModule", "ConnectorV2", "Learner", "ModelV2", "Policy")
CONFIGS = ("PPOConfig", "DQNConfig", "SACConfig", "APPOConfig", "IMPALAConfig", "BCConfig")


def unaccounted_in(release: Release) -> list[str]:
    """As `Class.member` or `Class.method(argument)`.

    A new parameter needs no rule: `port` reads it from the signature.
    """
    before = max(
        each for each in minors() if each.version.release[:2] < release.version.release[:2]
    )
    route = Route(before, release)
    patterns = [p for each in minors()[1:] if each <= release for p in _patterns(each)]
    return [
        f"{name}.{lost}"
        for name in (*CALLED, *OVERRIDDEN, *CONFIGS)
        for cls in [route.class_named(name)]
        for lost in _lost(route, cls)
        if not any(fnmatchcase(f"{each}.{lost}", p) for each in cls.names for p in patterns)
    ]


def _lost(route: Route, cls: RayClass) -> Iterator[str]:
    if not (cls.before and cls.after):
        return
    settings = set[str]().union(*route.after.builders(cls.after).values())
    for member in route.before.members(cls.before):
        if member.startswith("_") and member not in ("__init__", "__call__"):
            continue
        old, new = (
            route.before.signature(cls.before, member),
            route.after.signature(cls.after, member),
        )
        if old and new:
            # A builder's argument may move to another, and a deprecated method hands all on.
            kept = settings if member in route.before.builders(cls.before) else set(new.names)
            lost = [name for name in old.names if name not in kept and (new.names or new.retired)]
            yield from (f"{member}({name})" for name in lost)
        elif route.before.has_member(cls.before, member) and member != "__init__":
            yield from [member] * (not route.after.has_member(cls.after, member))


def _patterns(release: Release) -> Iterator[str]:
    for rule in rules_of(release):
        match rule:
            case rules.Removed():
                yield from rule.patterns
            case rules.RenameMember():
                yield rule.member.removesuffix("()")
            case rules.RenameArgument() | rules.DropArgument() | rules.ServeArgument():
                yield f"{rule.call}{'.__init__' * ('.' not in rule.call)}({rule.name})"
            case rules.SpreadParameter():
                yield f"{rule.cls}.__init__({rule.name})"
            case _:
                keys = [rule.key] if isinstance(rule, rules.MoveSetting) else []
                for key in getattr(rule, "covers", keys):
                    for name in {key, key.lstrip("_")} if "*" not in key else ():
                        yield from (f"AlgorithmConfig.*({name})", f"AlgorithmConfig.{name}")
