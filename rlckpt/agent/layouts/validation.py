"""Whether every part that the layout and the config call for is there, and of the right kind.

Ray passes over much that is missing in silence.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rlckpt.agent.agent import Agent
from rlckpt.agent.entries import Entries
from rlckpt.agent.layouts.algorithm import SAMPLED
from rlckpt.agent.layouts.components import ARGUMENTS, MODULES, RUNNER, Component
from rlckpt.agent.layouts.labels import LABEL
from rlckpt.agent.layouts.layout import CONSTRUCTOR, SINGLE_FILE
from rlckpt.agent.layouts.optimizers import FOLDER, LEARNER_STATE
from rlckpt.agent.layouts.policies import MODULE_METADATA
from rlckpt.agent.layouts.runners import has_local_runner
from rlckpt.agent.pipeline import PIPELINES, Pipeline
from rlckpt.agent.policy import arrays_in
from rlckpt.agent.settings import DEFAULT_POLICY, Settings
from rlckpt.errors import RlckptError
from rlckpt.formats.arrays import scalar
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import mapping
from rlckpt.formats.values import name_of
from rlckpt.store.record import history_of

_IN_COMPONENT = ("metrics_logger", "training_iteration")
_CLASS_ENDINGS = {
    "env_runner": "EnvRunner",
    "learner_group": "LearnerGroup",
    "learner_group/learner": "Learner",
}
_RAYS_PARTS = ("ray.rllib.algorithms.", "ray.rllib.core.", "ray.rllib.env.")
_STATEFUL = ("MeanStdFilter", "FilterByModule")
"""The connectors known to have state. Ray saves no folder for one that has none."""


def require_whole(agent: Agent, *, as_stored: bool = True) -> None:
    """What only a migration record can tell is asked of a checkpoint `as_stored`."""
    if wrong := next(_wrong_files(agent), None):
        raise RlckptError(
            f"{agent.root}/{wrong[0]} does not hold {wrong[1]}",
            hint="copy the whole folder again, from where it was saved",
        )
    if missing := missing_files(agent, as_stored=as_stored):
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise RlckptError(
            f"{agent.root} lacks {missing[0]}{others}",
            hint="copy the whole folder again; .gitignore often leaves out *.pkl",
        )
    try:
        for policy in agent.policies:
            _ = policy.observation_space, policy.action_space
    except FormatError as error:
        raise RlckptError(f"{agent.root} is refused: {error}") from error


def missing_files(agent: Agent, *, as_stored: bool = True) -> list[str]:
    checkpoint = agent.raw
    stems = dict.fromkeys([*_states(agent), *_component_files(agent)])
    if missing := [stem + ".pkl" for stem in stems if not checkpoint.state_file(stem)]:
        return missing
    if CONSTRUCTOR not in checkpoint:
        return [*_learner_folder(agent)]
    if not agent.policies:
        return [MODULES if agent.kind == "algorithm" else "module_state.pkl"]
    if agent.kind != "algorithm" or agent.config is None:
        return [*_submodules(agent)]
    return [*_tree(agent, agent.config), *_pipelines(agent, agent.config, as_stored)]


def lacks_own_connectors(agent: Agent) -> bool:
    """Ray 2.33 to 2.38 list no pieces, so only the config hints at those that should be there."""
    kind = PIPELINES[0]
    pipeline = Pipeline(kind, Component(agent.raw, kind.folder))
    if not (agent.setting(kind.factory) and pipeline.component.exists and pipeline.pieces is None):
        return False
    saved = {name_of(piece.stored_class) for piece in pipeline.saved_pieces}
    return saved <= set(kind.paths([], is_multi_agent=True))


def _wrong_files(agent: Agent) -> Iterator[tuple[str, str]]:
    """Each with what it should hold."""
    for name, file in agent.raw.parsed.items():
        if wanted := _fault(agent, name, file.document.value):
            yield name, wanted
    place = CONSTRUCTOR if CONSTRUCTOR in agent.raw else agent.state.place
    is_due = agent.kind == "algorithm" and agent.state and not agent.single_file
    if (
        is_due
        and not agent.raw.config_in(place)
        and agent.learner_group.exists == (place == CONSTRUCTOR)
    ):
        yield place, "a config"


def _fault(agent: Agent, name: str, value: Any) -> str | None:
    folder, _, base = name.rpartition("/")
    stem, entries = base.partition(".")[0], Entries(value)
    is_dict = type(value) is dict or getattr(value, "path", "").startswith("collections.")
    if base == CONSTRUCTOR:
        is_sound = "class" in entries and ARGUMENTS in entries and _suits(entries["class"], folder)
        wanted = "that part's class and its arguments"
    elif stem == "algorithm_state":
        # A learner's state has metrics too.
        is_component = "optimizer" not in entries and not entries.keys().isdisjoint(_IN_COMPONENT)
        is_sound, wanted = "config" in entries or is_component, "an algorithm's state"
    elif stem == "policy_state":
        is_sound, wanted = _is_policy_state(agent, entries), "a policy's state"
    elif stem == "module_state":
        is_stock = _is_rays(agent, folder, "algorithms")
        is_sound, wanted = any(arrays_in(value)) or (is_dict and not is_stock), "a module's weights"
    elif name.startswith("learner_group/state."):
        is_sound, wanted = is_dict and SAMPLED not in entries, "a learner group's state"
    elif name.startswith(f"{LEARNER_STATE}."):
        is_sound, wanted = "optimizer" in entries, "a learner's state"
    elif (
        stem == "state"
        and folder.rpartition("/")[2] in _STATEFUL
        and _is_rays(agent, folder, "connectors")
    ):
        is_sound = is_dict and all("running_stats" in entries.part(key) for key in entries)
        wanted = "a filter's statistics"
    else:
        is_state = stem in ("state", "rllib_checkpoint") or SINGLE_FILE.fullmatch(name)
        is_sound, wanted = is_dict or not is_state, "a dict, as Ray saves there"
    return None if is_sound else wanted


def _suits(stored: Any, folder: str) -> bool:
    """Ray's own classes say by their names which part they are."""
    name, ending = name_of(stored) or "", _CLASS_ENDINGS.get(folder, "")
    return name.endswith(ending) or not name.startswith(_RAYS_PARTS)


