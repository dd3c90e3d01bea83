"""`--stack new` for the config of a trial.

What the new stack needs to know of a network is read from its weights. So the config is put into
a checkpoint, which is converted in memory, and is then taken out again.
"""

from __future__ import annotations

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.journal import blocker, change, loss
from rlckpt.findings import Finding
from rlckpt.formats.graph import mapping
from rlckpt.formats.values import same
from rlckpt.rules import facts_of
from rlckpt.upgrade.experiments.dicts import Config, as_dict, attribute_names
from rlckpt.upgrade.experiments.donor import Donor
from rlckpt.upgrade.experiments.space import SEARCH_SPACE
from rlckpt.upgrade.plan import Options, plan
from rlckpt.upgrade.source import identify

_FILLED_IN_BY_RAY = (
    "policies",
    "observation_space",
    "action_space",
    "simple_optimizer",
    "is_atari",
)
_SHAPES_THE_AGENT = ("observation_filter", "hiddens", "dueling", "num_atoms", "twin_q", "noisy")
_LEARNED = ("kl_coeff", "initial_alpha")
"""The conversion gives these the values that the checkpoint has reached."""


def converted(
    config: Config, donor: Donor | None, options: Options, file: str
) -> tuple[Config, list[Finding]]:
    if donor is None:
        summary = "no trial has a checkpoint that shows its network"
        return config, [blocker(summary, file, name="new-stack", hint="leave out --stack new")]
    agent = Agent(Checkpoint(donor.path))
    source = identify(agent.raw, options.from_release)
    wanted = attribute_names(config, facts_of(source.nearest, source.algorithm))
    donors_model = {**mapping(agent.setting("model"))}
    unmet = _put_in(wanted, agent)
    planned = plan(agent, options, source)
    findings = [each for each in planned.findings if each.blocks]
    if planned.stuck or agent.config is None:
        return config, findings
    new = as_dict(agent.config, facts_of(planned.target.release, source.algorithm))
    new.pop("train_batch_size", None)  # the size for each learner has taken its place
    if not donor.is_own:
        new |= {key: wanted[key] for key in _LEARNED if key in wanted.keys() - options.settings}
        unmet += _fit_model(new["_model_config"], mapping(wanted["model"]), donors_model)
        why = "no checkpoint shows what that network is on the new API stack"
        for key in unmet:
            summary = f"trials that have no checkpoint all get the same {key}"
            findings.append(loss(summary, file, name=SEARCH_SPACE, why=why))
    findings.append(change("write each config for the new API stack", file, name="new-stack"))
    return new, findings


def _put_in(wanted: Config, agent: Agent) -> list[str]:
    """Give the agent these settings. Returns those that its weights would not go with."""
    stored, unmet = {**(agent.config or {})}, []
    for key, value in wanted.items():
        if key == "model" or key.lstrip("_") in _FILLED_IN_BY_RAY or same(value, stored.get(key)):
            continue
        if key in _SHAPES_THE_AGENT or key.endswith("_model_config"):
            unmet.append(key)
            continue
        for config in agent.complete_configs:
            if same(config.get(key), stored.get(key)):  # or else a policy has one of its own
                config[key] = value
    return unmet


def _fit_model(new: Config, wanted: Config, donors: Config) -> list[str]:
    """An option carries over if the donor's has. Returns those that do not."""
    differing = [key for key in wanted if not same(wanted[key], donors.get(key))]
    carried = [key for key in differing if key in new and same(new[key], donors.get(key))]
    new.update({key: wanted[key] for key in carried})
    return [f"model.{key}" for key in differing if key not in carried]
