"""Edits of a long list's skipped items, against the same edit of the real objects."""

import pickle

import numpy as np
import pytest

from rlckpt.formats.arrays import as_array, scalar, zeros_maker
from rlckpt.formats.graph import Fold, attributes, edit_items
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import pickle_chunks, pieces


class Batch(dict):
    pass


def steps(varying):
    random, made = np.random.default_rng(0), []
    for index in range(3200):
        step = Batch(obs=random.random(4), dones=np.array([index % 7 == 0]), note=b"%b")
        step.count = np.int64(index % 5) if varying == "count" else 1 + index % 2
        step.info = index / 3 if varying == "float" else None
        if varying == "link" and index % 10:
            step.info = made[-1]["obs"]
        made.append(step)
    return made


def outline(step):
    columns = {key: np.asarray(value).tolist() for key, value in step.items()}
    return [*columns.items()], step.count, np.asarray(step.info).tolist()


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("varying", ["payloads", "count", "float", "link", "alias"])
def test_each_item_gets_its_own_edit(protocol, varying):
    original, zeros, edited = steps(varying), zeros_maker("<i8"), []

    def edit(step):
        edited.append(step)
        dones = step.entries["terminateds"] = step.entries.pop("dones")
        step.entries["again"] = step.entries["obs"] if varying == "alias" else None
        step.entries["t"] = zeros((scalar(attributes(step)["count"]), *as_array(dones).shape))

    graph = read_pickle(pickle.dumps({"steps": original, "after": ["obs"]}, protocol), {"steps"})
    edit_items(graph.value["steps"], edit)
    written = b"".join(pieces(pickle_chunks(graph, {"steps"})))
    for step in original:
        step["terminateds"] = step.pop("dones")
        step["again"] = step["obs"] if varying == "alias" else None
        step["t"] = np.zeros((step.count, 1), "<i8")
    loaded = pickle.loads(written)
    assert [*map(outline, loaded["steps"])] == [*map(outline, original)]
    assert loaded["after"] == ["obs"]
    assert len({id(step["t"]) for step in loaded["steps"]}) == 3200
    assert {step["again"] is step["obs"] for step in loaded["steps"]} == {varying == "alias"}
    assert (len(edited) < 1050) == (varying == "payloads")
    assert [*map(type, read_pickle(written, {"steps"}).value["steps"][1000:])] == [Fold] * 3