def _is_rays(agent: Agent, folder: str, package: str) -> bool:
    """The state of a class of the user's can be anything."""
    component = Component(agent.raw, f"{folder}/" if folder else "")
    return (name_of(component.stored_class) or "").startswith(f"ray.rllib.{package}.")


def _is_policy_state(agent: Agent, state: Entries) -> bool:
    """A class of the user's may save less than Ray's do. An algorithm's config can stand for it."""
    if "policy_spec" not in state:
        return "weights" in state and agent.kind == "algorithm"
    stored = state.at("policy_spec", "policy_class")
    is_rays = isinstance(stored, str) or (name_of(stored) or "").startswith("ray.rllib.algorithms.")
    return "weights" in state or not is_rays


def _states(agent: Agent) -> Iterator[str]:
    label = agent.raw.entries(LABEL)
    if agent.kind == "algorithm" and not agent.state:
        yield "policy_state" if label.get("type") == "Policy" else "algorithm_state"
    ids = label.get("policy_ids")
    if ids is None and "state" not in agent.worker and not _trainable_only(agent):
        ids = agent.worker.get("policy_ids")
    if isinstance(ids, list | set) and agent.stack != "new":
        yield from (f"policies/{scalar(each)}/policy_state" for each in ids)
    if agent.kind == "algorithm" and "learner_group/metadata.json" in agent.raw:
        yield CONSTRUCTOR.removesuffix(".pkl")


def _component_files(agent: Agent) -> Iterator[str]:
    """Each component has two, which its label names."""
    for label in agent.labels:
        if label.get("class_and_ctor_args_file"):
            folder = label.place[: label.place.rfind("/") + 1]
            yield folder + str(label.get("state_file")).partition(".")[0]
            yield folder + CONSTRUCTOR.removesuffix(".pkl")


