"""What takes a person: what only a run shows, configs outside Python, and a change of API stack."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from rlckpt.code.file import SourceFile
from rlckpt.code.values import Imported, only
from rlckpt.findings import Kind
from rlckpt.rules import ABSENT
from rlckpt.rules.source import Caution
from rlckpt.upgrade.port.configs import Config
from rlckpt.upgrade.port.keys import Keys, literal_of
from rlckpt.upgrade.port.objects import ALGORITHM, Member
from rlckpt.upgrade.port.route import Route
from rlckpt.upgrade.port.work import SourceFinding, Work

YAML = (".yaml", ".yml")

_YAML_KEY = re.compile(r"^[ \t-]*['\"]?(\w+)['\"]?[ \t]*:", re.MULTILINE)
_TELLING = {
    "train_batch_size", "rollout_fragment_length", "sgd_minibatch_size", "fcnet_hiddens",
    "num_sgd_iter", "num_envs_per_worker", "episode_reward_mean", "num_rollout_workers",
}  # fmt: skip

_FOR_NEW_STACK = {
    "TorchModelV2 TFModelV2": "write it as an RLModule, for rl_module(rl_module_spec=)",
    "Policy": "put its loss in a Learner, and its network in an RLModule",
    "Exploration": "explore in the RLModule's _forward_exploration",
    "Preprocessor": "write it as a ConnectorV2",
    "compute_single_action compute_actions compute_action": "call get_module().forward_inference()",
    "get_policy": "call get_module()",
    "add_policy": "call add_module()",
    "remove_policy": "call remove_module()",
    "user_data": "use episode.custom_data",
    "custom_metrics hist_data": "call metrics_logger.log_value()",
    "last_info_for": "call episode.get_infos(-1)",
    "on_postprocess_trajectory on_learn_on_batch": "do it in a learner connector",
    "on_create_policy": "do it in on_algorithm_init",
    "model": "pass it as rl_module(model_config=)",
    "exploration_config": "the RLModule explores; DQN takes training(epsilon=)",
    "observation_filter": "pass env_runners(env_to_module_connector=) a MeanStdFilter",
    "lr_schedule": "pass the schedule as lr",
    "entropy_coeff_schedule": "pass the schedule as entropy_coeff",
    "num_gpus": "pass learners(num_gpus_per_learner=)",
    "replay_buffer_config": "its type must be an EpisodeReplayBuffer",
}
_NEEDS = {name: need for names, need in _FOR_NEW_STACK.items() for name in names.split()}


def review_names(work: Work) -> None:
    route, said = work.route, set[tuple[SourceFile, Caution]]()
    called = [(file, call.func) for file, call in work.each(ast.Call)]
    bases = [(file, base) for file, cls in work.each(ast.ClassDef) for base in cls.bases]
    for file, name in (*called, *bases):
        for used in only(Imported, work.flow.of(name)):
            for release, rule in route.rules(Caution):
                applies = not rule.stacks or work.stacks_of(file) & {*rule.stacks}
                if applies and fnmatchcase(used.path, rule.pattern) and (file, rule) not in said:
                    said.add((file, rule))
                    summary = f"{used.path} needs a look"
                    work.say(Kind.NOTE, file, name, summary, release, rule.why, rule.hint)
    for file, node in work.each(ast.ImportFrom):
        module = node.module or ""
        moves = (route.moved(f"{module}.{each.name}") for each in node.names)
        is_example = route.hops and module.startswith("ray.rllib.examples.")
        if is_example and any(not move or move.to for move in moves):
            summary = "this example of Ray's may have changed"
            why = "Ray rewrites its examples freely, down to an environment's spaces"
            hint = f"to keep it as it was, copy it from Ray {route.source} into your project"
            work.say(Kind.NOTE, file, node, summary, None, why, hint)


def review_yaml(route: Route, path: Path) -> Iterator[SourceFinding]:
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    found = list(_YAML_KEY.finditer(text))
    names = {each[1] for each in found}
    if not (names & _TELLING or {"run", "env", "config"} <= names):
        return
    keys, theirs = Keys(route, None, "old"), None
    for each in found:
        indent = each.start(1) - each.start()
        if theirs is not None and indent > theirs:
            continue
        theirs = indent if each[1] in ("env_config", "custom_model_config") else None
        fate, result = keys.follow(each[1], ABSENT), route.result((each[1],), "old")
        if fate.release and (fate.dropped or keys.spelling(fate.key) != each[1]):
            release, why = fate.release, fate.why
            hint = "take it out" if fate.dropped else f"write {keys.spelling(fate.key)}"
        elif result.release and result.path:
            release, why, hint = result.release, result.why, f"write {'/'.join(result.path)}"
        else:
            continue
        line, summary = text.count("\n", 0, each.start(1)) + 1, f"{each[1]} has changed"
        yield SourceFinding(Kind.BLOCKER, str(path), line, summary, why, release.minor, hint)


def review_for_new_stack(
    work: Work, configs: list[tuple[Config, Keys]], why: str, stacks: set[str] | None = None
) -> None:
    """With `stacks`, only the files whose configs end up on just those."""

    def need(file: SourceFile, node: ast.AST, name: str, hint: str) -> None:
        if stacks in (None, work.stacks_of(file)):
            summary = f"{name} belongs to the old API stack"
            work.say(Kind.BLOCKER, file, node, summary, None, why, hint)

    for config, keys in configs:
        if keys.stack == "old" and (origin := config.instance.origin):
            need(origin.file, origin.node, "this config", "set both flags of api_stack() to True")
        for site in config.sites * (keys.stack != "new"):
            is_moved = site.key == "model" and keys.stack == "hybrid"
            if site.key in _NEEDS and site.value and literal_of(site.value) and not is_moved:
                need(site.file, site.node, site.key, _NEEDS[site.key])
    for file, cls in work.each(ast.ClassDef):
        bases = work.ray_bases(file, cls)
        for name in sorted(_NEEDS.keys() & {name for each in bases for name in each.cls.names})[:1]:
            need(file, cls, name, _NEEDS[name])
        for method in cls.body * bool(bases):
            if (name := getattr(method, "name", "")).startswith("on_") and name in _NEEDS:
                need(file, method, name, _NEEDS[name])
    for file, node in work.each(ast.Attribute):
        owners = (each.owner.cls.names for each in only(Member, work.flow.of(node)))
        is_needed = node.attr in _NEEDS and node not in work.claimed
        if is_needed and any(names & {ALGORITHM, "EpisodeV2"} for names in owners):
            need(file, node, node.attr, _NEEDS[node.attr])
