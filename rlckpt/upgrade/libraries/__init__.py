"""The libraries that move with Ray: numpy, gym and gymnasium, packaging, and torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial

from packaging.version import Version

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint as Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.index import File
from rlckpt.findings import Finding
from rlckpt.formats.documents import PickleFile
from rlckpt.formats.graph import Call, Global, calls, edit_items
from rlckpt.formats.graph import Fold as Fold
from rlckpt.rules import Platform, Step, Transform, blocker, change, loss, note, tidy
from rlckpt.rules import Rule as Rule
from rlckpt.upgrade.libraries import arrays, generators, lstm, optimizers, spaces, versions
from rlckpt.upgrade.libraries.torch_load import TORCH_LOAD

_NUMPY_CALLS = (
    ("permuted arrays", ["_frombuffer"], arrays.transpose_explicitly),
    ("aligned records", ["dtype"], arrays.sign_flags),
    ("random generators", generators.MAKERS, generators.simplify),
)


def _gym(agent: Agent, step: Step) -> Iterator[Finding]:
    if not (_version(step.target, "gymnasium") and agent.imports(spaces.is_from_gym)):
        return
    for file in agent.raw.indexed:
        _edit_calls(file, file.calls(bool), generators.leave_gym)
    yield change("gym's random generators become numpy's")
    for file in agent.raw.indexed:
        _rename_in(file, spaces.in_gymnasium)
    yield change("gym's classes become gymnasium's")
    if left := agent.imports(spaces.is_from_gym):
        yield note(
            "loading it still imports gym",
            *(file for files in left.values() for file in files),
            why="it names a part of gym that gymnasium does not have under the same name",
            hint="keep gym installed, or use --replace",
        )


def _environment(agent: Agent, step: Step) -> Iterator[Finding]:
    if not (gymnasium := _version(step.target, "gymnasium")):
        return
    for config in agent.holding("env"):
        old = config["env"]
        if isinstance(old, str) and (new := spaces.current_environment(old, gymnasium)) != old:
            config["env"] = new
            yield change(f"env {old} becomes {new}", name="env")


def _dict_order(agent: Agent, step: Step) -> Iterator[Finding]:
    """Ray's `DictFlatteningPreprocessor` goes by the order of keys. All else in Ray sorts them."""
    before, after = (_version(each, "gymnasium") for each in (step.source, step.target))
    if not spaces.sorts_ordered_dicts(after) or spaces.sorts_ordered_dicts(before):
        return
    for policy in () if agent.setting("_disable_preprocessor_api") else agent.worker_policies:
        if (space := policy.observation_space) and spaces.is_unsorted(space):
            hint = "migrate to a Ray that uses gymnasium 1.1 or later, such as --to latest"
            if agent.kind == "algorithm":  # It takes the space from the environment.
                hint += "; or build the space from a list of pairs, which keeps its order"
            yield loss(
                "gymnasium 1.0 sorts a Dict space that is made from an OrderedDict",
                policy.file,
                hint=hint,
            )


def _multi_binary(agent: Agent, step: Step) -> None:
    """Ray once serialized a `MultiBinary` with a dtype, which its constructor does not take."""
    for file in agent.raw.indexed:
        for space in file.dicts("space", lambda each: each["space"] == "multi-binary"):
            Entries(space, file, "spaces").pop("dtype", None)


def _optimizers(agent: Agent, step: Step) -> Iterator[Finding]:
    found = agent.optimizers
    for optimizer in found:
        optimizers.make_settings_plain(optimizer)
    yield change("the optimizer's settings become plain numbers again")
    for optimizer in found if step.moves else ():
        optimizers.count_steps_in_floats(optimizer)
    yield change("the optimizer counts its steps in a float")


def _lstm_input(agent: Agent, step: Step) -> Iterator[Finding]:
    torch, gymnasium = (_version(step.target, name) for name in ("torch", "gymnasium"))
    if (torch and torch.release < (2, 11)) or agent.framework != "torch":
        return
    kinds = ["MultiDiscrete"]
    if gymnasium and gymnasium >= Version("0.27"):
        kinds.append("Discrete")
    main = agent.config if agent.kind == "algorithm" else None
    for policy in agent.policies:
        own = policy.config or main
        fed_back = own and own.get("model.use_lstm") and own.get("model.lstm_use_prev_action")
        if not (fed_back and (space := policy.action_space) and spaces.holds(space, kinds)):
            continue
        if not (main and agent.can_store_objects and lstm.can_pin(main, policy.id, space)):
            yield loss(
                "from torch 2.11 on, Ray cannot build an LSTM that is fed these discrete actions",
                policy.file,
                hint="use torch<2.11 with this Ray, or add --stack new",
            )
            continue
        lstm.pin(main, policy.id, space)
        yield change(f"policies names {policy.id}'s action space with a plain int")
        yield note("Policy.from_checkpoint needs torch<2.11", policy.file)