def _learner_folder(agent: Agent) -> Iterator[str]:
    """Up to Ray 2.32, and for the hybrid stack. Before 2.5, Ray saved no learner."""
    checkpoint, config = agent.raw, agent.config
    if agent.kind == "module":
        yield from _described_modules(agent, "")
    if agent.kind != "algorithm" or agent.stack == "old" or not agent.state.place.endswith(".pkl"):
        return
    if not config or "_learner_class" not in config or config.get("_enable_learner_api") is False:
        return
    if not any(name.startswith("learner/") for name in checkpoint.files):
        yield "learner/"
        return
    if not Component(checkpoint, "learner/").exists:
        if "learner/learner_state.json" not in checkpoint:
            yield "learner/learner_state.json"
        yield from _described_modules(agent, "learner/module_state/")
    trained = config.get("policies_to_train")
    for module in agent.modules if agent.framework == "torch" else ():
        is_trained = trained is None or (isinstance(trained, list | set) and module.id in trained)
        if is_trained and _is_stock(module.class_name) and not module.optimizers:
            yield FOLDER


def _described_modules(agent: Agent, top: str) -> Iterator[str]:
    """The module in the folder `top`, or those that it holds, each with its weights."""
    filled = {name.partition("module_state_")[0] for name in agent.raw.files}
    described = agent.raw.entries(top + MODULE_METADATA).part("module_spec_dict")
    held = [f"{top}{name}/" for name in described.part("module_specs")]
    for folder in held or [top]:
        own = agent.raw.entries(folder + MODULE_METADATA).part("module_spec_dict")
        if not own and (held or top):
            yield folder + MODULE_METADATA
        elif _is_stock(own.get("module_class")) and folder not in filled:
            yield f"{folder}module_state_dir/"


def _is_stock(class_name: Any) -> bool:
    return str(class_name).startswith("ray.rllib.algorithms.")


def _submodules(agent: Agent) -> Iterator[str]:
    top = Component(agent.raw, "")
    for name in top.keywords.part("rl_module_specs"):
        if not top.child(str(name)).exists:
            yield f"{name}/"


def _tree(agent: Agent, config: Settings) -> Iterator[str]:
    checkpoint = agent.raw
    if LABEL not in checkpoint:
        yield LABEL
    if not checkpoint.state_file(LEARNER_STATE):
        yield f"{LEARNER_STATE}.pkl"
    for name in () if _trainable_only(agent) else map(scalar, config.policy_ids):
        # Ray leaves the default id in the config of an agent whose spec names its own modules.
        if not checkpoint.state_file(f"{MODULES}{name}/module_state") and name != DEFAULT_POLICY:
            yield f"{MODULES}{name}/"
    if _samples_locally(config) and not agent.runner.exists:
        yield RUNNER


def _pipelines(agent: Agent, config: Settings, as_stored: bool) -> Iterator[str]:
    """Only a pipeline with pieces of the user's, such as a filter, has state to lose."""
    kind = PIPELINES[0]
    if not (config.get(kind.factory) and _samples_locally(config) and agent.runner.exists):
        return
    pipeline = Pipeline(kind, Component(agent.raw, kind.folder))
    if not pipeline.component.exists and as_stored and not _is_from_before_pipelines(agent):
        yield kind.folder
    for stored, *_ in pipeline.pieces or ():
        name = (name_of(stored) or "").rpartition(".")[2]
        if name in _STATEFUL and not pipeline.state_of(name).exists:
            yield f"{kind.folder}{name}/"


def _samples_locally(config: Settings) -> bool:
    return config.get("input_") == "sampler" and has_local_runner(config)


def _is_from_before_pipelines(agent: Agent) -> bool:
    """Whether it was migrated from a release that saved none, and so was written without."""
    history = history_of(agent.raw)
    written = (name for each in history for name in mapping(each.get("files")))
    return bool(history) and not any(name.startswith(PIPELINES[0].folder) for name in written)


def _trainable_only(agent: Agent) -> bool:
    return bool(agent.setting("checkpoint_trainable_policies_only"))
