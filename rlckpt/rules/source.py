"""Changes that only source code meets. A release module lists them as `SOURCE`.

A `call` is a dotted name, or `Class.method` with the name that the class has in the latest
release; `Class` alone is its constructor. Named tuples cost a plan next to nothing to import.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class MoveName(NamedTuple):
    """A module or a name has a new path. Given without one, it is renamed wherever it is."""

    path: str
    to: str
    why: str = "moved"
    tune_only: bool = False
    """Code that uses Ray Train keeps the old name."""


class DefaultsAsDict(NamedTuple):
    """Names like these were an algorithm's default config, as a dict."""

    pattern: str
    why: str


class RenameMember(NamedTuple):
    """`Class.a.b` folds two attributes into one, and `Class.a()` a call into an attribute."""

    member: str
    to: str
    why: str = "renamed"


class RenameArgument(NamedTuple):
    """In calls, and in the parameters of overrides."""

    call: str
    name: str
    to: str
    why: str = "renamed"
    lingers: bool = False
    """Ray still passes the old name too."""


class DropArgument(NamedTuple):
    call: str
    name: str
    why: str


class ServeArgument(NamedTuple):
    """The call loses this keyword. `helper` is given what it returns, and the keyword's value."""

    call: str
    name: str
    helper: str
    why: str


class SupplyClass(NamedTuple):
    """A class is gone from `package`, and a script that uses it is given the one in `source`."""

    package: str
    name: str
    source: str
    as_base: bool = False
    """It also has all that a subclass counts on."""
    why: str = "removed"


class WrapPath(NamedTuple):
    """A local path goes through `template`, in which `{self}` is the object and `{}` the path."""

    call: str
    names: tuple[str, ...]
    """The parameter's, as it has been called."""
    template: str
    why: str
    unless: str = ""
    """A pattern for an argument that has been seen to. By default, one that is absolute."""


class TrimPath(NamedTuple):
    """A literal path loses the end that `pattern` matches."""

    pattern: str
    why: str


class ExtendCall(NamedTuple):
    """What it used to return is now this attribute of its result."""

    call: str
    attribute: str
    why: str


class GatherKeywords(NamedTuple):
    """Its keyword arguments become one dict."""

    call: str
    why: str


class ReplaceArgument(NamedTuple):
    """A literal argument has another value, unless the call has any argument of `unless`."""

    call: str
    name: str
    old: Any
    new: Any
    why: str
    unless: tuple[str, ...] = ()


class SpreadParameter(NamedTuple):
    """A constructor's one object of settings becomes keywords, which it keeps as attributes."""

    cls: str
    name: str
    why: str


class NoResult(NamedTuple):
    """On the new stack, a subclass of `cls` may no longer return anything from `method`."""

    cls: str
    method: str
    why: str
    hint: str


class AddBase(NamedTuple):
    """A subclass of `cls` that defines `method` must derive from `base` too."""

    cls: str
    method: str
    base: str
    why: str


class AddMethod(NamedTuple):
    """A subclass of `cls` that defines the method `beside` gains that in `source`."""

    cls: str
    beside: str
    source: str
    why: str


class MoveResult(NamedTuple):
    """A key of `train()`'s result, as Tune names it: `a/b`. `*` stands for one level."""

    path: str
    to: str | None
    """None where nothing has taken its place."""
    why: str = "results have other names"
    stacks: tuple[str, ...] = ()


class MoveSetting(NamedTuple):
    """A RenameKey for which a checkpoint needs a longer transform, or none."""

    key: str
    to: str
    why: str = "renamed"
    algorithms: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ()
    wins: bool = False
    """Both were settings already, and this one won where a script set both."""


class PinSetting(NamedTuple):
    """A script must now spell out what a checkpoint has stored anyway."""

    key: str
    why: str
    algorithms: tuple[str, ...]
    stacks: tuple[str, ...] = ()


class UnsetSetting(NamedTuple):
    """It had no effect, and would now win over the setting `over` unless it is None."""

    key: str
    over: str
    why: str
    algorithms: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ()


class PinOptions(NamedTuple):
    """The user's RLModules no longer find the defaults of `model` in the dict at `key`."""

    key: str
    why: str


class WrapSetting(NamedTuple):
    """Its value goes through `helper`, the source of a function that is put in the script."""

    key: str
    helper: str
    why: str
    algorithms: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ()


class ServeSetting(NamedTuple):
    """Ray ignores the function in `key`, which what `helper` makes for the setting `by` calls.

    That is for a script which had `off` turned off, and whose function does without `lacks`.
    """

    key: str
    by: str
    helper: str
    off: str
    lacks: str
    why: str


class LengthenTuples(NamedTuple):
    """The pairs of policy and batch in these parameters of an override have a first element."""

    parameters: tuple[str, ...]
    why: str


class Caution(NamedTuple):
    """Code that calls or derives from a name like `pattern` may fail; only a run can tell."""

    pattern: str
    why: str
    hint: str
    stacks: tuple[str, ...] = ()


class CallSetting(NamedTuple):
    """Ray calls the function in a setting with these parameters, as `Signature` writes them."""

    key: str
    signature: str
    why: str


class Review(NamedTuple):
    """Code that uses this setting, member or call takes a person's judgement."""

    subject: str
    why: str
    hint: str
    stacks: tuple[str, ...] = ()
    matching: str = ""
    """A pattern that the statement must hold."""


class OldEnvironments(NamedTuple):
    """Environments written for gym's `reset` and `step` no longer run."""

    why: str
    hint: str
    gone: tuple[tuple[str, str], ...]
    """Patterns for the names of gym's that gymnasium lacks, each with a hint."""


class HideProperty(NamedTuple):
    """`cls` has gained a read-only property, whose name a subclass may use for an attribute."""

    cls: str
    name: str
    why: str = "its base now has a property of that name, which cannot be set"


class FlipFlag(NamedTuple):
    """The parser of Ray's examples chose the new API stack by one flag, and now the old by `to`."""

    flag: str
    to: str
    why: str


class AddFlags(NamedTuple):
    """The parser of Ray's examples declares these itself."""

    flags: tuple[str, ...]
    why: str = "the examples' parser now declares it too"


class Removed(NamedTuple):
    """These members or arguments (`Class.method(name)`) are gone, with nothing to put for them.

    `port` reports each use, with the hint. `*` is a wildcard.
    """

    patterns: tuple[str, ...]
    hint: str
