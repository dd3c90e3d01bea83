"""What a script may use of one release: its modules, names, members and signatures.

`data/interface.json` describes each name in one of these ways:

    module             the module itself, under the empty name
    class BASE ...     a class, with the dotted names of those bases that are Ray's
    (a b= * c! **)     a function; `=` has a default, and `!` is kept only to be refused
    (...) builder      a method that returns its object
    = DOTTED.NAME      imported from there, or another name for it
    'text              a constant that names a result
    value              any other constant, attribute or property
    gone               a member that only raises

A member that says only what its base's does is left out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from rlckpt.releases import store


@dataclass(frozen=True)
class Signature:
    """Without `self`."""

    positional: tuple[str, ...]
    names: tuple[str, ...]
    """All that are meant to be used, in order."""
    required: frozenset[str]
    retired: frozenset[str]
    takes_any_keyword: bool

    @staticmethod
    @cache
    def parse(text: str) -> Signature:
        words = text[1 : text.index(")")].split()
        star = next((index for index, word in enumerate(words) if word[0] == "*"), len(words))
        named = [word for word in words if word[0] != "*"]
        return Signature(
            tuple(word.rstrip("=!") for word in words[:star]),
            tuple(word.rstrip("=") for word in named if word[-1] != "!"),
            frozenset(word for word in named if word[-1] not in "=!"),
            frozenset(word[:-1] for word in named if word[-1] == "!"),
            "**" in words,
        )


class Interface:
    """Classes and functions go by their dotted names."""

    def __init__(self, version: Version) -> None:
        self.version = version
        self.home = cache(self._home)
        self.lineage = cache(self._lineage)
        self.builders = cache(self._builders)

    def is_module(self, path: str) -> bool:
        return bool(store.interface(path, self.version))

    def _home(self, path: str) -> str | None:
        """Where that module or name is defined, or None if it cannot be imported."""
        text = self._text(path)
        if text is None:
            return path if self.is_module(path) else None
        return text.removeprefix("= ") if text.startswith("= ") else path

    def homes(self, name: str) -> list[str]:
        """Each definition of a bare name."""
        paths = (f"{module}.{name}" for module in _modules_by_name().get(name, ()))
        return [path for path in paths if self.home(path) == path]

    def is_class(self, path: str) -> bool:
        return self.described(path).startswith("class")

    def described(self, path: str) -> str:
        return self._text(self.home(path) or "") or ""

    def constant(self, path: str) -> str | None:
        text = self.described(path)
        return text[1:] if text.startswith("'") else None

    def _lineage(self, path: str) -> tuple[str, ...]:
        """The class and its bases, each before those that it derives from."""
        if not self.is_class(path):
            return ()
        home = self.home(path) or path
        bases = [base for base in self.described(path).split()[1:] if base != home]
        found = [home, *(each for base in bases for each in self.lineage(base))]
        return tuple(dict.fromkeys(found[::-1]))[::-1]

    def members(self, path: str) -> dict[str, str]:
        """Those of that class alone."""
        module, _, name = path.rpartition(".")
        listed = store.interface(module, self.version).items()
        return {key[len(name) + 1 :]: text for key, text in listed if key.startswith(f"{name}.")}

    def has_member(self, path: str, member: str) -> bool:
        return self._versions_of(path, member)[:1] not in ([], ["gone"])

    def signature(self, path: str, method: str | None = None) -> Signature | None:
        """That of a function, of a class when it is called, or of a method."""
        if method is None and not self.is_class(path):
            text = self.described(path)
        else:
            text = next(iter(self._versions_of(path, method or "__init__")), "")
        return Signature.parse(text) if text.startswith("(") else None

    def keywords(self, path: str, method: str) -> set[str]:
        """What a method takes, with what it passes on to its base's."""
        found: set[str] = set()
        for text in self._versions_of(path, method):
            if not text.startswith("("):
                break
            signature = Signature.parse(text)
            found.update(signature.names)
            if not signature.takes_any_keyword:
                break
        return found

    def _builders(self, path: str) -> dict[str, set[str]]:
        """The builder methods of a config class, and their arguments."""
        members = (each for cls in self.lineage(path)[::-1] for each in self.members(cls).items())
        names = dict.fromkeys(name for name, text in members if text.endswith(" builder"))
        return {name: self.keywords(path, name) for name in names if self.has_member(path, name)}

    def _versions_of(self, path: str, member: str) -> list[str]:
        split = (cls.rpartition(".") for cls in self.lineage(path))
        found = (store.interface(m, self.version).get(f"{name}.{member}") for m, _, name in split)
        return [text for text in found if text]

    def _text(self, path: str) -> str | None:
        module, _, name = path.rpartition(".")
        return store.interface(module, self.version).get(name) if name else None


@cache
def interface_of(version: Version) -> Interface:
    return Interface(version)


@cache
def _modules_by_name() -> dict[str, dict[str, None]]:
    found: dict[str, dict[str, None]] = {}
    for module, by_spans in store.read("interface").items():
        for described in by_spans.values():
            for name in described:
                if "." not in name:
                    found.setdefault(name, {})[module] = None
    return found
