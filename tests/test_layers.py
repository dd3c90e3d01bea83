"""Imports point down the list of layers only, and only Ray's side of the fence imports Ray."""

import ast
import re
from pathlib import Path

import pytest

import rlckpt

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("cli", "commands", "verify", "printed", "upgrade", "networks", "migrations", "rules"),
    *("code", "releases", "agent", "store", "formats", "findings", "errors"),
]
RAYS_STACK = {"ray", "torch", "tensorflow", "gym", "gymnasium"}
SOURCES = sorted([*ROOT.glob("rlckpt/*/**/*.py"), *ROOT.glob("migrations/**/*.py")])


STORAGE = re.compile(
    r".*\.(pkl|pt|msgpa?ck)|(policies|learner|learner_group|env_runner)/.*|.*\.tune_metadata"
    r"|(algorithm|policy|module|experiment)_state(\W.*)?|rllib_checkpoint.*|.*meta(data)?\.json"
    r"|policy_specs?|policy_config|connector_configs|metrics_logger|local_replay_buffer"
    r"|_optimizer_variables|param_groups|ctor_args_and_kwargs|module_spec_dict|train_exec_impl"
)
"""Ray's file names, and the keys under which it stores the parts of an agent."""
KNOW_STORAGE = (
    "rlckpt/upgrade/port/objects.py",  # Some of Ray's attributes are spelt as its keys are.
    "rlckpt/agent/layouts/",
    "rlckpt/verify/probe/",
    "rlckpt/formats/documents.py",
)


def sources(*, within=("",), outside=()):
    for path in SOURCES:
        name = path.relative_to(ROOT).as_posix()
        if name.startswith(within) and not name.startswith(outside):
            yield name, [*ast.walk(ast.parse(path.read_bytes()))]


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[:-2])
def test_imports_keep_to_the_layers(layer):
    allowed = set(LAYERS[LAYERS.index(layer) :])
    for path in SOURCES:
        parts = [part for part in path.relative_to(ROOT).parts if part != "rlckpt"]
        if parts[0] != layer:
            continue
        for name in imports(path):
            if "probe" in parts[:-1] and name[:3] == ["rlckpt", "verify", "probe"]:
                assert "if TYPE_CHECKING:" in path.read_text()
            elif {"probe", "stored"} & {*parts[:-1]}:
                assert name[0] != "rlckpt", f"{path} runs where rlckpt is not installed"
            elif name[0] == "rlckpt" and name[1:] and name[1] in LAYERS:
                assert name[1] in allowed, f"{path} imports upwards: {'.'.join(name)}"
            else:
                assert name[0] not in RAYS_STACK, f"{path} imports {name[0]}"


def test_only_the_layouts_know_rays_files_and_keys():
    found = [
        (name, node.value)
        for name, nodes in sources(outside=KNOW_STORAGE)
        for node in nodes
        if isinstance(node, ast.Constant)
        and " " not in str(node.value)
        and STORAGE.fullmatch(str(node.value))
    ]
    assert found == []


def test_releases_and_networks_go_through_the_model():
    found = [
        (name, node.lineno)
        for name, nodes in sources(within=("migrations/", "rlckpt/networks/"))
        for node in nodes
        if getattr(node, "attr", "") == "raw"
        or getattr(getattr(node, "func", None), "id", "") in ("dig", "mapping", "attributes")
    ]
    assert found == []


def test_only_the_registry_imports_a_release():
    found = [
        name
        for name, nodes in sources()
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        and re.search(r"\bray_\d", " ".join([node.module or "", *(n.name for n in node.names)]))
    ]
    assert found == []
    for path in SOURCES:
        if path.relative_to(ROOT).parts[0] == "rlckpt":
            assert ["rlckpt", "migrations"] not in [name[:2] for name in imports(path)], path


def test_commands_holds_only_commands():
    modules = {path.stem for path in (ROOT / "rlckpt/commands").glob("[a-z]*.py")}
    commands = {*rlckpt.__all__, "envs"}
    # request.py holds the arguments that the forms of migrate share.
    assert {name for name in modules if name.partition("_")[0] not in commands} == {"request"}


def test_every_package_is_a_layer_and_is_shipped():
    packages = {path.parent.relative_to(ROOT).parts for path in SOURCES}
    project = (ROOT / "pyproject.toml").read_text()
    for parts in packages:
        name = [part for part in parts if part != "rlckpt"]
        assert name[0] in LAYERS
        assert f'"rlckpt.{".".join(name)}",' in project


def test_the_fixtures_stay_small():
    assert sum(path.stat().st_size for path in (ROOT / "fixtures").rglob("*")) < 25_000_000
