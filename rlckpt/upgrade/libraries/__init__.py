"""The libraries that move with Ray: numpy, gym and gymnasium, packaging, and torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from packaging.version import Version

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.documents import PickleFile
from rlckpt.formats.graph import Call, Fold, Global, calls, edit_items
from rlckpt.rules import (
    EditData,
    Platform,
    Rule,
    Step,
    Transform,
    blocker,
    change,
    holders,
    loss,
    note,
    tidy,
)
from rlckpt.upgrade.libraries import arrays, generators, lstm, optimizers, spaces, versions

_Uses = Iterable[tuple[str, Any]]


def steps() -> list[Rule]:
    return [
        Transform("gym", _gym, why="Ray 2.3 and later take gymnasium's spaces"),
        Transform("environment-id", _environment, why="gymnasium no longer makes the older one"),
        Transform("dict-order", _dict_order, why="the order of its keys is that of the inputs"),
        Transform("multi-binary", _multi_binary, why="Ray cannot read the dtype that it wrote"),
        Transform("optimizer-state", _optimizers, why="torch would fail at the first step"),
        Transform("lstm-input", _lstm_input, why="Ray gives the LSTM its size as a numpy integer"),
        EditData("packaging", _packaging, why="its pickled state differs between releases"),
        # Last, as the steps before it may add arrays.
        Transform("numpy", _numpy, why="numpy's pickles differ between its releases"),
    ]


def _gym(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if not (checkpoint.naming("gym.") and _version(step.target, "gymnasium")):
        return
    if not _where(checkpoint.each(Global), spaces.is_from_gym):
        return
    if files := _where(checkpoint.each(Call), generators.leave_gym):
        checkpoint.refresh()
        yield change("gym's random generators become numpy's", *files)
    if files := _where(checkpoint.each(Global), spaces.move_to_gymnasium):
        yield change("gym's classes become gymnasium's", *files)
    if files := _where(checkpoint.each(Global), spaces.is_from_gym):
        yield note(
            "loading it still imports gym",
            *files,
            why="it names a part of gym that gymnasium does not have under the same name",
            hint="keep gym installed, or use --replace",
        )


def _environment(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if not (gymnasium := _version(step.target, "gymnasium")):
        return
    for config in holders(checkpoint, "env"):
        old = config["env"]
        if isinstance(old, str) and (new := spaces.current_environment(old, gymnasium)) != old:
            config["env"] = new
            yield change(f"env {old} becomes {new}", config.file, name="env", old=old, new=new)


def _dict_order(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    before, after = (_version(each, "gymnasium") for each in (step.source, step.target))
    if not after or not after.major or (before and before.release[:2] == after.release[:2]):
        return
    either_form = [*checkpoint.each(dict), *_calls(checkpoint, "Dict")]
    if not (files := _where(either_form, spaces.unsorted_keys)):
        return
    # An Algorithm takes its spaces from the environment; a lone Policy rebuilds the stored ones.
    if checkpoint.kind == "policy" and after < Version("1.1"):
        yield loss(
            "gymnasium 1.0 will sort the keys of its Dict space",
            *files,
            hint="migrate to a Ray that uses gymnasium 1.1 or later, such as --to latest",
        )
    else:
        yield note(
            "its Dict space is not in alphabetical order, so the environment must keep that order",
            *files,
            hint="build the space from a list of pairs, and return observations as an OrderedDict",
        )


def _multi_binary(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if files := _where(checkpoint.each(dict), spaces.drop_binary_dtype):
        yield change("drop the dtype of a MultiBinary space", *files)


def _optimizers(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if not step.moves:
        return
    states = [use for use in checkpoint.each(dict) if "param_groups" in use[1]]
    if files := _where(states, optimizers.plain_settings):
        yield change("the optimizer's settings become plain numbers again", *files)
    if files := _where(states, optimizers.float_steps):
        yield change("the optimizer counts its steps in a float", *files)


def _lstm_input(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    torch, gymnasium = (_version(step.target, name) for name in ("torch", "gymnasium"))
    if (torch and torch.release < (2, 11)) or agent.framework(checkpoint) != "torch":
        return
    kinds = ["MultiDiscrete", *["Discrete"] * bool(gymnasium and gymnasium >= Version("0.27"))]
    main = checkpoint.config if checkpoint.kind == "algorithm" else None
    for policy in agent.policies(checkpoint) if agent.stack(checkpoint) == "old" else ():
        own = checkpoint.config_in(policy.file) or main
        fed_back = own and own.get("model.use_lstm") and own.get("model.lstm_use_prev_action")
        if not (fed_back and (space := policy.action_space) and spaces.holds(space, kinds)):
            continue
        if not (main and lstm.can_pin(main, policy.id, space)):
            yield loss(
                "from torch 2.11 on, Ray cannot build an LSTM that is fed these discrete actions",
                policy.file,
                hint="use torch<2.11 with this Ray, or add --stack new",
            )
            continue
        if lstm.pin(main, policy.id, space):
            yield change(f"policies names {policy.id}'s action space with a plain int", main.file)
        yield note("Policy.from_checkpoint needs torch<2.11", policy.file)


def _packaging(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    if step.moves and (files := _where(_calls(checkpoint, "Version"), versions.construct)):
        yield tidy("store the format's version so that any packaging loads it", *files)


def _numpy(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    numpy = _version(step.target, "numpy")
    # numpy 2 loads all that numpy 1 wrote, so that alone is no reason to migrate.
    if not numpy or (numpy.major > step.source.numpy_major and not step.moves):
        return
    if numpy.major == 1 and (files := _where(checkpoint.each(Global), arrays.needs_numpy_2)):
        yield blocker(
            "it holds a StringDType array, which numpy 1 does not have",
            *files,
            hint="give --python an interpreter that has numpy 2",
        )
    # The arrays in a msgpack file have nodes too, but none of numpy's names is written for them.
    pickles = {name for name, held in checkpoint.files.items() if isinstance(held, PickleFile)}
    edits: dict[str, tuple[_Uses, Callable[..., object]]] = {
        "store permuted arrays": (_calls(checkpoint, "_frombuffer"), arrays.transpose_explicitly),
        "store aligned records": (_calls(checkpoint, "dtype"), arrays.sign_flags),
        "store random generators": (_calls(checkpoint, *generators.MAKERS), generators.simplify),
        "name arrays": (checkpoint.each(Global), arrays.rename),
    }
    for what, (uses, edit) in edits.items():
        if files := _where((use for use in uses if use[0] in pickles), edit, numpy):
            if edit in (arrays.transpose_explicitly, arrays.sign_flags):
                _edit_skipped_steps(checkpoint, files, partial(edit, numpy=numpy))
            yield tidy(f"{what} as numpy {step.target.libraries['numpy']} does", *files)


def _edit_skipped_steps(
    checkpoint: Checkpoint, files: list[str], edit: Callable[[Call], object]
) -> None:
    """A replay buffer's later steps hold arrays like those of its first."""
    for file in files:
        edit_items(checkpoint.indexes[file].of(Fold), lambda step: [*map(edit, calls(step))])


def _calls(checkpoint: Checkpoint, *names: str) -> list[tuple[str, Call]]:
    """Each call of a class or function that has one of these bare names, with its file."""
    return [
        (file, call)
        for file, index in checkpoint.indexes.items()
        for name in names
        for call in index.calls.get(name, ())
    ]


def _where(uses: _Uses, visit: Callable[..., object], *arguments: Any) -> list[str]:
    """Visit every node, and name the files in which some visit answered yes."""
    return list(dict.fromkeys(file for file, node in uses if visit(node, *arguments)))


def _version(platform: Platform, library: str) -> Version | None:
    """Where only the major version is known, its last release."""
    text = platform.libraries.get(library)
    return Version(text if "." in text else f"{text}.999") if text else None
