"""Imports point down the list of layers only, and only Ray's side of the fence imports Ray."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("cli", "commands", "verify", "printed", "upgrade", "networks", "migrations", "rules"),
    *("releases", "agent", "store", "formats", "findings", "errors"),
]
RAYS_STACK = {"ray", "torch", "tensorflow", "gym", "gymnasium"}
SOURCES = sorted([*ROOT.glob("rlckpt/*/**/*.py"), *ROOT.glob("migrations/*.py")])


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
            elif "probe" in parts[:-1]:
                assert name[0] != "rlckpt", f"{path} runs where rlckpt is not installed"
            elif name[0] == "rlckpt" and name[1:] and name[1] in LAYERS:
                assert name[1] in allowed, f"{path} imports upwards: {'.'.join(name)}"
            else:
                assert name[0] not in RAYS_STACK, f"{path} imports {name[0]}"


def test_every_package_is_a_layer_and_is_shipped():
    packages = {path.parent.relative_to(ROOT).parts for path in SOURCES}
    project = (ROOT / "pyproject.toml").read_text()
    for parts in packages:
        name = [part for part in parts if part != "rlckpt"]
        assert name[0] in LAYERS
        assert f'"rlckpt.{".".join(name)}",' in project


def test_the_fixtures_stay_small():
    assert sum(path.stat().st_size for path in (ROOT / "fixtures").rglob("*")) < 25_000_000
