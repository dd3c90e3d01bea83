"""Fuzz a reader with atheris: `python tests/fuzz_guided.py TARGET [RUNS] [SEED]`.

Any error but a reader's own refusal is a fault. This is a program of its own, since atheris is
blind to a module that was imported before it.
"""

import contextlib
import io
import pickle
import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import atheris
import cloudpickle
import msgpack
import numpy as np

with atheris.instrument_imports(include=["rlckpt.formats"]):
    from rlckpt.formats import by_value
    from rlckpt.formats.arrays import as_array, payload
    from rlckpt.formats.blob import Blob, FormatError
    from rlckpt.formats.bytecode.code import UntranslatableError, known_pythons
    from rlckpt.formats.bytecode.decompiler import decompile
    from rlckpt.formats.bytecode.statements import source
    from rlckpt.formats.documents import read_document
    from rlckpt.formats.graph import walk
    from rlckpt.formats.pickle_reader import read_pickle
    from rlckpt.formats.pickle_writer import dumps
    from rlckpt.formats.values import same, show


def mapping_function(agent, episode=None, **kwargs):
    name = str(agent).split("_")[0]
    if name in ("a", "b") and not episode:
        return f"{name!r:>3}_{len(kwargs) % 2}"
    return {"x": [1, 2][agent == 0]}.get(name, name[1:] or None)


CODE = by_value.view(read_pickle(cloudpickle.dumps(mapping_function)).value).code
CYCLE = [{"a": (1, 2.0, b"x", {3})}, np.arange(3), np.float32(1), pickle.dumps({"k": [1]})]
CYCLE += [np.zeros((2, 1, 2, 2), "u1").transpose(2, 0, 1, 3), CYCLE]


def archive():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as made:
        made.writestr("a/data.pkl", pickle.dumps({"k": 1}, 2))
    return file.getvalue()


def document(name):
    def read(data):
        with contextlib.suppress(FormatError):
            found = read_document(name, Blob.of(data), fold=["a"])
            show(found.value)
            assert same(found.value, found.value)
            for node in walk(found.graph):
                if array := as_array(node):
                    with contextlib.suppress(FormatError):
                        payload(array.data)
            found.write(written := io.BytesIO())
            # Members of a set that print alike have no order, so it may be written anew.
            has_set = any(isinstance(node, set | frozenset) for node in walk(found.graph))
            assert has_set or written.getvalue() == data
            if name.endswith(".pkl"):
                found.pickle.source = None
                read_pickle(dumps(found.pickle))

    return read


def bytecode(data):
    pythons = known_pythons()
    with contextlib.suppress(UntranslatableError):
        source(decompile(replace(CODE, code=data[1:]), pythons[sum(data[:1]) % len(pythons)]))


ARRAY = {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": [1], b"data": b"0000"}
TARGETS = {
    "pickle": (
        document("x.pkl"),
        [cloudpickle.dumps(lambda: 1), *(pickle.dumps(CYCLE, each) for each in (2, 4, 5))],
    ),
    "torch": (document("x.pt"), [archive()]),
    "msgpack": (document("x.msgpack"), [msgpack.packb({"w": ARRAY, "k": [1, None]})]),
    "bytecode": (bytecode, [bytes([each]) + CODE.code for each in range(8)]),
}


def main(target, runs="100000", seed="1"):
    test, seeds = TARGETS[target]
    with tempfile.TemporaryDirectory() as corpus:
        for number, data in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(data)
        limits = ["-timeout=5", "-rss_limit_mb=1024", "-max_len=600", f"-seed={seed}"]
        atheris.Setup([sys.argv[0], corpus, *limits, f"-runs={runs}"], test)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
