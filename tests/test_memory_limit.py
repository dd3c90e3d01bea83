"""Within the budget, reading and writing fit in it; past it, a file is refused."""

import os
import pickle
import struct
import tracemalloc

import msgpack
import pytest

from rlckpt.formats import budget
from rlckpt.formats.blob import Blob, LimitError
from rlckpt.formats.documents import read_document
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps

LIMIT = 1_000_000
ITEMS = {
    "pkl": [
        *(b"N", b"}", b"]", b"\x8f", b"(\x91", b"}h\0K\1s", b"N)R", b"N)\x81", b"N\x85", b"NQ"),
        *(b"G12345678", b"\x8c\2ab\x94", b"h\0h\0\x93", b"cab\ncd\n", b"N\x94", b"]0"),
        *(b"\x96\1\0\0\0\0\0\0\0x", b"C\4\x80\4N.", b"B\0\4\0\0" + bytes(1024)),
        *(b"X\0\4\0\0" + bytes(1024), b"\x8b\0\4\0\0" + b"1" * 1024),
    ],
    "msgpack": [
        *(b"\xc0", b"\x80", b"\x91\x90", b"\xa2ab", b"\xd4\1\1", b"\xda\4\0" + bytes(1024)),
        msgpack.packb({b"nd": False, b"type": "<f4", b"data": b"0000"}),
    ],
    "json": [b"{}", b"[[]]", b'{"a":1}', b"1.5", b'"ab"', b'"%01000d"' % 0],
}


def file_of(ending, item, count):
    if ending == "json":
        return Blob.of(b"[%b]" % b",".join([item] * count))
    if ending == "msgpack":
        return Blob.of(struct.pack(">BI", 0xDD, count) + item * count)
    return Blob.of(b"\x80\x05\x8c\1a\x940](%be." % (item * count))


@pytest.mark.parametrize(
    ("ending", "item"),
    [(ending, item) for ending in ITEMS for item in ITEMS[ending]],
    ids=lambda each: each[:8],
)
@pytest.mark.parametrize("share", [0.45, 0.9])  # up to half, a file is read twice
def test_every_kind_of_value_is_paid_for(ending, item, share, monkeypatch):
    name, hundred = f"x.{ending}", budget.Budget()
    read_document(name, file_of(ending, item, 100), budget=hundred)
    count = 100 * LIMIT // hundred.spent
    within, past = file_of(ending, item, int(count * share)), file_of(ending, item, count * 2)
    monkeypatch.setattr(budget, "MAX_MEMORY", LIMIT)
    tracemalloc.start()
    document = read_document(name, within)
    document.value.append(1)
    with open(os.devnull, "wb") as file:
        document.write(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * LIMIT
    with pytest.raises(LimitError, match="memory"):
        read_document(name, past)


def test_files_that_share_a_budget_add_up():
    nearly_spent, source = budget.Budget(budget.MAX_MEMORY - 7000), file_of("pkl", b"}", 10)
    read_document("first.pkl", source, budget=nearly_spent)
    with pytest.raises(LimitError, match="more than 2 GB"):
        read_document("second.pkl", source, budget=nearly_spent)


def test_skipped_items_and_payloads_cost_next_to_nothing():
    def cost(steps, size):
        data = pickle.dumps({"steps": [{"n": n} for n in range(steps)], "weights": bytes(size)})
        read_pickle(data, {"steps"}, spent := budget.Budget())
        return spent.spent

    assert cost(20_000, 10_000_000) < 1.1 * cost(2000, 2000)


def test_a_value_that_is_too_deep_is_not_written():
    deep = read_pickle(b"\x80\x04N" + b"\x85" * 100_001 + b".")
    with pytest.raises(LimitError, match="100,000 deep"):
        dumps(deep)
