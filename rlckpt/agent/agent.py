"""The stored agent: what rules, reports and conversions work on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.agent.filter import Filter
from rlckpt.agent.layouts import optimizers
from rlckpt.agent.layouts.algorithm import StoredAlgorithm
from rlckpt.agent.layouts.components import Component, find_components
from rlckpt.agent.layouts.layout import Kind
from rlckpt.agent.layouts.policies import WorkerPolicy, find_policies
from rlckpt.agent.pipeline import PIPELINES, Pipeline, PipelineKind
from rlckpt.agent.policy import Optimizer, Policies, Policy
from rlckpt.agent.settings import Settings
from rlckpt.formats.graph import Call, Global
from rlckpt.formats.values import name_of
from rlckpt.store.storage import Location, PathLike

Stack = Literal["old", "hybrid", "new"]
_OF_A_SPEC = ("catalog_class", "catalog_class_path", "inference_only")
_STACK_FLAGS = ("enable_rl_module_and_learner", "_enable_new_api_stack", "_enable_rl_module_api")


class Agent(StoredAlgorithm):
    """Live views over a checkpoint. An edit through any of them records itself."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self._policies = Policies()
        self._policies_of: object = None

    @classmethod
    def open(cls, path: PathLike) -> Agent:
        return cls(Checkpoint.open(path))

    @property
    def root(self) -> Location:
        return self.raw.root

    @property
    def kind(self) -> Kind:
        return self.raw.kind

    # Settings

    @property
    def configs(self) -> list[Settings]:
        """Every copy of the config, and every set of overrides."""
        return self.raw.configs

    @property
    def complete_configs(self) -> list[Settings]:
        return [config for config in self.raw.configs if config.complete]

    @property
    def config(self) -> Settings | None:
        """The copy that Ray builds from. An RLModule's checkpoint has none."""
        return self.raw.config

    def setting(self, key: str, default: Any = None) -> Any:
        config = self.config
        return config.get(key, default) if config else default

    def holding(self, key: str) -> list[Settings]:
        """The configs that store `key`. Where copies share the dict that holds it, the first."""
        found: dict[int, Settings] = {}
        for config in self.raw.configs:
            holder, name = config.slot(key)
            if holder and name in holder:
                found.setdefault(id(holder), config)
        return [*found.values()]

    def lacking(self, key: str) -> Iterator[Settings]:
        """The complete configs that have a place for `key`, but not the key."""
        for config in self.raw.configs:
            if config.complete:
                holder, name = config.slot(key)
                if holder is not None and name not in holder:
                    yield config

    @property
    def stack(self) -> Stack:
        """The API stack. A hybrid samples through Policies, and learns through RLModules."""
        if (config := self.config) is None:
            return "new" if self.kind == "module" else "old"
        stored = config.entries.stored
        if not any(stored.get(flag) is True for flag in _STACK_FLAGS):  # -1 is unset, yet truthy
            return "old"
        if "enable_env_runner_and_connector_v2" in stored:
            return "new" if stored["enable_env_runner_and_connector_v2"] else "hybrid"
        runner = stored.get("env_runner_cls")
        is_new = runner and "RolloutWorker" not in (name_of(runner) or str(runner))
        return "new" if is_new else "hybrid"

    @property
    def framework(self) -> str:
        """`torch`, `tf` or `tf2`."""
        # A user's own trainer can leave the default in its policies' config.
        for stated in (self.params.get("framework"), self.setting("framework_str")):
            if isinstance(stated, str):
                return stated
        names = " ".join(policy.class_name or "" for policy in self.policies)
        return "tf2" if "Tf" in names or "TF" in names else "torch"

    # Parts

    @property
    def policies(self) -> Policies:
        if self._policies_of is not self.raw.parsed:
            self._policies = find_policies(self.raw, self.single_file)
            self._policies_of = self.raw.parsed
        return self._policies

    @property
    def worker_policies(self) -> list[WorkerPolicy]:
        """The policies that are Policies, and not RLModules."""
        return [policy for policy in self.policies if isinstance(policy, WorkerPolicy)]

    @property
    def modules(self) -> list[Policy]:
        """The RLModules that a learner trains, on the new stack or the hybrid one."""
        found = (each.module if isinstance(each, WorkerPolicy) else each for each in self.policies)
        return [*filter(None, found)]

    @property
    def optimizers(self) -> list[Optimizer]:
        return [optimizer for policy in self.policies for optimizer in policy.optimizers]

    def label_optimizers(self) -> None:
        """Store each with the id of its module, as from Ray 2.41 on."""
        optimizers.label(self.raw, {module.id for module in self.policies})

    def restart_optimizers(self) -> None:
        """Each is left as it was before its first step. torch's keep their settings."""
        optimizers.empty(self.raw, self.optimizers)
        for policy in self.worker_policies if self.framework != "torch" else ():
            if policy.tensorflow_optimizer:
                policy.drop_optimizers()

    @property
    def filters(self) -> list[Filter]:
        """Each MeanStdFilter, be it an object or a connector's state on either stack."""
        return [Filter(each) for each in self.having("running_stats", "filter") if "shape" in each]

    @property
    def components(self) -> list[Component]:
        return [*find_components(self.raw)]

    @property
    def pipelines(self) -> list[Pipeline]:
        """The stored connector pipelines of the new stack's env runners, evaluation's too."""
        folders = {f"{kind.name}_connector": kind for kind in PIPELINES}
        stored = (each for each in self.components if each.name in folders)
        return [Pipeline(folders[each.name], each) for each in stored]

    def pipeline(self, kind: PipelineKind) -> Pipeline:
        """The one that training samples through. With only remote runners, it lies at the top."""
        at_top = Component(self.raw, f"{kind.name}_connector/")
        local = self.runner.child(at_top.name)
        return Pipeline(kind, at_top if at_top.exists and not local.exists else local)

    @property
    def model_configs(self) -> list[Entries]:
        """Every one that an RLModule is built from, whether a config, a spec or a module has it."""
        keys = ("_model_config", "_model_config_dict")
        found = [config.part(key) for config in self.configs for key in keys if key in config]
        # By their holders, since a user's `env_config` may have such a key too.
        for key in ("model_config", "model_config_dict"):
            found += (each.part(key) for each in self.having(key, "arguments") if _is_spec(each))
        return [*{id(each.stored): each for each in found if each.exists}.values()]

    def forget_initial_weights(self) -> None:
        """Ray reads the weights that a spec names before any checkpoint's, which replace them."""
        specs = (
            "RLModuleSpec",
            "MultiRLModuleSpec",
            "SingleAgentRLModuleSpec",
            "MultiAgentRLModuleSpec",
        )
        for spec in self.objects(*specs):
            if spec.get("load_state_path"):
                spec["load_state_path"] = None

    # Objects and names, wherever they stand

    def having(self, key: str, subject: str) -> list[Entries]:
        """Each dict and object that has `key`."""
        return [Entries(d, file, subject) for file in self.raw.indexed for d in file.dicts(key)]

    def objects(self, *classes: str) -> list[Entries]:
        """The attributes of each object of these classes, which go by their bare names."""
        return [
            Entries(call.state, file, name)
            for name in classes
            if self.raw.mentions(f".{name}")
            for file in self.raw.indexed
            for call in file.calls_of(name)
        ]

    def replace_objects(self, name: str, replacement: Callable[[Call], Any]) -> None:
        """Put `replacement(stored)` in the place of each object of a class."""
        for file in self.raw.indexed if self.raw.mentions(f".{name}") else ():
            if stored := set(file.calls_of(name)):
                file.substitute(name, lambda n, stored=stored: replacement(n) if n in stored else n)  # type: ignore[misc]

    def imports(self, wanted: Callable[[Global], object] = bool) -> dict[str, list[str]]:
        """Each wanted dotted name that loading would import, with its files."""
        found: dict[str, list[str]] = {}
        for file in self.raw.indexed:
            for path in dict.fromkeys(node.path for node in file.globals(wanted)):
                found.setdefault(path, []).append(file.name)
        return found

    def names(self, wanted: Callable[[str], object]) -> set[str]:
        """Each wanted dotted name that is imported, or is Ray's and given as text."""
        found = set(self.imports(lambda node: wanted(node.path)))
        return found | {d[key] for file in self.raw.indexed for d, key in file.texts(wanted)}

    def rename(self, moved: Callable[[Global], Global | None]) -> Iterator[tuple[str, str]]:
        """Import each name from where `moved` says. Yields old and new once a name is done."""
        # All are found before any is moved, in case two files share one.
        uses: dict[tuple[str, str], list[Any]] = {}
        for file in self.raw.indexed:
            for node in file.globals(moved):
                uses.setdefault((node.module, node.name), []).append((file, node))
        for name, found in uses.items():
            old = Global(*name)
            new = moved(old) or old
            for file, node in found:
                file.rename(node, old, new)
            yield old.path, new.path

    def rename_texts(self, moved: Callable[[str], str | None]) -> Iterator[tuple[str, str]]:
        """The same for Ray's names that are given as text."""
        for file in self.raw.indexed:
            for holder, key in file.texts(moved):
                old = holder[key]
                Entries(holder, file, "names")[key] = moved(old)
                yield old, holder[key]


def _is_spec(holder: Entries) -> bool:
    """A spec, a module's config or its keywords, be it an object or a dict, of any class."""
    return "observation_space" in holder and not holder.keys().isdisjoint(_OF_A_SPEC)
