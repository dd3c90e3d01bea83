"""Every fixture, with each pickle written anew, is the same agent to the Ray that saved it."""

import pytest
from conftest import FIXTURES
from raw import nodes_in

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.formats.graph import Pickle
from rlckpt.store.staging import write_files
from rlckpt.verify.probe.acting_compare import compare

# The others run with `-m matrix`.
IN_CI = ("2.5.1/sac-custom-model", "2.5.1/ppo-multi-agent", "2.5.1/ppo-make-multi-agent")
IN_CI += ("2.5.1/ppo-tune", "2.40.0/ppo-multi-agent-new", "2.61.0/ppo-filter-new")
NAMES = sorted(
    file.relative_to(FIXTURES).as_posix().removesuffix(".answers.json")
    for file in FIXTURES.glob("*/*.answers.json")
)


@pytest.mark.ray
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.matrix] * (name not in IN_CI)) for name in NAMES]
)
def test_its_own_ray_loads_it_rewritten(name, verifier, tmp_path):
    checkpoint = Checkpoint.open(FIXTURES / name)
    for node in nodes_in(checkpoint):
        if isinstance(node, Pickle):
            node.source = None  # or it would just be copied
    write_files(checkpoint, tmp_path)
    pickles = [
        file for file, each in checkpoint.parsed.items() if type(each.document.graph) is Pickle
    ]
    if not pickles:
        pytest.skip("it is all msgpack")
    assert any(
        (tmp_path / file).read_bytes() != checkpoint.sources[file].read() for file in pickles
    )
    original, rewritten = (verifier.examine(path) for path in (checkpoint.root, tmp_path))
    if "answers" not in original:
        pytest.skip("its own Ray cannot restore the original either")
    assert [each for each in compare(original["answers"], rewritten["answers"]) if each.size] == []
    assert rewritten["state"] == original["state"]
