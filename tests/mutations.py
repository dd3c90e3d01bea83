"""Seeded damage to bytes, and to one value somewhere in JSON or a pickle's graph."""

import json
from contextlib import suppress
from copy import deepcopy

from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Call, Pickle
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps

JUNK = [None, 0, -1, 1.5, float("nan"), float("inf"), True, "", "x", "\ud800", "a/b", "80044b012e"]
JUNK += [[], [1], [[]], ["x", None], {}, {"a": 1}, {"a": {}}]
_DEEPER = 0.85


def of_bytes(data, random):
    at, length = random.randrange(len(data)), random.choice([1, 1, 2, 8, 300])
    other = random.randrange(len(data))
    return data[:at] + random.choice(
        [
            b"",
            data[at + length :],
            random.randbytes(length) + data[at + length :],
            data[other : other + length] + data[at:],
            bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :],
            b"\xff" * length + data[at + length :],
        ]
    )


def of_file(data, random):
    """Mostly of one value, so that the file still parses."""
    if random.random() < 0.1:
        return of_bytes(data, random)
    if data.startswith(b"\x80"):
        return _of_pickle(data, random)
    return json.dumps(of_value(json.loads(data), random, 1)).encode()


def of_value(value, random, deeper=_DEEPER):
    """It goes on into text that holds JSON, or a pickle in hex, as Tune's state has."""
    if random.random() > deeper:
        return deepcopy(random.choice(JUNK))
    if isinstance(value, str):
        with suppress(ValueError, FormatError):
            if value.startswith("{"):
                return json.dumps(of_value(json.loads(value), random, 1))
            return _of_pickle(bytes.fromhex(value), random).hex()
    if isinstance(value, Call) and value.state:
        value.state = of_value(value.state, random, 0.95)
        return value
    if isinstance(value, tuple) and value:
        return tuple(of_value([*value], random, 1))
    if isinstance(value, dict | list) and value:
        keys = [*value] if isinstance(value, dict) else range(len(value))
        (key,) = random.choices(keys, [_weight(value[each]) for each in keys])
        if random.random() < 0.5 / _weight(value[key]):
            del value[key]
        else:
            value[key] = of_value(value[key], random)
        return value
    return deepcopy(random.choice(JUNK))


def _weight(value):
    """Roughly, how much there is to damage in it."""
    if isinstance(value, Call):
        return _weight(value.state)
    if isinstance(value, str):
        return 1 + min(len(value) // 200, 8)
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return 1 + min(sum(_weight(each) if type(each) is str else 2 for each in parts), 8)
    return 1


def _of_pickle(data, random):
    graph = read_pickle(data)
    return dumps(Pickle(of_value(graph.value, random, 0.97), protocol=graph.protocol))
