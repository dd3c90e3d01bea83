"""The calls in a user's own script that behave differently on the target, for this agent."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from rlckpt.agent.agent import Agent
from rlckpt.findings import Finding
from rlckpt.rules import Platform, loss, note

_NUMBERED_FOLDERS_END = Version("2.7")
_PREPROCESSOR_IS_OPTIONAL = Version("2.9")
_CONNECTORS_ARE_FORCED = Version("2.39")
_SINGLE_ACTION_IS_FILTERED = Version("2.57")
_ACT_BY_SCRIPT = "rlckpt export PATH -o served.py writes a script that gives its actions"


class MethodBehaviour:
    """What an algorithm's methods do for the agent as it now stands, on one platform."""

    def __init__(self, agent: Agent, platform: Platform) -> None:
        version, config = platform.release.version, agent.config
        self.stack = agent.stack
        self.numbered_folders = version < _NUMBERED_FOLDERS_END
        filters = {str(each.get("observation_filter", "NoFilter")) for each in agent.configs}
        self.has_filter = self.stack != "new" and bool(filters - {"NoFilter"})
        connectors = version >= _CONNECTORS_ARE_FORCED or (
            config is not None and config.get("enable_connectors") is True
        )
        self.filters_single_action = not connectors or version >= _SINGLE_ACTION_IS_FILTERED
        spaces = (policy.observation_space for policy in agent.policies[:100])
        # With connectors on, `compute_actions` finds no preprocessor. It then fails, or skips it.
        self.computes_actions = not connectors or (
            version >= _PREPROCESSOR_IS_OPTIONAL
            and all(space is None or space.kind == "Box" for space in spaces)
        )


def changed_methods(before: MethodBehaviour, after: MethodBehaviour) -> Iterator[Finding]:
    if before.numbered_folders and not after.numbered_folders:
        yield note(
            "algo.save(dir) now writes into dir itself, and no longer makes a numbered subfolder",
            name="call-save",
            why="from Ray 2.7 on, saving twice to one folder overwrites the first checkpoint",
        )
    if after.stack == "new":
        yield note(
            "algo.get_policy() and compute_single_action() do not work, and algo.get_module() "
            "skips the connectors",
            name="call-get-policy",
            why="the new API stack has RLModules in the place of Policies",
            hint=_ACT_BY_SCRIPT,
        )
        return
    if not after.computes_actions:
        yield note(
            "algo.compute_actions() fails for this agent: call compute_single_action() for each",
            name="call-compute-actions",
            why="with connectors on, it has no preprocessor for the observations",
        )
    if after.has_filter and not after.filters_single_action:
        report = loss if before.filters_single_action else note
        yield report(
            "algo.compute_single_action() skips this agent's observation filter",
            name="call-compute-single-action",
            why="with connectors on it does so up to Ray 2.56, and acts on unfiltered observations",
            hint=_ACT_BY_SCRIPT,
        )
    elif after.has_filter and not before.filters_single_action:
        yield note(
            "algo.compute_single_action() now applies the observation filter",
            name="call-compute-single-action",
            why="it skipped it up to Ray 2.56, so a script that filters by hand now does so twice",
        )
