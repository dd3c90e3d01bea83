"""The new stack's DQN with both dueling heads and atoms.

Up to Ray 2.40 it subtracted the mean over actions from the advantages; since then the mean over
atoms, which the softmax ignores. Centring is linear, so the last layer can do it instead.
"""

from __future__ import annotations

from math import fsum

from rlckpt.agent.agent import Agent
from rlckpt.formats.arrays import make_array, scalar
from rlckpt.rules import Step


def centre_advantages(agent: Agent, step: Step) -> None:
    for module in agent.policies:
        model = module.model_config
        atoms = scalar(model.get("num_atoms", 1))
        if not model.get("dueling") or atoms == 1:
            continue
        weights = module.weights
        for head in ("af", "_target_af"):
            last_layer = [name for name in weights if name.startswith(f"{head}.net.")][-2:]
            for name in last_layer:
                array = weights[name]
                # Each action has one run of numbers: its atoms' rows, or their biases.
                numbers, run = array.flat(), array.size // array.shape[0] * atoms
                actions = array.size // run
                means = [fsum(numbers[start::run]) / actions for start in range(run)]
                centred = [number - means[index % run] for index, number in enumerate(numbers)]
                module.tensors[name] = make_array(centred, array.dtype, array.shape)
