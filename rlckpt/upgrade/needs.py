"""The code from outside Ray's own stack that a checkpoint needs, or would run, when it loads."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.secrets import display_name
from rlckpt.agent.settings import Settings
from rlckpt.agent.stock_environments import is_stock_environment
from rlckpt.formats.graph import Call, Global, dig, mapping
from rlckpt.formats.pickle_scan import DATA_MAKERS
from rlckpt.formats.values import name_of

_STACK = re.compile(
    r"(ray|numpy|torch|gym|gymnasium|packaging|pkg_resources|cloudpickle|tensorflow|keras|pandas"
    r"|scipy|pyarrow|tree)\."
)
_DATA = re.compile(
    rf"{DATA_MAKERS}|numpy\.random\.[\w.]+"
    r"|(builtins|__builtin__)\.(dict|list|tuple|set|frozenset|bytearray|bytes|str|int|long|float|bool"
    r"|complex|slice|range|object|type|property|classmethod|staticmethod|getattr|Ellipsis)"
    r"|(collections|datetime|decimal|fractions|enum|abc|typing|types|dataclasses)\.[A-Z_a-z]\w*"
    r"|pathlib(\._local)?\.\w*Path|copy_?reg\.(_reconstructor|__newobj__)|_codecs\.encode"
    r"|functools\.partial|_?operator\.getitem|logging\.getLogger|re\._compile|uuid\.UUID"
    r"|random\.Random|argparse\.Namespace|inspect\.(Signature|Parameter|_ParameterKind)"
    r"|(ray\.)?cloudpickle\.cloudpickle(_fast)?\.\w+"
    r"|torch\.(_utils\._rebuild_\w+|storage\._load_from_bytes|Size|device|serialization\._get_layout)"
    r"|tensorflow\.python\.(framework\.dtypes\.as_dtype|ops\.resource_variable_ops\.\w*Variable)"
    r"|importlib\.import_module"
    r"|gym(nasium)?\.(utils\.seeding|spaces|vector\.vector_env|envs\.registration)\.[\w.]+"
    r"|ray\.rllib\.[\w.]+\.(TorchCompileWhatToCompile|StrKey|PolicySpec)"
    r"|ray\.util\.annotations\.AnnotationType|[\w.]*packaging\.version\._?Version"
    r"|ray\.(air|tune)\.[\w.]+\.(AirEntrypoint|CheckpointStorage|(Air)?Verbosity)"
    r"|pyarrow\.fs\.LocalFileSystem"
    r"|ray\.(tune|train)\.[\w.]+\.(_make_parser|_get_defaults_results_dir)"
    r"|ray\.tune\.stopper\.[\w.]+|ray\.exceptions\.\w+Error|builtins\.\w*(Error|Exception)"
)
"""What pickles call to rebuild plain data."""
_REGISTERED = {
    "env": "environment",
    "model.custom_model": "custom model",
    "policy_model_config.custom_model": "custom model",
    "q_model_config.custom_model": "custom model",
    "model.custom_action_dist": "action distribution",
    "model.custom_preprocessor": "preprocessor",
}


@dataclass(frozen=True)
class Need:
    kind: str
    """`import`, `call` (made on loading, and more than rebuilding data), or what is registered."""
    name: str
    places: tuple[str, ...]

    @property
    def registered(self) -> bool:
        """Whether the user's script has to register it under this name."""
        return self.kind in _REGISTERED.values()


def needs(agent: Agent) -> list[Need]:
    """What it refers to by name. Code that it carries by value is `python.stored_code`."""
    return [*named_code(agent), *calls_on_load(agent)]


def named_code(agent: Agent) -> list[Need]:
    return _grouped([*_registered(agent), *_imported(agent)])


def _registered(agent: Agent) -> Iterator[tuple[str, str, str]]:
    # A module that carries an old model has its settings, with `model`'s at the top.
    carried = [
        (Settings({**each.model_config, "model": {**each.model_config}}), each.model_config.place)
        for each in (agent.policies if agent.stack == "new" else ())
        if "model_keys" in each.model_config
    ]
    for config, file in (*((each, each.file) for each in agent.configs), *carried):
        for key, kind in _REGISTERED.items():
            name = config.get(key)
            if isinstance(name, str) and not (
                name.startswith("ray.") or is_stock_environment(name)
            ):
                # Ray imports a dotted name, and looks any other up.
                importable = "." in name and all(map(str.isidentifier, name.split(".")))
                yield "import" if importable else kind, display_name(name), file


def calls_on_load(agent: Agent) -> list[Need]:
    return _grouped(
        ("call", _unusual_call(call) or "", file.name)
        for file in agent.raw.indexed
        for call in file.calls(_unusual_call)
    )


def _grouped(uses: Iterable[tuple[str, str, str]]) -> list[Need]:
    found: dict[tuple[str, str], dict[str, None]] = {}
    for kind, name, file in uses:
        found.setdefault((kind, name), {})[file] = None
    return [Need(*key, tuple(files)) for key, files in found.items()]


def _imported(agent: Agent) -> Iterator[tuple[str, str, str]]:
    for path, files in agent.imports().items():
        if not (_is_at_hand(path) or _DATA.fullmatch(path)):
            yield from (("import", path, file) for file in files)
    for file in agent.raw.indexed:
        for call in (*file.calls_of("subimport"), *file.calls_of("import_module")):
            if not _is_at_hand(f"{(module := str(dig(call.args, 0)))}."):
                yield "import", display_name(module), file.name


def _unusual_call(call: Call) -> str | None:
    func: Any = call.func
    if isinstance(func, Call) and func.path == "functools.partial":
        func = dig(func.args if func.state is None else func.state, 0)
    if isinstance(func, Global):
        # An object with no arguments is only allocated, and then given its attributes.
        allocates = call.new and not call.args and not mapping(call.kwargs)
        return None if _is_ordinary(func.module, func.name, allocates) else func.path
    if isinstance(func, Call) and func.path.endswith(("._builtin_type", "._make_skeleton_class")):
        return None
    if isinstance(func, Call) and func.path.endswith(".getattr"):
        method = display_name(str(dig(func.args, 1)))
        return f"the method {method} of {name_of(dig(func.args, 0)) or 'an object'}"
    return None if call.new else name_of(func) or "a function that it builds"


@lru_cache(maxsize=1024)
def _is_ordinary(module: str, name: str, allocates: bool) -> bool:
    path = f"{module}.{name}"
    # `module.os.system` is `os.system`, reached through whatever imported it.
    indirect = "." in name and name[:1].islower()
    # A class of the user's is listed as an import. A function of theirs is really run.
    users_class = not _is_at_hand(path) and name[:1].isupper()
    return not indirect and (allocates or users_class or bool(_DATA.fullmatch(path)))


def _is_at_hand(path: str) -> bool:
    """Whether it comes with Python, or with Ray."""
    return bool(_STACK.match(path)) or path.partition(".")[0] in sys.stdlib_module_names