def _packaging(agent: Agent, step: Step) -> None:
    for file in agent.raw.indexed if step.moves else ():
        _edit_calls(file, file.calls_of("Version"), versions.construct)


def _numpy(agent: Agent, step: Step) -> Iterator[Finding]:
    numpy = _version(step.target, "numpy")
    # numpy 2 loads all that numpy 1 wrote, so that alone is no reason to migrate.
    if not numpy or (numpy.major > step.source.numpy_major and not step.moves):
        return
    if numpy.major == 1 and agent.raw.mentions(arrays.STRING_DTYPE):
        for files in agent.imports(lambda name: name.name == arrays.STRING_DTYPE).values():
            yield blocker(
                "it holds a StringDType array, which numpy 1 does not have",
                *files,
                hint="give --python an interpreter that has numpy 2",
            )
    # The arrays in a msgpack file have nodes too, but none of numpy's names is written for them.
    pickles = [file for file in agent.raw.indexed if isinstance(file.document, PickleFile)]
    manner = f"as numpy {step.target.libraries['numpy']} does"
    for what, names, edit in _NUMPY_CALLS:
        for name in filter(agent.raw.mentions, names):
            for file in pickles:
                _edit_calls(file, file.calls_of(name), partial(edit, numpy=numpy))
        yield tidy(f"store {what} {manner}")
    for file in pickles:
        _rename_in(file, partial(arrays.renamed, major=min(numpy.major, 2)))
    yield tidy(f"name arrays {manner}")


def _edit_calls(file: File, found: list[Call], edit: Callable[[Call], bool]) -> None:
    edited = []
    for call in found:
        before = Call(call.func, call.args, state=call.state)
        if edit(call):
            file.record("objects", call.path, before, call)
            edited.append(call)
    # A replay buffer's skipped steps hold arrays like those of its first.
    if any(call.path.startswith("numpy.") and ".random." not in call.path for call in edited):
        edit_items(file.folds, lambda step: [*map(edit, calls(step))])


def _rename_in(file: File, renamed: Callable[[Global], Global | None]) -> None:
    for node in file.globals(renamed):
        file.rename(node, node, renamed(node) or node)


@cache
def _parsed(text: str) -> Version:
    return Version(text if "." in text else f"{text}.999")


def _version(platform: Platform, library: str) -> Version | None:
    """Where only the major version is known, its last release."""
    text = platform.libraries.get(library)
    return _parsed(text) if text else None


NUMPY = Transform(
    "numpy",
    _numpy,
    does="store arrays as the target's numpy does",
    why="numpy's pickles differ between its releases",
)
LSTM_INPUT = Transform(
    "lstm-input",
    _lstm_input,
    does="name an LSTM's action space with a plain int",
    why="Ray gives the LSTM its size as a numpy integer",
).only(stack="old")
STEPS = (
    Transform(
        "gym",
        _gym,
        does="gym's classes become gymnasium's",
        why="Ray 2.3 and later take gymnasium's spaces",
    ).naming("gym."),
    Transform(
        "environment-id",
        _environment,
        does="give a retired environment's successor",
        why="gymnasium no longer makes the older one",
    ),
    Transform(
        "dict-order",
        _dict_order,
        does="point out an unsorted Dict space",
        why="this agent's is not in alphabetical order, and its keys decide the order of inputs",
    ).only(stack=("old", "hybrid")),
    Transform(
        "multi-binary",
        _multi_binary,
        does="drop the dtype of a MultiBinary space",
        why="Ray cannot read the dtype that it wrote",
    ),
    Transform(
        "optimizer-state",
        _optimizers,
        does="store the optimizer as torch takes it",
        why="torch would fail at the first step",
    ),
    LSTM_INPUT,
    Transform(
        "packaging",
        _packaging,
        does="store the format's version so that any packaging loads it",
        harmless=True,
        why="its pickled state differs between releases",
    ).naming("packaging."),
    TORCH_LOAD,
    # Last, as the steps before it may add arrays.
    NUMPY,
)
