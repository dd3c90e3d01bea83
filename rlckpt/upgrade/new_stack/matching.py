"""Which weight of a Policy goes where in an RLModule of the user's own."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

from rlckpt.networks.description import Shape

Shapes = Mapping[str, Shape]

_CRITIC = re.compile(r"value|critic|(^|[._])(vf?|val)([._\d]|$)", re.IGNORECASE)


def match(old: Shapes, new: Shapes, given: Mapping[str, str | None]) -> dict[str, str | None]:
    """For each new name, the old one, as far as can be told. Both come in their network's order.

    The surest signs go first: `given`, the name, and then the place among weights of one shape.
    """
    found = dict(given)

    def pair(sign: Callable[[str], Hashable]) -> None:
        olds, news = defaultdict(list), defaultdict(list)
        for name in (name for name in old if name not in found.values()):
            olds[sign(name), old[name]].append(name)
        for name in (name for name in new if name not in found):
            news[sign(name), new[name]].append(name)
        for key, names in news.items():
            if len(names) == len(olds[key]):
                found.update(zip(names, olds[key], strict=True))

    for name in (name for name in new if name not in found):
        alike = [each for each in old if old[each] == new[name] and _extends(each, name)]
        if len(alike) == 1 and alike[0] not in found.values():
            found[name] = alike[0]
    pair(lambda name: (bool(_CRITIC.search(name)), _last_word(name)))
    pair(_last_word)
    pair(lambda name: None)
    return {name: found[name] for name in new if name in found}


def _extends(one: str, other: str) -> bool:
    """Whether they are the same, but for a module that holds one of them."""
    return f".{one}".endswith(f".{other}") or f".{other}".endswith(f".{one}")


def _last_word(name: str) -> str:
    return name.rpartition(".")[2]
