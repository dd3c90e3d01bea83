"""The connectors that `--stack new` writes keep tables by module, where Ray's go by agent."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts import roster
from rlckpt.formats.graph import copied
from rlckpt.networks.new_stack import MODULE_FILTER, PREVIOUS_STEP
from rlckpt.upgrade.python.translation import CONVERTED_CODE

PIECES = (MODULE_FILTER, PREVIOUS_STEP, "PreprocessByModule")
"""They pass over a module that their table does not name."""


def relabel(agent: Agent, names: roster.Names) -> None:
    for variables, name in _tables(agent):
        roster.relabel_in(variables, name, names)
    for state in _filters(agent):
        if not names.keys().isdisjoint(state):
            labels = {old: names.get(old, old) for old in state}
            state.replace({new: state[old] for old, new in labels.items() if new})


def has_tables_for(host: Agent, donor: Agent, module_id: str) -> bool:
    return _rows(donor, module_id).keys() <= {name for _, name in _tables(host)}


def carry(host: Agent, name: str, donor: Agent, module_id: str) -> None:
    """Give `name` the donor's rows, in the place of any that it has."""
    rows, tables, filters = _rows(donor, module_id), [*_tables(host)], [*_filters(host)]
    statistics = [each[module_id] for each in _filters(donor) if module_id in each]
    relabel(host, {name: None})
    for variables, table in tables:
        if table in rows:
            variables[table] = {**variables[table], name: copied(rows[table])}
    for state in filters if statistics else ():
        state[name] = copied(statistics[0])


def _rows(agent: Agent, module_id: str) -> dict[str, Any]:
    tables = {name: variables[name] for variables, name in _tables(agent)}
    return {name: table[module_id] for name, table in tables.items() if module_id in table}


def _tables(agent: Agent) -> Iterator[roster.Place]:
    everyone = {*roster.ids(agent)}
    for function in agent.having("__globals__", roster.FOLLOWING):
        variables = function.part("__globals__")
        for name in variables if function.get("__module__") == CONVERTED_CODE else ():
            if isinstance(variables[name], dict) and variables[name].keys() <= everyone:
                yield variables, name


def _filters(agent: Agent) -> Iterator[Entries]:
    states = (pipeline.state_of(MODULE_FILTER) for pipeline in agent.pipelines)
    return (state for state in states if state.exists)
