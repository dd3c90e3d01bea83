"""The pickle reader and writer, judged by the real `pickle`."""

import collections
import io
import os
import pickle
import tracemalloc

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlckpt.formats.arrays import as_array, make_array, scalar
from rlckpt.formats.blob import Blob, FormatError, LimitError
from rlckpt.formats.documents import read_document
from rlckpt.formats.graph import Call, Fold, Global, Pickle, edit_items, substitute, walk
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps, pickle_chunks, pieces
from rlckpt.formats.values import same, show

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
protocols = st.integers(2, 5)


class Plain:
    def __init__(self, held=None):
        self.held = held


class Keywords:
    def __new__(cls, *, held):
        made = super().__new__(cls)
        made.held = held
        return made

    def __getnewargs_ex__(self):
        return (), {"held": self.held}


class Reduced(Plain):
    def __reduce__(self):
        return Reduced, (self.held,), {"note": 1}


atoms = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(), max_size=8)
    | st.binary(max_size=8)
    | st.sampled_from([b"x" * 300, b"y" * 70_000, "é" * 40_000, 1 << 3000, b"\x80\x04 no pickle"])
)
keys = atoms.filter(lambda atom: atom == atom) | st.tuples(st.integers(), st.text(max_size=2))
trees = st.recursive(
    atoms | st.sets(keys, max_size=3) | st.frozensets(keys, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.lists(inner, max_size=5).map(tuple)
        | st.dictionaries(keys, inner, max_size=4)
        | st.dictionaries(keys, inner, max_size=3).map(collections.OrderedDict)
        | st.lists(inner, max_size=3).map(collections.deque)
        | st.binary(max_size=4).map(bytearray)
        | inner.map(Plain)
        | inner.map(Reduced)
        | inner.map(lambda held: Keywords(held=held))
        | inner.map(pickle.dumps)
    ),
    max_leaves=15,
)


