"""Code of the hybrid API stack, PPO's default in Ray 2.6 to 2.8, which moves to the new one."""

from __future__ import annotations

import ast

from rlckpt.code.file import SourceFile, Span
from rlckpt.code.imports import helper_name
from rlckpt.code.values import Class, Object, only
from rlckpt.findings import Kind
from rlckpt.releases import Release
from rlckpt.upgrade.port.objects import ALGORITHM, Member
from rlckpt.upgrade.port.work import Work

SINGLE_ACTION = """\
def single_action(
    algorithm, observation, state=None, *, policy_id="default_policy", explore=None, **options
):
    # Algorithm.compute_single_action, on either API stack.
    import tree
    from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode
    from ray.rllib.utils.numpy import convert_to_numpy
    from ray.rllib.utils.torch_utils import convert_to_torch_tensor

    runner, config = algorithm.env_runner, algorithm.config
    if not config.enable_env_runner_and_connector_v2:
        options.update(policy_id=policy_id, explore=explore)
        return algorithm.compute_single_action(observation, state, **options)
    explore = config.explore if explore is None else explore
    if config.is_multi_agent:
        env, acting = runner.env.envs[0].unwrapped, runner.module[policy_id]
        # The connectors go by agent, so it takes the seat of one that has its actions.
        fits = [a for a in env.possible_agents if env.get_action_space(a) == acting.action_space]
        agent = max(fits, key=lambda a: env.get_observation_space(a).contains(observation))
        episode = MultiAgentEpisode(
            observation_space={agent: env.get_observation_space(agent)},
            action_space={agent: acting.action_space},
            agent_to_module_mapping_fn=lambda *args, **keywords: policy_id,
        )
        episode.add_env_reset(observations={agent: observation})
    else:
        episode = SingleAgentEpisode(observation_space=runner.env.single_observation_space)
        episode.add_env_reset(observation)
    given = dict(rl_module=runner.module, episodes=[episode], explore=explore, shared_data={})
    batch = runner._env_to_module(batch={}, **given)
    if state:
        state = tree.map_structure(lambda leaf: leaf[None], convert_to_torch_tensor(state))
        batch.get(policy_id, batch)["state_in"] = state
    forward = runner.module.forward_exploration if explore else runner.module.forward_inference
    columns = runner._module_to_env(batch=forward(batch), **given)
    extra = {k: v[0][agent] if config.is_multi_agent else v[0] for k, v in columns.items()}
    action = extra.pop("actions_for_env", extra["actions"])
    state_out = convert_to_numpy(extra.pop("state_out", []))
    return (action, state_out, extra) if state or options.get("full_fetch") else action
"""
POLICY_OR_MODULE = """\
def policy_or_module(algorithm, policy_id="default_policy"):
    is_new = algorithm.config.enable_env_runner_and_connector_v2
    return algorithm.get_module(policy_id) if is_new else algorithm.get_policy(policy_id)
"""
MODULE_ACTION = """\
def module_action(module, obs, state=None, *, explore=None, **options):
    # Policy.compute_single_action, also for an RLModule in its place.
    import torch
    import tree
    from ray.rllib.utils.numpy import convert_to_numpy
    from ray.rllib.utils.torch_utils import convert_to_torch_tensor

    if hasattr(module, "compute_single_action"):
        return module.compute_single_action(obs, state, explore=explore, **options)

    def batched(value):
        return tree.map_structure(lambda leaf: leaf[None], convert_to_torch_tensor(value))

    def first(value):
        return tree.map_structure(lambda leaf: leaf[0], convert_to_numpy(value))

    batch = {"obs": batched(torch.as_tensor(obs, dtype=torch.float32))}
    if state:
        batch = {"obs": batched(batch["obs"]), "state_in": batched(state)}
    output = module.forward_inference(batch)
    inputs = output["action_dist_inputs"][:, 0] if state else output["action_dist_inputs"]
    choice = module.get_inference_action_dist_cls().from_logits(inputs)
    action = (choice.to_deterministic() if explore is False else choice).sample()
    return first(action), first(output.get("state_out", [])), {"action_dist_inputs": first(inputs)}
"""
SPACES_BY_AGENT = """\
def with_spaces_by_agent(cls):
    # The new API stack asks an environment for its agents, and for the spaces of each.
    build = cls.__init__

    def __init__(self, *args, **keywords):
        build(self, *args, **keywords)
        if type(self).__init__ is __init__:
            agents = self.possible_agents or getattr(self, "_agent_ids", None) or self.reset()[0]
            self.possible_agents = sorted(agents, key=str)
            self.agents = self.agents or list(self.possible_agents)
            self.observation_spaces = {a: self.get_observation_space(a) for a in agents}
            self.action_spaces = {a: self.get_action_space(a) for a in agents}

    cls.__init__ = __init__
    return cls
"""
FLATTENING = """\
def flattening(multi_agent):
    # The new API stack has no preprocessors, and its networks take only a Box.
    def connectors(env, spaces=None, device=None):
        from gymnasium.spaces import Box
        from ray.rllib.connectors.env_to_module import FlattenObservations

        space = spaces["__env_single__"][0] if env is None else env.single_observation_space
        if all(isinstance(each, Box) for each in (space.values() if multi_agent else [space])):
            return []
        return [FlattenObservations(multi_agent=multi_agent)]

    return connectors
"""
_IN_THE_PLACE_OF = {
    (ALGORITHM, "compute_single_action"): SINGLE_ACTION,
    (ALGORITHM, "get_policy"): POLICY_OR_MODULE,
    ("Policy", "compute_single_action"): MODULE_ACTION,
}
_ALSO_OF_A_MODULE = {"get_initial_state", "action_space"}
"""What code may ask of a policy, and still get with a module in its place."""
_WHY = "the new API stack has RLModules in the place of Policies"


