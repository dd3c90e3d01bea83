"""What the reader finds on its way, against what a walk finds."""

import collections
import pickle
from pathlib import Path

import pytest

from rlckpt.formats.blob import Blob
from rlckpt.formats.documents import new_document, read_document
from rlckpt.formats.graph import Call, find

FIXTURES = Path(__file__).parents[1] / "fixtures"


def identities(found):
    return [
        sorted(id(node) for node in nodes if node)
        for nodes in (found.globals, found.calls, found.dicts)
    ]


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_nodes_come_in_the_order_of_reading(protocol):
    inner = pickle.dumps(collections.OrderedDict(b={}), protocol)
    value = {"a": slice(range(2)), "inner": inner, "cut": inner[:-1], "last": {"c": 1}}
    document = read_document("x.pkl", Blob.of(pickle.dumps(value, protocol)))
    found = document.found
    assert [each.name for each in found.globals] == ["slice", "range", "OrderedDict"]
    assert [each.func.name for each in found.calls] == ["range", "slice", "OrderedDict"]
    assert [[*each] for each in found.dicts] == [[*value], [], ["b"], ["c"]]
    assert identities(new_document("x", document.value).found) == identities(found)


def test_json_is_found_outermost_first():
    found = read_document("x.json", Blob.of(b'{"a": [{"b": {}}], "c": {"d": 1}}')).found
    assert [[*each] for each in found.dicts] == [["a", "c"], ["d"], ["b"]]


@pytest.mark.parametrize(("refer_back", "parsed"), [(False, 1000), (True, 2000)])
def test_skipped_items_stay_out(refer_back, parsed):
    steps = [{"n": range(index)} for index in range(3000)]
    data = pickle.dumps({"steps": steps, "last": steps[1500] if refer_back else None})
    document = read_document("x.pkl", Blob.of(data), {"steps"})
    assert [*map(type, document.found.calls)] == [Call] * parsed
    assert len(document.found.folds) == 2
    assert identities(document.found) == identities(find(document.graph))


@pytest.mark.parametrize("release", ["2.0.0", "2.5.1", "2.61.0"])
def test_the_reader_and_a_walk_agree_on_real_files(release):
    files = [*FIXTURES.glob(f"{release}/**/*.pkl"), *FIXTURES.glob(f"{release}/**/checkpoint-?")]
    assert files
    for path in files:
        document = read_document(path.name, Blob.of(path))
        assert identities(document.found) == identities(find(document.graph))