def outline(value, seen):
    """A value as nested tuples, in which a mutable object's second visit shows as its number."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, tuple):
        return [outline(item, seen) for item in value]
    if not isinstance(value, list | dict | collections.deque | Plain | Keywords):
        return type(value), repr(value)
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = len(seen), value
    parts = vars(value) if isinstance(value, Plain | Keywords) else value
    return type(value), outline(tuple(parts.items() if isinstance(parts, dict) else parts), seen)


def rewrite(data, fold=()):
    graph = read_pickle(data, fold)
    graph.source = None  # or an unchanged file would just be copied
    return b"".join(pieces(pickle_chunks(graph, fold)))


@seeded
@given(st.lists(trees, min_size=1, max_size=4), protocols, st.randoms())
def test_values_identity_cycles_and_order_survive(parts, protocol, random):
    links = [[] for _ in parts]
    nodes = [random.choice([tuple, list, Plain, Reduced])([*pair]) for pair in zip(parts, links)]  # noqa: B905
    for link in links:
        link += random.choices(nodes + links, k=2)
    data = pickle.dumps(nodes, protocol)
    once = rewrite(data)
    assert outline(pickle.loads(once), {}) == outline(pickle.loads(data), {})
    assert once[1] == protocol
    assert rewrite(once) == once
    assert dumps(read_pickle(data)) == data


@seeded
@given(trees, protocols, st.data())
def test_damage_is_a_format_error_or_still_a_graph(value, protocol, choices):
    data = bytearray(pickle.dumps(value, protocol))
    with pytest.raises(FormatError):
        read_pickle(bytes(data[: choices.draw(st.integers(0, len(data) - 1))]))
    data[choices.draw(st.integers(2, min(len(data) - 1, 200)))] = choices.draw(st.integers(0, 255))
    try:
        graph = read_pickle(bytes(data))
    except FormatError:
        return
    assert len(show(graph.value)) <= 200


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_functions_and_classes_stored_by_value_keep_their_bodies(protocol):
    offset, shared = 5, (1,)

    class Local:
        factor = 3

        def scale(self, number=2):
            return number * self.factor + offset

    def countdown(number):
        return countdown(number - 1) if number else offset

    data = cloudpickle.dumps([shared, countdown, shared, Local().scale], protocol)
    # A class that this process made would be looked up by its id, and not rebuilt.
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
    _, function, _, method = pickle.loads(rewrite(data))
    assert type(method.__self__) is not Local
    assert (function(3), method()) == (5, 11)


def test_reading_runs_nothing_and_keeps_a_discarded_call(tmp_path):
    made = tmp_path / "made"
    data = b"\x80\x04cos\nmkdir\n" + pickle.dumps((str(made),), 2)[2:-1] + b"R0K\x07."
    rewritten = rewrite(data)
    assert not made.exists()
    assert "os.mkdir" in {node.path for node in walk(read_pickle(data)) if type(node) is Global}
    assert pickle.loads(rewritten) == 7
    assert made.is_dir()


def test_an_edit_reaches_into_a_nested_pickle():
    graph = read_pickle(pickle.dumps({"worker": pickle.dumps({"steps": 1}), "other": 2}))
    graph.value["worker"].value["steps"] = 9
    assert pickle.loads(pickle.loads(dumps(graph))["worker"]) == {"steps": 9}


def test_substitute_reaches_tuples_keys_and_arguments():
    graph = read_pickle(pickle.dumps({(int, 1): [(int,), collections.defaultdict(int)]}))
    substitute(
        graph, lambda node: Global("builtins", "str") if node.path == "builtins.int" else node
    )
    ((key, (held, counts)),) = pickle.loads(dumps(graph)).items()
    assert (key, held, counts.default_factory) == ((str, 1), (str,), str)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("size", [3, 3000])
def test_arrays_stay_writable_and_can_be_read_without_numpy(protocol, size):
    array = np.arange(2 * size, dtype="f4").reshape(2, size)
    data = pickle.dumps([array, np.float64(0.5), np.str_("pé")], protocol)
    loaded = pickle.loads(rewrite(data))[0]
    assert loaded.flags.writeable
    assert (loaded == array).all()
    stored, number, text = read_pickle(data).value
    assert (as_array(stored).shape, as_array(stored).flat()) == ((2, size), [*range(2 * size)])
    assert (scalar(number), scalar(text)) == (0.5, "pé")


def test_an_array_with_a_damaged_type_is_shown_as_an_object():
    data = pickle.dumps(np.float32(1), 4).replace(b"\x8c\x01<", b"\x8c\x01`")
    assert show(read_pickle(data).value).startswith("scalar(")


def test_a_made_array_loads_in_numpy():
    array = pickle.loads(dumps(make_array([1, 2, 3, 4], "<f8", (2, 2))))
    assert (array.dtype, array.tolist()) == (np.float64, [[1, 2], [3, 4]])


def test_a_large_payload_is_streamed(tmp_path):
    path = tmp_path / "state.pkl"
    path.write_bytes(pickle.dumps({"weights": np.ones(8_000_000), "lr": 1}, 5))
    tracemalloc.start()
    document = read_document(path.name, Blob.of(path))
    document.value["lr"] = 2
    with (tmp_path / "out").open("wb") as file:
        document.write(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    loaded = pickle.loads((tmp_path / "out").read_bytes())
    assert (loaded["lr"], loaded["weights"].sum()) == (2, 8_000_000)
    assert peak < 8 << 20


@pytest.mark.parametrize("refer_back", [False, True])
@pytest.mark.parametrize("edited", [False, True])
def test_a_long_list_is_folded_and_survives_edits(refer_back, edited):
    steps = [{"obs": np.full(300 * (index % 5), index), "tag": Plain()} for index in range(4500)]
    steps[3700]["tag"] = steps[2500]["tag"] = steps[1200]["tag"]
    steps[4400]["tag"] = Keywords(held=1)  # a class that the list has not named before
    stored = {"drop": [["a"], "obs"], "buffer": steps, "last": steps[1500] if refer_back else None}
    graph = read_pickle(pickle.dumps(stored, 5), fold={"buffer"})
    assert [type(item) for item in graph.value["buffer"]].count(Fold) == 3
    if edited:
        edit_items(graph.value["buffer"], lambda step: step.update(new=[len(step)]))
    del graph.value["drop"]
    loaded = pickle.loads(b"".join(pieces(pickle_chunks(graph, {"buffer"}))))
    buffer = loaded["buffer"]
    assert [step["obs"].sum() for step in buffer] == [step["obs"].sum() for step in steps]
    assert buffer[3700]["tag"] is buffer[2500]["tag"] is buffer[1200]["tag"] is not buffer[0]["tag"]
    assert loaded["last"] is (buffer[1500] if refer_back else None)
    assert [step.get("new") for step in buffer] == [[2] if edited else None] * 4500
    assert len({id(step["obs"]) for step in buffer}) == 4500


@pytest.mark.parametrize("edited", ["first", "second"])
def test_an_edited_list_and_an_unedited_one_may_share_items(edited):
    first = [{"held": [index]} for index in range(3000)]
    second = [{"held": step["held"]} for step in first[:1000] + first[:999:-1]]
    graph = read_pickle(pickle.dumps({"first": first, "second": second}, 5), {"first", "second"})
    edit_items(graph.value[edited], lambda step: step.update(new=True))
    expected = {"first": first, "second": second}
    expected[edited] = [step | {"new": True} for step in expected[edited]]
    for _ in range(2):
        assert pickle.loads(b"".join(pieces(pickle_chunks(graph, {"first", "second"})))) == expected


def test_a_call_late_in_a_long_list_is_not_skipped(tmp_path):
    class Late:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    data = pickle.dumps({"named": os.mkdir, "steps": [0] * 2500 + [Late()] + [0] * 2000})
    graph = read_pickle(data, {"steps"})
    assert [type(item) for item in graph.value["steps"]].count(Fold) == 3
    assert [node.func for node in walk(graph) if type(node) is Call] == [graph.value["named"]]


def test_editing_a_long_list_takes_no_more_memory_than_a_shorter_one(tmp_path):
    def peak(count):
        path = tmp_path / "state.pkl"
        path.write_bytes(pickle.dumps({"steps": [{"n": [index]} for index in range(count)]}))
        tracemalloc.start()
        document = read_document(path.name, Blob.of(path), {"steps"})
        edit_items(document.value["steps"], lambda step: step.update(new=[]))
        with (tmp_path / "out").open("wb") as file:
            document.write(file)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert pickle.loads((tmp_path / "out").read_bytes())["steps"][-1]["new"] == []
        return most

    assert peak(30_000) < 1.5 * peak(3000)


def test_depth_and_sharing_cost_no_more_than_their_size():
    deep = b"\x80\x04" + b"]" * 50_000 + b"a" * 49_999 + b"."
    wide = []
    for _ in range(60):
        wide = [wide, wide]
    for data in (deep, pickle.dumps(wide)):
        assert same(read_pickle(rewrite(data)).value, read_pickle(data).value)
        assert show(read_pickle(data).value).endswith("…")


def test_limits():
    nested = b"."
    for _ in range(6):
        nested = pickle.dumps(nested)
    with pytest.raises(LimitError, match="nests"):
        read_pickle(nested)
    with pytest.raises(LimitError, match="key"):
        read_pickle(b"\x80\x04})" + b"\x85" * 5000 + b"Ns.")


def test_msgpack_arrays_become_the_nodes_that_a_pickle_has():
    import msgpack

    array = {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": [1], b"data": b"\0\0\x80?"}
    document = read_document("state.msgpck", Blob.of(msgpack.packb({"w": array, "lr": 1})))
    assert type(document.value["w"]) is Call
    assert pickle.loads(dumps(Pickle(document.value)))["w"].tolist() == [1.0]
    document.value["lr"] = 2
    document.write(file := io.BytesIO())
    assert msgpack.unpackb(file.getvalue()) == {"w": array, "lr": 2}