def port_hybrids(work: Work, release: Release) -> None:
    for file, node in work.each(ast.Attribute):
        if "new" in work.stacks_of(file):
            _member(work, file, node, release)
    for file, cls in work.each(ast.ClassDef):
        _environment(work, file, cls, release)


def _member(work: Work, file: SourceFile, node: ast.Attribute, release: Release) -> None:
    owners = {name for each in only(Member, work.flow.of(node)) for name in each.owner.cls.names}
    helper = next(filter(None, (_IN_THE_PLACE_OF.get((each, node.attr)) for each in owners)), None)
    around = {getattr(each, "name", "") for each in file.ancestors(node)}
    call, is_own = file.parents[node], only(Object, work.flow.of(node.value))
    if around & set(map(helper_name, _IN_THE_PLACE_OF.values())):
        work.claimed.add(node)
    elif helper and isinstance(call, ast.Call) and call.func is node and not is_own:
        work.claimed.add(node)
        start = Span(file.span(call).start, file.text.index("(", file.span(node).end) + 1)
        comma = "," if file.text[start.end] in "\r\n" else ", "
        parts = work.helper(file, call, helper), file.span(node.value)
        work.editor(file).replace(start, *parts, comma * bool(call.args or call.keywords))
        summary = f"{node.attr}() becomes {helper_name(helper)}()"
        work.say(Kind.CHANGE, file, node, summary, release, _WHY)
    elif "Policy" in owners and node.attr not in _ALSO_OF_A_MODULE and not is_own:
        kind = Kind.BLOCKER if work.stacks_of(file) == {"new"} else Kind.NOTE
        hint = "this is now an RLModule, which is a torch module with get_state and set_state"
        work.say(kind, file, node, f"Policy.{node.attr} needs a look", release, _WHY, hint)


def _environment(work: Work, file: SourceFile, node: ast.ClassDef, release: Release) -> None:
    bases = [each.cls.after or "" for each in work.ray_bases(file, node)]
    lineage = work.flow.lineage(Class(node, file))
    has_spaces = any(work.flow.has(each.node, "observation_spaces") for each in lineage)
    is_done = helper_name(SPACES_BY_AGENT) in map(ast.unparse, node.decorator_list)
    if any(each.endswith(".MultiAgentEnv") for each in bases) and not has_spaces and not is_done:
        start, name = file.span(node).start, work.helper(file, node, SPACES_BY_AGENT)[:-1]
        work.editor(file).replace(
            keyword := Span(start, start + len("class")), f"@{name}\n{file.indent(start)}", keyword
        )
        why = "the new API stack takes no single space for all agents"
        work.say(Kind.CHANGE, file, node, f"{node.name} gives each agent's spaces", release, why)
