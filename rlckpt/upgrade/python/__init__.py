"""The steps that carry stored code and standard-library objects to the target."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats import by_value
from rlckpt.rules import Rule
from rlckpt.upgrade.python.inference import infer_python
from rlckpt.upgrade.python.mapping import MAPPING_FUNCTIONS
from rlckpt.upgrade.python.ray_code import CONNECTOR_STATE, HELPERS, RAY_CODE, is_rays
from rlckpt.upgrade.python.replacements import Replace
from rlckpt.upgrade.python.standard_library import ENUMS, MODULES, PATHS
from rlckpt.upgrade.python.stored import files_with_code, identity
from rlckpt.upgrade.python.translation import ANNOTATIONS, BYTECODE

__all__ = ["Checkpoint", "infer_python", "is_rays", "steps", "stored_code"]


def stored_code(agent: Agent, *, rays_too: bool = False) -> list[by_value.StoredCode]:
    """The user's functions and classes that it holds by value, each once."""
    graphs = (file.document.graph for file in files_with_code(agent))
    found = (code for code in by_value.stored_code(graphs) if rays_too or not is_rays(code))
    return list({identity(code): code for code in found}.values())


def steps(
    replace: Mapping[str, str], may_miss: bool = False, binding: Iterable[Rule] = ()
) -> list[Rule]:
    """Code that can go by name does so first, so that only what is left needs translating."""
    return [
        CONNECTOR_STATE,
        RAY_CODE,
        *(
            [Replace("replace", replace, may_miss, why="asked for with --replace")]
            if replace
            else []
        ),
        *binding,
        ANNOTATIONS,
        ENUMS,
        HELPERS,
        BYTECODE,
        MAPPING_FUNCTIONS,
        PATHS,
        MODULES,
    ]
