"""Stored arrays of every layout, judged by numpy and by safetensors."""

import io
import pickle
import tracemalloc

import msgpack
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from packaging.version import Version

from rlckpt.formats.arrays import Array, as_array, payload
from rlckpt.formats.blob import Blob, FormatError
from rlckpt.formats.documents import read_document
from rlckpt.formats.graph import Call, Global, Persistent, Pickle
from rlckpt.formats.npy import decode_array, encode_array
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps
from rlckpt.formats.safetensors_file import safetensors_pieces
from rlckpt.networks.weights import to_numpy
from rlckpt.upgrade.libraries.arrays import transpose_explicitly

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)
DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">f4", ">i2"]


@st.composite
def views(draw):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6))
    array = (np.arange(int(np.prod(shape))) % 127).astype(draw(st.sampled_from(DTYPES)))
    array = array.reshape(shape).transpose(draw(st.permutations(range(len(shape)))))
    array.flags.writeable = draw(st.booleans())
    return array[:: draw(st.sampled_from([1, 1, 1, 2, -1]))] if shape else array


def equal(ours, theirs):
    return ours.dtype.str[1:] == theirs.dtype.str[1:] and np.array_equal(ours, theirs)


@seeded
@given(views())
def test_an_array_reads_as_numpy_loads_it_in_every_protocol(array):
    for protocol in (2, 3, 4, 5):
        node = read_pickle(pickle.dumps(array, protocol)).value
        assert equal(to_numpy(as_array(node)), array)
        assert equal(pickle.loads(dumps(as_array(node).node())), array)
        assert equal(to_numpy(decode_array(encode_array(as_array(node)))), array)
        transpose_explicitly(node, Version("1.26"))
        assert equal(to_numpy(as_array(node)), array)


@seeded
@given(st.dictionaries(st.text('aé"\n.', max_size=3), views(), max_size=4), st.integers(2, 5))
def test_a_safetensors_file_is_the_one_that_the_library_writes(weights, protocol):
    stored = read_pickle(pickle.dumps(weights, protocol)).value
    ours = safetensors_pieces({name: as_array(stored[name]) for name in stored}, {"policy": "é"})
    plain = {name: np.asarray(array, order="C") for name, array in weights.items()}
    assert b"".join(ours) == safetensors.numpy.save(plain, {"policy": "é"})


def test_an_array_with_too_few_bytes_is_not_written():
    with pytest.raises(FormatError, match="damaged"):
        list(safetensors_pieces({"w": Array("<f4", (2,), b"1234")}, {}))


@pytest.mark.parametrize("text", ["ab\u01c0d", Blob.of(b"ab\xffd"), 1234])
def test_damaged_bytes_of_protocol_2_are_refused(text):
    with pytest.raises(FormatError, match="not stored as plain bytes"):
        payload(Call(Global("_codecs", "encode"), (text, "latin1")))


def tensor(offset, shape, strides):
    """A view into the numbers 0 to 5, as `pickle` stores a tensor."""
    rest = Blob.of(bytes(8)) + Blob.of(np.arange(6, dtype="<f4").tobytes())
    for part in (["0"], Persistent(("storage", Global("torch", "FloatStorage"))), {}, 1001, 0):
        rest = Pickle(part, rest=rest)
    storage = Call(Global("torch.storage", "_load_from_bytes"), (rest,))
    rebuild = Global("torch._utils", "_rebuild_tensor_v2")
    return as_array(Call(rebuild, (storage, offset, shape, strides)))


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ((2, (2, 2), (2, 1)), [[2, 3], [4, 5]]),
        ((0, (3, 2), (1, 3)), [[0, 3], [1, 4], [2, 5]]),
        ((1, (3,), (2,)), [1, 3, 5]),
        ((4, (2, 2), (0, 1)), [[4, 5], [4, 5]]),
        ((6, (0, 2), (1, 3)), []),
    ],
)
def test_a_tensor_follows_its_strides(view, expected):
    assert to_numpy(tensor(*view)).tolist() == expected


@pytest.mark.parametrize("view", [(2, (3,), (2,)), (6, (2,), (0,)), (0, (1 << 40,), (0,))])
def test_a_tensor_cannot_reach_past_its_storage(view):
    with pytest.raises(FormatError, match="larger than its storage"):
        payload(tensor(*view).data)


def test_large_arrays_go_from_msgpack_to_msgpack_and_safetensors_in_pieces(tmp_path):
    def stored(count):
        data = np.arange(count, dtype="<f4").tobytes()
        return {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": [count], b"data": data}

    state = {"big": stored(5_000_000), "middle": stored(300), "other": msgpack.ExtType(0, b"x")}
    (path := tmp_path / "state.msgpack").write_bytes(msgpack.packb(state | {"lr": 1}))
    tracemalloc.start()
    document = read_document(path.name, Blob.of(path))
    document.value["lr"] = 2
    with (tmp_path / "edited").open("wb") as edited, (tmp_path / "weights").open("wb") as weights:
        document.write(edited)
        weights.writelines(safetensors_pieces({"big": as_array(document.value["big"])}, {}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    assert (tmp_path / "edited").read_bytes() == msgpack.packb(state | {"lr": 2})
    assert safetensors.numpy.load_file(tmp_path / "weights")["big"][-1] == 4_999_999


def test_large_bytes_in_msgpack_that_are_no_array_are_plain_bytes():
    value = {"state": b"x" * 2000}
    assert read_document("x.msgpack", Blob.of(msgpack.packb(value))).value == value


plain_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(1 << 63), (1 << 64) - 1)
    | st.floats(allow_nan=False)
    | st.sampled_from([0, 1, 2, 4, 8, 16, 31, 32, 300, 70_000]).flatmap(
        lambda n: st.sampled_from(
            ["x" * n, b"x" * n, [0] * min(n, 300), msgpack.ExtType(1, b"x" * n)]
        )
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.integers(0, 99), inner),
    max_leaves=20,
)


@seeded
@given(plain_values)
def test_every_kind_of_msgpack_value_is_written_back(value):
    data = msgpack.packb([value])
    document = read_document("x.msgpack", Blob.of(data))
    document.value.append(1)
    document.write(file := io.BytesIO())
    assert file.getvalue() == msgpack.packb([value, 1])
    for damaged in (data[:-1], data + b"\0"):
        with pytest.raises(FormatError):
            read_document("x.msgpack", Blob.of(damaged))
